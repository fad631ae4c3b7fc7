"""The bytes of one image's objects: their boxes, labels, keypoints, further values and masks.

A value is a header, a layout in JSON, and one record for each object. If the layout has masks, three arrays follow:

    bands        (objects, 2) uint16    the first row that each mask touches, and its number of rows
    first_runs   (rows + 1,) uint32     for each row of each band, the number of its first run; then the number of runs
    runs         (runs, 2) uint16       the column at which each run of ones starts, and the one after its end

docs/format.md has the details.
"""

from __future__ import annotations

import functools
import json
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .schema import is_mask_dtype

OWN_KEYS = ("boxes", "labels", "masks", "keypoints")  # Any other key is a further value.

_HEADER = struct.Struct("<IIHHII")
_PAIR = np.dtype("<u2")
_FIRST_RUN = np.dtype("<u4")


class Header(NamedTuple):
    """The start of a value. The height and the width are the stored image's, or 0 if the writer did not know them."""

    objects: int
    layout_bytes: int
    height: int
    width: int
    rows: int
    runs: int


class Layout(NamedTuple):
    """What each object of one image has.

    Attributes:
        record: The dtype of an object's record, with a member for each key but "masks".
        keys: All the keys, in the order in which they are given back.
    """

    record: np.dtype[Any]
    keys: tuple[str, ...]


class Parts(NamedTuple):
    """A value whose parts have been found, and add up to its size. `masks_start` is the offset of its bands."""

    header: Header
    layout: Layout
    records: bytes
    masks_start: int


class Patch(NamedTuple):
    """A rectangle of a mask, outside of which the mask is 0. `pixels` is (height, width) bool, and may be empty."""

    top: int
    left: int
    pixels: NDArray[np.bool_]


def pack_instances(values: Mapping[str, NDArray[Any]], masks: Sequence[Patch] | None, size: tuple[int, int]) -> bytes:
    """Return the bytes of N objects. `values` has an (N, ...) array for each key but "masks"."""
    described = {
        "masks": masks is not None,
        "keypoints": values["keypoints"].shape[1] if "keypoints" in values else None,
        "further": [
            [key, array.dtype.newbyteorder("<").str, array.shape[1:]]
            for key, array in values.items()
            if key not in OWN_KEYS
        ],
    }
    layout = json.dumps(described, separators=(",", ":")).encode()
    records = np.zeros(len(values["boxes"]), _parse_layout(layout).record)
    for key, array in values.items():
        records[key] = array
    if masks is None:
        return _HEADER.pack(*Header(len(records), len(layout), *size, rows=0, runs=0)) + layout + records.tobytes()

    bands = np.array([(patch.top, len(patch.pixels)) for patch in masks], _PAIR)
    runs_in_rows: list[NDArray[Any]] = [np.zeros(1, np.int64)]
    runs = []
    for patch in masks:
        # Each row is bordered with zeros, so that its changes come in pairs: the start of a run, and its stop.
        bordered = np.zeros((len(patch.pixels), patch.pixels.shape[1] + 2), bool)
        bordered[:, 1:-1] = patch.pixels
        changes = bordered[:, 1:] != bordered[:, :-1]
        rows, columns = np.divmod(np.flatnonzero(changes), changes.shape[1])
        runs_in_rows.append(np.bincount(rows[::2], minlength=len(changes)))
        runs.append((columns + patch.left).astype(_PAIR))
    first_runs = np.concatenate(runs_in_rows).cumsum()
    header = Header(len(records), len(layout), *size, rows=len(first_runs) - 1, runs=int(first_runs[-1]))
    arrays = (records, bands, first_runs.astype(_FIRST_RUN), *runs)
    return b"".join([_HEADER.pack(*header), layout, *(array.tobytes() for array in arrays)])


