"""Pick rows and columns out of stored masks, whose bytes may be anything.

A stored mask is a HEADER and a body. If it has no runs, the body is its values as they are. Otherwise each row is a
list of runs of one value, and the body is three arrays:

    first_runs   (height + 1,) uint32   the number of each row's first run, and then the number of runs
    run_ends     (runs,) uint16         the column after each run
    values       (runs,)                the value of each run

docs/format.md has the details.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from ..base.jit import inlined, kernel
from ..base.pointers import Pointer, Record, claim_next, copy_bytes, pointer, start_of
from .spans import Shown, find_shown, span_of

HEADER = np.dtype([("height", "<u2"), ("width", "<u2"), ("runs", "<u4")])
_HEADER_BYTES = HEADER.itemsize

# One stored mask to read.
MASK = np.dtype(
    [
        ("address", "i8"),
        ("size", "i8"),  # in bytes
        ("height", "i8"),  # as the caller expects it
        ("width", "i8"),  # likewise
        ("fault", "i8"),  # set by the kernel if the bytes are no such mask
    ]
)
_PIXELS_FOR_A_RUN = 8  # Filling one run takes about as long as picking this many values.
_PICKS = types.int64[:, ::1]


class _Header(NamedTuple):
    """The values in a HEADER."""

    height: int
    width: int
    runs: int


@kernel(numba.from_dtype(MASK)[::1], _PICKS, _PICKS, types.uint8[::1], types.uint8[:, :, ::1], types.int64[::1])
def gather_masks(masks: Any, rows: Any, columns: Any, fill: Any, out: Any, counter: Any) -> None:
    """For each mask n claimed from `counter`, set value (n, y, x) of `out` to the mask's (rows[n, y], columns[n, x]).

    `masks` is (B,) MASK. `rows` is (B, H) int64 and `columns` is (B, W) int64. Their entries lie inside the mask, or
    are -1 to pick `fill`, which is the bytes of one value. `out` is (B, H, W x bytes of a value) uint8.
    """
    out_height = rows.shape[1]
    out_width = columns.shape[1]
    pitch = out.shape[2]
    number = claim_next(start_of(counter))
    while number < len(masks):
        mask = masks[number]
        stored = pointer(mask.address, np.uint8)
        own_columns = start_of(columns) + number * out_width
        shown = find_shown(own_columns, out_width)
        mask.fault = not _has_expected_size(mask, len(fill))
        if not mask.fault:
            for y in range(out_height):
                line = start_of(out) + (number * out_height + y) * pitch
                row = rows[number, y]
                if y > 0 and row == rows[number, y - 1]:  # Enlarging a mask repeats its rows.
                    copy_bytes(line, line + (-pitch), pitch)
                elif not _gather_row(stored, row, own_columns, shown, fill, line, out_width):
                    mask.fault = True
        number = claim_next(start_of(counter))


@inlined
def _read_header(stored: Pointer) -> _Header:
    sides = pointer(stored, np.uint16)
    return _Header(height=sides[0], width=sides[1], runs=pointer(stored, np.uint32)[1])


@inlined
def _has_expected_size(mask: Record, value_bytes: int) -> bool:
    """Return whether a MASK's header gives the expected height and width, and its body has the size to match."""
    if mask.size < _HEADER_BYTES:
        return False
    header = _read_header(pointer(mask.address, np.uint8))
    if header.height != mask.height or header.width != mask.width:
        return False
    body_bytes = mask.size - _HEADER_BYTES
    if header.runs == 0:
        return body_bytes == header.height * header.width * value_bytes
    return body_bytes == 4 * (header.height + 1) + header.runs * (2 + value_bytes)


@inlined
def _gather_row(
    stored: Pointer, row: int, columns: Pointer, shown: Shown, fill: Any, line: Pointer, count: int
) -> bool:
    """Copy the values at `count` `columns` of one row to `line`. Returns False if the row's runs are invalid.

    `_has_expected_size` has passed, so the arrays of the body lie inside the stored bytes.
    """
    header = _read_header(stored)
    body = stored + _HEADER_BYTES
    value_bytes = len(fill)
    if row < 0:
        _fill_values(line, 0, count, start_of(fill), value_bytes)
        return True
    if header.runs == 0:
        for x in range(count):
            value = start_of(fill) if columns[x] < 0 else body + (row * header.width + columns[x]) * value_bytes
            _copy_value(line, x, value, value_bytes)
        return True

    first_runs = pointer(body, np.uint32)
    run_ends = pointer(first_runs + (header.height + 1), np.uint16)
    values = pointer(run_ends + header.runs, np.uint8)
    first_run = first_runs[row]
    stop_run = first_runs[row + 1]
    if not first_run < stop_run <= header.runs:
        return False
    if run_ends[stop_run - 1] != header.width:
        return False

    if shown.is_ordered and (stop_run - first_run) * _PIXELS_FOR_A_RUN <= count:
        _fill_values(line, 0, shown.start, start_of(fill), value_bytes)
        _fill_values(line, shown.stop, count, start_of(fill), value_bytes)
        for run in range(first_run, stop_run):
            run_start = run_ends[run - 1] if run > first_run else 0
            if run_ends[run] < run_start:
                return False
            start, stop = span_of(shown, columns, run_start, run_ends[run])
            _fill_values(line, start, stop, values + run * value_bytes, value_bytes)
        return True

    # The columns mostly rise or fall, so the run that holds one is near the run that held the last.
    run = first_run
    run_start = 0
    run_end = run_ends[run]
    for x in range(count):
        column = columns[x]
        if column >= 0 and not run_start <= column < run_end:
            while run_ends[run] <= column:  # This stops within the row, because its last run ends after every column.
                run += 1
            while run > first_run and run_ends[run - 1] > column:
                run -= 1
            run_start = run_ends[run - 1] if run > first_run else 0
            run_end = run_ends[run]
        value = values + run * value_bytes if column >= 0 else start_of(fill)
        _copy_value(line, x, value, value_bytes)
    return True


@inlined
def _fill_values(line: Pointer, start: int, stop: int, value: Pointer, value_bytes: int) -> None:
    """Set the columns from `start` up to `stop` to one value. Each size has its own loop, which LLVM vectorises."""
    if value_bytes == 1:
        _fill(line, start, stop, value[0])
    elif value_bytes == 2:
        _fill(pointer(line, np.int16), start, stop, pointer(value, np.int16)[0])
    elif value_bytes == 4:
        _fill(pointer(line, np.int32), start, stop, pointer(value, np.int32)[0])
    else:
        _fill(pointer(line, np.int64), start, stop, pointer(value, np.int64)[0])


@inlined
def _fill(line: Pointer, start: int, stop: int, value: int) -> None:
    for x in range(start, stop):
        line[x] = value


@inlined
def _copy_value(line: Pointer, x: int, value: Pointer, value_bytes: int) -> None:
    """Copy one value to column `x`. Each size has a branch, because a copy of a constant size is one instruction."""
    if value_bytes == 1:
        line[x] = value[0]
    elif value_bytes == 2:
        copy_bytes(line + 2 * x, value, 2)
    elif value_bytes == 4:
        copy_bytes(line + 4 * x, value, 4)
    else:
        copy_bytes(line + 8 * x, value, 8)
