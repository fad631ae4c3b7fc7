"""Shear, shift or rotate one contiguous uint8 image in place. In each function, `shape` is the image's SHAPE record."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..base.float_vectors import store_levels
from ..base.jit import inlined, internal
from ..base.pointers import Pointer, Record, copy_bytes, pointer, start_of
from ..base.vectors import load_floats, splat

# Coordinates in the source are in fixed point, so that stepping along a row is exact.
FRACTION_BITS = 32
ONE = 1 << FRACTION_BITS
_FRACTION = ONE - 1  # a mask

# A pixel has 1 or 3 bytes, but it is faster to read and write it as 4 or 8. So buffers have some bytes to spare.
_SPARE_BYTES = 8
_FILL_BYTES = 4

# These are the entries of an operation's matrix. Each name has the source's coordinate first.
X_PER_COLUMN, X_PER_ROW, X_OFFSET, Y_PER_COLUMN, Y_PER_ROW, Y_OFFSET = range(6)


class _Neighbours(NamedTuple):
    """The two pixels on either side of a coordinate, along one axis, and their weights."""

    first: int
    second: int
    first_weight: np.float32
    second_weight: np.float32


@inlined
def warp_bytes(shape: Record) -> int:
    """Return the bytes of memory that `warp` needs: a copy of the image, one more row, and some to spare after each."""
    return (shape.height + 1) * shape.width * shape.channels + 4 * _SPARE_BYTES


@internal
def warp(levels: Pointer, shape: Record, operation: Record, is_bilinear: bool, memory: Pointer) -> None:
    """Give each pixel (x, y) the value that the image had at `operation.matrix` x (x, y, 1).

    `memory` has `warp_bytes`.
    """
    height = shape.height
    width = shape.width
    channels = shape.channels
    pitch = width * channels
    size = height * pitch
    # The fill colour follows the copy of the image, so it can be read as if it were one more pixel.
    original = memory
    fill = original + size
    line = fill + 2 * _SPARE_BYTES
    copy_bytes(original, levels, size)
    copy_bytes(fill, start_of(operation.fill), _FILL_BYTES)

    matrix = start_of(operation.matrix)
    x_step = to_fixed_point(matrix[X_PER_COLUMN])
    y_step = to_fixed_point(matrix[Y_PER_COLUMN])
    rounding = 0.0 if is_bilinear else 0.5  # With this added, dropping the fraction finds the nearest pixel.
    rows_only_shift = x_step == ONE and y_step == 0
    for row in range(height):
        x = to_fixed_point(matrix[X_PER_ROW] * row + matrix[X_OFFSET] + rounding)
        y = to_fixed_point(matrix[Y_PER_ROW] * row + matrix[Y_OFFSET] + rounding)
        is_on_a_pixel = ((x | y) & _FRACTION) == 0
        if rows_only_shift and (not is_bilinear or is_on_a_pixel):
            # The pixels from `start` up to `stop` are one stretch of a source row, and the others lie outside.
            left = x >> FRACTION_BITS
            top = y >> FRACTION_BITS
            start = min(max(-left, 0), width) if is_in_range(top, height) else width
            stop = max(min(width - left, width), start)
            source = original + (top * pitch + (left + start) * channels)
            fill_pixels(line, start, channels, fill)
            copy_bytes(line + start * channels, source, (stop - start) * channels)
            fill_pixels(line + stop * channels, width - stop, channels, fill)
        elif is_bilinear:
            for at in range(0, pitch, channels):
                _interpolate(original, shape, x, y, operation.has_fill, line + at)
                x += x_step
                y += y_step
        else:
            for at in range(0, pitch, channels):
                left = x >> FRACTION_BITS
                top = y >> FRACTION_BITS
                is_inside = is_in_range(left, width) & is_in_range(top, height)  # `and` would add a branch.
                source_at = (top * pitch + left * channels) if is_inside else size  # The fill colour is at `size`.
                pointer(line + at, np.int32)[0] = pointer(original + source_at, np.int32)[0]
                x += x_step
                y += y_step
        copy_bytes(levels + row * pitch, line, pitch)


@inlined
def to_fixed_point(value: float) -> int:
    return int(np.rint(value * 2.0**FRACTION_BITS))


@inlined
def is_in_range(value: int, limit: int) -> Any:
    """Return whether 0 <= value < limit. One comparison is enough, because a negative value is huge when unsigned."""
    return np.uint64(value) < np.uint64(limit)


@inlined
def fill_pixels(line: Pointer, pixels: int, channels: int, colour: Pointer) -> None:
    """Set `pixels` pixels to one colour. This writes up to three bytes past the last of them."""
    for at in range(pixels):
        copy_bytes(line + at * channels, colour, _FILL_BYTES)


@inlined
def _neighbours(coordinate: int, extent: int) -> _Neighbours:
    """Find the pixels around a fixed-point coordinate. One outside the image becomes pixel 0, with no weight."""
    first = coordinate >> FRACTION_BITS
    fraction = np.float32(coordinate & _FRACTION) * np.float32(2.0**-FRACTION_BITS)
    has_first = is_in_range(first, extent)
    has_second = is_in_range(first + 1, extent)
    first_weight = (np.float32(1) - fraction) if has_first else np.float32(0)
    second_weight = fraction if has_second else np.float32(0)
    first_pixel = first if has_first else 0
    second_pixel = (first + 1) if has_second else 0
    return _Neighbours(first_pixel, second_pixel, first_weight, second_weight)


@inlined
def _interpolate(image: Pointer, shape: Record, x: int, y: int, has_fill: int, out: Pointer) -> None:
    """Write the bilinear mix of the four pixels around fixed-point (x, y) to `out`.

    A pixel is handled as a vector of eight levels, of which only the first one or three matter.
    """
    channels = shape.channels
    pitch = shape.width * channels
    left, right, left_weight, right_weight = _neighbours(x, shape.width)
    top, bottom, top_weight, bottom_weight = _neighbours(y, shape.height)
    above = image + top * pitch
    below = image + bottom * pitch
    upper = load_floats(above + left * channels) * left_weight + load_floats(above + right * channels) * right_weight
    lower = load_floats(below + left * channels) * left_weight + load_floats(below + right * channels) * right_weight
    pixel = upper * top_weight + lower * bottom_weight
    if has_fill:
        # torchvision fades the edge to black, which the missing weights have done, and then fades it again to the fill.
        fill = load_floats(image + shape.height * pitch)
        share_inside = (left_weight + right_weight) * (top_weight + bottom_weight)
        pixel = (pixel - fill) * splat(share_inside) + fill
    store_levels(out, pixel)
