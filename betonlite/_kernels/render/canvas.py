"""What rendering a raw image and a JPEG have in common: the job, its working memory, and the last steps."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..base.jit import inlined
from ..base.pointers import Pointer, Record
from .resize import columns_to_rows
from .store import store_rows
from .taps import Taps

# One crop of one stored image.
JOB = np.dtype(
    [
        ("address", "i8"),  # of a JPEG, or of contiguous (height, width, 3) uint8
        ("size", "i8"),  # in bytes
        ("index_size", "i8"),  # of the seek index that follows the JPEG, or 0
        ("is_jpeg", "i8"),
        ("height", "i8"),  # of the whole image
        ("width", "i8"),
        ("top", "i8"),  # of the box to crop
        ("left", "i8"),
        ("box_height", "i8"),
        ("box_width", "i8"),
        ("flip", "i8"),  # whether to swap left and right
    ]
)

# Each step of rendering returns a *result*. That is one of these two, or else a positive number, which says that the
# scratch ran out and is the address up to which it must reach. The steps get the scratch as two addresses: its first
# `free` byte, and its `end`.
DONE = 0
DECLINED = -1  # The kernels cannot render this job, so the caller must use Pillow.


class Canvas(NamedTuple):
    """The filters and the buffers with which one crop is resized and stored."""

    vertical: Taps
    horizontal: Taps
    height: int  # of the part of the output that shows the crop, and not padding
    width: int
    tile: Pointer  # TILE_BYTES of int16, for the vertical pass
    band_columns: Pointer  # a resized band, as an int16 vector for each channel of each column
    shown_columns: Pointer  # the first of those columns that is no padding
    band_rows: Pointer  # the same band, as rows of uint8
    pitch: int  # of `band_rows`
    spare: Pointer  # SPARE_BYTES, for `store_rows`
    first_row: int  # that shows the crop, counted through the whole batch


@inlined
def store_band(output: Record, canvas: Canvas, top: int, rows: int) -> None:
    """Write the resized band in `canvas.band_columns` to the batch, as the image's rows from `top` to `top + rows`."""
    row_bytes = 3 * output.width
    columns_to_rows(canvas.band_columns, row_bytes, canvas.band_rows, canvas.pitch)
    # If the rows have no padding between them, one call stores them all.
    rows_at_once = rows if canvas.pitch == row_bytes else 1
    for row in range(0, rows, rows_at_once):
        levels = canvas.band_rows + row * canvas.pitch
        store_rows(output, canvas.first_row + top + row, rows_at_once, levels, canvas.spare)
