"""Shrink an image for storage. The pixels are those of Pillow's bilinear resize, whichever code makes them."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .._kernels.base.integers import ceil_divide
from .._kernels.render.shrink import WEIGHT_BITS, shrink_across, shrink_down
from .._util.pillow import rgbx_pixels

# The kernels need a copy of the pixels, which Pillow does without. Below the lower limit, Pillow is as quick.
_KERNEL_PIXELS = range(1 << 16, 1 << 21)

Box = tuple[float, float, float, float]  # left, top, right and bottom


def shrink(image: Image.Image, size: tuple[int, int], box: Box | None = None) -> Image.Image:
    """Return a loaded RGB or L image, or the part of it in `box`, at a (width, height)."""
    width, height = size
    # The kernels go across and then down. Pillow 13 goes down first if the height falls by much more than the width.
    goes_across_first = image.height - height <= 2 * (image.width - width)
    if image.mode != "RGB" or image.width * image.height not in _KERNEL_PIXELS or not goes_across_first:
        return image.resize(size, Image.Resampling.BILINEAR, box)

    left, top, right, bottom = box or (0, 0, *image.size)
    firsts, weights = _taps(image.width, left, right, width)
    pairs = ceil_divide(width, 2)
    columns = np.arange(2 * pairs).clip(max=width - 1)  # An odd width gets its last column twice.
    by_pairs = weights[columns].reshape(pairs, 2, -1).transpose(0, 2, 1).repeat(4, axis=2)
    pixels = rgbx_pixels(image)
    narrowed = np.empty((image.height, pairs), np.int64)
    shrink_across(pixels.ctypes.data, image.width, firsts[columns], by_pairs, narrowed)
    shrunk = np.empty((height, pairs), np.int64)
    shrink_down(narrowed, *_taps(image.height, top, bottom, height), shrunk)
    return Image.frombytes("RGB", size, shrunk.data, "raw", "RGBX", shrunk.strides[0])


def _taps(side: int, start: float, stop: float, outputs: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return each output's first source pixel, and its weights as (outputs, taps), for one axis of `side` pixels."""
    first_edge, last_edge = np.float32(start), np.float32(stop)  # Pillow holds a box as float32.
    scale = float(last_edge - first_edge) / outputs
    radius = max(scale, 1.0)
    centres = float(first_edge) + (np.arange(outputs)[:, None] + 0.5) * scale
    starts = np.maximum((centres - radius + 0.5).astype(np.int32), 0)
    stops = np.minimum((centres + radius + 0.5).astype(np.int32), side)
    taps = int((stops - starts).max())
    firsts = np.minimum(starts, side - taps)  # At the far end the taps slide inwards, so that all can be read.
    places = firsts + np.arange(taps)
    weights = np.maximum(1 - np.abs((places - centres + 0.5) * (1 / radius)), 0)
    weights *= (starts <= places) & (places < stops)
    weights /= weights.cumsum(axis=1)[:, -1:]  # Unlike `sum`, this adds in Pillow's order.
    return firsts.ravel(), (weights * (1 << WEIGHT_BITS) + 0.5).astype(np.int32)
