"""Shear, shift or rotate one contiguous uint8 image in place, as Pillow's `Image.transform` does with a filter.

Unlike torchvision, Pillow does not fade the edge. A pixel whose centre comes from outside the image takes the fill
colour, and for any other the image's edge is repeated. In each function, `shape` is the image's SHAPE record.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..base.float_vectors import fma
from ..base.jit import inlined, internal
from ..base.pixel_pairs import splat_pair, sum_of_pair
from ..base.pointers import Pointer, Record, copy_bytes, pointer, start_of
from ..base.vectors import Vector, load, load_floats, splat, store
from .blending import as_float, as_level
from .warp import (
    FRACTION_BITS,
    ONE,
    X_OFFSET,
    X_PER_COLUMN,
    X_PER_ROW,
    Y_OFFSET,
    Y_PER_COLUMN,
    Y_PER_ROW,
    fill_pixels,
    is_in_range,
    to_fixed_point,
)

_BORDER = 2  # The four taps around a place in the image reach at most this many pixels beyond its edge.
_SPARE_VALUES = 16  # Vectors read and write up to this many values past the end of a line.
_FLOAT_LINES = 6  # Two lines hold sums. The eight weights of each pixel fit in three, and the finished bytes in one.
_WEIGHT_BITS = 24  # A float32 holds this many bits of a fraction exactly.
# Pillow computes in float64, and rounds down. Without this, float32 would take a level off parts of a flat area.
_NUDGE = np.float32(2.0**-13)


@inlined
def _line_values(shape: Record) -> int:
    return 3 * (shape.width + 2 * _BORDER) + _SPARE_VALUES


@inlined
def pillow_warp_bytes(shape: Record) -> int:
    """Return the bytes of memory that `pillow_warp` needs: some lines of float32, and the image with a border."""
    return (4 * _FLOAT_LINES + shape.height + 2 * _BORDER) * _line_values(shape)


@internal
def pillow_warp(levels: Pointer, shape: Record, operation: Record, is_cubic: bool, memory: Pointer) -> None:
    """Give each pixel (x, y) the value that the image had at `operation.matrix` x (x, y, 1).

    `memory` has `pillow_warp_bytes`.
    """
    width = shape.width
    pitch = _line_values(shape)
    sums = pointer(memory, np.float32)
    column_sums = sums + pitch
    weights = column_sums + pitch
    line = memory + 4 * (_FLOAT_LINES - 1) * pitch
    bordered = memory + 4 * _FLOAT_LINES * pitch
    _copy_with_border(levels, shape, bordered, pitch)
    # The taps of a place start one pixel above and to the left of the pixel that it lies in.
    first_taps = bordered + (_BORDER - 1) * (pitch + 3)

    matrix = start_of(operation.matrix)
    fill = start_of(operation.fill)
    curvature = np.float32(1 if is_cubic else 0)
    x_step = to_fixed_point(matrix[X_PER_COLUMN])
    y_step = to_fixed_point(matrix[Y_PER_COLUMN])
    for row in range(shape.height):
        x = to_fixed_point(matrix[X_PER_ROW] * row + matrix[X_OFFSET])
        y = to_fixed_point(matrix[Y_PER_ROW] * row + matrix[Y_OFFSET])
        # A row comes from a straight line, so all of its pixels from `start` up to `stop` come from inside the image.
        start = 0
        while start < width and not _is_inside(x + start * x_step, y + start * y_step, shape):
            start += 1
        stop = width
        while stop > start and not _is_inside(x + (stop - 1) * x_step, y + (stop - 1) * y_step, shape):
            stop -= 1
        x += start * x_step
        y += start * y_step
        count = stop - start
        if count and x_step == ONE and y_step == 0:
            _filter_shifted_row(first_taps, pitch, x, y, count, curvature, column_sums, sums)
        else:
            _filter_slanted_row(first_taps, pitch, x, y, x_step, y_step, count, curvature, weights, sums)

        fill_pixels(line, start, 3, fill)
        inside = line + 3 * start
        for at in range(3 * count):
            inside[at] = as_level(sums[at] + _NUDGE)
        fill_pixels(line + 3 * stop, width - stop, 3, fill)
        if shape.channels == 3:
            copy_bytes(levels + 3 * row * width, line, 3 * width)
        else:
            for column in range(width):
                levels[row * width + column] = line[3 * column]


@inlined
def _copy_with_border(levels: Pointer, shape: Record, bordered: Pointer, pitch: int) -> None:
    """Copy the image as RGB, and repeat its edge all around, so that no tap needs a check."""
    width = shape.width
    for y in range(-_BORDER, shape.height + _BORDER):
        source = levels + min(max(y, 0), shape.height - 1) * width * shape.channels
        row = bordered + ((y + _BORDER) * pitch + 3 * _BORDER)
        if shape.channels == 3:
            copy_bytes(row, source, 3 * width)
        else:
            for x in range(width):
                row[3 * x] = row[3 * x + 1] = row[3 * x + 2] = source[x]
        for beyond in range(1, _BORDER + 1):
            copy_bytes(row + (-3 * beyond), row, 3)
            copy_bytes(row + 3 * (width - 1 + beyond), row + 3 * (width - 1), 3)


@inlined
def _is_inside(x: int, y: int, shape: Record) -> Any:
    """Return whether the pixel that is nearest to fixed-point (x, y) belongs to the image."""
    column = (x + ONE // 2) >> FRACTION_BITS
    row = (y + ONE // 2) >> FRACTION_BITS
    return is_in_range(column, shape.width) & is_in_range(row, shape.height)


@inlined
def _weights_at(coordinate: int, curvature: Any) -> tuple[Any, Any, Any, Any]:
    """Return the float32 weights of the four taps around a fixed-point coordinate.

    With a curvature of 1 they are those of the cubic that Pillow warps with, which is sharper than the one that it
    resizes with. With 0 they are linear.
    """
    fraction_bits = (coordinate & (ONE - 1)) >> (FRACTION_BITS - _WEIGHT_BITS)
    fraction = as_float(fraction_bits) * np.float32(2.0**-_WEIGHT_BITS)
    rest = np.float32(1) - fraction
    bend = fraction * rest * curvature
    before = bend * rest
    after = bend * fraction
    return -before, rest + before, fraction + after, -after


@inlined
def _sum_down(top: Pointer, pitch: int, weights: tuple[Any, Any, Any, Any]) -> Vector:
    """Return the weighted sums of eight columns of four levels."""
    total = load_floats(top) * splat(weights[0])
    total = fma(load_floats(top + pitch), splat(weights[1]), total)
    total = fma(load_floats(top + 2 * pitch), splat(weights[2]), total)
    return fma(load_floats(top + 3 * pitch), splat(weights[3]), total)


@inlined
def _filter_shifted_row(
    first_taps: Pointer, pitch: int, x: int, y: int, count: int, curvature: Any, column_sums: Pointer, sums: Pointer
) -> None:
    """Fill `sums` with `count` RGB pixels from (x, y) rightwards. They share their weights, and their columns' sums."""
    taps = first_taps + ((y >> FRACTION_BITS) * pitch + 3 * (x >> FRACTION_BITS))
    down = _weights_at(y, curvature)
    across = _weights_at(x, curvature)
    for at in range(0, 3 * (count + 3), 8):
        store(column_sums + at, _sum_down(taps + at, pitch, down))
    for at in range(0, 3 * count, 8):
        # The additions are in the order of `_filter_slanted_row`, so that a GPU needs only one way to match both.
        columns = column_sums + at
        even = fma(load(columns + 6), splat(across[2]), load(columns) * splat(across[0]))
        odd = fma(load(columns + 9), splat(across[3]), load(columns + 3) * splat(across[1]))
        store(sums + at, even + odd)


