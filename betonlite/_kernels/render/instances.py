"""Draw the masks of an image's objects from their stored runs, whose bytes may be anything.

_format/instances.py describes the three arrays: bands, first_runs and runs.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from numba import types

from ..base.jit import inlined, kernel
from ..base.pointers import Pointer, Record, claim_next, copy_bytes, pointer, start_of, zero_bytes
from .spans import find_shown, span_of

# The masks of one image. The caller has checked that arrays of these lengths lie within the stored bytes.
MASK_SET = np.dtype(
    [
        ("address", "i8"),  # of the bands
        ("objects", "i8"),
        ("rows", "i8"),
        ("runs", "i8"),
        ("height", "i8"),  # as stored
        ("width", "i8"),  # likewise
        ("picks", "i8"),  # which line of `rows` and `columns` is this image's
        ("first_object", "i8"),  # where its objects start in `is_kept`
        ("out_start", "i8"),  # where its masks start in `out`
        ("out_height", "i8"),
        ("out_width", "i8"),
        ("fault", "i8"),  # set by the kernel if the bytes are no such masks
    ]
)
_PICKS = types.int64[:, ::1]


@kernel(numba.from_dtype(MASK_SET)[::1], types.boolean[::1], _PICKS, _PICKS, types.uint8[::1], types.int64[::1])
def draw_instance_masks(sets: Any, is_kept: Any, rows: Any, columns: Any, out: Any, counter: Any) -> None:
    """For each MASK_SET claimed from `counter`, draw the masks of the objects that are kept, end to end in `out`.

    Pixel (y, x) of a mask is the stored one at (rows[picks, y], columns[picks, x]), or 0 if either is -1. The columns
    must be ordered, as spans.py has it.
    """
    number = claim_next(start_of(counter))
    while number < len(sets):
        masks = sets[number]
        own_rows = start_of(rows) + masks.picks * rows.shape[1]
        own_columns = start_of(columns) + masks.picks * columns.shape[1]
        own_kept = pointer(start_of(is_kept), np.uint8) + masks.first_object
        masks.fault = not _draw_set(masks, own_kept, own_rows, own_columns, start_of(out) + masks.out_start)
        number = claim_next(start_of(counter))


@inlined
def _draw_set(masks: Record, is_kept: Pointer, rows: Pointer, columns: Pointer, out: Pointer) -> bool:
    """Draw one image's masks. Returns False if their bytes are invalid."""
    bands = pointer(masks.address, np.uint16)
    first_runs = pointer(bands + 2 * masks.objects, np.uint32)
    runs = pointer(first_runs + (masks.rows + 1), np.uint16)
    pitch = masks.out_width
    shown = find_shown(columns, pitch)
    rows_before = 0
    for number in range(masks.objects):
        top = bands[2 * number]
        height = bands[2 * number + 1]
        if rows_before + height > masks.rows or top + height > masks.height:  # This bounds the reads of first_runs.
            return False
        own_first_runs = first_runs + rows_before
        rows_before += height
        if not is_kept[number]:
            continue

        # Most of a mask is empty, and one large fill is faster than one for each row.
        zero_bytes(out, masks.out_height * pitch)
        start = stop = 0  # The ones of the last row that was drawn lie between these columns.
        for y in range(masks.out_height):
            row = rows[y] - top
            if not 0 <= row < height:
                continue
            line = out + y * pitch
            if y > 0 and rows[y] == rows[y - 1]:  # Enlarging a mask repeats its rows.
                copy_bytes(line + start, line + (start - pitch), stop - start)
                continue
            first_run = own_first_runs[row]
            stop_run = own_first_runs[row + 1]
            if not first_run <= stop_run <= masks.runs:  # This bounds the reads of runs.
                return False
            start = pitch
            stop = 0
            for run in range(first_run, stop_run):
                if not runs[2 * run] < runs[2 * run + 1] <= masks.width:
                    return False
                span_start, span_stop = span_of(shown, columns, runs[2 * run], runs[2 * run + 1])
                for x in range(span_start, span_stop):
                    line[x] = 1
                start = min(start, span_start)
                stop = max(stop, span_stop)
            start = min(start, stop)
        out += masks.out_height * pitch
    return rows_before == masks.rows
