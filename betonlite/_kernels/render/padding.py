"""Place a resized image in its output, where it may overhang the edges or leave padding.

An OUTPUT's `placements` are (images, 2, 4) int64. For the rows and then the columns of each image, they say:

- how many source values come before the job's box, which holds only what has to be read;
- how many the source has;
- how many it is resized to;
- where in the output the first of those lies, before any flip. A negative place cuts some off.
"""

from __future__ import annotations

import numpy as np

from ..base.jit import inlined, internal
from ..base.pointers import Pointer, Record, pointer
from ..base.vectors import splat, store
from .resize import BAND_ROWS
from .store import store_rows
from .taps import Axis, Span

SKIPPED, LENGTH, SIZE, PLACE = range(4)


@inlined
def place_axis(output: Record, number: int, axis: int, readable: Span, side: int) -> tuple[Axis, int]:
    """Return how one axis of image `number` is resized, and how many of the output's `side` values come before it."""
    skipped = place = 0
    length = readable.stop - readable.start
    size = side
    if output.placements:
        placement = pointer(output.placements, np.int64) + 4 * (2 * number + axis)
        skipped = placement[SKIPPED]
        length = placement[LENGTH]
        size = placement[SIZE]
        place = placement[PLACE]
    shown = Span(max(-place, 0), min(side - place, size))
    return Axis(readable.start - skipped, length, size, shown, readable), max(place, 0)


@internal
def store_padding(
    output: Record, first_row: int, rows: Span, band_columns: Pointer, row: Pointer, spare: Pointer
) -> None:
    """Store an image's padding above and below `rows`, and fill `band_columns` with it, for the sides of each band.

    `first_row` is the image's first in the batch, and `row` has room for one row.
    """
    for channel in range(3):
        level = (output.fill >> (8 * channel)) & 0xFF
        levels = splat(np.int16(level))
        for value in range(channel, 3 * output.width, 3):
            row[value] = level
            store(band_columns + BAND_ROWS * value, levels)
    for y in range(output.height):
        if not rows.start <= y < rows.stop:
            store_rows(output, first_row + y, 1, row, spare)
