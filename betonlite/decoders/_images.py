"""Image decoders. Each only chooses a box; the recipe is rendered once later stages have added to it."""

from __future__ import annotations

import abc
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _arguments
from .._format.records import MAX_SIDE
from .._format.schema import Kind
from .._kernels.crops import random_resized_boxes
from .._pipeline.recipe import Recipe
from .._pipeline.render import INTERPOLATIONS
from .._pipeline.stage import Context, Decoder, Source, Spec
from ..errors import MixedSizesError


class _ImageDecoder(Decoder):
    _kinds = (Kind.IMAGE,)
    _interpolation = "bilinear"

    def _run(self, context: Context) -> Recipe:
        boxes = np.zeros((len(context.ids), 4), np.int64)
        boxes[:, 2], boxes[:, 3], _ = context.source.column.image_shapes(context.ids)
        self._crop(boxes, context)
        return Recipe(boxes, self._interpolation, np.zeros(len(boxes), bool))

    def _crop(self, boxes: NDArray[np.int64], context: Context) -> None:
        """Shrink whole-image (top, left, height, width) boxes, in place."""


class SimpleRGBImageDecoder(_ImageDecoder):
    """Yields whole images as (B, H, W, 3) uint8. All that the loader visits must be of one size."""

    def _plan(self, source: Source) -> Spec:
        heights, widths, _ = source.column.image_shapes(source.indices)
        if not len(heights):
            return Spec((1, 1, 3), np.dtype(np.uint8))
        differs = (heights != heights[0]) | (widths != widths[0])
        if differs.any():
            sizes = (f"sample {source.indices[at]} is {widths[at]}x{heights[at]}" for at in (0, differs.argmax()))
            raise MixedSizesError(
                f"{source.file.path}: field {source.column.schema.name!r}: SimpleRGBImageDecoder needs images of one "
                f"size, but {' and '.join(sizes)}. Start its pipeline with RandomResizedCropRGBImageDecoder or "
                "CenterCropRGBImageDecoder."
            )
        return Spec((int(heights[0]), int(widths[0]), 3), np.dtype(np.uint8))


class _CropDecoder(_ImageDecoder):
    def __init__(self, output_size: int | tuple[int, int], interpolation: Any) -> None:
        self.output_size, self.interpolation = output_size, interpolation
        self._check()

    def _plan(self, source: Source) -> Spec:
        self._check()  # again, as the attributes may have been assigned since
        return Spec((*self._size, 3), np.dtype(np.uint8))

    @abc.abstractmethod
    def _check(self) -> None:
        self._size = _arguments.height_and_width("output_size", self.output_size, MAX_SIDE)
        # torchvision's and Pillow's enums are taken by name.
        self._interpolation = (
            str(getattr(self.interpolation, "name", self.interpolation)).lower().removesuffix("_exact")
        )
        if self._interpolation not in INTERPOLATIONS:
            raise ValueError(f"interpolation must be one of {', '.join(INTERPOLATIONS)}, not {self.interpolation!r}.")


class RandomResizedCropRGBImageDecoder(_CropDecoder):
    """Yields a random crop of each image as (B, H, W, 3) uint8, sampled as torchvision's RandomResizedCrop does.

    Args:
        output_size: (height, width), or one side. It may be assigned between epochs.
        scale: The range of the crop's share of the image's area.
        ratio: The range of its width over its height.
        num_attempts: Boxes to try before taking the largest centred one within `ratio`.
        interpolation: "bilinear" or "bicubic", both antialiased, or "nearest".
    """

    def __init__(
        self,
        output_size: int | tuple[int, int],
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (0.75, 4 / 3),
        *,
        num_attempts: int = 10,
        interpolation: Any = "bilinear",
    ) -> None:
        self.scale, self.ratio, self.num_attempts = scale, ratio, num_attempts
        super().__init__(output_size, interpolation)

    def _check(self) -> None:
        super()._check()
        self._scale, self._ratio = _range("scale", self.scale), _range("ratio", self.ratio)
        if self._ratio[0] == 0:
            raise ValueError(f"ratio must be above 0, not {self.ratio!r}.")
        _arguments.integer("num_attempts", self.num_attempts, 0)

    def _plan(self, source: Source) -> Spec:
        random_resized_boxes.load()
        return super()._plan(source)

    def _crop(self, boxes: NDArray[np.int64], context: Context) -> None:
        random_resized_boxes(boxes, context.uniform(2 + 2 * self.num_attempts), self._scale, self._ratio)


class CenterCropRGBImageDecoder(_CropDecoder):
    """Yields each image's centred square of int(ratio x shorter side), resized to (B, H, W, 3) uint8.

    A `ratio` of 224 / 256 matches torchvision's Resize(256) and CenterCrop(224). The other arguments are those of
    RandomResizedCropRGBImageDecoder.
    """

    def __init__(self, output_size: int | tuple[int, int], ratio: float, *, interpolation: Any = "bilinear") -> None:
        self.ratio = ratio
        super().__init__(output_size, interpolation)

    def _check(self) -> None:
        super()._check()
        if not 0 < _arguments.number("ratio", self.ratio) <= 1:
            raise ValueError(f"ratio is the crop's share of the shorter side: above 0 and at most 1, not {self.ratio}.")

    def _crop(self, boxes: NDArray[np.int64], context: Context) -> None:
        sizes = boxes[:, 2:]
        sides = np.maximum((float(self.ratio) * sizes.min(axis=1, keepdims=True)).astype(np.int64), 1)
        boxes[:, :2] = (sizes - sides) // 2
        sizes[:] = sides


def _range(name: str, value: Any) -> tuple[float, float]:
    if np.shape(value) != (2,):
        raise ValueError(f"{name} must be a (low, high) pair, not {value!r}.")
    low, high = (_arguments.number(name, end, 0) for end in value)
    if not (low <= high and 0 < high < math.inf):
        raise ValueError(f"{name} must be a finite (low, high) pair with low <= high and high above 0, not {value!r}.")
    return low, high
