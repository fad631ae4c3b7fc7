"""Transforms that cut a window out of each image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from .._format.records import MAX_SIDE
from .._kernels.augment.edits import TAKE_WINDOW
from .._kernels.augment.regions import PADDING_MODES, take_windows
from .._kernels.render.crops import random_resized_boxes
from .._pipeline.abilities import Fusion, GeometryPlan, HasGeometry
from .._pipeline.context import Context
from .._pipeline.geometry import COLUMNS, ROWS, Geometry, Size, nearest_pixels, whole_windows
from .._pipeline.rendering import can_edit, make_recipe
from .._pipeline.spec import Spec, torch_dtype
from .._pipeline.stage import Source, StagePlan, Transform
from .._render.cpu import load_renderer, render_on_cpu
from .._render.recipe import Edit, Recipe
from .._render.renderer import View
from .._util import checks
from ._batches import (
    channels_last,
    colour_for,
    from_channels_last,
    from_rows,
    laid_out_like,
    mask_of_lines,
    on_device_of,
    row_of,
    rows_of_bytes,
    with_image_shape,
)
from ._windows import plan_random_windows

_ATTEMPTS = 10  # torchvision tries as many boxes before it takes the centre.


class _Padding(NamedTuple):
    """The pixels that are added on each side, in torchvision's order."""

    left: int
    top: int
    right: int
    bottom: int


def _plan_padded_crop(image_size: Size, size: Size, padding: _Padding, mode: str) -> GeometryPlan:
    """Plan a random window of `size`, in images of `image_size` that are padded first."""
    height, width = image_size
    padded_size = (padding.top + height + padding.bottom, padding.left + width + padding.right)
    draw_windows = plan_random_windows(size, padded_size, origin=(-padding.top, -padding.left))

    def draw(context: Context) -> Geometry:
        return Geometry(draw_windows(context), size, padding_mode=mode)

    return GeometryPlan(size, draw, mode if any(padding) else None)


class _PaddedCrop(Transform, HasGeometry):
    fill: ArrayLike | None

    def _plan(self, spec: Spec, source: Source) -> StagePlan:
        height, width, channels = spec.image_shape
        geometry_plan = self._plan_geometry((height, width))
        crop_height, crop_width = geometry_plan.size
        output = with_image_shape(spec, crop_height, crop_width, channels)
        colour = colour_for(0 if self.fill is None else self.fill, spec)
        fill_row = row_of(colour, crop_width)

        def run(batch: Any, context: Context) -> Any:
            geometry = geometry_plan.draw(context)
            rows = rows_of_bytes(batch, spec)
            if rows is None:
                return _crop_with_torch(batch, spec, output, geometry, colour)
            crops = context.buffer((crop_height, len(fill_row)), np.uint8)
            mode = PADDING_MODES.index(geometry.padding_mode)

            def work(counter: NDArray[np.int64]) -> None:
                take_windows(rows, crops, geometry.windows, colour.nbytes, mode, fill_row, counter)

            context.parallel_for(work, crops.nbytes)
            return from_rows(crops, output)

        def add_to_recipe(recipe: Recipe, context: Context) -> Recipe:
            geometry = geometry_plan.draw(context)
            mode = PADDING_MODES.index(geometry.padding_mode)
            return recipe.with_edits(Edit(TAKE_WINDOW, (height, width), geometry.windows, fill_row, mode))

        # A pass of its own would fill a new batch too, so a new recipe costs nothing, and lets later stages fuse.
        fusion = Fusion(add_to_recipe, is_worth_a_new_recipe=True, is_edit=True)
        can_fuse = can_edit(spec) and can_edit(output)
        return StagePlan(output, run, load=[take_windows.load], fusion=fusion if can_fuse else None)


def _crop_with_torch(batch: Any, spec: Spec, output: Spec, geometry: Geometry, colour: torch.Tensor) -> Any:
    images = channels_last(batch, spec)
    height, width, _channels = spec.image_shape
    ys = nearest_pixels([geometry], ROWS, height)
    xs = nearest_pixels([geometry], COLUMNS, width)
    # Constant padding is -1 in those. It takes any pixel at first, and then the colour.
    index = np.arange(len(images))[:, None, None], ys.clip(0)[:, :, None], xs.clip(0)[:, None]
    crops = images[tuple(on_device_of(images, part) for part in index)]
    crops = torch.where(mask_of_lines(ys >= 0, xs >= 0, images), crops, on_device_of(images, colour))
    return laid_out_like(batch, crops, output)


class RandomTranslate(_PaddedCrop):
    """Shifts each image by a random amount, and fills what that uncovers. It is a padded crop of the image's own size.

    Args:
        padding: The most pixels to shift by, each way.
        fill: The colour to fill with: one number, or one for each channel.
    """

    def __init__(self, padding: int, fill: ArrayLike = (0, 0, 0)) -> None:
        self.padding = checks.integer("padding", padding, 0, MAX_SIDE)
        self.fill = fill

    def _plan_geometry(self, size: Size) -> GeometryPlan:
        return _plan_padded_crop(size, size, _Padding(*[self.padding] * 4), "constant")


