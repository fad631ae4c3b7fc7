"""Operations on a vector of eight float32 that holds two RGB pixels. Its last two lanes do not matter."""

from __future__ import annotations

from typing import Any

from numba import types
from numba.extending import intrinsic

from .llvm_ir import broadcast, shuffle
from .vectors import FLOAT_VECTOR


@intrinsic
def splat_pair(_: Any, first: Any, second: Any) -> Any:
    """Return a vector with one float32 in the lanes of the first pixel, and another in those of the second."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        firsts, seconds = (broadcast(builder, value, 8) for value in args)
        return shuffle(builder, firsts, seconds, (0, 1, 2, 11, 12, 13, 14, 15))

    return FLOAT_VECTOR(types.float32, types.float32), emit


@intrinsic
def sum_of_pair(_: Any, pair: Any) -> Any:
    """Return a vector whose first pixel is the sum of the two."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (pair,) = args
        return builder.fadd(pair, shuffle(builder, pair, pair, (3, 4, 5, 6, 7, 0, 1, 2)))

    return FLOAT_VECTOR(FLOAT_VECTOR), emit
