"""Transforms that cut a region out of each image."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from .. import _arguments
from .._format.records import MAX_SIDE
from .._kernels.crops import random_resized_boxes
from .._kernels.regions import fill_boxes, take_windows
from .._kernels.render import render_jobs
from .._pipeline.render import lift
from .._pipeline.stage import Context, Spec, Transform, torch_dtype
from .._render.cpu import render_on_cpu
from ._batches import beside, channels_last, colour_for, from_channels_last, from_rows, row_of, rows_of_bytes

_ATTEMPTS = 10


class RandomTranslate(Transform):
    """Shifts each image by up to `padding` pixels each way, and fills what that uncovers: a padded random crop."""

    def __init__(self, padding: int, fill: ArrayLike = (0, 0, 0)) -> None:
        self.padding, self.fill = _arguments.integer("padding", padding, 0, MAX_SIDE), fill

    def _plan(self, spec: Spec) -> Spec:
        self._colour = colour_for(self.fill, spec)
        self._fill = row_of(self._colour, spec.image_shape[1])
        return spec

    def _load(self, spec: Spec) -> None:
        take_windows.load()

    def _run(self, batch: Any, context: Context) -> Any:
        spec, corners = context.spec, (context.uniform(2) * (2 * self.padding + 1)).astype(np.int64) - self.padding
        if (rows := rows_of_bytes(batch, spec)) is not None:
            corners[:, 1] *= self._colour.nbytes
            windows = context.buffer(rows.shape[1:], np.uint8)
            context.share(lambda counter: take_windows(rows, windows, corners, self._fill, counter), rows.nbytes)
            return from_rows(windows, spec)
        images, (height, width, _) = channels_last(batch, spec), spec.image_shape
        ys, xs = corners[:, :1] + np.arange(height), corners[:, 1:] + np.arange(width)
        places = (
            np.arange(len(images))[:, None, None],
            ys.clip(0, height - 1)[:, :, None],
            xs.clip(0, width - 1)[:, None],
        )
        is_inside = _in_box((ys >= 0) & (ys < height), (xs >= 0) & (xs < width), images)
        moved = images[tuple(beside(place, images) for place in places)]
        images = torch.empty_like(images).copy_(torch.where(is_inside, moved, beside(self._colour, images)))
        return from_channels_last(images, spec)


class Cutout(Transform):
    """Fills a random square of side `crop_size` that lies wholly inside each image."""

    _works_in_place = True

    def __init__(self, crop_size: int, fill: ArrayLike = (0, 0, 0)) -> None:
        self.crop_size, self.fill = crop_size, fill
        _arguments.integer("crop_size", crop_size, 0)

    def _plan(self, spec: Spec) -> Spec:
        self._side = _arguments.integer("crop_size", self.crop_size, 0, min(spec.image_shape[:2]))
        self._colour = colour_for(self.fill, spec)
        self._fill = row_of(self._colour, self._side)
        return spec

    def _load(self, spec: Spec) -> None:
        fill_boxes.load()

    def _run(self, batch: Any, context: Context) -> Any:
        spec, boxes = context.spec, np.full((len(batch), 4), self._side, np.int64)
        boxes[:, :2] = context.uniform(2) * (np.array(spec.image_shape[:2]) - self._side + 1)
        if (rows := rows_of_bytes(batch, spec)) is not None:
            boxes[:, 1::2] *= self._colour.nbytes
            context.share(lambda counter: fill_boxes(rows, boxes, self._fill, counter), self._side * len(rows))
            return batch
        images = channels_last(batch, spec)
        ys, xs = (np.arange(spec.image_shape[axis]) - boxes[:, axis, None] for axis in range(2))
        is_cut = _in_box((ys >= 0) & (ys < self._side), (xs >= 0) & (xs < self._side), images)
        images.copy_(torch.where(is_cut, beside(self._colour, images), images))
        return batch


def _in_box(rows: NDArray[np.bool_], columns: NDArray[np.bool_], images: torch.Tensor) -> torch.Tensor:
    """A (B, H, W, 1) mask, from (B, H) and (B, W)."""
    return beside(rows, images)[:, :, None, None] & beside(columns, images)[:, None, :, None]


class RandomResizedCrop(Transform):
    """Resizes a random crop of each image to `size`. RandomResizedCropRGBImageDecoder does so faster, as it decodes."""

    def __init__(self, scale: tuple[float, float], ratio: tuple[float, float], size: int | tuple[int, int]) -> None:
        self.scale, self.ratio, self.size = scale, ratio, size
        self._check()

    def _check(self) -> None:
        self._scale, self._ratio = _arguments.crop_ranges(self.scale, self.ratio)
        self._size = _arguments.height_and_width("size", self.size, MAX_SIDE)

    def _plan(self, spec: Spec) -> Spec:
        self._check()
        self._given, channels = spec, spec.image_shape[2]
        return replace(spec, shape=(channels, *self._size) if spec.channels_first else (*self._size, channels))

    def _load(self, spec: Spec) -> None:
        random_resized_boxes.load()
        if self._takes_kernels():
            render_jobs.load()

    def _takes_kernels(self) -> bool:
        given = self._given
        return given.device is None and torch_dtype(given.dtype) == torch.uint8 and given.image_shape[2] == 3

    def _run(self, batch: Any, context: Context) -> Any:
        images = channels_last(batch, self._given)
        boxes = np.tile(np.array([0, 0, *images.shape[1:3]], np.int64), (len(images), 1))
        random_resized_boxes(boxes, context.uniform(2 + 2 * _ATTEMPTS), self._scale, self._ratio)
        if self._takes_kernels():
            crops = context.buffer((*self._size, 3), np.uint8)
            recipe = replace(lift(images, context), boxes=boxes, interpolation="bilinear")
            render_on_cpu(recipe, crops, torch.uint8, context.share)
            return from_channels_last(torch.from_numpy(crops), context.spec)
        exact = torch.promote_types(images.dtype, torch.float32)
        parts = (
            images[number : number + 1, top : top + height, left : left + width].permute(0, 3, 1, 2).to(exact)
            for number, (top, left, height, width) in enumerate(boxes.tolist())
        )
        resize = torch.nn.functional.interpolate
        resized = torch.cat([resize(part, self._size, mode="bilinear", antialias=True) for part in parts])
        resized = resized if images.is_floating_point() else resized.round()
        return from_channels_last(resized.to(images.dtype).permute(0, 2, 3, 1).contiguous(), context.spec)
