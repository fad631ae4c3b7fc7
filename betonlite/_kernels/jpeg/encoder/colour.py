"""Convert RGB to luma and to chroma of half the size, with libjpeg's weights and its rounding."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ...base.instruction_sets import Portable, instructions_for
from ...base.llvm_ir import I16, I32, I64, constant, read, shuffle
from ...base.vectors import INT16_VECTOR

_WEIGHT_BITS = 16
_HALF = 1 << (_WEIGHT_BITS - 1)
_CENTRE = 128


@intrinsic
def two_rows_to_ycbcr(_: Any, upper: Any, lower: Any) -> Any:
    """Convert two rows of sixteen pixels. Each pointer is to int32, whose lowest three bytes are R, G and B.

    Returns three int16 vectors, centred on zero: the luma of each row, and then eight Cb and eight Cr.
    """
    result_type = types.UniTuple(INT16_VECTOR, 3)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        instructions = instructions_for(context, builder)
        upper_luma, *upper_chroma = _convert_row(instructions, args[0])
        lower_luma, *lower_chroma = _convert_row(instructions, args[1])
        # A mean of four is rounded down and up in turn, so that it has no bias.
        rounding = ir.Constant(ir.VectorType(I32, 8), [1, 2] * 4)
        means = []
        for column_sums in map(builder.add, upper_chroma, lower_chroma):
            sums = builder.add(instructions.weigh_pairs(column_sums, 1, 1), rounding)
            means.append(builder.ashr(sums, constant(sums, 2)))
        return context.make_tuple(builder, result_type, [upper_luma, lower_luma, _side_by_side(instructions, means)])

    return result_type(upper, lower), emit


def _convert_row(instructions: Portable, row: Any) -> list[Any]:
    """Emit an int16 vector for each of Y, Cb and Cr."""
    builder = instructions.builder
    left, right = (_convert_eight(instructions, read(builder, builder.gep(row, [I64(x)]), 8)) for x in (0, 8))
    return [_side_by_side(instructions, list(sides)) for sides in zip(left, right, strict=True)]


def _convert_eight(instructions: Portable, pixels: Any) -> list[Any]:
    """Emit an int32 vector for each of Y, Cb and Cr."""
    builder = instructions.builder
    pairs = builder.bitcast(pixels, ir.VectorType(I16, 16))
    red_and_blue = builder.and_(pairs, constant(pairs, 0xFF))
    green_and_spare = builder.lshr(pairs, constant(pairs, 8))

    def weighted(red: int, green: int, blue: int) -> Any:
        own = instructions.weigh_pairs(red_and_blue, red, blue)
        return builder.add(own, instructions.weigh_pairs(green_and_spare, green, 0))

    # A weight must fit an int16. So luma's green is taken in two halves, and chroma is worked out negated.
    luma = builder.add(weighted(19595, 19235, 7471), instructions.weigh_pairs(green_and_spare, 19235, 0))
    sums = [
        builder.add(luma, constant(luma, _HALF - (_CENTRE << _WEIGHT_BITS))),
        builder.sub(constant(luma, _HALF - 1), weighted(11059, 21709, -32768)),
        builder.sub(constant(luma, _HALF - 1), weighted(-32768, 27439, 5329)),
    ]
    return [builder.ashr(total, constant(total, _WEIGHT_BITS)) for total in sums]


def _side_by_side(instructions: Portable, vectors: list[Any]) -> Any:
    """Emit one int16 vector with the lanes of two int32 vectors, in order."""
    packed = instructions.pack_int16(*vectors)
    return shuffle(instructions.builder, packed, packed, [start + x for start in (0, 8, 4, 12) for x in range(4)])
