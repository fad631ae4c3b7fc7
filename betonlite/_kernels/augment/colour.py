"""Change the colours of one contiguous uint8 image in place, by torchvision's arithmetic or by Pillow's.

LLVM vectorises the plain loops by itself. In each function, `levels` points to the image, `size` counts its levels, and
`pixels` counts its pixels.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..base.jit import inlined, internal
from ..base.pointers import Pointer, pointer, zero_bytes
from .blending import as_float, as_level

_HISTOGRAM_BYTES = 3 * 256 * 8  # an int64 for each level of each channel
TABLE_BYTES = _HISTOGRAM_BYTES + 3 * 256  # This is what `equalise` needs, and more than `autocontrast` does.
_PERIOD = 192  # After this many levels, the channels line up with the vectors again.

# These are Pillow's weights. They add up to exactly 2^16, so grey stays as it is.
_RED_WEIGHT = 19595
_GREEN_WEIGHT = 38470
_BLUE_WEIGHT = 7471
LUMA_WEIGHTS = (_RED_WEIGHT, _GREEN_WEIGHT, _BLUE_WEIGHT)

# Python's own floats would make Numba compute in float64.
_ZERO = np.float32(0)
_ONE = np.float32(1)
# Hue is counted in sextants, which are sixths of a turn.
_RED_HUE = np.float32(0)
_GREEN_HUE = np.float32(2)
_BLUE_HUE = np.float32(4)
_FULL_TURN = np.float32(6)
_TO_BYTE_FACTOR = np.float32(255.999 / 255)  # torchvision scales floats by this much more as it turns them into bytes.


@inlined
def luma_of(pixel: Pointer) -> Any:
    """Return the grey level of an RGB pixel, rounded as Pillow does."""
    weighted = pixel[0] * _RED_WEIGHT + pixel[1] * _GREEN_WEIGHT + pixel[2] * _BLUE_WEIGHT
    return np.int32(weighted + (1 << 15)) >> 16


@internal
def make_grey(levels: Pointer, pixels: int) -> None:
    """Set all three channels of each pixel to its grey level."""
    for at in range(pixels):
        pixel = levels + 3 * at
        pixel[0] = pixel[1] = pixel[2] = luma_of(pixel)


@inlined
def _blend_as_pillow(level: Any, grey: Any, factor: Any) -> Any:
    """Scale a level's distance from the float32 `grey`, with the rounding of Pillow's `Image.blend`."""
    return as_level(grey + factor * (as_float(level) - grey))


@internal
def pillow_contrast(levels: Pointer, pixels: int, channels: int, factor: Any) -> None:
    """Scale each level's distance from the image's mean grey level, which is rounded, by the float32 `factor`."""
    total = 0
    if channels == 3:
        for at in range(pixels):
            total += luma_of(levels + 3 * at)
    else:
        for at in range(pixels):
            total += levels[at]
    mean = as_float(total / pixels + 0.5)  # `as_float` drops the fraction.
    for at in range(pixels * channels):
        levels[at] = _blend_as_pillow(levels[at], mean, factor)


@internal
def pillow_saturation(levels: Pointer, pixels: int, factor: Any) -> None:
    """Scale each level's distance from its RGB pixel's grey level, by the float32 `factor`."""
    for at in range(pixels):
        pixel = levels + 3 * at
        grey = as_float(luma_of(pixel))
        red = _blend_as_pillow(pixel[0], grey, factor)
        green = _blend_as_pillow(pixel[1], grey, factor)
        blue = _blend_as_pillow(pixel[2], grey, factor)
        pixel[0] = red
        pixel[1] = green
        pixel[2] = blue


@internal
def turn_hue(levels: Pointer, pixels: int, turns: Any) -> None:
    """Turn the hue of each RGB pixel by a float32 from -0.5 to 0.5 turns. Its highest and lowest levels stay."""
    shift = _FULL_TURN * turns
    for at in range(pixels):
        pixel = levels + 3 * at
        red = as_float(pixel[0])
        green = as_float(pixel[1])
        blue = as_float(pixel[2])
        highest = max(red, green, blue)
        chroma = highest - min(red, green, blue)
        # The hue is that of the highest channel, moved towards the higher of the other two.
        if highest == red:
            nearest_hue = _RED_HUE
            difference = green - blue
        elif highest == green:
            nearest_hue = _GREEN_HUE
            difference = blue - red
        else:
            nearest_hue = _BLUE_HUE
            difference = red - green
        hue = nearest_hue + difference / max(chroma, _ONE) + shift
        if hue < _ZERO:
            hue += _FULL_TURN
        elif hue >= _FULL_TURN:
            hue -= _FULL_TURN
        pixel[0] = _channel_at_hue(hue, _RED_HUE, highest, chroma)
        pixel[1] = _channel_at_hue(hue, _GREEN_HUE, highest, chroma)
        pixel[2] = _channel_at_hue(hue, _BLUE_HUE, highest, chroma)


@inlined
def _channel_at_hue(hue: Any, own_hue: Any, highest: Any, chroma: Any) -> Any:
    """Return a channel's level. It is highest within one sextant of the channel's own hue, and lowest beyond two."""
    distance = abs(hue - own_hue)
    distance = min(distance, _FULL_TURN - distance)
    fall = min(max(distance - _ONE, _ZERO), _ONE)
    return np.int32((highest - chroma * fall) * _TO_BYTE_FACTOR)


@internal
def solarise(levels: Pointer, size: int, threshold: Any) -> None:
    """Invert each level that is at least the float32 `threshold`."""
    if threshold <= 255:
        lowest = np.uint8(np.ceil(max(threshold, _ZERO)))
        for at in range(size):
            inversion = 0xFF if np.uint8(levels[at]) >= lowest else 0
            levels[at] ^= inversion


@internal
def lift_shadows(levels: Pointer, size: int, amount: int) -> None:
    """Add `amount` to each level below 128. It is at most 128, so nothing overflows."""
    for at in range(size):
        levels[at] += amount if np.uint8(levels[at]) < 128 else 0


@internal
def posterise(levels: Pointer, size: int, bits: int) -> None:
    """Keep only the highest `bits` bits of each level."""
    mask = 0xFF00 >> bits
    for at in range(size):
        levels[at] &= mask


@internal
def autocontrast(levels: Pointer, size: int, channels: int, as_pillow: bool, memory: Pointer) -> None:
    """Map each channel's lowest level to 0 and its highest to 255. `memory` has TABLE_BYTES.

    Pillow and torchvision each leave the highest level at 254 for some ranges, but not for the same ones.
    """
    # Each of these arrays has an entry for every place in a period. So the loops over the image need not know which
    # channel a level belongs to, and can be vectorised.
    lowest = memory
    highest = lowest + _PERIOD
    offsets = pointer(highest + _PERIOD, np.float32)
    steps = offsets + _PERIOD
    scales = pointer(steps + _PERIOD, np.float64)
    shifts = scales + _PERIOD
    for at in range(_PERIOD):
        lowest[at] = 255
        highest[at] = 0
    for start in range(0, size, _PERIOD):
        for at in range(min(_PERIOD, size - start)):
            level = levels[start + at]
            lowest[at] = min(lowest[at], level)
            highest[at] = max(highest[at], level)

    for channel in range(channels):
        low = 255
        high = 0
        for at in range(channel, _PERIOD, channels):
            low = min(low, lowest[at])
            high = max(high, highest[at])
        is_flat = low >= high  # Such a channel stays as it is.
        for at in range(channel, _PERIOD, channels):
            offsets[at] = _ZERO if is_flat else as_float(low)
            steps[at] = _ONE if is_flat else as_float(high - low) * np.float32(1 / 255)
            scales[at] = 1.0 if is_flat else 255 / (high - low)
            shifts[at] = offsets[at] * scales[at]

    for start in range(0, size, _PERIOD):
        period = levels + start
        count = min(_PERIOD, size - start)
        if as_pillow:
            for at in range(count):
                period[at] = as_level(np.int32(period[at]) * scales[at] - shifts[at])
        else:
            for at in range(count):
                period[at] = as_level((as_float(period[at]) - offsets[at]) / steps[at])


@internal
def equalise(levels: Pointer, pixels: int, channels: int, memory: Pointer) -> None:
    """Flatten the histogram of each of 1 or 3 channels. `memory` has TABLE_BYTES."""
    # Both arrays have 256 entries for each channel.
    counts = pointer(memory, np.int64)
    new_levels = memory + _HISTOGRAM_BYTES
    zero_bytes(counts, _HISTOGRAM_BYTES)
    for at in range(pixels):
        counts[levels[channels * at]] += 1
        if channels == 3:
            counts[256 + levels[3 * at + 1]] += 1
            counts[512 + levels[3 * at + 2]] += 1

    for first in range(0, 256 * channels, 256):
        highest = first + 255
        while counts[highest] == 0:  # This stops within the channel, because the image has at least one pixel.
            highest -= 1
        pixels_per_level = (pixels - counts[highest]) // 255
        darker_pixels = 0
        for at in range(first, first + 256):
            if pixels_per_level:
                new_levels[at] = min((darker_pixels + pixels_per_level // 2) // pixels_per_level, 255)
            else:  # There are too few pixels to spread out, so the channel stays as it is.
                new_levels[at] = at - first
            darker_pixels += counts[at]

    for at in range(pixels):
        levels[channels * at] = new_levels[levels[channels * at]]
        if channels == 3:
            green = new_levels[256 + levels[3 * at + 1]]
            blue = new_levels[512 + levels[3 * at + 2]]
            levels[3 * at + 1] = green
            levels[3 * at + 2] = blue
