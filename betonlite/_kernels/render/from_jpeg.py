"""Decode and resize crops of one JPEG: each on its own, or all from blocks that are decoded once."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..base.integers import ceil_divide
from ..base.jit import inlined
from ..base.pointers import Pointer, Record, address_of, pointer
from ..base.scratch import reserve
from ..jpeg.acceptance import open_jpeg
from ..jpeg.entropy import decode_region
from ..jpeg.planes import Region
from ..jpeg.refusals import ACCEPTED
from ..jpeg.seek_index import build_index, index_fits, index_size
from ..jpeg.state import BLOCK_SIDE, BLOCK_SIZE
from .canvas import DECLINED, DONE, Canvas, store_band
from .resize import BAND_ROWS, CHUNK_BYTES, GREY, YCBCR, Channel, Plane, columns_bytes, resize_across, resize_down
from .taps import Span, Taps, chroma_span, chroma_taps, taps_bytes

_STRIP_BYTES = 1 << 20  # A crop whose planes take more is decoded a strip at a time, to bound the memory.
_MOST_SHARED_BYTES = 1 << 25  # For the same reason, crops that together span more do not share their blocks.


class _Mcus(NamedTuple):
    """A rectangle of MCUs."""

    rows: Span
    columns: Span


@inlined
def render_jpeg(
    job: Record, output: Record, canvas: Canvas, state: Record, decoded: Region, free: int, end: int
) -> int:
    """Decode a crop, resize it and store it. Returns a result as canvas.py describes.

    `decoded` is what `decode_for_all_views` made of this JPEG. If that is the empty region, the crop is decoded here.
    """
    frame = state.frame
    height = canvas.height
    must_decode = decoded.bottom == 0
    if must_decode and not _is_accepted(job, state):
        return DECLINED

    # Chroma that has half the resolution gets filters of its own, which upsample it and resize it in one step.
    vertical = chroma_vertical = canvas.vertical
    horizontal = chroma_horizontal = canvas.horizontal
    vertical_memory, free = reserve(free, taps_bytes(vertical.per_output, height))
    horizontal_memory, free = reserve(free, taps_bytes(horizontal.per_output, canvas.width))
    if free > end:
        return free
    if frame.luma_down > frame.chroma_down:
        chroma_vertical = chroma_taps(vertical, frame.height, vertical_memory)
    if frame.luma_across == 2:
        chroma_horizontal = chroma_taps(horizontal, frame.width, horizontal_memory)

    # The vertical pass leaves each component's columns here, for the horizontal pass.
    luma_width = job.box_width
    chroma_width = 2 * (chroma_horizontal.stop - chroma_horizontal.start)  # The columns of Cb and Cr take turns.
    luma_memory, free = reserve(free, columns_bytes(luma_width))
    chroma_memory, free = reserve(free, columns_bytes(chroma_width))
    if free > end:
        return free
    luma_columns = pointer(luma_memory, np.int16)
    chroma_columns = pointer(chroma_memory, np.int16)
    luma = Channel(luma_columns + (-BAND_ROWS * horizontal.start), horizontal)
    chroma = Channel(chroma_columns + (-2 * BAND_ROWS * chroma_horizontal.start), chroma_horizontal)
    colour_space = YCBCR if frame.components == 3 else GREY

    # A strip is a whole number of bands of the output, whose MCUs are decoded together. Most crops are one strip.
    mcus = _mcus_of_box(frame, job)
    region = decoded
    index = pointer(0, np.uint8)
    strip_rows = height
    if must_decode:
        result, index, free = _find_or_build_index(job, state, mcus.rows.stop, free, end)
        if result != DONE:
            return result
        mcu_row_bytes = BLOCK_SIZE * frame.blocks_per_mcu * (mcus.columns.stop - mcus.columns.start)
        mcu_rows = job.box_height // (BLOCK_SIDE * frame.luma_down) + 1
        strips = (mcu_row_bytes * mcu_rows) // _STRIP_BYTES + 1
        strip_rows = BAND_ROWS * ceil_divide(height, BAND_ROWS * strips)

    for strip_top in range(0, height, strip_rows):
        strip_bottom = min(strip_top + strip_rows, height)
        if must_decode:
            strip_mcu_rows = _mcu_rows_of_strip(frame, vertical, chroma_vertical, strip_top, strip_bottom)
            # `free` stays as it is, so that each strip reuses the memory of the last.
            region, region_end = _reserve_region(frame, strip_mcu_rows, mcus.columns, free)
            if region_end > end:
                return region_end
            for row in range(region.top, region.bottom):
                region.span_starts[row] = mcus.columns.start
                region.span_stops[row] = mcus.columns.stop
            if not decode_region(state, pointer(job.address, np.uint8), job.size, index, region):
                return DECLINED

        # Taps count from the corner of the whole image, and the region's planes start this many bytes after that.
        luma_skipped = BLOCK_SIDE * (frame.luma_across * region.left + frame.luma_down * region.top * region.luma_pitch)
        chroma_skipped = BLOCK_SIDE * (2 * region.left + frame.chroma_down * region.top * region.chroma_pitch)
        luma_origin = region.luma + (horizontal.start - luma_skipped)
        chroma_origin = region.chroma + (2 * chroma_horizontal.start - chroma_skipped)
        luma_plane = Plane(luma_origin, region.luma_pitch, luma_width)
        chroma_plane = Plane(chroma_origin, region.chroma_pitch, chroma_width)
        for top in range(strip_top, strip_bottom, BAND_ROWS):
            rows = min(BAND_ROWS, height - top)
            resize_down(luma_plane, vertical, top, rows, canvas.tile, luma_columns)
            if colour_space == YCBCR:
                resize_down(chroma_plane, chroma_vertical, top, rows, canvas.tile, chroma_columns)
            resize_across(luma, chroma, colour_space, canvas.width, job.flip, canvas.shown_columns)
            store_band(output, canvas, top, rows)
    return DONE


@inlined
def decode_for_all_views(
    jobs: Any, first: int, count: int, state: Record, start: int, end: int
) -> tuple[int, Region, int]:
    """Decode what jobs[first:first + count] need, which are all crops of one JPEG.

    In each row of MCUs, that is everything from the leftmost crop there to the rightmost. Returns a result, the decoded
    region, and the next free address. The region is empty if it would take too much memory.
    """
    job = jobs[first]
    frame = state.frame
    if not _is_accepted(job, state):
        return DECLINED, empty_region(), start

    # Find the rectangle around all the crops.
    top = frame.mcu_rows
    bottom = 0
    left = frame.mcu_columns
    right = 0
    for view in range(first, first + count):
        mcus = _mcus_of_box(frame, jobs[view])
        top = min(top, mcus.rows.start)
        bottom = max(bottom, mcus.rows.stop)
        left = min(left, mcus.columns.start)
        right = max(right, mcus.columns.stop)
    region, free = _reserve_region(frame, Span(top, bottom), Span(left, right), start)
    if free - start > _MOST_SHARED_BYTES:
        return DONE, empty_region(), start
    # An index that is built here is not needed after decoding, so `free` does not move past it.
    result, index, index_end = _find_or_build_index(job, state, bottom, free, end)
    if result != DONE:
        return result, region, free
    if index_end > end:
        return index_end, region, free

    # Each row's span starts out empty, and grows to hold the crops that touch the row.
    for row in range(top, bottom):
        region.span_starts[row] = right
        region.span_stops[row] = left
    for view in range(first, first + count):
        mcus = _mcus_of_box(frame, jobs[view])
        for row in range(mcus.rows.start, mcus.rows.stop):
            region.span_starts[row] = min(region.span_starts[row], mcus.columns.start)
            region.span_stops[row] = max(region.span_stops[row], mcus.columns.stop)
    if not decode_region(state, pointer(job.address, np.uint8), job.size, index, region):
        return DECLINED, region, free
    return DONE, region, free


@inlined
def empty_region() -> Region:
    """Return a region with no MCUs, which stands for "nothing has been decoded"."""
    no_plane = pointer(0, np.uint8)
    no_spans = pointer(0, np.int32)
    zero = address_of(no_plane)  # Numba gives a literal 0 a type of its own, and every Region must have one type.
    return Region(zero, zero, zero, no_spans, no_spans, no_plane, zero, no_plane, zero)


@inlined
def _is_accepted(job: Record, state: Record) -> bool:
    """Read the header of a job's JPEG into `state`, and return whether the kernels render it."""
    return open_jpeg(state, job.address, job.size, job.height, job.width) == ACCEPTED


