"""Give each uint8 image its own list of operations, and run them all while the image is in the CPU's cache."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from numba import types

from ..base.jit import inlined, kernel
from ..base.pointers import CACHE_LINE_BYTES, Pointer, Record, address_of, claim_next, start_of
from ..base.scratch import reserve
from .blending import BLACK, MEAN_GREY, MEAN_LEVEL, OWN_GREY, blend_image
from .colour import (
    TABLE_BYTES,
    autocontrast,
    equalise,
    lift_shadows,
    luma_of,
    make_grey,
    pillow_contrast,
    pillow_saturation,
    posterise,
    solarise,
    turn_hue,
)
from .filters import blur, blur_bytes, sharpen
from .pillow_warp import pillow_warp, pillow_warp_bytes
from .warp import warp, warp_bytes

# These are the codes of the operations, which cuda/operations.cu shares. A comment says what `amount` is for each.
NOTHING = 0
BRIGHTNESS = 1  # a factor
CONTRAST = 2  # a factor
SATURATION = 3  # a factor
SHARPNESS = 4  # a factor
HUE = 5  # turns
SOLARISE = 6  # the lowest level to invert
POSTERISE = 7  # the bits to keep
BLUR = 8  # sigma
GREY = 9
AUTOCONTRAST = 10
EQUALISE = 11
WARP_NEAREST = 12
WARP_BILINEAR = 13
LIFT_SHADOWS = 14  # the levels to add
# These round as Pillow does, where their namesakes above round as torchvision does.
PILLOW_CONTRAST = 15  # a factor
PILLOW_SATURATION = 16  # a factor
PILLOW_SHARPNESS = 17  # a factor
PILLOW_AUTOCONTRAST = 18
PILLOW_BILINEAR = 19
PILLOW_BICUBIC = 20

# One step in an image's list.
OPERATION = np.dtype(
    [
        ("code", "i8"),
        ("amount", "f8"),
        ("radii", "i8", 2),  # of a blur: across, and down
        ("matrix", "f8", 6),  # of a warp: 2x3, row by row
        ("fill", "u1", 4),  # the colour that a warp gives to what lies outside the image
        ("has_fill", "i4"),
    ]
)
_ACROSS, _DOWN = range(2)  # in `radii`

# The shape of every image in a batch. They are contiguous, with the channels last, and have 1 or 3 of those.
SHAPE = np.dtype([("height", "i8"), ("width", "i8"), ("channels", "i8")])


@kernel(
    types.uint8[:, ::1],
    numba.from_dtype(SHAPE)[::1],
    numba.from_dtype(OPERATION)[:, ::1],
    types.int64[::1],
    types.uint8[::1],
    notice="the augmentations",
)
def apply_operations(images: Any, shapes: Any, operations: Any, counter: Any, scratch: Any) -> int:
    """Change each image claimed from `counter` in place, and return 0.

    `images` is (B, levels) uint8, `shapes` is (1,) SHAPE, and `operations` is (B, steps) OPERATION. If the uint8
    `scratch` is too short, this changes nothing and returns the length that it needs.
    """
    shape = shapes[0]
    steps = operations.shape[1]
    needed = max(TABLE_BYTES, warp_bytes(shape), pillow_warp_bytes(shape))
    for number in range(len(images)):
        for step in range(steps):
            radii = start_of(operations[number, step].radii)
            needed = max(needed, blur_bytes(shape, radii[_ACROSS], radii[_DOWN]))
    needed_with_alignment = needed + CACHE_LINE_BYTES
    if needed_with_alignment > len(scratch):
        return needed_with_alignment
    memory, _ = reserve(address_of(start_of(scratch)), needed)

    number = claim_next(start_of(counter))
    while number < len(images):
        levels = start_of(images) + number * images.shape[1]
        for step in range(steps):
            _apply(levels, shape, operations[number, step], memory)
        number = claim_next(start_of(counter))
    return 0


@inlined
def _apply(levels: Pointer, shape: Record, operation: Record, memory: Pointer) -> None:
    """Apply one OPERATION to one image. One that needs colour leaves an image with a single channel as it is."""
    code = operation.code
    amount = np.float32(operation.amount)
    is_rgb = shape.channels == 3
    pixels = shape.height * shape.width
    size = pixels * shape.channels
    # These three share one call, because each call of `blend_image` is compiled into a copy of it.
    if code == BRIGHTNESS or code == CONTRAST or (code == SATURATION and is_rgb):  # noqa: SIM109 - `in` compiles slowly
        if code == BRIGHTNESS:
            towards = BLACK
        elif code == CONTRAST:
            towards = MEAN_GREY if is_rgb else MEAN_LEVEL
        else:
            towards = OWN_GREY
        blend_image(levels, size, amount, towards)
    elif code == SHARPNESS or code == PILLOW_SHARPNESS:  # noqa: SIM109
        sharpen(levels, shape, amount, code == PILLOW_SHARPNESS, memory)
    elif code == HUE and is_rgb:
        turn_hue(levels, pixels, amount)
    elif code == SOLARISE:
        solarise(levels, size, amount)
    elif code == POSTERISE:
        posterise(levels, size, int(amount))
    elif code == BLUR:
        radii = start_of(operation.radii)
        blur(levels, shape, operation.amount, radii[_ACROSS], radii[_DOWN], memory)
    elif code == GREY and is_rgb:
        make_grey(levels, pixels)
    elif code == AUTOCONTRAST or code == PILLOW_AUTOCONTRAST:  # noqa: SIM109
        autocontrast(levels, size, shape.channels, code == PILLOW_AUTOCONTRAST, memory)
    elif code == EQUALISE:
        equalise(levels, pixels, shape.channels, memory)
    elif WARP_NEAREST <= code <= WARP_BILINEAR:
        warp(levels, shape, operation, code == WARP_BILINEAR, memory)
    elif code == LIFT_SHADOWS:
        lift_shadows(levels, size, int(amount))
    elif code == PILLOW_CONTRAST:
        pillow_contrast(levels, pixels, shape.channels, amount)
    elif code == PILLOW_SATURATION and is_rgb:
        pillow_saturation(levels, pixels, amount)
    elif PILLOW_BILINEAR <= code <= PILLOW_BICUBIC:
        pillow_warp(levels, shape, operation, code == PILLOW_BICUBIC, memory)


@kernel(types.uint8[:, ::1], types.uint8[:, ::1], types.int64[::1])
def to_one_channel(images: Any, greys: Any, counter: Any) -> None:
    """Fill (B, pixels) uint8 `greys` from (B, pixels x 3) RGB `images`, for each image claimed from `counter`."""
    pixels = greys.shape[1]
    number = claim_next(start_of(counter))
    while number < len(images):
        levels = start_of(images) + 3 * number * pixels
        out = start_of(greys) + number * pixels
        for at in range(pixels):
            out[at] = luma_of(levels + 3 * at)
        number = claim_next(start_of(counter))
