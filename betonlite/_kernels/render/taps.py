"""Work out the weights that resize one axis, as Pillow does.

Each output value is a weighted sum of a few neighbouring source values. A *tap* is one term of that sum.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..base.jit import inlined, internal
from ..base.pointers import Pointer, pointer

# These are the interpolations. The number of each is also its filter's radius, in pixels.
NEAREST, BILINEAR, BICUBIC = range(3)
# Each tap rounds to 1/64 of a level, so far more of them would add up to a visible error.
MAX_TAPS = 96
_ONE = 1 << 14  # as a weight


class Span(NamedTuple):
    """The places along one axis from `start` up to, but not including, `stop`."""

    start: int
    stop: int


class Axis(NamedTuple):
    """How one axis is resized: source[start:start + length] becomes `size` values, of which `shown` are wanted."""

    start: int
    length: int
    size: int
    shown: Span
    readable: Span  # This part of the source is at hand. It holds all that the wanted values are made of.


class Taps(NamedTuple):
    """The filter for one axis.

    Output i is the sum, over t < per_output, of weights[i * per_output + t] x source[firsts[i] + t].
    """

    firsts: Pointer  # (outputs,) int32
    # This is (outputs, per_output) int32. Each holds an int16 weight twice, in units of 2^-14, because x86 can fill a
    # vector from 32 bits in memory for free.
    weights: Pointer
    per_output: int
    start: int  # No tap reads outside source[start:stop].
    stop: int


@inlined
def tap_count(interpolation: int, axis: Axis) -> int:
    """Return the taps that each output needs."""
    if interpolation == NEAREST or axis.length == axis.size:
        return 1
    radius = _radius(interpolation, axis.length, axis.size)
    return min(math.ceil(2 * radius), axis.readable.stop - axis.readable.start)


@inlined
def taps_bytes(count: int, size: int) -> int:
    """Return bytes enough for `resampling_taps` of `size` outputs and `count` taps, or for `chroma_taps` of those."""
    # Each output has an entry in `firsts`, and chroma may have two more taps. The extra output holds running sums.
    return 4 * (size + 1) * (count + 3)


@inlined
def _radius(interpolation: int, length: int, size: int) -> float:
    """Return the filter's radius, in source values. It widens when shrinking, which is what antialiases."""
    return interpolation * max(length / size, 1.0)


@inlined
def _pack_weight(weight: int) -> int:
    """Put an int16 in both halves of an int32. Shifting right by 16 gets it back."""
    return (weight & 0xFFFF) * 0x10001


@internal
def resampling_taps(interpolation: int, axis: Axis, memory: Pointer) -> Taps:
    """Return the taps of the outputs that are shown. `memory` has `taps_bytes` for those."""
    start, length, size, shown, readable = axis
    count = tap_count(interpolation, axis)
    scale = length / size
    outputs = shown.stop - shown.start
    firsts = pointer(memory, np.int32)
    weights = firsts + outputs
    # At the ends the taps slide inwards, so that all `count` of them can be read.
    lowest = readable.start - start
    highest = readable.stop - start - count
    if count == 1:
        centre = scale / 2
        for output in range(-shown.start, outputs):
            if output >= 0:
                firsts[output] = start + min(max(int(centre), lowest), highest)
                weights[output] = _pack_weight(_ONE)
            centre += scale  # Pillow adds rather than multiplies, which decides how ties fall.
        return Taps(firsts, weights, count, readable.start, readable.stop)

    running_sums = pointer(weights + outputs * count, np.float32)
    radius = _radius(interpolation, length, size)
    step = 1 / max(scale, 1.0)  # from one source value to the next, in the filter's own units
    for output in range(outputs):
        centre = (shown.start + output + 0.5) * scale
        first = min(max(int(centre - radius + 0.5), lowest), highest)
        offset = (first + 0.5 - centre) * step
        total = 0.0
        for tap in range(count):
            x = abs(offset)
            if interpolation == BILINEAR:
                total += max(1 - x, 0.0)
            elif x < 1:  # These two pieces are Keys' cubic, with a = -0.5.
                total += (1.5 * x - 2.5) * x * x + 1
            elif x < 2:
                total += ((2.5 - 0.5 * x) * x - 4) * x + 2
            running_sums[tap] = total
            offset += step
        firsts[output] = start + first
        _quantise(running_sums, count, weights + output * count)
    return Taps(firsts, weights, count, readable.start, readable.stop)


@inlined
def _quantise(running_sums: Pointer, count: int, weights: Pointer) -> None:
    """Turn float32 running sums into weights. Rounding the sums, and not the weights, makes those add up to one."""
    scale = np.float32(_ONE) / running_sums[count - 1]
    previous = 0
    for tap in range(count):
        # `int` rounds towards zero, so a sum that may be negative is first raised by _ONE.
        rounded = int(running_sums[tap] * scale + np.float32(_ONE + 0.5)) - _ONE
        weights[tap] = _pack_weight(rounded - previous)
        previous = rounded


@inlined
def chroma_span(luma: Span, image_side: int) -> Span:
    """Return the values of half-size chroma that upsampling reads, for a span of an image's `image_side` pixels."""
    chroma_side = (image_side + 1) >> 1
    start = max((luma.start - 1) >> 1, 0)
    stop = min((luma.stop >> 1) + 1, chroma_side)
    return Span(start, stop)


@internal
def chroma_taps(luma: Taps, size: int, image_side: int, memory: Pointer) -> Taps:
    """Return the taps that resize half-size chroma to `size` values. `memory` has `taps_bytes`.

    libjpeg upsamples chroma by mixing the two nearest values 3:1. These taps are that, followed by `luma`, merged into
    one filter. `image_side` is the whole image's extent along this axis.
    """
    start, stop = chroma_span(Span(luma.start, luma.stop), image_side)
    luma_count = luma.per_output
    count = min(luma_count // 2 + 2, stop - start)
    firsts = pointer(memory, np.int32)
    weights = firsts + size
    for output in range(size):
        luma_first = luma.firsts[output]
        luma_weights = luma.weights + output * luma_count
        first = min(max((luma_first - 1) >> 1, start), stop - count)
        firsts[output] = first
        # Upsampled value p lies between chroma value (p - 1) >> 1 and the next. So the running sum of the weights up to
        # chroma value j takes all the weight of each p <= 2j, three quarters of 2j + 1, and a quarter of 2j + 2.
        whole_taps = 0
        whole_sum = 0
        previous = 0
        for tap in range(count):
            near_tap = 2 * (first + tap) + 1 - luma_first  # the luma tap that reads 2j + 1
            far_tap = near_tap + 1
            while whole_taps < min(near_tap, luma_count):
                whole_sum += luma_weights[whole_taps] >> 16
                whole_taps += 1
            near = (luma_weights[near_tap] >> 16) if 0 <= near_tap < luma_count else 0
            far = (luma_weights[far_tap] >> 16) if 0 <= far_tap < luma_count else 0
            partial_sum = (3 * near + far + 2) >> 2
            running_sum = (whole_sum + partial_sum) if tap < count - 1 else _ONE  # The last tap takes all that is left.
            weights[output * count + tap] = _pack_weight(running_sum - previous)
            previous = running_sum
    return Taps(firsts, weights, count, start, stop)
