"""Operations on an 8x8 matrix, which is held as a tuple of eight vectors, one for each row."""

from __future__ import annotations

from typing import Any

from numba.core import cgutils
from numba.extending import intrinsic

from .llvm_ir import shuffle


@intrinsic
def transpose(_: Any, rows: Any) -> Any:
    """Transpose eight vectors: as one 8x8 matrix of floats, or as two of int16 that lie side by side."""
    lanes = rows.dtype.lanes

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = cgutils.unpack_tuple(builder, args[0])
        # Each round interleaves the rows that lie `width` apart, in runs of `width` lanes.
        for width in (1, 2, 4):
            # Each shuffle is to be one unpack instruction, which cannot cross the middle of a vector.
            group = max(lanes // 2, 2 * width)
            from_lower_halves = _interleaved_lanes(lanes, width, group, offset=0)
            from_upper_halves = _interleaved_lanes(lanes, width, group, offset=group // 2)
            for row in range(8):
                if (row & width) == 0:
                    first = vectors[row]
                    second = vectors[row + width]
                    vectors[row] = shuffle(builder, first, second, from_lower_halves)
                    vectors[row + width] = shuffle(builder, first, second, from_upper_halves)
        # The rounds leave the rows out of order. Renumbering them costs no instruction.
        order = (0, 2, 1, 3, 4, 6, 5, 7) if lanes == 8 else (0, 4, 2, 6, 1, 5, 3, 7)
        return context.make_tuple(builder, rows, [vectors[row] for row in order])

    return rows(rows), emit


def _interleaved_lanes(lanes: int, width: int, group: int, offset: int) -> list[int]:
    """Return the picks for a shuffle that takes runs of `width` lanes from each of two vectors in turn.

    Of every `group` lanes it uses one half, which starts at `offset`.
    """
    picks: list[int] = []
    for half_start in range(offset, lanes, group):
        for run_start in range(half_start, half_start + group // 2, width):
            picks += range(run_start, run_start + width)
            picks += range(lanes + run_start, lanes + run_start + width)
    return picks
