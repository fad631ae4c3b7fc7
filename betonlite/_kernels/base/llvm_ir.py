"""Helpers for writing LLVM IR, with which we give Numba the operations that it lacks.

Such an operation is a function marked `@intrinsic`. Kernels call it without its first argument. It runs at compile
time, so its arguments are Numba *types*. It returns a signature, and a function `emit` that writes the instructions.
There, `args` holds the LLVM *values* of the same arguments. Only `emit` functions call the helpers below.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from llvmlite import ir

I1 = ir.IntType(1)
I8 = ir.IntType(8)
I16 = ir.IntType(16)
I32 = ir.IntType(32)
I64 = ir.IntType(64)

# A float32 of this size has no fraction bits. So adding it rounds a small value to the nearest integer, ties to even,
# and leaves that integer in the low bits. Unlike a conversion to an integer, that is defined for any input.
ROUNDING_OFFSET = 1.5 * 2**23
ROUNDING_OFFSET_BITS = 0x4B400000


def cpu_has(context: Any, feature: str) -> bool:
    """Return whether the CPU being compiled for has an LLVM feature, such as "avx2"."""
    _triple, _cpu_name, features = context.codegen().magic_tuple()
    return f"+{feature}" in features.split(",")


def is_arm64(context: Any) -> bool:
    """Return whether the CPU being compiled for is a 64-bit Arm."""
    triple, _cpu_name, _features = context.codegen().magic_tuple()
    return triple.startswith(("aarch64", "arm64"))


def call_llvm(builder: Any, name: str, result_type: Any, *args: Any) -> Any:
    """Emit a call to one of LLVM's own intrinsics."""
    function = builder.module.globals.get(name)
    if function is None:
        function_type = ir.FunctionType(result_type, [arg.type for arg in args])
        function = ir.Function(builder.module, function_type, name)
    return builder.call(function, args)


def constant(like: Any, value: float) -> Any:
    """Return a vector of the same type as `like`, with `value` in every lane."""
    return ir.Constant(like.type, [value] * like.type.count)


def read(builder: Any, source: Any, lanes: int) -> Any:
    """Emit a load of `lanes` elements from a pointer, which need not be aligned."""
    vector_type = ir.VectorType(source.type.pointee, lanes)
    return builder.load(builder.bitcast(source, vector_type.as_pointer()), align=1)


def write(builder: Any, value: Any, destination: Any) -> None:
    """Emit a store to a pointer of any type, which need not be aligned."""
    builder.store(value, builder.bitcast(destination, value.type.as_pointer()), align=1)


def shuffle(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    """Emit a vector of the chosen `lanes`, which are numbered through `first` and then on through `second`."""
    picks = list(lanes)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(picks)), picks))


def broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    """Emit a vector with `scalar` in every lane."""
    undefined = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    vector = builder.insert_element(undefined, scalar, I32(0))
    return shuffle(builder, vector, vector, [0] * lanes)


def concatenate(builder: Any, low: Any, high: Any) -> Any:
    """Emit a vector that holds the lanes of `low` and then those of `high`."""
    return shuffle(builder, low, high, range(2 * low.type.count))


def clamp(builder: Any, values: Any, lowest: int, highest: int) -> Any:
    """Emit a vector of signed integers, held between two limits."""
    lower_limit = constant(values, lowest)
    upper_limit = constant(values, highest)
    values = builder.select(builder.icmp_signed(">", values, lower_limit), values, lower_limit)
    return builder.select(builder.icmp_signed("<", values, upper_limit), values, upper_limit)
