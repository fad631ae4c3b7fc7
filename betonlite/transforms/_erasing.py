"""Transforms that paint over a rectangle of each image."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from .._kernels.augment.edits import FILL_BOX
from .._kernels.augment.regions import NOISE_BITS, fill_boxes, fill_boxes_with_noise
from .._pipeline.abilities import Fusion
from .._pipeline.context import Context
from .._pipeline.rendering import can_edit
from .._pipeline.spec import Spec, torch_dtype
from .._pipeline.stage import Source, StagePlan, Transform
from .._render.recipe import Edit, Recipe
from .._util import checks
from ..cuda._augmentations import fill_with_noise_on_gpu
from ..cuda._launch import import_cupy
from ._batches import (
    boxes_in_bytes,
    channels_last,
    check_has_kernels,
    colour_for,
    from_channels_last,
    mask_of_boxes,
    on_device_of,
    row_of,
    rows_of_bytes,
)
from ._operations import Draws
from ._windows import plan_random_windows

# This returns each round's (B, 4) boxes of top, left, height and width. A round paints one inside each image.
_DrawBoxes = Callable[[Context], list[NDArray[np.int64]]]
_Range = tuple[float, float]

_ATTEMPTS = 10  # torchvision tries as many rectangles before it leaves the image alone.
# These are the columns of RandomErasing's draws for one round. An area and a ratio follow for each attempt.
_NOISE_DRAW, _CHANCE_DRAW, _START_DRAWS, _FIRST_ATTEMPT = 0, 1, slice(2, 4), 4
_DRAWS_IN_A_ROUND = _FIRST_ATTEMPT + 2 * _ATTEMPTS


class Cutout(Transform):
    """Fills a random square that lies wholly inside each image.

    Args:
        crop_size: The square's side.
        fill: Its colour: one number, or one for each channel.
    """

    def __init__(self, crop_size: int, fill: ArrayLike = (0, 0, 0)) -> None:
        checks.integer("crop_size", crop_size, 0)
        self.crop_size = crop_size
        self.fill = fill

    def _plan(self, spec: Spec, source: Source) -> StagePlan:
        size = spec.image_shape[:2]
        side = checks.integer("crop_size", self.crop_size, 0, min(size))
        draw_squares = plan_random_windows((side, side), size)
        return _plan_fill(spec, lambda context: [draw_squares(context)], self.fill)


class RandomErasing(Transform):
    """Fills a random rectangle of an image of any dtype.

    Args:
        p: The probability that an image gets one.
        scale: The range of its share of the image's area.
        ratio: The range of its height over its width.
        value: A number, or one for each channel; or "random", for standard normal noise, which in uint8 images is
            uniform over the levels.
        inplace: Has no effect, as a batch is the loader's own.
        max_count: An image that is erased gets from 1 to this many rectangles, as with timm's `re_count`. The area of
            each is divided by their number.
    """

    max_count = 1  # A pickle from an earlier release lacks this argument.

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: ArrayLike | str = 0.0,
        inplace: bool = False,
        *,
        max_count: int = 1,
    ) -> None:
        self.p = p
        self.scale = scale
        self.ratio = ratio
        self.value = value
        self.max_count = max_count
        self._checked_scale_and_ratio()

    def _checked_scale_and_ratio(self) -> tuple[_Range, _Range]:
        """Check all of the arguments."""
        checks.number("p", self.p, 0, 1)
        checks.integer("max_count", self.max_count, 1, 1000)
        scale = checks.span("scale", self.scale, 0, 1)
        _, ratio = checks.crop_ranges((0, 1), self.ratio)
        if isinstance(self.value, str) and self.value != "random":
            raise ValueError(f"value must be a number, one for each channel, or 'random', not {self.value!r}.")
        return scale, ratio

    def _plan(self, spec: Spec, source: Source) -> StagePlan:
        scale, ratio = self._checked_scale_and_ratio()
        log_ratio = np.log(ratio)
        size = np.array(spec.image_shape[:2])
        rounds = int(self.max_count)

        def draw_boxes(context: Context) -> list[NDArray[np.int64]]:
            draws = _draws_by_round(context, rounds)
            # The first round's chance says whether an image is erased, and the last round's how many times.
            counts = 1 + (draws[-1, :, _CHANCE_DRAW] * rounds).astype(np.int64)
            is_erased = draws[0, :, _CHANCE_DRAW] < self.p
            return [draw_round(own, counts, is_erased & (done < counts)) for done, own in enumerate(draws)]

        def draw_round(draws: Draws, counts: NDArray[np.int64], is_erased: NDArray[np.bool_]) -> NDArray[np.int64]:
            areas = size.prod() * np.interp(draws[:, _FIRST_ATTEMPT::2], (0, 1), scale) / counts[:, None]
            ratios = np.exp(np.interp(draws[:, _FIRST_ATTEMPT + 1 :: 2], (0, 1), log_ratio))
            attempts = np.rint(np.sqrt(np.stack([areas * ratios, areas / ratios], 2)))
            is_usable = (attempts < size).all(2) & is_erased[:, None]
            # An image takes its first usable attempt. With none, its box is empty.
            sides = attempts[np.arange(len(draws)), is_usable.argmax(1)] * is_usable.any(1)[:, None]
            starts = draws[:, _START_DRAWS] * (size - sides + 1)
            return np.concatenate([starts, sides], 1).astype(np.int64)

        if isinstance(self.value, str):
            return _plan_noise(spec, draw_boxes)
        return _plan_fill(spec, draw_boxes, self.value)


def _draws_by_round(context: Context, rounds: int) -> Draws:
    """Return (rounds, B, _DRAWS_IN_A_ROUND) uniform numbers."""
    return context.uniform(rounds * _DRAWS_IN_A_ROUND).reshape(-1, rounds, _DRAWS_IN_A_ROUND).swapaxes(0, 1)


def _plan_fill(spec: Spec, draw_boxes: _DrawBoxes, fill: ArrayLike) -> StagePlan:
    height, width, _channels = spec.image_shape
    colour = colour_for(fill, spec)
    fill_row = row_of(colour, width)

    def paint(batch: Any, boxes: NDArray[np.int64], context: Context) -> None:
        rows = rows_of_bytes(batch, spec)
        if rows is None:
            images = channels_last(batch, spec)
            images.copy_(torch.where(mask_of_boxes(boxes, images), on_device_of(images, colour), images))
        else:
            boxes = boxes_in_bytes(boxes, spec)
            context.parallel_for(lambda counter: fill_boxes(rows, boxes, fill_row, counter), _total_area(boxes))

    def run(batch: Any, context: Context) -> Any:
        for boxes in draw_boxes(context):
            paint(batch, boxes, context)
        return batch

    def add_to_recipe(recipe: Recipe, context: Context) -> Recipe:
        return recipe.with_edits(*[Edit(FILL_BOX, (height, width), boxes, fill_row) for boxes in draw_boxes(context)])

    fusion = Fusion(add_to_recipe, is_edit=True) if can_edit(spec) else None
    return StagePlan(spec, run, load=[fill_boxes.load], works_in_place=True, fusion=fusion)


def _plan_noise(spec: Spec, draw_boxes: _DrawBoxes) -> StagePlan:
    noise = _noise_table(spec)

    def paint(packed: torch.Tensor, boxes: NDArray[np.int64], keys: NDArray[np.int64], context: Context) -> None:
        if spec.device is None:
            rows = packed.flatten(2).view(torch.uint8).numpy()
            boxes = boxes_in_bytes(boxes, spec)
            size = _total_area(boxes)
            context.parallel_for(lambda counter: fill_boxes_with_noise(rows, boxes, keys, noise, counter), size)
        else:
            fill_with_noise_on_gpu(packed, boxes, keys, noise)

    def run(batch: Any, context: Context) -> Any:
        images = channels_last(batch, spec)
        packed = images.detach().contiguous()
        rounds = draw_boxes(context)
        for boxes, draws in zip(rounds, _draws_by_round(context, len(rounds)), strict=True):
            paint(packed, boxes, (draws[:, _NOISE_DRAW] * 2**53).astype(np.int64), context)
        return batch if images.is_contiguous() else from_channels_last(images.copy_(packed), spec)

    load = fill_boxes_with_noise.load if spec.device is None else import_cupy
    return StagePlan(spec, run, load=[load], works_in_place=True)


def _total_area(boxes: NDArray[np.int64]) -> int:
    return int(boxes[:, 2] @ boxes[:, 3])


def _noise_table(spec: Spec) -> NDArray[np.uint8]:
    """Return the (2 ** NOISE_BITS, item size) bytes of equally likely values, from which the kernels pick."""
    check_has_kernels(spec)
    dtype = torch_dtype(spec.dtype)
    if not (dtype.is_floating_point or dtype == torch.uint8):
        raise TypeError(f"value='random' needs uint8 or float images, not {spec.dtype}")
    count = 1 << NOISE_BITS
    quantiles = torch.from_numpy((np.arange(count) + 0.5) / count)
    values = torch.special.ndtri(quantiles) if dtype.is_floating_point else 256 * quantiles
    table: NDArray[np.uint8] = values.to(dtype)[:, None].view(torch.uint8).numpy()
    return table
