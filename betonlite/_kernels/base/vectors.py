"""256-bit SIMD vectors for Numba, as LLVM IR that any CPU can run.

A vector holds several numbers, each in a *lane*: 32 x uint8, 16 x int16, 8 x int32 or 8 x float32. The arithmetic
operators work lane by lane, and also take a scalar on the right. Every operation gives the same bits on every CPU,
except that float arithmetic may be fused.

llvm_ir.py says how to read a function that is marked `@intrinsic`.
"""

from __future__ import annotations

import operator
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .instruction_sets import instructions_for
from .jit import inlined
from .llvm_ir import I8, I16, I32, I64, broadcast, call_llvm, concatenate, constant, read, shuffle, write

Vector: TypeAlias = Any

VECTOR_BYTES = 32


class VectorType(types.Type):
    """The Numba type of a vector whose lanes hold `dtype`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"betonlite.vector({dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    """Tells Numba to represent a `VectorType` as a plain LLVM vector."""

    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        lane_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(lane_type, vector_type.lanes))


UINT8_VECTOR = VectorType(types.uint8)
INT16_VECTOR = VectorType(types.int16)
INT32_VECTOR = VectorType(types.int32)
FLOAT_VECTOR = VectorType(types.float32)


def _define_operator(function: Any, on_integers: str, on_floats: str = "") -> None:
    """Teach Numba a binary operator, given the names of the IR builder's methods for it."""

    @type_callable(function)
    def _type(_: Any) -> Any:
        def result_type(left: Any, right: Any) -> Any:
            if isinstance(left, VectorType) and (left == right or isinstance(right, types.Number)):
                return left
            return None

        return result_type

    @lower_builtin(function, VectorType, VectorType)
    @lower_builtin(function, VectorType, types.Number)
    def _emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left_type, right_type = signature.args
        left, right = args
        if right_type != left_type:
            scalar = context.cast(builder, right, right_type, left_type.dtype)
            right = broadcast(builder, scalar, left_type.lanes)
        if left_type == FLOAT_VECTOR:
            # "contract" lets LLVM fuse a multiplication with the addition that follows it.
            return getattr(builder, on_floats)(left, right, flags=["contract"])
        return getattr(builder, on_integers)(left, right)


_define_operator(operator.add, "add", "fadd")
_define_operator(operator.sub, "sub", "fsub")
_define_operator(operator.mul, "mul", "fmul")
_define_operator(operator.truediv, "sdiv", "fdiv")
_define_operator(operator.and_, "and_")
_define_operator(operator.or_, "or_")
_define_operator(operator.xor, "xor")
_define_operator(operator.lshift, "shl")
_define_operator(operator.rshift, "ashr")


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane. The scalar's type sets the number of lanes."""
    result_type = VectorType(scalar)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return broadcast(builder, args[0], result_type.lanes)

    return result_type(scalar), emit


@intrinsic
def view_as_int16(_: Any, vector: Any) -> Any:
    """Return the same bits, as sixteen int16 lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.VectorType(I16, 16))

    return INT16_VECTOR(vector), emit


@intrinsic
def convert(_: Any, vector: Any) -> Any:
    """Turn eight int32 into floats, or eight floats into int32. Floats must fit, and are rounded towards zero."""
    result_type = INT32_VECTOR if vector == FLOAT_VECTOR else FLOAT_VECTOR

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        instruction = builder.fptosi if vector == FLOAT_VECTOR else builder.sitofp
        return instruction(args[0], context.get_value_type(result_type))

    return result_type(vector), emit


@intrinsic
def where_less(_: Any, left: Any, right: Any, if_less: Any, otherwise: Any) -> Any:
    """Return `if_less` in the lanes where left < right, and `otherwise` in the rest. Integers count as signed."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        compare = builder.fcmp_ordered if left == FLOAT_VECTOR else builder.icmp_signed
        return builder.select(compare("<", *args[:2]), *args[2:])

    return if_less(left, left, if_less, if_less), emit


@inlined
def minimum(left: Vector, right: Vector) -> Vector:
    return where_less(left, right, left, right)


@inlined
def maximum(left: Vector, right: Vector) -> Vector:
    return where_less(right, left, left, right)


@intrinsic
def load(_: Any, source: Any) -> Any:
    """Load the 32 bytes at a pointer, aligned or not, as a vector of the pointer's element type."""
    result_type = VectorType(source.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return read(builder, args[0], result_type.lanes)

    return result_type(source), emit


@intrinsic
def store(_: Any, destination: Any, vector: Any) -> Any:
    """Store a vector's 32 bytes at a pointer, aligned or not."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        destination, vector = args
        write(builder, vector, destination)

    return types.none(destination, vector), emit


@intrinsic
def store_streaming(_: Any, destination: Any, vector: Any) -> Any:
    """Store a vector at an aligned address, past the caches. Other threads may not see it until `finish_streaming`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        destination, vector = args
        stored = builder.store(vector, builder.bitcast(destination, vector.type.as_pointer()), align=VECTOR_BYTES)
        stored.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))

    return types.none(destination, vector), emit


