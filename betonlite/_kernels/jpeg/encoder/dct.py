"""The forward discrete cosine transform, on two blocks at once: one in each half of every vector. See also idct.py."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ...base.instruction_sets import Portable, instructions_for
from ...base.llvm_ir import I32, I64, ROUNDING_OFFSET, ROUNDING_OFFSET_BITS, constant, read, shuffle, write
from ..idct import GROUP, WEIGHT_BITS, WEIGHTS, gather
from ..state import BLOCK_SIDE, BLOCK_SIZE, ZIGZAG_PLACES

_FRACTION_BITS = 2  # The first pass keeps these, and the second drops them.


@intrinsic
def first_pass(_: Any, columns: Any) -> Any:
    """Turn eight int16 vectors, one for each column of levels, into one for each horizontal frequency."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        instructions = instructions_for(context, builder)
        frequencies = _transform(instructions, cgutils.unpack_tuple(builder, args[0]), WEIGHT_BITS - _FRACTION_BITS)
        return context.make_tuple(builder, columns, [instructions.pack_int16(*sides) for sides in frequencies])

    return columns(columns), emit


@intrinsic
def second_pass(_: Any, rows: Any, reciprocals: Any, blocks: Any) -> Any:
    """Transform eight int16 vectors, one for each row. Store two blocks of quantised int16, in zigzag order.

    `reciprocals` is (8, 2, 8) float32: for each row of a block, the factors of its left four coefficients twice over,
    and then those of its right four. A coefficient is multiplied by its factor, and rounded to the nearest integer.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        rows, reciprocals, blocks = args
        instructions = instructions_for(context, builder)
        frequencies = _transform(instructions, cgutils.unpack_tuple(builder, rows), WEIGHT_BITS + _FRACTION_BITS)
        quantised = []
        for y, sides in enumerate(frequencies):
            factors = (read(builder, builder.gep(reciprocals, [I64(16 * y + x)]), 8) for x in (0, 8))
            rounded = (_rounded_product(builder, *pair) for pair in zip(sides, factors, strict=True))
            quantised.append(instructions.pack_int16(*rounded))
        for start in range(0, BLOCK_SIZE, GROUP):
            group = gather(builder, quantised, ZIGZAG_PLACES[start : start + GROUP])
            for block in (0, 1):
                half = shuffle(builder, group, group, range(GROUP * block, GROUP * (block + 1)))
                write(builder, half, builder.gep(blocks, [I64(BLOCK_SIZE * block + start)]))

    return types.none(rows, reciprocals, blocks), emit


def _transform(instructions: Portable, places: list[Any], shift: int) -> list[list[Any]]:
    """Emit one axis. Each frequency gets two int32 vectors: of the first four lanes of each half, and of the rest."""
    builder = instructions.builder
    # Even frequencies weigh a place and its mirror image alike, and odd ones oppositely.
    folded = [[combine(places[at], places[-1 - at]) for at in range(4)] for combine in (builder.add, builder.sub)]
    frequencies: list[list[Any]] = [[] for _ in range(BLOCK_SIDE)]
    for side in (0, 4):
        interleaved = [other + half + side + x for half in (0, 8) for x in range(4) for other in (0, 16)]
        for frequency, sides in enumerate(frequencies):
            values = folded[frequency % 2]
            total = ir.Constant(ir.VectorType(I32, 8), [1 << (shift - 1)] * 8)
            for at in (0, 2):
                pairs = shuffle(builder, values[at], values[at + 1], interleaved)
                weighted = instructions.weigh_pairs(pairs, WEIGHTS[at][frequency], WEIGHTS[at + 1][frequency])
                total = builder.add(total, weighted)
            sides.append(builder.ashr(total, constant(total, shift)))
    return frequencies


def _rounded_product(builder: Any, integers: Any, factors: Any) -> Any:
    product = builder.fmul(builder.sitofp(integers, factors.type), factors, flags=["contract"])
    raised = builder.fadd(product, constant(product, ROUNDING_OFFSET), flags=["contract"])
    return builder.sub(builder.bitcast(raised, integers.type), constant(integers, ROUNDING_OFFSET_BITS))
