"""Flip, crop and paint over small RGB images, each of which stays in the CPU's cache through all its edits."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from numba import types

from ..base.integers import round_up
from ..base.interleave import mirror_row
from ..base.jit import inlined, kernel
from ..base.pointers import (
    CACHE_LINE_BYTES,
    Pointer,
    Record,
    address_of,
    claim_next,
    copy_bytes,
    pointer,
    prefetch,
    start_of,
)
from ..base.scratch import reserve
from ..base.vectors import finish_streaming
from ..render.canvas import JOB
from ..render.store import OUTPUT, SPARE_BYTES, store_rows
from .regions import copy_row, take_window

# These are the kinds of edit. The choices of the two flips are (B,) bool, for whether each image is flipped. Those of
# the others are (B, 4) int64: a top, left, height and width in pixels.
MIRROR, TURN_UPSIDE_DOWN, TAKE_WINDOW, FILL_BOX = range(4)

# One edit of each image of a batch.
EDIT = np.dtype(
    [
        ("kind", "i8"),
        ("height", "i8"),  # of the images that it is given
        ("width", "i8"),
        ("choices", "i8"),  # where in `values` the draws for the images start
        ("fill", "i8"),  # where one row of the result in the fill colour starts there, for a window or a box
        ("padding_mode", "i8"),  # a place in PADDING_MODES, for a window
    ]
)

_TOP, _LEFT, _HEIGHT, _WIDTH = range(4)
_MOST_PREFETCHED_BYTES = 1 << 12  # Within a longer image, the CPU reads ahead by itself.


def scratch_bytes(most_pixels: int) -> int:
    """Return the scratch that `edit_images` needs if no image, before or after an edit, has more pixels than this."""
    return SPARE_BYTES + 2 * (CACHE_LINE_BYTES + 3 * most_pixels)


@kernel(
    numba.from_dtype(JOB)[::1],
    numba.from_dtype(EDIT)[::1],
    types.uint8[::1],
    numba.from_dtype(OUTPUT)[::1],
    types.uint8[::1],
    types.int64[::1],
)
def edit_images(jobs: Any, edits: Any, values: Any, outputs: Any, scratch: Any, counter: Any) -> bool:
    """Make all the `edits` in turn to each image claimed from `counter`, and store it in the one record of `outputs`.

    `jobs` is (B,) JOB, whose boxes and flips are ignored. The uint8 `values` hold the edits' choices and fills. The
    uint8 `scratch` belongs to the calling thread.

    Returns False, and stops, at an image that is a JPEG or lacks the size that the first edit takes.
    """
    output = outputs[0]
    height = edits[0].height if len(edits) else output.height
    width = edits[0].width if len(edits) else output.width
    spare = start_of(scratch)
    image_bytes = (len(scratch) - SPARE_BYTES) // 2 - CACHE_LINE_BYTES
    first_half, free = reserve(address_of(spare) + SPARE_BYTES, image_bytes)
    second_half, _ = reserve(free, image_bytes)
    # The CPU stalls if it is asked for many lines at once, so each edit and the store ask for a share of them.
    share = round_up(min(3 * height * width, _MOST_PREFETCHED_BYTES) // (len(edits) + 1), CACHE_LINE_BYTES)
    number = claim_next(start_of(counter))
    while number < len(jobs):
        job = jobs[number]
        if job.is_jpeg or job.height != height or job.width != width:
            return False
        # A shuffled image comes from main memory, which takes as long as to edit one. So the next is asked for now.
        following = claim_next(start_of(counter))
        coming = pointer(jobs[min(following, len(jobs) - 1)].address, np.uint8)
        # An early look at the likely one after that has its page found in time.
        prefetch(pointer(jobs[min(following + 1, len(jobs) - 1)].address, np.uint8))

        # Each edit that copies the image writes to the half of the scratch that the one before it did not.
        pixels = pointer(job.address, np.uint8)
        copies = 0
        for at in range(len(edits)):
            _prefetch_bytes(coming + at * share, share)
            free_half = second_half if copies & 1 else first_half
            if _edit(edits[at], start_of(values), number, pixels, copies > 0, free_half):
                pixels = free_half
                copies += 1
        _prefetch_bytes(coming + len(edits) * share, share)
        store_rows(output, number * output.height, output.height, pixels, spare)
        number = following
    finish_streaming()
    return True


@inlined
def _prefetch_bytes(start: Pointer, count: int) -> None:
    for at in range(0, count, CACHE_LINE_BYTES):
        prefetch(start + at)


@inlined
def _edit(edit: Record, values: Pointer, number: int, pixels: Pointer, is_writable: bool, copy: Pointer) -> bool:
    """Make one edit to image `number`. Return True if the result is at `copy`, and False if it is at `pixels`."""
    kind = edit.kind
    height = edit.height
    width = edit.width
    pitch = 3 * width
    if kind == MIRROR or kind == TURN_UPSIDE_DOWN:  # noqa: SIM109
        if not values[edit.choices + number]:
            return False
        for y in range(height):
            if kind == MIRROR:
                mirror_row(copy + y * pitch, pixels + y * pitch, width)
            else:
                copy_row(copy + y * pitch, pixels + (height - 1 - y) * pitch, pitch)
        return True

    box = pointer(values + edit.choices, np.int64) + 4 * number
    fill = values + edit.fill
    top, first_byte, rows, row_bytes = box[_TOP], 3 * box[_LEFT], box[_HEIGHT], 3 * box[_WIDTH]
    if kind == TAKE_WINDOW:
        take_window(pixels, height, pitch, copy, top, first_byte, rows, row_bytes, 3, edit.padding_mode, fill)
        return True

    if not is_writable:
        copy_bytes(copy, pixels, height * pitch)
        pixels = copy
    for y in range(top, top + rows):
        copy_bytes(pixels + (y * pitch + first_byte), fill, row_bytes)
    return not is_writable
