"""Render a batch of images: decode each crop, and resize, flip and normalise it.

Callers vouch for the addresses and sizes in a job, and that its box lies inside its image. The bytes at those
addresses may be anything.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from numba import types

from ..base.integers import round_up
from ..base.jit import inlined, kernel
from ..base.pointers import CACHE_LINE_BYTES, Record, address_of, claim_next, pointer, start_of
from ..base.scratch import reserve
from ..base.vectors import finish_streaming
from ..jpeg.planes import Region
from ..jpeg.state import JPEG_STATE_ARRAY
from .canvas import DECLINED, DONE, JOB, Canvas
from .from_jpeg import decode_for_all_views, empty_region, render_jpeg
from .from_raw import copy_raw, render_raw
from .padding import place_axis, store_padding
from .resize import BAND_ROWS, TILE_BYTES
from .store import OUTPUT, SPARE_BYTES
from .taps import MAX_TAPS, Span, resampling_taps, tap_count, taps_bytes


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
    """Render image number `retry` unless that is -1, and then each image claimed from `counter`.

    A *view* is one batch that is made from the images. `outputs` is (views,) OUTPUT, and `jobs` is (images x views,)
    JOB, with the jobs of one image side by side. `states` and the uint8 `scratch` belong to the calling thread.

    Returns (-1, DONE) once no image is left. Otherwise it stops at an image that it cannot render, and returns that
    image's number, with either DECLINED or the bytes of scratch that it needs.
    """
    state = states[0]
    views = len(outputs)
    start = address_of(start_of(scratch))
    end = start + len(scratch)
    number = retry if retry >= 0 else claim_next(start_of(counter))
    while number < len(jobs) // views:
        first_job = number * views
        result = DONE
        decoded = empty_region()
        free = start
        if views > 1 and jobs[first_job].is_jpeg:
            result, decoded, free = decode_for_all_views(jobs, first_job, views, state, start, end)
        for view in range(views):
            if result == DONE:
                result = _render_job(jobs[first_job + view], outputs[view], number, state, decoded, free, end)
        finish_streaming()
        if result == DECLINED:
            return number, DECLINED
        if result != DONE:
            return number, result - start + CACHE_LINE_BYTES  # The next scratch may be aligned less well than this one.
        number = claim_next(start_of(counter))
    return -1, DONE


@inlined
def _render_job(job: Record, output: Record, number: int, state: Record, decoded: Region, free: int, end: int) -> int:
    """Render one crop as image `number` of `output`, and return a result as canvas.py describes."""
    interpolation = output.interpolation
    rows, top = place_axis(output, number, 0, Span(job.top, job.top + job.box_height), output.height)
    columns, left = place_axis(output, number, 1, Span(job.left, job.left + job.box_width), output.width)
    height = rows.shown.stop - rows.shown.start
    width = columns.shown.stop - columns.shown.start
    vertical_count = tap_count(interpolation, rows)
    horizontal_count = tap_count(interpolation, columns)
    if max(vertical_count, horizontal_count) > MAX_TAPS:
        return DECLINED

    pitch = round_up(3 * output.width, 16)  # `columns_to_rows` writes 16 bytes of a row at a time.
    spare, free = reserve(free, SPARE_BYTES)
    band_rows, free = reserve(free, BAND_ROWS * pitch)
    tile, free = reserve(free, TILE_BYTES)
    band_columns, free = reserve(free, 2 * BAND_ROWS * pitch)
    vertical_memory, free = reserve(free, taps_bytes(vertical_count, height))
    horizontal_memory, free = reserve(free, taps_bytes(horizontal_count, width))
    if free > end:
        return free

    first_row = number * output.height
    if not job.is_jpeg and not output.placements and job.box_height == height and job.box_width == width:
        copy_raw(job, output, first_row, band_rows, spare)
        return DONE
    column_vectors = pointer(band_columns, np.int16)
    if height < output.height or width < output.width:
        store_padding(output, first_row, Span(top, top + height), column_vectors, band_rows, spare)
    first_column = (output.width - left - width) if job.flip else left
    canvas = Canvas(
        vertical=resampling_taps(interpolation, rows, vertical_memory),
        horizontal=resampling_taps(interpolation, columns, horizontal_memory),
        height=height,
        width=width,
        tile=pointer(tile, np.int16),
        band_columns=column_vectors,
        shown_columns=column_vectors + 3 * BAND_ROWS * first_column,
        band_rows=band_rows,
        pitch=pitch,
        spare=spare,
        first_row=first_row + top,
    )
    if job.is_jpeg:
        return render_jpeg(job, output, canvas, state, decoded, free, end)
    return render_raw(job, output, canvas, free, end)