@inlined
def _filter_slanted_row(
    first_taps: Pointer,
    pitch: int,
    x: int,
    y: int,
    x_step: int,
    y_step: int,
    count: int,
    curvature: Any,
    weights: Pointer,
    sums: Pointer,
) -> None:
    """Fill `sums` with `count` RGB pixels along a line from (x, y). `weights` has room for eight floats for each."""
    # The weights have loops of their own, which LLVM vectorises across the pixels.
    weights_down = weights + 4 * count
    _fill_weights(weights, x, x_step, count, curvature)
    _fill_weights(weights_down, y, y_step, count, curvature)
    for at in range(count):
        taps = first_taps + ((y >> FRACTION_BITS) * pitch + 3 * (x >> FRACTION_BITS))
        across = weights + 4 * at
        own = weights_down + 4 * at
        down = (own[0], own[1], own[2], own[3])
        left_pair = _sum_down(taps, pitch, down) * splat_pair(across[0], across[1])
        both_pairs = fma(_sum_down(taps + 6, pitch, down), splat_pair(across[2], across[3]), left_pair)
        store(sums + 3 * at, sum_of_pair(both_pairs))  # The next pixel overwrites the lanes that do not matter.
        x += x_step
        y += y_step


@internal
def _fill_weights(weights: Pointer, coordinate: int, step: int, count: int, curvature: Any) -> None:
    """Fill (count, 4) float32 `weights`, for fixed-point coordinates that lie `step` apart."""
    for at in range(count):
        own = weights + 4 * at
        own[0], own[1], own[2], own[3] = _weights_at(coordinate + at * step, curvature)
