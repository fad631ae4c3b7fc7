"""The definition of each operation, in LLVM IR that any CPU can run."""

from __future__ import annotations

from typing import Any

from llvmlite import ir

from ..llvm_ir import I8, I16, I32, clamp, concatenate, constant, shuffle


class Portable:
    """Emits operations on LLVM vectors of 32 bytes. A *half* is the first or the last sixteen of those."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def multiply_q15(self, left: Any, right: Any) -> Any:
        """Return left x right / 2^15 in each int16 lane, rounded. The two must not both be -32768."""
        builder = self.builder
        wide_type = ir.VectorType(I32, 16)
        product = builder.mul(builder.sext(left, wide_type), builder.sext(right, wide_type))
        rounded = builder.ashr(builder.add(product, constant(product, 1 << 14)), constant(product, 15))
        return builder.trunc(rounded, left.type)

    def weigh_pairs(self, pairs: Any, first_weight: int, second_weight: int) -> Any:
        """Return eight int32 lanes: the weighted sum of each pair of neighbouring int16 lanes."""
        builder = self.builder
        products = []
        for side, weight in enumerate((first_weight, second_weight)):
            values = builder.sext(shuffle(builder, pairs, pairs, range(side, 16, 2)), ir.VectorType(I32, 8))
            products.append(builder.mul(values, constant(values, weight)))
        return builder.add(*products)

    def pack_int16(self, first: Any, second: Any) -> Any:
        """Clamp two int32 vectors to int16. Each half of the result holds that half of `first`, then of `second`."""
        clamped = clamp(self.builder, self._halves_in_turn(first, second), -32768, 32767)
        return self.builder.trunc(clamped, ir.VectorType(I16, 16))

    def pack_uint8(self, first: Any, second: Any) -> Any:
        """Clamp two int16 vectors to uint8, in the order that `pack_int16` has."""
        clamped = clamp(self.builder, self._halves_in_turn(first, second), 0, 255)
        return self.builder.trunc(clamped, ir.VectorType(I8, 32))

    def shift_and_pack_uint8(self, vectors: list[Any], shift: int) -> Any:
        """Shift four int32 vectors right by 16 to 24 bits, and clamp them to uint8. Their halves take turns too."""
        shifted = [self.builder.ashr(vector, constant(vector, shift)) for vector in vectors]
        return self.pack_uint8(self.pack_int16(*shifted[:2]), self.pack_int16(*shifted[2:]))

    def mask_of(self, conditions: Any) -> Any:
        """Turn 32 booleans into the bits of an int32, with the first as the lowest."""
        return self.builder.bitcast(conditions, I32)

    def finish_streaming(self) -> None:
        """Make the stores that went past the caches visible to other threads."""
        self.builder.fence("seq_cst")

    def _halves_in_turn(self, first: Any, second: Any) -> Any:
        lanes = first.type.count
        half = lanes // 2
        starts = (0, lanes, half, lanes + half)
        return shuffle(self.builder, first, second, [start + lane for start in starts for lane in range(half)])

    def _halves(self, vector: Any) -> tuple[Any, Any]:
        lanes = vector.type.count
        return (
            shuffle(self.builder, vector, vector, range(lanes // 2)),
            shuffle(self.builder, vector, vector, range(lanes // 2, lanes)),
        )

    def _on_each_half(self, operation: Any, first: Any, second: Any) -> Any:
        """Apply `operation`, which takes two vectors of sixteen bytes, to the low halves and to the high halves."""
        low, high = map(operation, self._halves(first), self._halves(second))
        return concatenate(self.builder, low, high)
