"""Store vectors of eight float32 as 16-bit floats, rounded to the nearest, ties to even."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .llvm_ir import I16, I32, constant, cpu_has, is_arm64, write
from .vectors import FLOAT_VECTOR

_EIGHT_INT16 = ir.VectorType(I16, 8)
_EIGHT_INT32 = ir.VectorType(I32, 8)

# A float32 has 23 fraction bits and an exponent bias of 127. A float16 has 10 and 15.
_EXTRA_FRACTION_BITS = 23 - 10
# These are the bits of float32 values.
_ALL_BUT_SIGN = 0x7FFFFFFF
_EXTRA_BIAS = (127 - 15) << 23
_SMALLEST_NORMAL_FLOAT16 = (127 - 14) << 23
_ONE_HALF = 0x3F000000
# These are the bits of float16 values.
_FLOAT16_INFINITY = 0x7C00
_FLOAT16_SIGN = 0x8000


@intrinsic
def store_float16(_: Any, destination: Any, values: Any) -> Any:
    """Store eight floats as float16, at a pointer of any type."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        destination, values = args
        if cpu_has(context, "f16c") or is_arm64(context):
            halves = builder.fptrunc(values, ir.VectorType(ir.HalfType(), 8))
        else:  # This CPU has no instruction for it, so LLVM would call a library that may be missing.
            halves = _float16_bits(builder, values)
        write(builder, halves, destination)

    return types.none(destination, FLOAT_VECTOR), emit


@intrinsic
def store_bfloat16(_: Any, destination: Any, values: Any) -> Any:
    """Store eight floats as bfloat16, at a pointer of any type. A bfloat16 is the upper half of a float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        destination, values = args
        rounded = _shift_and_round(builder, builder.bitcast(values, _EIGHT_INT32), 16)
        write(builder, builder.trunc(rounded, _EIGHT_INT16), destination)

    return types.none(destination, FLOAT_VECTOR), emit


def _shift_and_round(builder: Any, bits: Any, dropped: int) -> Any:
    """Emit a shift to the right by `dropped` bits, which rounds to the nearest, ties to even."""
    is_odd = builder.and_(builder.lshr(bits, constant(bits, dropped)), constant(bits, 1))
    just_under_half = constant(bits, (1 << (dropped - 1)) - 1)
    raised = builder.add(builder.add(bits, is_odd), just_under_half)
    return builder.lshr(raised, constant(bits, dropped))


def _float16_bits(builder: Any, values: Any) -> Any:
    """Emit the conversion of eight floats to the bits of float16, without a conversion instruction."""
    bits = builder.bitcast(values, _EIGHT_INT32)
    magnitude = builder.and_(bits, constant(bits, _ALL_BUT_SIGN))

    rebiased = builder.sub(magnitude, constant(bits, _EXTRA_BIAS))
    as_normal = _shift_and_round(builder, rebiased, _EXTRA_FRACTION_BITS)

    # Adding 0.5 rounds to a multiple of 2^-24, which is the unit of a subnormal float16.
    plus_half = builder.fadd(builder.bitcast(magnitude, values.type), constant(values, 0.5))
    as_subnormal = builder.sub(builder.bitcast(plus_half, _EIGHT_INT32), constant(bits, _ONE_HALF))

    is_subnormal = builder.icmp_signed("<", magnitude, constant(bits, _SMALLEST_NORMAL_FLOAT16))
    half = builder.select(is_subnormal, as_subnormal, as_normal)
    infinity = constant(bits, _FLOAT16_INFINITY)
    half = builder.select(builder.icmp_signed("<", half, infinity), half, infinity)
    sign = builder.and_(builder.lshr(bits, constant(bits, 16)), constant(bits, _FLOAT16_SIGN))
    return builder.trunc(builder.or_(half, sign), _EIGHT_INT16)
