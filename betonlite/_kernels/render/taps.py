"""Work out the weights that resize one axis, as Pillow does.

Each output value is a weighted sum of a few neighbouring source values. A *tap* is one term of that sum.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..base.integers import round_up
from ..base.jit import inlined, internal
from ..base.pointers import Pointer, pointer
from ..base.vectors import Vector, convert, load, maximum, minimum, splat, store, where_less

# These are the interpolations. The number of each is also its filter's radius, in pixels.
NEAREST, BILINEAR, BICUBIC = range(3)
# Each tap rounds to 1/64 of a level, so far more of them would add up to a visible error.
MAX_TAPS = 96
_ONE = 1 << 14  # as a weight
_OUTPUTS_AT_ONCE = 8  # as many as a vector has int32 lanes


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

    Output i is the sum, over t < per_output, of weights[t * pitch + i] x source[firsts[i] + t].
    """

    firsts: Pointer  # (pitch,) int32
    # This is (per_output, pitch) int32. Each holds an int16 weight twice, in units of 2^-14, because x86 can fill a
    # vector from 32 bits in memory for free.
    weights: Pointer
    pitch: int  # This is the number of outputs, rounded up to whole vectors.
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
    # Each output has an entry in `firsts`, and chroma may have two more taps.
    return 4 * round_up(size, _OUTPUTS_AT_ONCE) * (count + 3)


@inlined
def _radius(interpolation: int, length: int, size: int) -> float:
    """Return the filter's radius, in source values. It widens when shrinking, which is what antialiases."""
    return interpolation * max(length / size, 1.0)


@inlined
def _pack_weights(weights: Vector) -> Vector:
    """Put an int16 in both halves of each int32. Shifting right by 16 gets it back."""
    return (weights & 0xFFFF) | (weights << 16)


@internal
def resampling_taps(interpolation: int, axis: Axis, memory: Pointer) -> Taps:
    """Return the taps of the outputs that are shown. `memory` has `taps_bytes` for those."""
    start, length, size, shown, readable = axis
    count = tap_count(interpolation, axis)
    scale = length / size
    pitch = round_up(shown.stop - shown.start, _OUTPUTS_AT_ONCE)
    firsts = pointer(memory, np.int32)
    weights = firsts + pitch
    taps = Taps(firsts, weights, pitch, count, readable.start, readable.stop)
    # At the ends the taps slide inwards, so that all `count` of them can be read.
    lowest = readable.start - start
    highest = readable.stop - start - count
    if count == 1:
        centre = scale / 2
        for output in range(-shown.start, pitch):
            if output >= 0:
                firsts[output] = start + min(max(int(centre), lowest), highest)
                weights[output] = _ONE | (_ONE << 16)
            centre += scale  # Pillow adds rather than multiplies, which decides how ties fall.
        return taps

    # Places in the source need float64. The first tap's offset from the centre is small, so float32 does from there on.
    offsets = pointer(weights, np.float32)
    radius = _radius(interpolation, length, size)
    step = 1 / max(scale, 1.0)  # from one source value to the next, in the filter's own units
    for output in range(pitch):
        centre = (min(shown.start + output, shown.stop - 1) + 0.5) * scale
        first = min(max(int(centre - radius + 0.5), lowest), highest)
        firsts[output] = start + first
        offsets[output] = (first + 0.5 - centre) * step
    for output in range(0, pitch, _OUTPUTS_AT_ONCE):
        _fill_weights(interpolation, load(offsets + output), step, count, weights + output, pitch)
    return taps


@inlined
def _fill_weights(interpolation: int, offsets: Vector, step: float, count: int, weights: Pointer, pitch: int) -> None:
    """Write all taps of eight outputs. Rounding the running sums, and not the weights, makes those add up to one."""
    running_sums = pointer(weights, np.float32)
    total = splat(np.float32(0))
    for tap in range(count):
        total = total + _filter(interpolation, offsets + tap * step)
        store(running_sums + tap * pitch, total)
    scale = splat(np.float32(_ONE)) / total
    previous = splat(np.int32(0))
    for tap in range(count):
        # `convert` rounds towards zero, so a sum that may be negative is first raised by _ONE.
        rounded = convert(load(running_sums + tap * pitch) * scale + (_ONE + 0.5)) - _ONE
        store(weights + tap * pitch, _pack_weights(rounded - previous))
        previous = rounded


@inlined
def _filter(interpolation: int, offsets: Vector) -> Vector:
    """Return the filter's values at these offsets from its centre."""
    zero = splat(np.float32(0))
    one = splat(np.float32(1))
    x = maximum(offsets, zero - offsets)
    if interpolation == BILINEAR:
        return maximum(one - x, zero)
    # These two pieces are Keys' cubic, with a = -0.5.
    inner = (x * 1.5 - 2.5) * x * x + 1
    outer = ((x * -0.5 + 2.5) * x - 4) * x + 2
    return where_less(x, one, inner, where_less(x, one + one, outer, zero))


@inlined
def chroma_span(luma: Span, image_side: int) -> Span:
    """Return the values of half-size chroma that upsampling reads, for a span of an image's `image_side` pixels."""
    chroma_side = (image_side + 1) >> 1
    start = max((luma.start - 1) >> 1, 0)
    stop = min((luma.stop >> 1) + 1, chroma_side)
    return Span(start, stop)


@internal
def chroma_taps(luma: Taps, image_side: int, memory: Pointer) -> Taps:
    """Return the taps that resize half-size chroma to the same outputs as `luma`. `memory` has `taps_bytes`.

    libjpeg upsamples chroma by mixing the two nearest values 3:1. These taps are that, followed by `luma`, merged into
    one filter. `image_side` is the whole image's extent along this axis.
    """
    start, stop = chroma_span(Span(luma.start, luma.stop), image_side)
    count = min(luma.per_output // 2 + 2, stop - start)
    pitch = luma.pitch
    firsts = pointer(memory, np.int32)
    weights = firsts + pitch
    zero = splat(np.int32(0))
    for output in range(0, pitch, _OUTPUTS_AT_ONCE):
        luma_first = load(luma.firsts + output)
        first = minimum(maximum((luma_first - 1) >> 1, zero + start), zero + (stop - count))
        store(firsts + output, first)
        # Upsampled value p lies between chroma value (p - 1) >> 1 and the next. So the running sum of the weights up to
        # chroma value j takes all the weight of each p <= 2j, three quarters of 2j + 1, and a quarter of 2j + 2. That
        # is 4j - 2p + 5 quarters, held between none and four.
        previous = zero
        for tap in range(count - 1):
            quarters = ((first + tap) << 2) - (luma_first << 1) + 5
            total = zero + 2  # This rounds the division by four.
            for luma_tap in range(luma.per_output):
                luma_weights = load(luma.weights + (luma_tap * pitch + output)) >> 16
                total = total + luma_weights * minimum(maximum(quarters, zero), zero + 4)
                quarters = quarters - 2
            running_sum = total >> 2
            store(weights + (tap * pitch + output), _pack_weights(running_sum - previous))
            previous = running_sum
        # The last tap takes all that is left.
        store(weights + ((count - 1) * pitch + output), _pack_weights(zero + _ONE - previous))
    return Taps(firsts, weights, pitch, count, start, stop)
