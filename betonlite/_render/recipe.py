"""Fusion as data: all that is to be done to a batch of images, before any is decoded."""

from __future__ import annotations

from typing import Any, NamedTuple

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


# The two copies of an image that `edit_images` works on must fit into a core's own cache.
_MOST_EDITED_PIXELS = 256 * 256
_NO_FILL = np.zeros(0, np.uint8)


def is_small_enough_to_edit(height: int, width: int) -> bool:
    return 0 < height * width <= _MOST_EDITED_PIXELS


class Edit(NamedTuple):
    """One stage's flip, crop or box, for each image of a batch.

    Attributes:
        kind: One of the kinds in `_kernels/augment/edits.py`, which says what its `choices` are.
        size: The (height, width) of the images that it is given.
        choices: What was drawn for each image.
        fill: The bytes of one row of the result in the fill colour, for a window or a box.
        padding_mode: A place in PADDING_MODES, for a window.
    """

    kind: int
    size: tuple[int, int]
    choices: NDArray[Any]
    fill: NDArray[np.uint8] = _NO_FILL
    padding_mode: int = 0


class Recipe(NamedTuple):
    """What a renderer is to do to each image of a batch: crop, resize, pad, flip, and then normalise.

    The size, dtype and layout of the result are not here, because they are the same for a whole epoch.

    Attributes:
        ids: (B,) numbers of the images in `images`.
        boxes: (B, 4) int64 crop boxes: top, left, height and width, inside each image.
        flips: (B,) bool, for whether each image is mirrored.
        means, scales: (3,) or (1,) float32. A float result is (level - mean) x scale.
        placement: Where each image lies in its output. Without one, each box is resized to fill that.
        edits: These take the place of `boxes` and `flips`, and are made in turn. A recipe has them, if only an empty
            tuple, where the CPU is to copy whole raw images of one size that `is_small_enough_to_edit`.
    """

    images: Images
    ids: NDArray[np.int64]
    boxes: NDArray[np.int64]
    interpolation: str
    flips: NDArray[np.bool_]
    means: NDArray[np.float32] | None = None
    scales: NDArray[np.float32] | None = None
    placement: Placement | None = None
    edits: tuple[Edit, ...] | None = None

    def with_edits(self, *edits: Edit) -> Recipe:
        """Return the recipe with further edits. It must be one that has `edits`."""
        # `_replace` takes several times as long. This relies on `edits` being the last field.
        return Recipe(*self[:-1], (*(self.edits or ()), *edits))

    def select(self, numbers: NDArray[np.intp]) -> Recipe:
        """Return the recipe for some images of the batch. It must have no `edits`."""
        placement = None if self.placement is None else self.placement.select(numbers)
        return self._replace(
            ids=self.ids[numbers], boxes=self.boxes[numbers], flips=self.flips[numbers], placement=placement
        )

    def resized_only(self, numbers: NDArray[np.intp]) -> Recipe:
        """Return the recipe for some images of the batch, without the flip and the normalising."""
        return self.select(numbers)._replace(flips=np.zeros(len(numbers), bool), means=None, scales=None)