@inlined
def _find_or_build_index(job: Record, state: Record, rows: int, free: int, end: int) -> tuple[int, Pointer, int]:
    """Find the JPEG's stored seek index, or else build one in the scratch for its first `rows` rows of MCUs.

    Returns a result, the index, and the next free address.
    """
    jpeg = pointer(job.address, np.uint8)
    stored_index = jpeg + job.size
    if index_fits(state.frame, stored_index, job.index_size):
        return DONE, stored_index, free
    index, free = reserve(free, index_size(state.frame, rows))
    if free > end:
        return free, index, free
    if build_index(state, jpeg, job.size, rows, index) < 0:
        return DECLINED, index, free
    return DONE, index, free


@inlined
def _reserve_region(frame: Record, rows: Span, columns: Span, free: int) -> tuple[Region, int]:
    """Reserve the planes for a rectangle of MCUs. Returns their region, and the next free address.

    The region's spans are left for the caller to fill in.
    """
    row_count = rows.stop - rows.start
    column_count = columns.stop - columns.start
    spans, free = reserve(free, 2 * 4 * row_count)  # two int32 for each row
    span_starts = pointer(spans, np.int32) + (-rows.start)  # They are indexed by the row's number in the whole JPEG.

    plane_bytes = BLOCK_SIZE * row_count * column_count  # for a component with one block in each MCU
    # The vertical pass reads at least a chunk of each row, so there is one to spare after the last.
    planes, free = reserve(free, plane_bytes * frame.blocks_per_mcu + CHUNK_BYTES)
    region = Region(
        top=rows.start,
        bottom=rows.stop,
        left=columns.start,
        span_starts=span_starts,
        span_stops=span_starts + row_count,
        luma=planes,
        luma_pitch=BLOCK_SIDE * column_count * frame.luma_across,
        chroma=planes + plane_bytes * frame.luma_across * frame.luma_down,
        chroma_pitch=2 * BLOCK_SIDE * column_count,
    )
    return region, free


