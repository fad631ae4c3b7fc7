"""Render a batch of images: decode each crop, resize, flip and normalise it.

Callers vouch for the addresses and sizes in a job, and that its box lies inside its image. The bytes at those
addresses may be anything.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from .entropy import Region, decode_region
from .jit import inlined, kernel, spliced
from .jpeg_header import read_header
from .jpeg_state import JPEG_STATE_ARRAY
from .pointers import Pointer, Record, address_of, claim_next, copy_bytes, pointer, start_of
from .resize import (
    BAND,
    CHUNK,
    GREY,
    RGB,
    TILE_BYTES,
    YCBCR,
    Channel,
    Plane,
    columns_bytes,
    columns_to_rows,
    resize_columns,
    resize_rows,
)
from .seek_index import MAX_JPEG_BYTES, build_index, index_fits, index_size
from .store import OUTPUT, SPARE_BYTES, store_row
from .taps import MAX_TAPS, Taps, chroma_taps, resampling_taps, tap_count, taps_bytes

JOB = np.dtype(
    [
        ("address", "i8"),  # of a JPEG, or of contiguous (height, width, 3) bytes
        ("size", "i8"),
        ("index_size", "i8"),  # of the seek index that follows the JPEG, or 0
        ("is_jpeg", "i8"),
        ("height", "i8"),
        ("width", "i8"),
        ("top", "i8"),
        ("left", "i8"),
        ("box_height", "i8"),
        ("box_width", "i8"),
        ("flip", "i8"),
    ]
)

# How a job ended. A positive result is the scratch size, in bytes, that it needs.
DONE, DECLINED = 0, -1

_STRIP_BYTES = 1 << 20  # larger crops are decoded a strip at a time, to bound memory


class _Canvas(NamedTuple):
    """What raw and JPEG images both need, from the resize onwards."""

    vertical: Taps
    horizontal: Taps
    tile: Pointer
    pixels: Pointer  # the band's output columns
    rows: Pointer  # the same, as rows of bytes
    pitch: int
    spare: Pointer
    first_row: int  # of this image, in the batch


@kernel(
    numba.from_dtype(JOB)[::1],
    types.int64[::1],
    types.int64,
    numba.from_dtype(OUTPUT)[::1],
    JPEG_STATE_ARRAY,
    types.uint8[::1],
    notice="the image decoder",
)
def render_jobs(jobs: Any, counter: Any, retry: int, outputs: Any, states: Any, scratch: Any) -> tuple[int, int]:
    """Render job `retry` unless it is -1, then claim jobs from `counter`, which threads share.

    Returns (job, result) at the first job that is not DONE, or (-1, DONE) once none are left.
    """
    output, state = outputs[0], states[0]
    start = address_of(start_of(scratch))
    number = retry if retry >= 0 else claim_next(start_of(counter))
    while number < len(jobs):
        result = _render(jobs[number], output, number * output.height, state, start, start + len(scratch))
        if result != DONE:
            return number, result
        number = claim_next(start_of(counter))
    return -1, DONE


@inlined
def _take(free: int, size: int) -> tuple[Pointer, int]:
    """Set aside `size` bytes of scratch. Returns them and the next free address, which may be past the end."""
    start = free + 63 & -64
    return pointer(start, np.uint8), start + size


@spliced
def _render(job: Record, output: Record, first_row: int, state: Record, start: int, end: int) -> int:
    height, width, interpolation = output.height, output.width, output.interpolation
    vertical_count = tap_count(interpolation, job.box_height, height)
    horizontal_count = tap_count(interpolation, job.box_width, width)
    if max(vertical_count, horizontal_count) > MAX_TAPS:
        return DECLINED
    pitch = 3 * width + 15 & -16
    spare, free = _take(start, SPARE_BYTES)
    rows, free = _take(free, BAND * pitch)
    tile, free = _take(free, TILE_BYTES)
    pixels, free = _take(free, 2 * BAND * pitch)
    vertical_memory, free = _take(free, taps_bytes(vertical_count, height))
    horizontal_memory, free = _take(free, taps_bytes(horizontal_count, width))
    if free > end:
        return free - start + 64

    if not job.is_jpeg and job.box_height == height and job.box_width == width:
        _copy_raw(job, output, first_row, rows, spare)
        return DONE
    vertical = resampling_taps(interpolation, job.top, job.box_height, height, vertical_memory)
    horizontal = resampling_taps(interpolation, job.left, job.box_width, width, horizontal_memory)
    canvas = _Canvas(
        vertical, horizontal, pointer(tile, np.int16), pointer(pixels, np.int16), rows, pitch, spare, first_row
    )
    if job.is_jpeg:
        result = _render_jpeg(job, output, canvas, state, free, end)
    else:
        result = _render_raw(job, output, canvas, free, end)
    return result - start + 64 if result > 0 else result


@inlined
def _copy_raw(job: Record, output: Record, first_row: int, mirrored: Pointer, spare: Pointer) -> None:
    width = output.width
    for y in range(output.height):
        row = pointer(job.address + 3 * ((job.top + y) * job.width + job.left), np.uint8)
        if job.flip:
            for x in range(width):
                copy_bytes(mirrored + 3 * x, row + 3 * (width - 1 - x), 3)
            row = mirrored
        store_row(output, first_row + y, row, spare)


@inlined
def _store_band(output: Record, canvas: _Canvas, top: int, rows: int) -> None:
    columns_to_rows(canvas.pixels, 3 * output.width, canvas.rows, canvas.pitch)
    for row in range(rows):
        store_row(output, canvas.first_row + top + row, canvas.rows + row * canvas.pitch, canvas.spare)


@spliced
def _render_raw(job: Record, output: Record, canvas: _Canvas, free: int, end: int) -> int:
    """Returns DONE, or the address up to which scratch must reach."""
    width, pitch = 3 * job.box_width, 3 * job.width
    memory, free = _take(free, columns_bytes(width))
    padded, free = _take(free, CHUNK * job.box_height if width < CHUNK else 0)
    if free > end:
        return free
    origin = pointer(job.address + 3 * job.left, np.uint8)
    if width < CHUNK:  # too narrow to read in place
        for y in range(job.box_height):
            copy_bytes(padded + y * CHUNK, origin + (job.top + y) * pitch, width)
        origin, pitch = padded + -job.top * CHUNK, CHUNK

    columns = pointer(memory, np.int16)
    red = Channel(columns + -3 * BAND * job.left, 3 * BAND, canvas.horizontal)
    green = Channel(red.columns + BAND, 3 * BAND, canvas.horizontal)
    for top in range(0, output.height, BAND):
        rows = min(BAND, output.height - top)
        resize_rows(Plane(origin, pitch, width, width >= CHUNK), canvas.vertical, top, rows, canvas.tile, columns)
        resize_columns(red, green, BAND, RGB, output.width, job.flip, canvas.pixels)
        _store_band(output, canvas, top, rows)
    return DONE


@inlined
def _mcu_span(luma: tuple[int, int], luma_size: int, chroma: tuple[int, int], chroma_size: int) -> tuple[int, int]:
    """The MCUs, along one axis, that hold a range of luma values and a range of chroma values."""
    first = min(luma[0] // luma_size, chroma[0] // chroma_size)
    return first, max(-(-luma[1] // luma_size), -(-chroma[1] // chroma_size))


@inlined
def _mcu_rows(frame: Record, luma: Taps, chroma: Taps, top: int, bottom: int) -> tuple[int, int]:
    """The MCU rows that output rows top:bottom read."""
    luma_rows = luma.firsts[top], luma.firsts[bottom - 1] + luma.taps
    chroma_rows = chroma.firsts[top], chroma.firsts[bottom - 1] + chroma.taps
    return _mcu_span(luma_rows, 8 * frame.down, chroma_rows, 8 * frame.chroma_down)


@spliced
def _render_jpeg(job: Record, output: Record, canvas: _Canvas, state: Record, free: int, end: int) -> int:
    """Returns DONE, DECLINED, or the address up to which scratch must reach."""
    jpeg, frame, height = pointer(job.address, np.uint8), state.frame, output.height
    if job.size > MAX_JPEG_BYTES or not read_header(state, jpeg, job.size):
        return DECLINED
    if frame.height != job.height or frame.width != job.width:
        return DECLINED
    if frame.across == 2 and frame.width <= 4:  # libjpeg upsamples these by another rule
        return DECLINED

    vertical = chroma_vertical = canvas.vertical
    horizontal = chroma_horizontal = canvas.horizontal
    vertical_memory, free = _take(free, taps_bytes(vertical.taps, height))
    horizontal_memory, free = _take(free, taps_bytes(horizontal.taps, output.width))
    if free > end:
        return free
    if frame.down > frame.chroma_down:
        chroma_vertical = chroma_taps(vertical, height, frame.height + 1 >> 1, vertical_memory)
    if frame.across == 2:
        chroma_horizontal = chroma_taps(horizontal, output.width, frame.width + 1 >> 1, horizontal_memory)

    luma_span, chroma_span = (horizontal.start, horizontal.stop), (chroma_horizontal.start, chroma_horizontal.stop)
    left, right = _mcu_span(luma_span, 8 * frame.across, chroma_span, 8)
    _, last_row = _mcu_rows(frame, vertical, chroma_vertical, 0, height)
    luma_width, chroma_width = job.box_width, chroma_horizontal.stop - chroma_horizontal.start
    luma_memory, free = _take(free, columns_bytes(luma_width))
    chroma_memory, free = _take(free, 2 * columns_bytes(chroma_width))
    luma_columns, chroma_columns = pointer(luma_memory, np.int16), pointer(chroma_memory, np.int16)
    columns_gap = columns_bytes(chroma_width) // 2
    luma = Channel(luma_columns + -BAND * horizontal.start, BAND, horizontal)
    chroma = Channel(chroma_columns + -BAND * chroma_horizontal.start, BAND, chroma_horizontal)

    index = jpeg + job.size
    if not index_fits(frame, index, job.index_size):
        index, free = _take(free, index_size(frame, last_row))
        if free > end:
            return free
        if build_index(state, jpeg, job.size, last_row, index) < 0:
            return DECLINED

    chroma_pitch = 8 * (right - left)
    luma_pitch, colours = chroma_pitch * frame.across, YCBCR if frame.components == 3 else GREY
    strips = 8 * chroma_pitch * frame.blocks * (job.box_height // (8 * frame.down) + 1) // _STRIP_BYTES + 1
    strip_rows = BAND * -(-height // (BAND * strips))
    for strip in range(0, height, strip_rows):
        strip_end = min(strip + strip_rows, height)
        first, last = _mcu_rows(frame, vertical, chroma_vertical, strip, strip_end)
        mcus = (last - first) * (right - left)
        planes, planes_end = _take(free, 64 * mcus * frame.blocks + CHUNK)
        if planes_end > end:
            return planes_end
        chroma_planes, plane_bytes = planes + 64 * mcus * frame.across * frame.down, 64 * mcus * frame.chroma_down
        region = Region(first, last, left, right, planes, luma_pitch, chroma_planes, chroma_pitch, plane_bytes)
        if not decode_region(state, jpeg, job.size, index, region):
            return DECLINED

        luma_origin = planes + (horizontal.start - 8 * frame.across * left - 8 * frame.down * first * luma_pitch)
        chroma_origin = chroma_planes + (
            chroma_horizontal.start - 8 * (left + frame.chroma_down * first * chroma_pitch)
        )
        for top in range(strip, strip_end, BAND):
            rows = min(BAND, height - top)
            resize_rows(
                Plane(luma_origin, luma_pitch, luma_width, False), vertical, top, rows, canvas.tile, luma_columns
            )
            for plane in range(frame.components - 1):
                source = Plane(chroma_origin + plane * plane_bytes, chroma_pitch, chroma_width, False)
                resize_rows(source, chroma_vertical, top, rows, canvas.tile, chroma_columns + plane * columns_gap)
            resize_columns(luma, chroma, columns_gap, colours, output.width, job.flip, canvas.pixels)
            _store_band(output, canvas, top, rows)
    return DONE
