"""Resize whole images to sizes of their own, and lay each on an output that cuts it off or pads it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .._kernels.render.padding import LENGTH, PLACE, SIZE, SKIPPED

_MARGIN = 2  # These many pixels beyond a filter's radius cover the rounding of its ends.


class Placement(NamedTuple):
    """Where the images of a recipe lie in their outputs. The recipe's boxes then say only what has to be read.

    Attributes:
        table: (B, 2, 4) contiguous int64, as `_kernels/render/padding.py` describes. Some of each image is shown.
        fill: The R, G and B of the padding.
    """

    table: NDArray[np.int64]
    fill: tuple[int, int, int]

    def select(self, numbers: NDArray[np.intp]) -> Placement:
        return self._replace(table=self.table[numbers])


def place(
    boxes: NDArray[np.int64], rectangles: NDArray[np.int64], size: tuple[int, int], radius: int, fill: Any
) -> tuple[NDArray[np.int64], Placement]:
    """Plan to resize each of (B, 4) `boxes` to its (B, 4) rectangle in an output of `size`.

    Both are a top, left, height and width. `radius` is the filter's. Returns the boxes to read, and the placement.
    """
    lengths = boxes[:, 2:]
    places, sizes = rectangles[:, :2], rectangles[:, 2:]
    scales = lengths / sizes
    reach = radius * np.maximum(scales, 1) + _MARGIN
    first_shown = np.maximum(-places, 0)
    stop_shown = np.minimum(size - places, sizes)
    starts = np.maximum(first_shown * scales - reach, 0).astype(np.int64)
    stops = np.minimum(np.ceil(stop_shown * scales + reach), lengths).astype(np.int64)

    table = np.empty((len(boxes), 2, 4), np.int64)
    table[..., SKIPPED] = starts
    table[..., LENGTH] = lengths
    table[..., SIZE] = sizes
    table[..., PLACE] = places
    return np.concatenate([boxes[:, :2] + starts, stops - starts], axis=1), Placement(table, fill)


def shown_span(axis: NDArray[np.int64], side: int) -> tuple[int, int]:
    """Return the start and stop of the resized values that an output's `side` shows. `axis` is a row of the table."""
    return max(-int(axis[PLACE]), 0), int(min(side - axis[PLACE], axis[SIZE]))


def resize_shown(read: Image.Image, axes: NDArray[np.int64], size: tuple[int, int], interpolation: str) -> Image.Image:
    """Have Pillow make what is shown of one image, across and then down. `read` is its box, and `axes` its (2, 4)."""
    resampling = Image.Resampling[interpolation.upper()]

    def span_of(axis: int, read_length: int) -> tuple[int, float, float]:
        start, stop = shown_span(axes[axis], size[axis])
        skipped, length, resized_length, _place = axes[axis].tolist()
        scale = length / resized_length
        return stop - start, start * scale - skipped, min(stop * scale - skipped, read_length)

    height, top, bottom = span_of(0, read.height)
    width, left, right = span_of(1, read.width)
    across = read.resize((width, read.height), resampling, (left, 0, right, read.height))
    return across.resize((width, height), resampling, (0, top, width, bottom))


def padded(shown: Any, placement: Placement, number: int, size: tuple[int, int]) -> NDArray[np.uint8]:
    """Return the (H, W, 3) output of image `number`, not yet flipped, given the pixels that it shows."""
    pixels = np.asarray(shown)
    top, left = np.maximum(placement.table[number, :, PLACE], 0)
    output = np.full((*size, 3), placement.fill, np.uint8)
    output[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
    return output
