"""Blur or sharpen one contiguous uint8 image in place. In each function, `shape` is the image's SHAPE record."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..base.float_vectors import store_levels
from ..base.integers import round_up
from ..base.jit import inlined, internal
from ..base.pointers import Pointer, Record, address_of, copy_bytes, pointer
from ..base.vectors import load, load_floats, splat, store
from .blending import as_float, as_level

_GROUP = 32  # This many values are filtered at once, as four chains of additions, to hide the latency of each.
_REACH = 4.0  # in sigmas. All the weights beyond it come to under 1/50 of a level.
_LARGEST_SIGMA = 1e6  # Capping sigma keeps its reach within an integer.


@inlined
def _padded_length(values: int) -> int:
    """Return the length of a buffer for a line of `values`: a whole number of groups, with one to spare."""
    return round_up(values, _GROUP) + _GROUP


@inlined
def blur_bytes(shape: Record, most_across: int, most_down: int) -> int:
    """Return the bytes of memory that `blur` needs, for radii up to these."""
    length = _padded_length((shape.width + 2 * most_across) * shape.channels)
    ring_lines = 2 * most_down + 1
    float_lines = ring_lines + 2
    tap_bytes = 40 * (most_across + most_down + 2)  # more than enough for the addresses and the weights of the taps
    return 4 * float_lines * length + length + tap_bytes


@internal
def blur(levels: Pointer, shape: Record, sigma: float, most_across: int, most_down: int, memory: Pointer) -> None:
    """Apply a Gaussian blur, with the edges reflected. `memory` has `blur_bytes`.

    `most_across` and `most_down` limit the radii. Each is below the image's side, so one reflection is enough.
    """
    height = shape.height
    channels = shape.channels
    row_levels = shape.width * channels
    pitch = _padded_length((shape.width + 2 * most_across) * channels)

    # Divide up the memory. Rows that are blurred across wait in a ring, so the image can be overwritten behind them.
    padded_floats = pointer(memory, np.float32)
    finished_row = padded_floats + pitch
    ring = finished_row + pitch
    line_bytes = pointer(ring + (2 * most_down + 1) * pitch, np.uint8)
    # These two hold an address for each tap. They point to the middle one, and are indexed from -radius to radius.
    across_lines = pointer(line_bytes + pitch, np.int64) + most_across
    down_lines = across_lines + (most_across + 1 + most_down)
    across_weights = pointer(down_lines + (most_down + 1), np.float32)
    down_weights = across_weights + (most_across + 1)

    across = _fill_gaussian(sigma, most_across, across_weights)
    down = _fill_gaussian(sigma, most_down, down_weights)
    if across + down == 0:
        return
    ring_lines = 2 * down + 1
    # Blurring across is a weighted sum of lines too: of one row, shifted by a pixel for each tap.
    for tap in range(-across, across + 1):
        across_lines[tap] = address_of(padded_floats + (across + tap) * channels)
    row = line_bytes + across * channels
    for y in range(height + down):
        if y < height:  # Blur row y across, into the ring.
            copy_bytes(row, levels + y * row_levels, row_levels)
            for x in range(1, across + 1):  # Reflect it at both ends.
                for channel in range(channels):
                    row[channel - x * channels] = row[channel + x * channels]
                    row[row_levels + (x - 1) * channels + channel] = row[row_levels - (x + 1) * channels + channel]
            for at in range(0, pitch, 8):
                store(padded_floats + at, load_floats(line_bytes + at))
            _sum_lines(across_lines, across_weights, across, row_levels, ring + (y % ring_lines) * pitch)
        if y >= down:  # The ring now holds all that row y - down needs, so blur that one down, into the image.
            out_y = y - down
            for tap in range(-down, down + 1):
                reflected_at_top = abs(out_y + tap)
                source_y = (height - 1) - abs((height - 1) - reflected_at_top)
                down_lines[tap] = address_of(ring + (source_y % ring_lines) * pitch)
            _sum_lines(down_lines, down_weights, down, row_levels, finished_row)
            # Vectors would overrun the image's row, so they are stored elsewhere and then copied.
            for at in range(0, row_levels, 8):
                store_levels(line_bytes + at, load(finished_row + at))
            copy_bytes(levels + out_y * row_levels, line_bytes, row_levels)


@inlined
def _fill_gaussian(sigma: float, most_radius: int, weights: Pointer) -> int:
    """Fill in float32 `weights` from the centre outwards, and return the radius up to which they matter."""
    radius = min(most_radius, int(_REACH * min(sigma, _LARGEST_SIGMA) + 0.5))
    total = 0.0
    for tap in range(radius + 1):
        weights[tap] = math.exp(-0.5 * (tap / sigma) ** 2) if tap else 1.0
        uses = 2 if tap else 1  # Every weight but the centre's serves both sides.
        total += weights[tap] * uses
    for tap in range(radius + 1):
        weights[tap] /= total
    return radius


@internal
def _sum_lines(lines: Pointer, weights: Pointer, radius: int, count: int, out: Pointer) -> None:
    """Fill `out` with a weighted sum of lines of `count` float32, rounded up to whole groups.

    Their addresses stand at lines[-radius] to lines[radius], and line t has the weight weights[abs(t)].
    """
    for at in range(0, count, _GROUP):
        centre = pointer(lines[0], np.float32) + at
        weight = splat(weights[0])
        sum0 = load(centre) * weight
        sum1 = load(centre + 8) * weight
        sum2 = load(centre + 16) * weight
        sum3 = load(centre + 24) * weight
        for tap in range(1, radius + 1):
            before = pointer(lines[-tap], np.float32) + at
            after = pointer(lines[tap], np.float32) + at
            weight = splat(weights[tap])
            sum0 = sum0 + (load(before) + load(after)) * weight
            sum1 = sum1 + (load(before + 8) + load(after + 8)) * weight
            sum2 = sum2 + (load(before + 16) + load(after + 16)) * weight
            sum3 = sum3 + (load(before + 24) + load(after + 24)) * weight
        store(out + at, sum0)
        store(out + (at + 8), sum1)
        store(out + (at + 16), sum2)
        store(out + (at + 24), sum3)


@internal
def sharpen(levels: Pointer, shape: Record, factor: Any, as_pillow: bool, memory: Pointer) -> None:
    """Scale each level's distance from a 3x3 smoothing of it, by the float32 `factor`. The border stays as it is.

    Pillow and torchvision round differently. `memory` has `blur_bytes`, for any radii.
    """
    channels = shape.channels
    pitch = shape.width * channels
    # Pillow steps from the smoothed level towards the level itself, and torchvision steps the other way.
    step = factor if as_pillow else factor - np.float32(1)
    column_sums = pointer(memory, np.int16)
    original = memory + 2 * pitch  # This is a copy of the row that was reached last, as it was before sharpening.
    copy_bytes(original, levels, pitch)
    for y in range(1, shape.height - 1):
        row = levels + y * pitch
        for at in range(pitch):
            column_sums[at] = original[at] + row[at] + row[at + pitch]
        copy_bytes(original, row, pitch)
        for at in range(channels, pitch - channels):
            # The smoothing gives the level itself a weight of 5, and each of its eight neighbours a weight of 1.
            own = as_float(original[at])
            square_sum = column_sums[at - channels] + column_sums[at] + column_sums[at + channels]
            total = as_float(square_sum) + np.float32(4) * own
            smooth = as_float(total * np.float32(1 / 13) + np.float32(0.5))  # `as_float` drops the fraction.
            origin = smooth if as_pillow else own
            row[at] = as_level(origin + step * (own - smooth))
