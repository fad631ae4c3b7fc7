"""Find the span of an output row that shows a run of a stored row, so that it can be filled at once.

`columns` holds the stored column that each output column shows, or -1 for padding. After any crops, resizes, flips and
constant padding, the columns that are shown lie side by side, and rise or fall at a nearly even pace.
"""

from __future__ import annotations

from typing import NamedTuple

from ..base.jit import inlined
from ..base.pointers import Pointer


class Shown(NamedTuple):
    """The output columns that are not padding."""

    start: int
    stop: int
    is_ordered: bool  # Whether they only rise or only fall, with no padding between. Reflected padding breaks that.
    is_mirrored: bool
    lowest: int  # the lowest stored column among them
    pace: float  # output columns for each stored one


@inlined
def find_shown(columns: Pointer, count: int) -> Shown:
    start = 0
    while start < count and columns[start] < 0:
        start += 1
    stop = count
    while stop > start and columns[stop - 1] < 0:
        stop -= 1
    first = columns[start] if stop > start else 0
    last = columns[stop - 1] if stop > start else 0
    is_mirrored = first > last
    is_ordered = True
    for x in range(start + 1, stop):
        step = columns[x] - columns[x - 1]
        if (step > 0) if is_mirrored else (step < 0):
            is_ordered = False
    return Shown(start, stop, is_ordered, is_mirrored, min(first, last), (stop - start) / (abs(last - first) + 1))


@inlined
def span_of(shown: Shown, columns: Pointer, run_start: int, run_stop: int) -> tuple[int, int]:
    """Return the start and stop of the output columns that show a run. Both lie within `shown`, whatever the run."""
    before = _count_below(shown, columns, run_start)
    through = _count_below(shown, columns, run_stop)
    if shown.is_mirrored:
        return shown.stop - through, shown.stop - before
    return shown.start + before, shown.start + through


@inlined
def _count_below(shown: Shown, columns: Pointer, column: int) -> int:
    """Count the output columns that show a stored one below `column`. A guess from the pace is a step or two off."""
    total = shown.stop - shown.start
    step = -1 if shown.is_mirrored else 1
    lowest = columns + (shown.stop - 1 if shown.is_mirrored else shown.start)
    count = min(max(int((column - shown.lowest) * shown.pace), 0), total)
    while count < total and lowest[count * step] < column:
        count += 1
    while count > 0 and lowest[(count - 1) * step] >= column:
        count -= 1
    return count