def split_instances(data: bytes) -> Parts:
    """Find the parts of a value. Raise ValueError if they do not add up to it. The masks' runs are not checked."""
    if len(data) < _HEADER.size:
        raise ValueError("they end within the header")
    header = Header(*_HEADER.unpack_from(data))
    records_start = _HEADER.size + header.layout_bytes
    layout = _parse_layout(data[_HEADER.size : records_start])
    size = masks_start = records_start + header.objects * layout.record.itemsize
    if "masks" in layout.keys:
        size += 2 * _PAIR.itemsize * (header.objects + header.runs) + _FIRST_RUN.itemsize * (header.rows + 1)
    if size != len(data):
        raise ValueError(f"there are {len(data):,}, but the header calls for {size:,}")
    return Parts(header, layout, data[records_start:masks_start], masks_start)


def unpack_instances(data: bytes) -> dict[str, NDArray[Any]]:
    """Return a value as a dict of new arrays, with (N, H, W) uint8 masks. Raise ValueError if it is damaged."""
    parts = split_instances(data)
    records = np.frombuffer(parts.records, parts.layout.record)
    return {
        key: _unpack_masks(data[parts.masks_start :], parts.header) if key == "masks" else records[key].copy()
        for key in parts.layout.keys
    }


@functools.lru_cache(maxsize=256)  # Most files have one layout, which every sample repeats.
def _parse_layout(text: bytes) -> Layout:
    members: list[tuple[str, Any, tuple[int, ...]]] = [("boxes", "<f8", (4,)), ("labels", "<i8", ())]
    try:
        described = json.loads(text)
        if described["keypoints"] is not None:
            members.append(("keypoints", "<f8", (described["keypoints"], 3)))
        for key, dtype_name, shape in described["further"]:
            dtype = np.dtype(str(dtype_name))
            if key in OWN_KEYS or not isinstance(key, str) or not is_mask_dtype(dtype) or dtype.str.startswith(">"):
                raise ValueError
            members.append((key, dtype, tuple(shape)))
        record = np.dtype(members)
        keys = list(record.names or ())
        if described["masks"]:
            keys.insert(OWN_KEYS.index("masks"), "masks")
    except (ValueError, TypeError, KeyError, SyntaxError, OverflowError, RecursionError):
        raise ValueError("their layout is not readable") from None
    # NumPy adds up a record's size in 32 bits, and some of its releases let that wrap around.
    if record.itemsize != sum(record[key].itemsize for key in record.names or ()):
        raise ValueError("their layout is too large")
    return Layout(record, tuple(keys))


def _unpack_masks(data: bytes, header: Header) -> NDArray[np.uint8]:
    objects, _, height, width, row_count, run_count = header
    bands = np.frombuffer(data, _PAIR, 2 * objects)
    first_runs = np.frombuffer(data, _FIRST_RUN, row_count + 1, bands.nbytes)
    runs = np.frombuffer(data, _PAIR, 2 * run_count, bands.nbytes + first_runs.nbytes).reshape(-1, 2)
    tops, heights = bands.astype(np.int64).reshape(-1, 2).T
    runs_in_rows = np.diff(first_runs.astype(np.int64))
    if heights.sum() != row_count or (tops + heights > height).any():
        raise ValueError("the rows of their masks do not fit the image")
    if first_runs[0] != 0 or first_runs[-1] != run_count or (runs_in_rows < 0).any():
        raise ValueError("the rows of their masks do not add up to the runs")

    # The masks are taken as one long line of pixels, in which zeros and ones alternate.
    band_starts = np.arange(objects) * height + tops
    rows_before = heights.cumsum() - heights
    rows = np.arange(row_count) + (band_starts - rows_before).repeat(heights)
    changes = (rows.repeat(runs_in_rows)[:, None] * width + runs).ravel()
    lengths = np.diff(changes, prepend=0, append=objects * height * width)
    if (lengths < 0).any() or (lengths[1::2] == 0).any() or (runs > width).any():
        raise ValueError("the runs of their masks do not fit the rows")
    levels = (np.arange(len(lengths)) % 2).astype(np.uint8)
    return levels.repeat(lengths).reshape(objects, height, width)
