"""Fusion as data: all that is to be done to a batch of images, before any is decoded."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .._kernels.render import store, taps
from .images import Images
from .placement import Placement

INTERPOLATIONS = {"bilinear": taps.BILINEAR, "bicubic": taps.BICUBIC, "nearest": taps.NEAREST}
# For each dtype that the kernels write, this gives their code for it and the dtype of the array that holds it. NumPy
# has no bfloat16.
ELEMENTS = {
    torch.uint8: (store.UINT8, np.uint8),
    torch.float32: (store.FLOAT32, np.float32),
    torch.float16: (store.FLOAT16, np.float16),
    torch.bfloat16: (store.BFLOAT16, np.int16),
}


class Recipe(NamedTuple):
    """What a renderer is to do to each image of a batch: crop, resize, pad, flip, and then normalise.

    The size, dtype and layout of the result are not here, because they are the same for a whole epoch.

    Attributes:
        ids: (B,) numbers of the images in `images`.
        boxes: (B, 4) int64 crop boxes: top, left, height and width, inside each image.
        flips: (B,) bool, for whether each image is mirrored.
        means, scales: (3,) or (1,) float32. A float result is (level - mean) x scale.
        placement: Where each image lies in its output. Without one, each box is resized to fill that.
    """

    images: Images
    ids: NDArray[np.int64]
    boxes: NDArray[np.int64]
    interpolation: str
    flips: NDArray[np.bool_]
    means: NDArray[np.float32] | None = None
    scales: NDArray[np.float32] | None = None
    placement: Placement | None = None

    def select(self, numbers: NDArray[np.intp]) -> Recipe:
        """Return the recipe for some images of the batch."""
        placement = None if self.placement is None else self.placement.select(numbers)
        return self._replace(
            ids=self.ids[numbers], boxes=self.boxes[numbers], flips=self.flips[numbers], placement=placement
        )

    def resized_only(self, numbers: NDArray[np.intp]) -> Recipe:
        """Return the recipe for some images of the batch, without the flip and the normalising."""
        return self.select(numbers)._replace(flips=np.zeros(len(numbers), bool), means=None, scales=None)
