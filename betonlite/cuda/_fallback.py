"""Render through Pillow, on the CPU, the images that no decoder on the GPU takes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .._render.images import InMemoryImages
from .._render.placement import padded, resize_shown
from .._render.recipe import Recipe
from .._render.renderer import NONE_DECLINED, Numbers, Renderer, View
from .._runtime.parallel import ParallelFor
from .._util.pillow import crop
from ._raw import render_decoded
from ._slot_renderer import Resources

_WORK_PER_IMAGE = 1 << 20  # Pillow is so slow that each image counts as enough bytes of work to repay a thread.


class PillowRenderer(Renderer):
    """The renderer of last resort, which declines no image.

    Pillow decodes, crops and resizes. The images are sent at their output size, and the GPU flips and normalises them.
    """

    def __init__(self, resources: Resources) -> None:
        self._resources = resources

    def render(self, views: Sequence[View], parallel_for: ParallelFor) -> Numbers:
        images = views[0].recipe.images
        ids = views[0].recipe.ids
        resized = [np.empty((len(ids), *view.images.shape[1:]), np.uint8) for view in views]
        unclaimed = iter(range(len(ids)))  # The threads claim images from this iterator, and not from the counter.

        def work(counter: NDArray[np.int64]) -> None:
            for number in unclaimed:
                if counter[0]:  # Only the executor changes the counter here, and it does so to stop the work.
                    return
                image = images.decode(int(ids[number]))
                for view, pixels in zip(views, resized, strict=True):
                    pixels[number] = render_with_pillow(image, view.recipe, number, pixels.shape[1:3])

        parallel_for(work, _WORK_PER_IMAGE * len(ids))
        for view, pixels in zip(views, resized, strict=True):
            count, height, width, _ = pixels.shape
            whole_box = np.array([0, 0, height, width], np.int64)
            recipe = view.recipe._replace(
                images=InMemoryImages.of_batch(pixels),
                ids=np.arange(count, dtype=np.int64),
                boxes=np.tile(whole_box, (count, 1)),
                placement=None,
            )
            render_decoded(self._resources, [view._replace(recipe=recipe)], parallel_for)
        self._resources.note_route("cpu", len(ids))
        return NONE_DECLINED


def render_with_pillow(image: Image.Image, recipe: Recipe, number: int, size: tuple[int, int]) -> NDArray[np.uint8]:
    """Return the (height, width, 3) output of a recipe's image `number`, not yet flipped."""
    box = recipe.boxes[number].tolist()
    if recipe.placement is None:
        return resize_in_two_passes(image, box, size, recipe.interpolation)
    shown = resize_shown(crop(image, *box), recipe.placement.table[number], size, recipe.interpolation)
    return padded(shown, recipe.placement, number, size)


def resize_in_two_passes(
    image: Image.Image, box: Sequence[int], size: Sequence[int], interpolation: str
) -> NDArray[np.uint8]:
    """Crop to a (top, left, height, width) box, and resize to a (height, width) size across and then down.

    That is the order of resize.cu. The result has the shape (height, width, 3).

    Asked for both sides at once, newer Pillows go down first for some tall crops, which rounds differently.
    """
    resampling = Image.Resampling[interpolation.upper()]
    _, _, box_height, _ = box
    height, width = size
    resized_across = crop(image, *box).resize((width, box_height), resampling)
    return np.asarray(resized_across.resize((width, height), resampling))
