"""Render a crop of a raw image, which is stored as contiguous (height, width, 3) uint8."""

from __future__ import annotations

import numpy as np

from ..base.interleave import mirror_row
from ..base.jit import inlined
from ..base.pointers import Pointer, Record, copy_bytes, pointer
from ..base.scratch import reserve
from .canvas import DONE, Canvas, store_band
from .resize import BAND_ROWS, CHUNK_BYTES, RGB, Channel, Plane, columns_bytes, resize_across, resize_down
from .store import store_rows


@inlined
def copy_raw(job: Record, output: Record, first_row: int, mirrored: Pointer, spare: Pointer) -> None:
    """Store a crop that already has the output's size. `mirrored` has room for one of its rows."""
    width = output.width
    if width == job.width and not job.flip:  # The crop's rows are contiguous, so one call stores them all.
        rows = pointer(job.address + 3 * job.top * width, np.uint8)
        store_rows(output, first_row, output.height, rows, spare)
        return
    for y in range(output.height):
        first_pixel = (job.top + y) * job.width + job.left
        row = pointer(job.address + 3 * first_pixel, np.uint8)
        if job.flip:
            mirror_row(mirrored, row, width)
            row = mirrored
        store_rows(output, first_row + y, 1, row, spare)


@inlined
def render_raw(job: Record, output: Record, canvas: Canvas, free: int, end: int) -> int:
    """Resize a crop and store it. Returns a result as canvas.py describes."""
    row_bytes = 3 * job.box_width
    # The vertical pass reads at least a chunk of each row, which could overrun the image. So a narrower crop is copied.
    is_narrow = row_bytes < CHUNK_BYTES
    columns_memory, free = reserve(free, columns_bytes(row_bytes))
    padded, free = reserve(free, CHUNK_BYTES * job.box_height if is_narrow else 0)
    if free > end:
        return free

    origin = pointer(job.address + 3 * job.left, np.uint8)
    pitch = 3 * job.width
    if is_narrow:
        for y in range(job.box_height):
            copy_bytes(padded + y * CHUNK_BYTES, origin + (job.top + y) * pitch, row_bytes)
        origin = padded + (-job.top * CHUNK_BYTES)
        pitch = CHUNK_BYTES
    source = Plane(origin, pitch, row_bytes)

    # The vertical pass takes each byte of a row as a column, so the vectors of R, G and B alternate.
    columns = pointer(columns_memory, np.int16)
    channels = Channel(columns + (-3 * BAND_ROWS * job.left), canvas.horizontal)
    for top in range(0, canvas.height, BAND_ROWS):
        rows = min(BAND_ROWS, canvas.height - top)
        resize_down(source, canvas.vertical, top, rows, canvas.tile, columns)
        resize_across(channels, channels, RGB, canvas.width, job.flip, canvas.shown_columns)
        store_band(output, canvas, top, rows)
    return DONE
