"""Image decoders that keep the aspect ratio. They resize each image to a size of its own, and then crop or pad it."""

from __future__ import annotations

import abc
import copy
from collections.abc import Collection, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._format.records import MAX_SIDE
from .._pipeline.context import Context
from .._pipeline.geometry import COLUMNS, Geometry, Size
from .._pipeline.stage import Source, StagePlan
from .._render.placement import place
from .._render.recipe import INTERPOLATIONS, Recipe
from .._util import checks
from ..errors import SampleError
from ._images import CropDecoder

Sizes = NDArray[np.int64]  # This is (B, 2): a height and a width for each image.

_MOST_SCALE = 256
_LONGEST_RESIZED_SIDE = 1 << 22  # Masks are placed in single precision, which holds half pixels up to here.
# These are the columns of a sample's draws.
_SIZE_DRAW, _TOP_DRAW, _LEFT_DRAW, _FLIP_DRAW, _DRAWS = range(5)


class _PlacingDecoder(CropDecoder):
    fill: int | Sequence[int]
    pad_evenly: bool
    flip_prob: float

    @abc.abstractmethod
    def _resized_sizes(self, sizes: Sizes, output_size: Size, draws: NDArray[np.float64]) -> NDArray[Any]:
        """Return (B, 2) whole numbers: what images of these sizes are resized to, given (B,) uniform draws."""

    def _crop_starts(self, overflows: Sizes, draws: NDArray[np.float64]) -> Sizes:
        """Return (B, 2): how many of the rows and columns that overflow are cut off at the top and the left."""
        return (draws * (overflows + 1)).astype(np.int64)

    def _check(self) -> None:
        super()._check()
        _checked_fill(self.fill)
        checks.number("flip_prob", self.flip_prob, 0, 1)

    def _plan(self, source: Source) -> StagePlan:
        # The arguments may be lists, which the user could change during the epoch.
        return CropDecoder._plan(copy.deepcopy(self), source)

    def _draw(self, whole: Recipe, size: Size, context: Context) -> tuple[Recipe, Geometry]:
        draws = context.uniform(_DRAWS)
        resized = np.maximum(self._resized_sizes(whole.boxes[:, 2:], size, draws[:, _SIZE_DRAW]), 1).astype(np.int64)
        _check_resized(resized, context)
        overflows = np.maximum(resized - size, 0)
        places = -self._crop_starts(overflows, draws[:, _TOP_DRAW : _LEFT_DRAW + 1])
        if self.pad_evenly:
            places += np.maximum(size - resized, 0) // 2
        # A renderer flips the whole output last. So an image that is flipped first is given the mirrored place.
        flips = np.zeros((len(places), 2), bool)
        flips[:, COLUMNS] = draws[:, _FLIP_DRAW] < self.flip_prob
        rectangles = np.concatenate([np.where(flips, size - resized - places, places), resized], axis=1)

        radius = INTERPOLATIONS[whole.interpolation]
        boxes, placement = place(whole.boxes, rectangles, size, radius, _checked_fill(self.fill))
        recipe = whole._replace(boxes=boxes, flips=flips[:, COLUMNS].copy(), placement=placement)
        return recipe, Geometry(whole.boxes, size, flips, placements=rectangles)


class ResizePadRGBImageDecoder(_PlacingDecoder):
    """Fits each image into the output with its aspect ratio kept, and pads the rest. It yields (B, H, W, 3) uint8.

    With the defaults this is a letterbox. With `scale=(0.1, 2)` it is large-scale jitter.

    Args:
        output_size: (height, width), or one side. Like the other arguments, it may be assigned between epochs.
        scale: The range of a factor on the size that just fits. Each side is then rounded to the nearest pixel. What
            overflows the output is cropped at random.
        fill: The colour of the padding, from 0 to 255: one number, or R, G and B.
        pad_evenly: Whether to pad all sides evenly, and not only right and below. An odd pixel goes right or below.
        flip_prob: The probability of mirroring an image before it is padded. A later `RandomHorizontalFlip` would
            mirror the padding too.
        interpolation: "bilinear" or "bicubic", both antialiased, or "nearest".
        gpu_options: `device` and the other arguments of SimpleRGBImageDecoder.
    """

    def __init__(
        self,
        output_size: int | tuple[int, int],
        scale: tuple[float, float] = (1, 1),
        fill: int | Sequence[int] = 0,
        *,
        pad_evenly: bool = False,
        flip_prob: float = 0,
        interpolation: Any = "bilinear",
        **gpu_options: Any,
    ) -> None:
        self.output_size = output_size
        self.scale = scale
        self.fill = fill
        self.pad_evenly = pad_evenly
        self.flip_prob = flip_prob
        self.interpolation = interpolation
        super().__init__(**gpu_options)

    @property
    def _may_pad(self) -> bool:
        return True

    def _check(self) -> None:
        super()._check()
        if np.shape(self.scale) != (2,):
            raise TypeError(f"scale must be a range, such as (0.1, 2.0), not {self.scale!r}.")
        low, high = (checks.number("scale", bound, 0, _MOST_SCALE) for bound in self.scale)
        if not 0 < low <= high:
            raise ValueError(f"scale must be a range above 0, with the lower bound first, not {self.scale!r}.")

    def _resized_sizes(self, sizes: Sizes, output_size: Size, draws: NDArray[np.float64]) -> NDArray[Any]:
        low, high = map(float, self.scale)
        factors = (output_size / sizes).min(axis=1) * (low + (high - low) * draws)
        resized: NDArray[Any] = np.rint(sizes * factors[:, None])
        return resized


