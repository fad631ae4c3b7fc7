"""Operations on single int64 values: counting and moving bits, and rounding up."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from .jit import inlined
from .llvm_ir import I1, I64, call_llvm


def as_int64(unsigned: int) -> Any:
    """Return an unsigned 64-bit constant as the int64 with the same bits, whose arithmetic wraps around alike."""
    return np.uint64(unsigned).view(np.int64)


@inlined
def ceil_divide(value: int, divisor: int) -> int:
    """Return value / divisor, rounded up."""
    return -(-value // divisor)


@inlined
def round_up(value: int, multiple: int) -> int:
    """Round `value` up to a multiple of `multiple`, which must be a power of two."""
    return (value + multiple - 1) & -multiple


@intrinsic
def unlikely(_: Any, condition: Any) -> Any:
    """Return the condition itself, with a hint to the compiler to keep its branch out of the hot path."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (condition,) = args
        return call_llvm(builder, "llvm.expect.i1", condition.type, condition, condition.type(0))

    return types.boolean(types.boolean), emit


@intrinsic
def byteswap(_: Any, value: Any) -> Any:
    """Reverse the order of the eight bytes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bswap(args[0])

    return types.int64(types.int64), emit


@intrinsic
def top_bits(_: Any, value: Any, count: Any) -> Any:
    """Return the highest `count` bits, 1 to 63, as an unsigned number. Only the low six bits of `count` matter."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, count = args
        shift = builder.and_(builder.neg(count), I64(63))  # This is 64 - count.
        return builder.lshr(value, shift)

    return types.int64(types.int64, types.int64), emit


@intrinsic
def shift_down(_: Any, value: Any, count: Any) -> Any:
    """Shift to the right, and fill with zeros. Only the low six bits of `count` matter."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, count = args
        return builder.lshr(value, builder.and_(count, I64(63)))

    return types.int64(types.int64, types.int64), emit


@intrinsic
def trailing_zeros(_: Any, value: Any) -> Any:
    """Count the zeros below the lowest set bit. The value 0 has 64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_zero_undefined = I1(0)
        return builder.cttz(args[0], is_zero_undefined)

    return types.int64(types.int64), emit


@intrinsic
def count_ones(_: Any, value: Any) -> Any:
    """Count the bits that are set."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.int64), emit