@inlined
def _mcus_of_box(frame: Record, job: Record) -> _Mcus:
    """Return the MCUs that resizing a job's box may read."""
    rows = chroma_rows = Span(job.top, job.top + job.box_height)
    columns = chroma_columns = Span(job.left, job.left + job.box_width)
    if frame.luma_down > frame.chroma_down:
        chroma_rows = chroma_span(rows, frame.height)
    if frame.luma_across == 2:
        chroma_columns = chroma_span(columns, frame.width)
    return _Mcus(
        _mcu_span(rows, BLOCK_SIDE * frame.luma_down, chroma_rows, BLOCK_SIDE * frame.chroma_down),
        _mcu_span(columns, BLOCK_SIDE * frame.luma_across, chroma_columns, BLOCK_SIDE),
    )


@inlined
def _mcu_rows_of_strip(frame: Record, luma: Taps, chroma: Taps, top: int, bottom: int) -> Span:
    """Return the rows of MCUs that the output's rows from `top` up to `bottom` read, given the vertical taps."""
    luma_rows = Span(luma.firsts[top], luma.firsts[bottom - 1] + luma.per_output)
    chroma_rows = Span(chroma.firsts[top], chroma.firsts[bottom - 1] + chroma.per_output)
    return _mcu_span(luma_rows, BLOCK_SIDE * frame.luma_down, chroma_rows, BLOCK_SIDE * frame.chroma_down)


@inlined
def _mcu_span(luma: Span, luma_per_mcu: int, chroma: Span, chroma_per_mcu: int) -> Span:
    """Return the MCUs, along one axis, that hold both a span of luma values and a span of chroma values."""
    start = min(luma.start // luma_per_mcu, chroma.start // chroma_per_mcu)
    stop = max(ceil_divide(luma.stop, luma_per_mcu), ceil_divide(chroma.stop, chroma_per_mcu))
    return Span(start, stop)
