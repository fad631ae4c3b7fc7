"""The inverse discrete cosine transform (DCT), on two blocks at once: one in each half of every vector.

It has libjpeg's integer weights and its rounding, so the levels are exactly those that Pillow decodes. It transforms
the columns, and then the rows. Each step is a weighted sum of two frequencies, which x86 has one instruction for.

The code is written as LLVM IR (see llvm_ir.py), so that it can leave out whatever is known to be zero. There, None
stands for a vector of zeros.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..base.instruction_sets import Portable, instructions_for
from ..base.llvm_ir import I16, I32, I64, call_llvm, concatenate, constant, read, shuffle
from ..base.vectors import UINT8_VECTOR
from .state import BLOCK_SIDE, BLOCK_SIZE, ZIGZAG

# So many coefficients at the start of the zigzag lie within the lowest four frequencies of both axes.
SPARSE_COEFFICIENTS = 10
GROUP = 8  # This many coefficients of a block fill half a vector.

# WEIGHTS[place][frequency] is in units of 2^-13. The other four places mirror these, with odd frequencies negated.
WEIGHTS = (
    (8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260),
    (8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436),
    (8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633),
    (8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363),
)
WEIGHT_BITS = 13
_COLUMN_SHIFT = WEIGHT_BITS - 2  # The first pass keeps two bits of fraction.
_ROW_SHIFT = WEIGHT_BITS + 2 + 3  # The second drops those, and divides by 8.
# Frequency 0 reaches every place with weight one. So adding this to it rounds a row, and adds JPEG's 128 levels back.
_ROW_OFFSET = (2 * 128 + 1) << (_ROW_SHIFT - WEIGHT_BITS - 1)

# These frequencies share an int32 lane. Sparse blocks have only the low pairs.
_LOW_PAIRS = ((0, 2), (1, 3))
_HIGH_PAIRS = ((4, 6), (5, 7))

_Pair = tuple[int, int]


def _inverse_dct_of_first(count: int) -> Any:
    """Return the transform for blocks in which only the first `count` coefficients can differ from zero."""

    @intrinsic
    def inverse_dct(_: Any, first: Any, second: Any, quantisers: Any) -> Any:
        """Turn two blocks of 64 int16 coefficients, in zigzag order, into four uint8 vectors of levels.

        `quantisers` is (8, 2, GROUP) int16: for each group of coefficients, the first block's steps and the second's.
        Each half of vector n holds rows 2n and 2n + 1 of its block.
        """
        result_type = types.UniTuple(UINT8_VECTOR, 4)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            instructions = instructions_for(context, builder)
            first, second, quantisers = args
            groups = [_dequantise(builder, first, second, quantisers, start) for start in range(0, count, GROUP)]
            top: dict[_Pair, Any] = {}
            bottom: dict[_Pair, Any] = {}
            for column_pairs in (_LOW_PAIRS, _HIGH_PAIRS):
                rows = _transform_columns(instructions, groups, count, sum(column_pairs, ()))
                if rows:
                    top.update(zip(column_pairs, _pairs_of_columns(instructions, rows[:4]), strict=True))
                    bottom.update(zip(column_pairs, _pairs_of_columns(instructions, rows[4:]), strict=True))
            levels = _transform_rows(instructions, top) + _transform_rows(instructions, bottom)
            return context.make_tuple(builder, result_type, levels)

        return result_type(first, second, quantisers), emit

    return inverse_dct


inverse_dct = _inverse_dct_of_first(BLOCK_SIZE)
sparse_inverse_dct = _inverse_dct_of_first(SPARSE_COEFFICIENTS)


def _dequantise(builder: Any, first: Any, second: Any, quantisers: Any, start: int) -> Any:
    """Emit the group of coefficients from `start` on, of both blocks, times their quantisers' steps."""
    halves = (read(builder, builder.gep(block, [I64(start)]), GROUP) for block in (first, second))
    steps = read(builder, builder.gep(quantisers, [I64(2 * start)]), 2 * GROUP)
    return builder.mul(concatenate(builder, *halves), steps)


def _transform_columns(instructions: Portable, groups: list[Any], count: int, columns: tuple[int, ...]) -> list[Any]:
    """Emit the first pass over four columns. Returns an int32 vector for each row, or none if the columns are zero."""
    builder = instructions.builder
    frequencies = {}
    for pair in _LOW_PAIRS + _HIGH_PAIRS:
        wanted = [ZIGZAG[y][x] for x in columns for y in pair]
        if min(wanted) < count:
            frequencies[pair] = gather(builder, groups, [at if at < count else None for at in wanted])
    if not frequencies:
        return []
    rows = _transform(instructions, frequencies, 1 << (_COLUMN_SHIFT - 1))
    return [builder.ashr(row, constant(row, _COLUMN_SHIFT)) for row in rows]


