"""The bytes of masks and boxes, whose size varies from sample to sample. To FFCV, they are values of a bytes field.

A mask is a header with its height, its width and its number of runs. If there are no runs, its values follow row by
row. Otherwise three arrays follow: the number of the first run of each row, and then the number of runs; the column at
which each run stops; and the value of each run. No run crosses from one row to the next.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._kernels.render.masks import HEADER

# The corners are left, top, right and bottom, in the stored image's pixels.
BOX = np.dtype([("corners", "<f8", 4), ("label", "<i8")])

_FIRST_RUN = np.dtype("<u4")
_RUN_STOP = np.dtype("<u2")


def resize_mask(mask: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    """Resize an (H, W) mask to `size`, which is (height, width). Each new pixel takes the value under its centre."""
    old_height, old_width = mask.shape
    height, width = size
    rows = under_centres(old_height, height)
    columns = under_centres(old_width, width)
    resized: NDArray[Any] = mask[np.ix_(rows, columns)]
    return resized


def under_centres(old_length: int, new_length: int) -> NDArray[Any]:
    """Return the old pixel under the centre of each new one. That is floor((n + 0.5) * old / new), in integers."""
    return ((2 * np.arange(new_length) + 1) * old_length) // (2 * new_length)


def pack_mask(mask: NDArray[Any]) -> bytes:
    """Return the bytes of an (H, W) mask. It is stored as runs, unless they take more room than its values."""
    height, width = mask.shape
    # Values are compared by their bits, so that NaN and -0.0 survive.
    bits = np.ascontiguousarray(mask).view(f"u{mask.itemsize}")
    ends_run = np.ones(mask.shape, bool)
    np.not_equal(bits[:, 1:], bits[:, :-1], out=ends_run[:, :-1])
    runs = int(np.count_nonzero(ends_run))
    size_as_runs = (height + 1) * _FIRST_RUN.itemsize + runs * (_RUN_STOP.itemsize + mask.itemsize)
    if size_as_runs >= mask.nbytes:
        return np.array((height, width, 0), HEADER).tobytes() + bits.tobytes()

    header = np.array((height, width, runs), HEADER)
    last_pixels = np.flatnonzero(ends_run)
    row_starts = np.arange(height + 1) * width
    first_runs = np.searchsorted(last_pixels, row_starts).astype(_FIRST_RUN)
    stops = ((last_pixels % width) + 1).astype(_RUN_STOP)
    values = bits.flat[last_pixels]
    return b"".join(part.tobytes() for part in (header, first_runs, stops, values))


def unpack_mask(data: NDArray[np.uint8], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return the mask in `data` as a new (H, W) array. Raise ValueError if the bytes are no mask."""
    height, width, runs = np.frombuffer(data, HEADER, count=1)[0].tolist()
    body = data[HEADER.itemsize :]
    if not runs:
        return body.view(dtype).reshape(height, width).copy()

    stops_start = (height + 1) * _FIRST_RUN.itemsize
    values_start = stops_start + runs * _RUN_STOP.itemsize
    first_run_bytes, stop_bytes, value_bytes = np.split(body, [stops_start, values_start])
    runs_in_rows: NDArray[Any] = np.diff(first_run_bytes.view(_FIRST_RUN).astype(np.int64))
    if runs_in_rows.sum() != runs or len(stop_bytes) != runs * _RUN_STOP.itemsize:
        raise ValueError("its rows do not add up to its runs")
    row_of_run = np.arange(height).repeat(runs_in_rows)
    flat_stops = row_of_run * width + stop_bytes.view(_RUN_STOP)
    lengths: NDArray[Any] = np.diff(flat_stops, prepend=0)
    if lengths.sum() != height * width:
        raise ValueError("its runs do not fill it")
    return value_bytes.view(dtype).repeat(lengths).reshape(height, width)