class RandomCrop(_PaddedCrop):
    """Pads each image, and then cuts a random window from it.

    Args:
        size: The window's (height, width), or one side.
        padding: Pixels on every side; or (left and right, top and bottom); or (left, top, right, bottom).
        pad_if_needed: Whether to pad further, on both sides, where the image is smaller than `size`.
        fill: The colour of constant padding: one number, or one for each channel.
        padding_mode: "constant", which uses `fill`; "edge"; "reflect"; or "symmetric", which repeats the edge too.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        padding: int | Sequence[int] | None = None,
        pad_if_needed: bool = False,
        fill: ArrayLike | None = 0,
        padding_mode: str = "constant",
    ) -> None:
        self.size = size
        self.padding = padding
        self.pad_if_needed = pad_if_needed
        self.fill = fill
        self.padding_mode = padding_mode
        self._checked_arguments()

    def _checked_arguments(self) -> tuple[Size, _Padding]:
        size = checks.height_and_width("size", self.size, MAX_SIDE)
        sides = np.ravel(0 if self.padding is None else self.padding).tolist()
        if len(sides) not in (1, 2, 4):
            raise ValueError(f"padding must be one, two or four numbers, not {self.padding!r}.")
        sides = [checks.integer("padding", side, 0, MAX_SIDE) for side in sides]
        if self.padding_mode not in PADDING_MODES:
            raise ValueError(f"padding_mode must be one of {', '.join(PADDING_MODES)}, not {self.padding_mode!r}.")
        return size, _Padding(*(sides * (4 // len(sides))))

    def _plan_geometry(self, size: Size) -> GeometryPlan:
        crop_size, (left, top, right, bottom) = self._checked_arguments()
        padded_height = top + size[ROWS] + bottom
        padded_width = left + size[COLUMNS] + right
        rows_short = max(crop_size[ROWS] - padded_height, 0)
        columns_short = max(crop_size[COLUMNS] - padded_width, 0)
        if (rows_short or columns_short) and not self.pad_if_needed:
            raise ValueError(
                f"size {crop_size} exceeds the padded images, of {padded_height, padded_width}. "
                "Pad more, or pass pad_if_needed=True"
            )
        padding = _Padding(left + columns_short, top + rows_short, right + columns_short, bottom + rows_short)
        return _plan_padded_crop(size, crop_size, padding, self.padding_mode)


class RandomResizedCrop(Transform, HasGeometry):
    """Resizes a random crop of each decoded image. RandomResizedCropRGBImageDecoder is faster, since it decodes less.

    Args:
        scale: The range of the crop's share of the image's area.
        ratio: The range of its width over its height.
        size: The result's (height, width), or one side.
    """

    def __init__(self, scale: tuple[float, float], ratio: tuple[float, float], size: int | tuple[int, int]) -> None:
        self.scale = scale
        self.ratio = ratio
        self.size = size
        checks.crop_ranges(scale, ratio)
        checks.height_and_width("size", size, MAX_SIDE)

    def _plan_geometry(self, size: Size) -> GeometryPlan:
        scale, ratio = checks.crop_ranges(self.scale, self.ratio)
        output_size = checks.height_and_width("size", self.size, MAX_SIDE)

        def draw(context: Context) -> Geometry:
            boxes = whole_windows(size, len(context.ids))
            random_resized_boxes(boxes, context.uniform(2 + 2 * _ATTEMPTS), scale, ratio)
            return Geometry(boxes, output_size)

        return GeometryPlan(output_size, draw)

    def _plan(self, spec: Spec, source: Source) -> StagePlan:
        height, width, channels = spec.image_shape
        geometry_plan = self._plan_geometry((height, width))
        output = with_image_shape(spec, *geometry_plan.size, channels)
        suits_the_renderer = spec.device is None and torch_dtype(spec.dtype) == torch.uint8 and channels == 3
        resize = _resize_with_the_renderer if suits_the_renderer else _resize_with_torch

        def run(batch: Any, context: Context) -> Any:
            crops = resize(channels_last(batch, spec), geometry_plan.draw(context), context)
            return from_channels_last(crops, output)

        if suits_the_renderer:
            return StagePlan(output, run, load=[random_resized_boxes.load, load_renderer])
        return StagePlan(output, run, load=[random_resized_boxes.load], holds_gil=True)


def _resize_with_the_renderer(images: torch.Tensor, geometry: Geometry, context: Context) -> torch.Tensor:
    crops = context.buffer((*geometry.size, 3), np.uint8)
    recipe = make_recipe(images, context)._replace(boxes=geometry.windows, interpolation="bilinear")
    render_on_cpu([View(recipe, crops, torch.uint8)], context.parallel_for)
    return torch.from_numpy(crops)


def _resize_with_torch(images: torch.Tensor, geometry: Geometry, context: Context) -> torch.Tensor:
    working_dtype = torch.promote_types(images.dtype, torch.float32)
    crops = []
    for number, (top, left, height, width) in enumerate(geometry.windows.tolist()):
        window = images[number : number + 1, top : top + height, left : left + width]
        window = window.permute(0, 3, 1, 2).to(working_dtype)
        crops.append(torch.nn.functional.interpolate(window, geometry.size, mode="bilinear", antialias=True))
    resized = torch.cat(crops)
    if not images.is_floating_point():
        resized = resized.round()
    return resized.to(images.dtype).permute(0, 2, 3, 1).contiguous()
