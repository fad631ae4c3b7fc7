"""Resize a whole image for the writer, in Pillow's own arithmetic. resize.py is faster, but may be a level away."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types

from ..base.jit import kernel
from ..base.pointers import pointer, start_of
from ..base.vectors import load, narrowed_to_bytes, splat, widened_bytes

WEIGHT_BITS = 22
_HALF = 1 << (WEIGHT_BITS - 1)


@kernel(types.int64, types.int64, types.int32[::1], types.int32[:, :, ::1], types.int64[:, ::1])
def shrink_across(address: int, width: int, firsts: Any, weights: Any, out: Any) -> None:
    """Resize each row of the (rows, width, 4) uint8 at `address`. `out` is (rows, pairs), with two pixels in each item.

    Output pixel x is a weighted sum of those from firsts[x] on. `weights` is (pairs, taps, 8): each weight of a pair's
    first pixel four times, and then of its second. No weight is negative, and no tap lies outside the row.
    """
    pairs, taps, _ = weights.shape
    for y in range(len(out)):
        row = pointer(address, np.uint32) + y * width
        for pair in range(pairs):
            left = row + firsts[2 * pair]
            right = row + firsts[2 * pair + 1]
            total = splat(np.int32(_HALF))
            for tap in range(taps):
                levels = widened_bytes(left[tap] | (right[tap] << 32))
                total = total + levels * load(start_of(weights) + 8 * (pair * taps + tap))
            start_of(out)[y * pairs + pair] = narrowed_to_bytes(total >> WEIGHT_BITS)


@kernel(types.int64[:, ::1], types.int32[::1], types.int32[:, ::1], types.int64[:, ::1])
def shrink_down(source: Any, firsts: Any, weights: Any, out: Any) -> None:
    """Resize each column of what `shrink_across` made. `weights` is (rows of `out`, taps)."""
    rows, taps = weights.shape
    pairs = out.shape[1]
    for y in range(rows):
        top = start_of(source) + firsts[y] * pairs
        for pair in range(pairs):
            total = splat(np.int32(_HALF))
            for tap in range(taps):
                total = total + widened_bytes(top[tap * pairs + pair]) * start_of(weights)[y * taps + tap]
            start_of(out)[y * pairs + pair] = narrowed_to_bytes(total >> WEIGHT_BITS)
