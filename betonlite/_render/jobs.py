"""Small kernels that fill in JOB records, which tell a renderer where each image is and what is wanted of it.

NumPy would take dozens of calls for this, each with the GIL held and with its code out of the CPU's cache.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from numba import types

from .._format.records import IMAGE_CELL, JPEG_MODE, SEEK_ENTRY
from .._kernels.base.jit import kernel
from .._kernels.render.canvas import JOB

# These are the Numba types of the kernels' arguments.
_JOBS = numba.from_dtype(JOB)[::1]
_BOXES = types.int64[:, ::1]  # A row holds the top, left, height and width of a box.
_FLIPS = types.boolean[::1]
_IDS = types.Array(types.int64, ndim=1, layout="A", readonly=True)


def _table_of(record: np.dtype[Any]) -> Any:
    """Return the Numba type of a table as it lies in a file: read-only, unaligned, and with any stride."""
    return types.Array(numba.from_dtype(record), ndim=1, layout="A", readonly=True, aligned=False)


@kernel(_table_of(IMAGE_CELL), _table_of(SEEK_ENTRY), _IDS, types.int64, _JOBS, nogil=False)
def locate_images(cells: Any, seek_entries: Any, ids: Any, base_address: int, jobs: Any) -> None:
    """Fill in a job for each of `ids` from an image column's tables, as `Column.extents` and `image_shapes` would.

    `base_address` is added to each image's offset. Boxes and flips are left unset.
    """
    for number in range(len(ids)):
        cell = cells[ids[number]]
        seek_entry = seek_entries[ids[number]]
        job = jobs[number]
        job.address = base_address + np.int64(cell.data_ptr)
        job.is_jpeg = cell.mode == JPEG_MODE
        job.height = cell.height
        job.width = cell.width
        job.size = np.int64(seek_entry.jpeg_size) if job.is_jpeg else 3 * job.height * job.width
        job.index_size = seek_entry.index_size


@kernel(_table_of(IMAGE_CELL), _IDS, nogil=False)
def survey_images(cells: Any, ids: Any) -> tuple[int, bool]:
    """Return where in `ids` the first image stands whose size is not the first's, or else -1, and whether all are raw.

    The second answer holds only if the first is -1.
    """
    are_raw = True
    for number in range(len(ids)):
        first = cells[ids[0]]
        cell = cells[ids[number]]
        if cell.height != first.height or cell.width != first.width:
            return number, False
        are_raw &= cell.mode != JPEG_MODE
    return -1, are_raw


@kernel(_JOBS, _BOXES, nogil=False)
def whole_boxes(jobs: Any, boxes: Any) -> None:
    """Fill (B, 4) `boxes` with the box that covers all of each job's image."""
    for number in range(len(jobs)):
        boxes[number, 0] = 0
        boxes[number, 1] = 0
        boxes[number, 2] = jobs[number].height
        boxes[number, 3] = jobs[number].width


@kernel(_JOBS, _BOXES, _FLIPS, _JOBS, types.int64, nogil=False)
def place_boxes(located: Any, boxes: Any, flips: Any, jobs: Any, view_number: int) -> int:
    """Write one view's jobs: the (B,) `located` images, with that view's (B, 4) boxes and (B,) flips.

    `jobs` has B * V records for V views, and the V jobs of an image stand side by side.

    Returns:
        The stored bytes of the B images.
    """
    view_count = len(jobs) // max(len(located), 1)
    stored_bytes = 0
    for number in range(len(located)):
        position = number * view_count + view_number
        jobs[position] = located[number]
        job = jobs[position]
        job.top = boxes[number, 0]
        job.left = boxes[number, 1]
        job.box_height = boxes[number, 2]
        job.box_width = boxes[number, 3]
        job.flip = flips[number]
        stored_bytes += job.size
    return stored_bytes
