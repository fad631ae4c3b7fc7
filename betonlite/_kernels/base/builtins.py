"""Plain forms of `range`, `min` and `max`, which compiler.py puts in place of Numba's within kernels.

Numba's `min` and `max` take a whole run of its compiler for each kind of argument. Its `range` divides to count the
turns, and leaves a second counter in each loop, which LLVM often fails to remove.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model

from .llvm_ir import I64


class _RangeIteratorType(types.SimpleIteratorType):
    pass


class _RangeType(types.SimpleIterableType):
    pass


_RANGE_ITERATOR = _RangeIteratorType("betonlite.range_iterator", types.int64)
_RANGE = _RangeType("betonlite.range", _RANGE_ITERATOR)


@register_model(_RangeType)
@register_model(_RangeIteratorType)
class _RangeModel(models.StructModel):
    """A range holds its first value. An iterator points to its next one instead."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        start = types.int64 if numba_type == _RANGE else types.EphemeralPointer(types.int64)
        super().__init__(manager, numba_type, [("start", start), ("stop", types.int64), ("step", types.int64)])


def _emit_range(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    bounds = [I64(0), *arguments] if len(arguments) == 1 else arguments
    step = bounds[2] if len(bounds) == 3 else I64(1)
    return cgutils.make_anonymous_struct(builder, [bounds[0], bounds[1], step])


@lower_builtin("getiter", _RangeType)
def _emit_iterator(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    start, stop, step = cgutils.unpack_tuple(builder, arguments[0], 3)
    return cgutils.make_anonymous_struct(builder, [cgutils.alloca_once_value(builder, start), stop, step])


@lower_builtin("iternext", _RangeIteratorType)
@iternext_impl(RefType.UNTRACKED)
def _emit_next(context: Any, builder: Any, signature: Any, arguments: Any, result: Any) -> None:
    upcoming, stop, step = cgutils.unpack_tuple(builder, arguments[0], 3)
    value = builder.load(upcoming)
    # A step of zero gives an empty range, since a kernel cannot raise.
    rises = builder.and_(builder.icmp_signed(">", step, I64(0)), builder.icmp_signed("<", value, stop))
    falls = builder.and_(builder.icmp_signed("<", step, I64(0)), builder.icmp_signed(">", value, stop))
    result.set_valid(builder.or_(rises, falls))
    result.yield_(value)
    builder.store(builder.add(value, step, flags=["nsw"]), upcoming)


def _type_range(context: Any, arguments: Any) -> Any:
    are_integers = all(isinstance(argument, types.Integer) for argument in arguments)
    return _RANGE(*[types.int64] * len(arguments)) if are_integers else None


def _type_choice(context: Any, arguments: Any) -> Any:
    common = context.unify_types(*map(types.unliteral, arguments))
    return common(*[common] * len(arguments))


def _choosing_by(is_better: Callable[[Any, Any], bool]) -> Callable[..., Any]:
    def emit_choice(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        compare = context.get_function(is_better, types.boolean(*signature.args[:2]))
        best, *others = arguments
        for other in others:
            best = builder.select(compare(builder, (other, best)), other, best)
        return best

    return emit_choice


def _function_type(signature_for: Callable[[Any, Any], Any], emit: Callable[..., Any]) -> Any:
    """Return the Numba type of a function of numbers, whose calls `emit` compiles."""

    class Typing(templates.AbstractTemplate):
        key = staticmethod(emit)

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return signature_for(self.context, arguments)

    lower_builtin(emit, types.VarArg(types.Number))(emit)
    return types.Function(Typing)


# This has the Numba type to use for each builtin, by the builtin's `id`, since not every global can be hashed.
REPLACEMENTS = {
    id(range): _function_type(_type_range, _emit_range),
    id(min): _function_type(_type_choice, _choosing_by(operator.lt)),
    id(max): _function_type(_type_choice, _choosing_by(operator.gt)),
}
