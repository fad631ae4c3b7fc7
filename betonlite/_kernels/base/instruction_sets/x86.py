"""The operations of portable.py, for x86-64."""

from __future__ import annotations

from typing import Any

from llvmlite import ir

from ..llvm_ir import I8, I16, I32, call_llvm
from .portable import Portable


class Sse2(Portable):
    """Emits what every x86-64 CPU has."""

    def finish_streaming(self) -> None:
        call_llvm(self.builder, "llvm.x86.sse.sfence", ir.VoidType())


class Avx2(Sse2):
    """Emits one instruction for each operation."""

    def multiply_q15(self, left: Any, right: Any) -> Any:
        return call_llvm(self.builder, "llvm.x86.avx2.pmul.hr.sw", left.type, left, right)

    def weigh_pairs(self, pairs: Any, first_weight: int, second_weight: int) -> Any:
        weights = ir.Constant(pairs.type, [first_weight, second_weight] * 8)
        return call_llvm(self.builder, "llvm.x86.avx2.pmadd.wd", ir.VectorType(I32, 8), pairs, weights)

    def pack_int16(self, first: Any, second: Any) -> Any:
        return call_llvm(self.builder, "llvm.x86.avx2.packssdw", ir.VectorType(I16, 16), first, second)

    def pack_uint8(self, first: Any, second: Any) -> Any:
        return call_llvm(self.builder, "llvm.x86.avx2.packuswb", ir.VectorType(I8, 32), first, second)
