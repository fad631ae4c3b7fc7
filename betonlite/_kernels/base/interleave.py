"""Rearrange sixteen RGB pixels at once.

*Interleaved* pixels are 48 bytes in a row: R, G, B, R, G, B and so on. In *planes*, each channel has sixteen bytes of
its own, and the three lie `gap` bytes apart. All pointers are to uint8.
"""

from __future__ import annotations

from typing import Any

from numba import types
from numba.extending import intrinsic

from .jit import inlined
from .llvm_ir import I64, concatenate, read, shuffle, write
from .pointers import Pointer, copy_bytes

PIXELS_AT_ONCE = 16
_BYTES_AT_ONCE = 3 * PIXELS_AT_ONCE


def _plane_start(builder: Any, planes: Any, gap: Any, channel: int) -> Any:
    return builder.gep(planes, [builder.mul(gap, I64(channel))])


@intrinsic
def split_channels(_: Any, planes: Any, gap: Any, pixels: Any) -> Any:
    """Copy interleaved `pixels` into three `planes`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        planes, gap, pixels = args
        values = read(builder, pixels, _BYTES_AT_ONCE)
        for channel in range(3):
            plane = shuffle(builder, values, values, range(channel, _BYTES_AT_ONCE, 3))
            write(builder, plane, _plane_start(builder, planes, gap, channel))

    return types.none(planes, types.int64, pixels), emit


@intrinsic
def merge_channels(_: Any, pixels: Any, planes: Any, gap: Any) -> Any:
    """Copy three `planes` into interleaved `pixels`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pixels, planes, gap = args
        red, green, blue = (
            read(builder, _plane_start(builder, planes, gap, channel), PIXELS_AT_ONCE) for channel in range(3)
        )
        # A shuffle takes two vectors of one length, so blue is doubled to match the other two.
        red_and_green = concatenate(builder, red, green)
        blue_twice = concatenate(builder, blue, blue)
        order = [PIXELS_AT_ONCE * channel + pixel for pixel in range(PIXELS_AT_ONCE) for channel in range(3)]
        write(builder, shuffle(builder, red_and_green, blue_twice, order), pixels)

    return types.none(pixels, planes, types.int64), emit


@intrinsic
def mirror_pixels(_: Any, mirrored: Any, pixels: Any) -> Any:
    """Copy interleaved `pixels` to `mirrored`, with the last pixel first."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        mirrored, pixels = args
        values = read(builder, pixels, _BYTES_AT_ONCE)
        order = [3 * pixel + channel for pixel in reversed(range(PIXELS_AT_ONCE)) for channel in range(3)]
        write(builder, shuffle(builder, values, values, order), mirrored)

    return types.none(mirrored, pixels), emit


@inlined
def mirror_row(mirrored: Pointer, row: Pointer, width: int) -> None:
    """Copy a row of `width` RGB pixels to `mirrored`, with the last pixel first."""
    last_start = width - PIXELS_AT_ONCE
    if last_start < 0:
        for x in range(width):
            copy_bytes(mirrored + 3 * x, row + 3 * (width - 1 - x), 3)
        return
    x = 0
    while x < last_start:
        mirror_pixels(mirrored + 3 * x, row + 3 * (last_start - x))
        x += PIXELS_AT_ONCE
    mirror_pixels(mirrored + 3 * last_start, row)  # This overlaps the group before it, so as not to overrun the row.
