"""Move and fill rectangles in images of any dtype.

The kernels that are given images see only bytes. In all of them:

- `images` is contiguous (B, H, W x bytes of a pixel) uint8, and each image is claimed from `counter`.
- `boxes` is (B, 4) int64: the top row, the first byte in a row, the rows, and the bytes of each. A box lies inside its
  image.
- `fill` is the bytes of one whole row in the fill colour.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types

from ..base.integers import top_bits
from ..base.jit import inlined, kernel
from ..base.keyed import hashed
from ..base.pointers import Pointer, claim_next, copy_bytes, pointer, start_of
from ..base.vectors import VECTOR_BYTES, load, store

PADDING_MODES = ("constant", "edge", "reflect", "symmetric")
_CONSTANT, _EDGE, _REFLECT, _SYMMETRIC = range(4)  # A `mode` is a place in PADDING_MODES.
NOISE_BITS = 12

# These are the columns of `boxes`.
_TOP, _FIRST_BYTE, _ROWS, _ROW_BYTES = range(4)

_IMAGES = types.uint8[:, :, ::1]
_TABLE = types.int64[:, ::1]
_COUNTER = types.int64[::1]


@kernel(types.float64[:, ::1], types.int64[::1], _TABLE, nogil=False)
def place_windows(draws: Any, limits: Any, windows: Any) -> None:
    """Fill (B, 4) `windows` with the top, left, height and width that (B, 2) uniform `draws` choose.

    `limits` is (6,) int64: the least top and left, how many tops and lefts there are, and the height and width.
    """
    for number in range(len(windows)):
        for axis in range(2):
            windows[number, axis] = limits[axis] + int(draws[number, axis] * limits[2 + axis])
            windows[number, 2 + axis] = limits[4 + axis]


@kernel(_IMAGES, _IMAGES, _TABLE, types.int64, types.int64, types.uint8[::1], _COUNTER)
def take_windows(images: Any, windows: Any, corners: Any, pixel_bytes: int, mode: int, fill: Any, counter: Any) -> None:
    """Copy a window out of each image, and pad the part of it that lies outside.

    `windows` is laid out like `images`, with a height and width of its own. `corners` is (B, 2) int64: each window's
    top and left, in pixels.
    """
    _, height, pitch = images.shape
    _, rows, row_bytes = windows.shape
    number = claim_next(start_of(counter))
    while number < len(images):
        image = start_of(images) + number * height * pitch
        window = start_of(windows) + number * rows * row_bytes
        top = corners[number, 0]
        left = corners[number, 1] * pixel_bytes
        take_window(image, height, pitch, window, top, left, rows, row_bytes, pixel_bytes, mode, start_of(fill))
        number = claim_next(start_of(counter))


@inlined
def take_window(
    image: Pointer,
    height: int,
    pitch: int,
    window: Pointer,
    top: int,
    left: int,
    rows: int,
    row_bytes: int,
    pixel_bytes: int,
    mode: int,
    fill: Pointer,
) -> None:
    """Fill the (rows, row_bytes) `window` from a (height, pitch) `image`, from row `top` and byte `left` on."""
    # Of each row of the window, the bytes from `start` up to `stop` lie within the image's width.
    start = min(max(-left, 0), row_bytes)
    stop = max(min(pitch - left, row_bytes), start)
    # Constant padding is written first, and at least a vector of it, since a shorter copy would be a call.
    padding_stop = min(max(start, VECTOR_BYTES), row_bytes)
    padding_start = max(min(stop, row_bytes - VECTOR_BYTES), 0)
    for y in range(top, top + rows):
        row = window + (y - top) * row_bytes
        is_inside = 0 <= y < height
        if mode == _CONSTANT:
            if not is_inside:
                copy_row(row, fill, row_bytes)
                continue
            if start > 0:
                copy_row(row, fill, padding_stop)
            if stop < row_bytes:
                copy_row(row + padding_start, fill + padding_start, row_bytes - padding_start)
        source = image + (y if is_inside else _padding_source(y, height, mode)) * pitch
        copy_row(row + start, source + (left + start), stop - start)
        if mode != _CONSTANT:
            # One loop pads both ends, by counting through the bytes before `start` and then those from `stop` on.
            for outside in range(0, start + row_bytes - stop, pixel_bytes):
                at = outside if outside < start else (outside - start + stop)
                source_x = _padding_source((left + at) // pixel_bytes, pitch // pixel_bytes, mode)
                copy_bytes(row + at, source + source_x * pixel_bytes, pixel_bytes)


@inlined
def copy_row(destination: Pointer, source: Pointer, count: int) -> None:
    """Copy `count` bytes between uint8 pointers. For a row of a small image, a call would cost more than the copy."""
    last_start = count - VECTOR_BYTES
    if last_start < 0:
        copy_bytes(destination, source, count)
        return
    at = 0
    while at < last_start:
        store(destination + at, load(source + at))
        at += VECTOR_BYTES
    store(destination + last_start, load(source + last_start))  # This overlaps the vector before it.


@inlined
def _padding_source(place: int, extent: int, mode: int) -> int:
    """Return the row or column, in range(extent), that padding repeats at a `place` outside the image."""
    if mode == _EDGE or extent == 1:
        return min(max(place, 0), extent - 1)
    # The other modes mirror the image again and again. Only "symmetric" repeats the edge as it turns.
    period = (2 * extent - 2) if mode == _REFLECT else 2 * extent
    place %= period
    if place < extent:
        return place
    return (period - place - 1) if mode == _SYMMETRIC else (period - place)


@kernel(_IMAGES, types.boolean[::1], _COUNTER)
def turn_upside_down(images: Any, are_chosen: Any, counter: Any) -> None:
    """Reverse the order of the rows, in place, in each image for which (B,) bool `are_chosen` is set."""
    _, height, pitch = images.shape
    number = claim_next(start_of(counter))
    while number < len(images):
        if are_chosen[number]:
            image = start_of(images) + number * height * pitch
            for y in range(height // 2):
                upper = image + y * pitch
                lower = image + (height - 1 - y) * pitch
                for at in range(pitch):
                    upper[at], lower[at] = lower[at], upper[at]
        number = claim_next(start_of(counter))


@kernel(_IMAGES, _TABLE, types.uint8[::1], _COUNTER)
def fill_boxes(images: Any, boxes: Any, fill: Any, counter: Any) -> None:
    """Paint each image's box in the fill colour, in place."""
    _, height, pitch = images.shape
    number = claim_next(start_of(counter))
    while number < len(images):
        top = boxes[number, _TOP]
        for y in range(top, top + boxes[number, _ROWS]):
            row = start_of(images) + (number * height + y) * pitch
            copy_bytes(row + boxes[number, _FIRST_BYTE], start_of(fill), boxes[number, _ROW_BYTES])
        number = claim_next(start_of(counter))


