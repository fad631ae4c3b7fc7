"""The operations of portable.py, for 64-bit Arm. A NEON register holds half of one of our vectors."""

from __future__ import annotations

from typing import Any

from llvmlite import ir

from ..llvm_ir import I8, I16, I32, call_llvm, concatenate, constant
from .portable import Portable


class Neon(Portable):
    """Emits NEON instructions. `weigh_pairs` needs no form here, since LLVM finds `smull` and `smlal` for it."""

    def multiply_q15(self, left: Any, right: Any) -> Any:
        def multiply(left_half: Any, right_half: Any) -> Any:
            return self._call("sqrdmulh.v8i16", left_half.type, left_half, right_half)

        return self._on_each_half(multiply, left, right)

    def pack_int16(self, first: Any, second: Any) -> Any:
        return self._narrow("sqxtn.v4i16", ir.VectorType(I16, 4), first, second)

    def pack_uint8(self, first: Any, second: Any) -> Any:
        return self._narrow("sqxtun.v8i8", ir.VectorType(I8, 8), first, second)

    def shift_and_pack_uint8(self, vectors: list[Any], shift: int) -> Any:
        # A narrowing instruction can also shift, but by no more than the bits that it drops. So each of the two
        # narrowings takes a part of the shift. The first keeps the upper int16 of each lane, which needs no clamping.
        builder = self.builder
        shifted = []
        for first, second in (vectors[:2], vectors[2:]):
            wide = self._halves_in_turn(first, second)
            upper = builder.trunc(builder.ashr(wide, constant(wide, 16)), ir.VectorType(I16, 16))
            shifted.append(builder.ashr(upper, constant(upper, shift - 16)))
        return self.pack_uint8(*shifted)

    def mask_of(self, conditions: Any) -> Any:
        # NEON cannot gather one bit from each byte. So each byte keeps a bit of its own, and neighbours are added up.
        bit_values = ir.Constant(ir.VectorType(I8, 32), [1, 2, 4, 8, 16, 32, 64, -128] * 4)
        low, high = self._halves(self.builder.select(conditions, bit_values, constant(bit_values, 0)))
        sums = self._call("addp.v16i8", low.type, low, high)
        for _ in range(2):
            sums = self._call("addp.v16i8", low.type, sums, sums)
        return self.builder.extract_element(self.builder.bitcast(sums, ir.VectorType(I32, 4)), I32(0))

    def _narrow(self, name: str, narrow_type: Any, first: Any, second: Any) -> Any:
        def narrow_both(*halves: Any) -> Any:
            return concatenate(self.builder, *(self._call(name, narrow_type, half) for half in halves))

        return self._on_each_half(narrow_both, first, second)

    def _call(self, name: str, result_type: Any, *arguments: Any) -> Any:
        return call_llvm(self.builder, f"llvm.aarch64.neon.{name}", result_type, *arguments)