class RandomCropRGBImageDecoder(_PlacingDecoder):
    """Yields a crop of a fixed size from a random place in each image, as (B, H, W, 3) uint8. It may resize them first.

    An image that is smaller than the crop is padded.

    Args:
        output_size: (height, width), or one side. Like the other arguments, it may be assigned between epochs.
        shorter_side: What the shorter side is first resized to, as by torchvision's `Resize`. It is a number; or a pair
            of bounds, both inclusive, between which each image draws; or a `range`, a set or a longer list of the sizes
            to draw from. "cover" makes each image just large enough to fill the output. None resizes nothing.
        max_size: The most that the longer side is resized to. An image that would exceed it is made smaller.
        fill: The colour of the padding, from 0 to 255: one number, or R, G and B.
        center_crop: Whether to take the middle of each image, as torchvision's `CenterCrop` does.
        pad_evenly: Whether to pad all sides evenly, and not only right and below. An odd pixel goes right or below.
        flip_prob: The probability of mirroring an image before it is cropped and padded. A later
            `RandomHorizontalFlip` would mirror the padding too.
        interpolation: "bilinear" or "bicubic", both antialiased, or "nearest".
        gpu_options: `device` and the other arguments of SimpleRGBImageDecoder.
    """

    def __init__(
        self,
        output_size: int | tuple[int, int],
        shorter_side: int | Collection[int] | str | None = None,
        *,
        max_size: int | None = None,
        fill: int | Sequence[int] = 0,
        center_crop: bool = False,
        pad_evenly: bool = False,
        flip_prob: float = 0,
        interpolation: Any = "bilinear",
        **gpu_options: Any,
    ) -> None:
        self.output_size = output_size
        self.shorter_side = shorter_side
        self.max_size = max_size
        self.fill = fill
        self.center_crop = center_crop
        self.pad_evenly = pad_evenly
        self.flip_prob = flip_prob
        self.interpolation = interpolation
        super().__init__(**gpu_options)

    @property
    def _covers(self) -> bool:
        return isinstance(self.shorter_side, str) and self.shorter_side == "cover"

    @property
    def _may_pad(self) -> bool:
        return not self._covers

    def _check(self) -> None:
        super()._check()
        if self.shorter_side is not None and not self._covers:
            _sides_to_draw_from(self.shorter_side)
        elif self.max_size is not None:
            raise ValueError("max_size limits the resize of the shorter side, so give shorter_side as a size too.")
        if self.max_size is not None:
            checks.integer("max_size", self.max_size, 1)

    def _resized_sizes(self, sizes: Sizes, output_size: Size, draws: NDArray[np.float64]) -> NDArray[Any]:
        if self.shorter_side is None:
            return sizes
        if self._covers:
            covering: NDArray[Any] = np.rint(sizes * (output_size / sizes).max(axis=1, keepdims=True))
            return covering
        choices = _sides_to_draw_from(self.shorter_side)
        shorter = np.array([choices[number] for number in (draws * len(choices)).astype(np.int64).tolist()])
        longer = shorter * sizes.max(axis=1) // sizes.min(axis=1)
        if self.max_size is not None:
            shorter = np.where(longer > self.max_size, self.max_size * shorter // longer, shorter)
            longer = np.minimum(longer, self.max_size)
        is_wide = sizes[:, :1] <= sizes[:, 1:]
        return np.where(is_wide, np.stack([shorter, longer], axis=1), np.stack([longer, shorter], axis=1))

    def _crop_starts(self, overflows: Sizes, draws: NDArray[np.float64]) -> Sizes:
        if self.center_crop:
            return np.rint(overflows / 2).astype(np.int64)
        return super()._crop_starts(overflows, draws)


def _sides_to_draw_from(given: Any) -> Sequence[int]:
    if isinstance(given, str):
        raise ValueError(f"shorter_side must be a size, several sizes, 'cover' or None, not {given!r}.")
    is_several = isinstance(given, Set | Sequence) or np.ndim(given) == 1
    if is_several and not len(given):
        raise ValueError("shorter_side has no size to draw from.")
    if isinstance(given, range):
        checks.integer("shorter_side", given[0], 1, MAX_SIDE)
        checks.integer("shorter_side", given[-1], 1, MAX_SIDE)
        return given
    sides = [checks.integer("shorter_side", side, 1, MAX_SIDE) for side in (given if is_several else [given])]
    if isinstance(given, Set) or len(sides) != 2:
        return sorted(sides)
    if sides[0] > sides[1]:
        raise ValueError(f"shorter_side is a range here, so give the lower bound first, not {given!r}.")
    return range(sides[0], sides[1] + 1)


def _checked_fill(fill: Any) -> tuple[int, ...]:
    """Return R, G and B. A float is taken if it is whole, as in the means that recipes pad with."""
    levels = [checks.number("fill", level, 0, 255) for level in np.ravel(np.asarray(fill, object))]
    if len(levels) not in (1, 3) or not all(level.is_integer() for level in levels):
        raise ValueError(f"fill must be one whole number from 0 to 255, or three for R, G and B, not {fill!r}.")
    return tuple(map(int, levels)) * (3 // len(levels))


def _check_resized(resized: Sizes, context: Context) -> None:
    if resized.max(initial=0) > _LONGEST_RESIZED_SIDE:
        at = resized.max(axis=1).argmax()
        problem = (
            f"it would be resized to {resized[at, 1]:,}x{resized[at, 0]:,}, and the limit is "
            f"{_LONGEST_RESIZED_SIDE:,} pixels on a side. Resize it less, or leave it out."
        )
        raise SampleError(context.source.origin, int(context.sample_ids[at]), context.source.field, problem)