@kernel(_IMAGES, _TABLE, types.int64[::1], types.uint8[:, ::1], _COUNTER)
def fill_boxes_with_noise(images: Any, boxes: Any, keys: Any, table: Any, counter: Any) -> None:
    """Fill each image's box, in place, with values that are drawn from `table` by the image's key.

    `keys` is (B,) int64, and `table` is (2^NOISE_BITS, bytes of a value) uint8.
    """
    _, height, pitch = images.shape
    values = start_of(table)
    value_bytes = table.shape[1]
    number = claim_next(start_of(counter))
    while number < len(images):
        top = boxes[number, _TOP]
        for y in range(top, top + boxes[number, _ROWS]):
            row = start_of(images) + ((number * height + y) * pitch + boxes[number, _FIRST_BYTE])
            row_key = hashed(keys[number], y)
            for at in range(boxes[number, _ROW_BYTES] // value_bytes):
                drawn = top_bits(hashed(row_key, at), NOISE_BITS)
                # The common sizes have branches, because a copy of a size that is not constant is a call.
                if value_bytes == 1:
                    row[at] = values[drawn]
                elif value_bytes == 2:
                    pointer(row, np.int16)[at] = pointer(values, np.int16)[drawn]
                elif value_bytes == 4:
                    pointer(row, np.int32)[at] = pointer(values, np.int32)[drawn]
                else:
                    copy_bytes(row + at * value_bytes, values + drawn * value_bytes, value_bytes)
        number = claim_next(start_of(counter))


@kernel(_IMAGES, _IMAGES, _TABLE, _COUNTER)
def paste_boxes(images: Any, mixed: Any, boxes: Any, counter: Any) -> None:
    """Copy each image to `mixed`, with its box taken from the image before it. The first takes from the last."""
    _, height, pitch = images.shape
    size = height * pitch
    number = claim_next(start_of(counter))
    while number < len(images):
        previous = (number - 1) % len(images)
        other = start_of(images) + previous * size
        out = start_of(mixed) + number * size
        copy_bytes(out, start_of(images) + number * size, size)
        top = boxes[number, _TOP]
        for y in range(top, top + boxes[number, _ROWS]):
            at = y * pitch + boxes[number, _FIRST_BYTE]
            copy_bytes(out + at, other + at, boxes[number, _ROW_BYTES])
        number = claim_next(start_of(counter))