def gather(builder: Any, groups: list[Any], wanted: Sequence[int | None]) -> Any:
    """Emit a vector whose halves hold the eight coefficients at the `wanted` places in `groups`. None gives zero.

    Blending two vectors is cheaper than shuffling one. So groups whose wanted lanes do not collide are blended first.
    """
    places = [at for at in wanted if at is not None]
    blends: list[tuple[Any, list[int]]] = []
    for number in sorted({at // GROUP for at in places}):
        in_group = [at for at in places if at // GROUP == number]
        lanes = {at % GROUP for at in in_group}
        for index, (blend, held) in enumerate(blends):
            if lanes.isdisjoint(at % GROUP for at in held):
                picks = [lane + 2 * GROUP * (lane % GROUP in lanes) for lane in range(2 * GROUP)]
                blends[index] = shuffle(builder, blend, groups[number], picks), held + in_group
                break
        else:
            blends.append((groups[number], in_group))

    parts = []
    a_zero_lane = 2 * GROUP
    for blend, held in blends:
        picks = [half + at % GROUP if at in held else a_zero_lane for half in (0, GROUP) for at in wanted]
        parts.append(shuffle(builder, blend, constant(blend, 0), picks))
    return functools.reduce(builder.or_, parts)


def _transform(instructions: Portable, frequencies: dict[_Pair, Any], rounding: int) -> list[Any]:
    """Emit one axis of the transform. It turns int16 vectors of pairs into an int32 vector for each of eight places."""
    builder = instructions.builder
    places: list[Any] = [None] * BLOCK_SIDE
    for place, weights in enumerate(WEIGHTS):
        even = ir.Constant(ir.VectorType(I32, 8), [rounding] * 8)
        odd = constant(even, 0)
        for (low, high), pairs in frequencies.items():
            weighted = instructions.weigh_pairs(pairs, weights[low], weights[high])
            if low % 2:
                odd = builder.add(odd, weighted)
            else:
                even = builder.add(even, weighted)
        places[place] = builder.add(even, odd)
        places[-1 - place] = builder.sub(even, odd)
    return places


def _pairs_of_columns(instructions: Portable, rows: list[Any]) -> list[Any]:
    """Transpose four int32 rows of four columns into two int16 vectors, each with one pair of columns in all rows."""
    builder = instructions.builder
    upper, lower = (
        builder.bitcast(instructions.pack_int16(*rows[top : top + 2]), ir.VectorType(I32, 8)) for top in (0, 2)
    )
    first_pair = shuffle(builder, upper, lower, (0, 2, 8, 10, 4, 6, 12, 14))
    second_pair = shuffle(builder, upper, lower, (1, 3, 9, 11, 5, 7, 13, 15))
    return [builder.bitcast(pair, ir.VectorType(I16, 16)) for pair in (first_pair, second_pair)]


def _transform_rows(instructions: Portable, frequencies: dict[_Pair, Any]) -> list[Any]:
    """Emit the second pass over four rows. Returns two uint8 vectors, which have two rows of levels in each half."""
    builder = instructions.builder
    lowest = frequencies[0, 2]
    offset = ir.Constant(lowest.type, [_ROW_OFFSET, 0] * 8)
    raised = call_llvm(builder, "llvm.sadd.sat.v16i16", lowest.type, lowest, offset)
    columns = _transform(instructions, {**frequencies, (0, 2): raised}, 0)

    # Packing leaves four columns of four rows in each half, column by column. Two shuffles put them row by row.
    by_rows = [half + 4 * x + y for half in (0, 16) for y in range(4) for x in range(4)]
    sides = []
    for left in (0, 4):
        four_columns = instructions.shift_and_pack_uint8(columns[left : left + 4], _ROW_SHIFT)
        sides.append(builder.bitcast(shuffle(builder, four_columns, four_columns, by_rows), ir.VectorType(I32, 8)))
    left_side, right_side = sides
    upper = shuffle(builder, left_side, right_side, (0, 8, 1, 9, 4, 12, 5, 13))
    lower = shuffle(builder, left_side, right_side, (2, 10, 3, 11, 6, 14, 7, 15))
    return [builder.bitcast(rows, four_columns.type) for rows in (upper, lower)]
