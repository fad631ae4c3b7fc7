"""Move and fill rectangles in contiguous (B, H, W x pixel bytes) images. `fill` is one whole row of the fill colour."""

from __future__ import annotations

from typing import Any

from numba import types

from .jit import kernel
from .pointers import claim_next, copy_bytes, start_of

_IMAGES, _NUMBERS = types.uint8[:, :, ::1], types.int64[:, ::1]


@kernel(_IMAGES, _IMAGES, _NUMBERS, types.uint8[::1], types.int64[::1])
def take_windows(images: Any, windows: Any, corners: Any, fill: Any, counter: Any) -> None:
    """Copy each window from its image, at a (row, byte) corner. Where it overhangs the image, it is filled."""
    (_, height, pitch), (_, rows, row_bytes) = images.shape, windows.shape
    number = claim_next(start_of(counter))
    while number < len(images):
        top, left = corners[number, 0], corners[number, 1]
        first = min(max(-left, 0), row_bytes)
        stop = max(min(pitch - left, row_bytes), first)
        for y in range(rows):
            row = start_of(windows) + (number * rows + y) * row_bytes
            if 0 <= top + y < height:
                source = start_of(images) + ((number * height + top + y) * pitch + left)
                copy_bytes(row + first, source + first, stop - first)
                if first:
                    copy_bytes(row, start_of(fill), first)
                if stop < row_bytes:
                    copy_bytes(row + stop, start_of(fill), row_bytes - stop)
            else:
                copy_bytes(row, start_of(fill), row_bytes)
        number = claim_next(start_of(counter))


@kernel(_IMAGES, _NUMBERS, types.uint8[::1], types.int64[::1])
def fill_boxes(images: Any, boxes: Any, fill: Any, counter: Any) -> None:
    """Each box is (top, first byte, rows, bytes), and lies inside its image."""
    _, height, pitch = images.shape
    number = claim_next(start_of(counter))
    while number < len(images):
        for y in range(boxes[number, 0], boxes[number, 0] + boxes[number, 2]):
            row = start_of(images) + (number * height + y) * pitch
            copy_bytes(row + boxes[number, 1], start_of(fill), boxes[number, 3])
        number = claim_next(start_of(counter))