@intrinsic
def finish_streaming(_: Any) -> Any:
    """Make all that this thread has written with `store_streaming` visible to other threads."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        instructions_for(context, builder).finish_streaming()

    return types.none(), emit


@intrinsic
def load_floats(_: Any, source: Any) -> Any:
    """Load eight uint8 or int16 values, and convert them to floats."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        widen = builder.sext if source.dtype.signed else builder.zext
        integers = widen(read(builder, args[0], 8), ir.VectorType(I32, 8))
        return builder.sitofp(integers, context.get_value_type(FLOAT_VECTOR))

    return FLOAT_VECTOR(source), emit


@intrinsic
def widened_bytes(_: Any, word: Any) -> Any:
    """Return the eight bytes of an int64, the lowest first, as an int32 vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.VectorType(I8, 8)), ir.VectorType(I32, 8))

    return INT32_VECTOR(types.int64), emit


@intrinsic
def narrowed_to_bytes(_: Any, vector: Any) -> Any:
    """Undo `widened_bytes`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.trunc(args[0], ir.VectorType(I8, 8)), I64)

    return types.int64(INT32_VECTOR), emit


@intrinsic
def load_halves(_: Any, source: Any, gap: Any) -> Any:
    """Load a vector's first sixteen bytes from `source`, and the other sixteen from `source + gap`."""
    result_type = VectorType(source.dtype)
    half = result_type.lanes // 2

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, gap = args
        low = read(builder, source, half)
        high = read(builder, builder.gep(source, [gap]), half)
        return concatenate(builder, low, high)

    return result_type(source, types.int64), emit


@intrinsic
def store_halves(_: Any, destination: Any, gap: Any, vector: Any) -> Any:
    """Store a vector's first sixteen bytes at `destination`, and the other sixteen at `destination + gap`."""
    half = vector.lanes // 2

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        destination, gap, vector = args
        low = shuffle(builder, vector, vector, range(half))
        write(builder, low, destination)
        high = shuffle(builder, vector, vector, range(half, 2 * half))
        write(builder, high, builder.gep(destination, [gap]))

    return types.none(destination, types.int64, vector), emit


def rearranged(lanes: list[int]) -> Any:
    """Return a function for kernels, which takes a vector and returns the chosen `lanes` of it."""

    @intrinsic
    def rearrange(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return shuffle(builder, args[0], args[0], lanes)

        return vector(vector), emit

    return rearrange


@intrinsic
def is_zero(_: Any, vector: Any) -> Any:
    """Return whether every lane of an integer vector is zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = builder.bitcast(args[0], ir.VectorType(I64, 4))
        return builder.icmp_unsigned("==", call_llvm(builder, "llvm.vector.reduce.or.v4i64", I64, words), I64(0))

    return types.boolean(vector), emit


@intrinsic
def copy_four_widened(_: Any, destination: Any, source: Any) -> Any:
    """Copy four int8 to four int16."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        destination, source = args
        write(builder, builder.sext(read(builder, source, 4), ir.VectorType(I16, 4)), destination)

    return types.none(destination, source), emit


@intrinsic
def lanes_equal(_: Any, vector: Any, byte: Any) -> Any:
    """Return a 32-bit mask, in which bit i is set if lane i of a uint8 vector holds `byte`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, byte = args
        wanted = broadcast(builder, builder.trunc(byte, I8), VECTOR_BYTES)
        are_equal = builder.icmp_unsigned("==", vector, wanted)
        return builder.zext(instructions_for(context, builder).mask_of(are_equal), I64)

    return types.int64(UINT8_VECTOR, types.int64), emit


@intrinsic
def nonzero_lanes(_: Any, source: Any) -> Any:
    """Return a 32-bit mask, in which bit i is set if source[i] is not zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = read(builder, args[0], 32)
        are_nonzero = builder.icmp_unsigned("!=", values, constant(values, 0))
        return builder.zext(instructions_for(context, builder).mask_of(are_nonzero), I64)

    return types.int64(source), emit


@intrinsic
def multiply_q15(_: Any, left: Any, right: Any) -> Any:
    """Return left x right / 2^15 in each int16 lane, rounded. So `right` acts as a fraction from -1 to 1."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return instructions_for(context, builder).multiply_q15(*args)

    return INT16_VECTOR(INT16_VECTOR, INT16_VECTOR), emit


@intrinsic
def add_saturated(_: Any, left: Any, right: Any) -> Any:
    """Add two int16 vectors. A sum that does not fit is clamped, where `+` would wrap around."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = args
        return call_llvm(builder, "llvm.sadd.sat.v16i16", left.type, left, right)

    return INT16_VECTOR(INT16_VECTOR, INT16_VECTOR), emit


@intrinsic
def pack_byte_pairs(_: Any, low: Any, high: Any) -> Any:
    """Clamp two int16 vectors to 0..255, and make them the low and the high byte of each lane of one."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        low, high = args
        packed = instructions_for(context, builder).pack_uint8(low, high)
        order = [half + lane + side for half in (0, 16) for lane in range(8) for side in (0, 8)]
        return builder.bitcast(shuffle(builder, packed, packed, order), low.type)

    return INT16_VECTOR(INT16_VECTOR, INT16_VECTOR), emit
