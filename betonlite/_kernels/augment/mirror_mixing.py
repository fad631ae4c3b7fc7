"""Mix each image with its partner in the reversed batch, in place. The middle one of an odd batch stays as it is.

A thread claims a pair from `counter`, and changes both of its images at once. So each is read and written only once.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types

from ..base.jit import kernel
from ..base.pointers import claim_next, start_of
from .blending import as_float, as_level

_COUNTER = types.int64[::1]


@kernel(types.uint8[:, ::1], types.float32, types.float32, _COUNTER)
def blend_level_pairs(images: Any, own_share: Any, other_share: Any, counter: Any) -> None:
    """Blend (B, levels) uint8 images with their partners. The result is rounded, with ties to even."""
    size = images.shape[1]
    number = claim_next(start_of(counter))
    while number < len(images) // 2:
        first = start_of(images) + number * size
        second = start_of(images) + (len(images) - 1 - number) * size
        for at in range(size):
            one = as_float(first[at])
            other = as_float(second[at])
            first[at] = as_level(np.rint(one * own_share + other * other_share))
            second[at] = as_level(np.rint(other * own_share + one * other_share))
        number = claim_next(start_of(counter))


@kernel(types.float32[:, ::1], types.float32, types.float32, _COUNTER)
def blend_float_pairs(images: Any, own_share: Any, other_share: Any, counter: Any) -> None:
    """Blend (B, values) float32 images with their partners."""
    size = images.shape[1]
    number = claim_next(start_of(counter))
    while number < len(images) // 2:
        first = start_of(images) + number * size
        second = start_of(images) + (len(images) - 1 - number) * size
        for at in range(size):
            one = first[at]
            other = second[at]
            first[at] = one * own_share + other * other_share
            second[at] = other * own_share + one * other_share
        number = claim_next(start_of(counter))


@kernel(types.uint8[:, :, ::1], types.int64[::1], _COUNTER)
def swap_box_in_pairs(images: Any, box: Any, counter: Any) -> None:
    """Exchange one box between partners. `images` and the (4,) `box` are in bytes, as regions.py describes."""
    _, height, pitch = images.shape
    top, first_byte, rows, row_bytes = box[0], box[1], box[2], box[3]
    number = claim_next(start_of(counter))
    while number < len(images) // 2:
        partner = len(images) - 1 - number
        for y in range(top, top + rows):
            first = start_of(images) + ((number * height + y) * pitch + first_byte)
            second = start_of(images) + ((partner * height + y) * pitch + first_byte)
            for at in range(row_bytes):
                first[at], second[at] = second[at], first[at]
        number = claim_next(start_of(counter))
