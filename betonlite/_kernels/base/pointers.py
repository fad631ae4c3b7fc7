"""Typed pointers for Numba, which behave as in C.

`p[i]` has no bounds check, and a negative `i` reaches backwards. `p + n` moves by `n` elements. There is no `p - n`;
write `p + (-n)`. Integers always load as int64, because Numba turns a mix of signed and unsigned into floats.

llvm_ir.py says how to read a function that is marked `@intrinsic`.
"""

from __future__ import annotations

import operator
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .llvm_ir import I1, I8, I32, I64, call_llvm

Pointer: TypeAlias = Any
Record: TypeAlias = Any  # one element of a structured array, passed by reference

CACHE_LINE_BYTES = 64

_NOT_VOLATILE = I1(0)


class PointerType(types.Type):
    """The Numba type of a pointer to elements of `dtype`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"betonlite.pointer({dtype})")

    @property
    def loaded_type(self) -> Any:
        """The type of `p[i]`."""
        return types.int64 if isinstance(self.dtype, types.Integer) else self.dtype


BYTE_POINTER = PointerType(types.uint8)


@register_model(PointerType)
class _PointerModel(models.PrimitiveModel):
    """Tells Numba to represent a `PointerType` as a plain LLVM pointer."""

    def __init__(self, manager: Any, pointer_type: PointerType) -> None:
        element_type = manager.lookup(pointer_type.dtype).get_data_type()
        super().__init__(manager, pointer_type, element_type.as_pointer())


# Numba learns each operator in two parts. `type_callable` gives the type of the result, or None if the operands are
# not ours. `lower_builtin` emits the instructions.


@type_callable(operator.add)
@type_callable(operator.iadd)
def _type_offset(_: Any) -> Any:
    return lambda base, count: base if isinstance(base, PointerType) else None


@lower_builtin(operator.add, PointerType, types.Integer)
@lower_builtin(operator.iadd, PointerType, types.Integer)
def _emit_offset(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Emit `p + n`, which is also the address of `p[n]`."""
    base, count = args[:2]
    count_type = signature.args[1]
    return builder.gep(base, [context.cast(builder, count, count_type, types.int64)])


@type_callable(operator.getitem)
def _type_read(_: Any) -> Any:
    return lambda base, index: base.loaded_type if isinstance(base, PointerType) else None


@lower_builtin(operator.getitem, PointerType, types.Integer)
def _emit_read(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer_type, _index_type = signature.args
    value = builder.load(_emit_offset(context, builder, signature, args), align=1)
    return context.cast(builder, value, pointer_type.dtype, signature.return_type)


@type_callable(operator.setitem)
def _type_write(_: Any) -> Any:
    return lambda base, index, value: types.none if isinstance(base, PointerType) else None


@lower_builtin(operator.setitem, PointerType, types.Integer, types.Number)
@lower_builtin(operator.setitem, PointerType, types.Integer, types.Boolean)
def _emit_write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer_type, _index_type, value_type = signature.args
    _base, _index, value = args
    element = context.cast(builder, value, value_type, pointer_type.dtype)
    builder.store(element, _emit_offset(context, builder, signature, args), align=1)
    return context.get_dummy_value()


@intrinsic
def pointer(_: Any, source: Any, dtype: Any) -> Any:
    """Turn an address, or another pointer, into a pointer to `dtype`."""
    result_type = PointerType(dtype.instance_type)
    is_pointer = isinstance(source, PointerType)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convert = builder.bitcast if is_pointer else builder.inttoptr
        return convert(args[0], context.get_value_type(result_type))

    return result_type(source if is_pointer else types.int64, dtype), emit


@intrinsic
def start_of(_: Any, array: Any) -> Any:
    """Return a pointer to the first element of a contiguous array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return PointerType(array.dtype)(array), emit


@intrinsic
def address_of(_: Any, target: Any) -> Any:
    """Return a pointer's address, as an int64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(args[0], I64)

    return types.int64(target), emit


@intrinsic
def copy_bytes(_: Any, destination: Any, source: Any, count: Any) -> Any:
    """Copy `count` bytes, whatever the pointers' types. The two ranges must not overlap."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        destination, source, count = args
        destination = builder.bitcast(destination, I8.as_pointer())
        source = builder.bitcast(source, I8.as_pointer())
        memcpy = builder.module.declare_intrinsic("llvm.memcpy", [destination.type, source.type, I64])
        builder.call(memcpy, [destination, source, count, _NOT_VOLATILE])

    return types.none(destination, source, types.int64), emit


@intrinsic
def zero_bytes(_: Any, destination: Any, count: Any) -> Any:
    """Set `count` bytes to zero, whatever the pointer's type."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        destination, count = args
        destination = builder.bitcast(destination, I8.as_pointer())
        memset = builder.module.declare_intrinsic("llvm.memset", [destination.type, I64])
        builder.call(memset, [destination, I8(0), count, _NOT_VOLATILE])

    return types.none(destination, types.int64), emit


@intrinsic
def prefetch(_: Any, target: Any) -> Any:
    """Start fetching a cache line into the second-level cache. This never faults, whatever the address."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        line = builder.bitcast(args[0], I8.as_pointer())
        for_reading = I32(0)
        second_level = I32(2)
        as_data = I32(1)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), line, for_reading, second_level, as_data)

    return types.none(target), emit


@intrinsic
def claim_next(_: Any, counter: Any) -> Any:
    """Atomically add one to an int64 that threads share, and return its old value."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", args[0], I64(1), "monotonic")

    return types.int64(PointerType(types.int64)), emit


@intrinsic
def call_c(_: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address`, which returns an int. Each of `arguments` is passed as the type that it has."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, arguments = args
        values = cgutils.unpack_tuple(builder, arguments)
        function_type = ir.FunctionType(I32, [value.type for value in values])
        function = builder.inttoptr(address, function_type.as_pointer())
        return builder.sext(builder.call(function, values), I64)

    return types.int64(types.int64, arguments), emit
