"""Crop and resize a huge image to exactly Pillow's pixels, without holding all of the image."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import PIL
from numpy.typing import NDArray
from PIL import Image

from .placement import padded, resize_shown, shown_span
from .renderer import View

# An image with more pixels than this is huge. Pillow takes four bytes for a pixel, and as many again for a crop, so any
# other image needs at most 134 MB.
HUGE_PIXELS = 1 << 24

_PILLOW_VERSION = tuple(int(part) for part in PIL.__version__.split(".")[:2])
_WEIGHT_BITS = 22  # Pillow's filter weights are integers, in units of 2^-22.


def resize_in_strips(views: Sequence[View], number: int) -> list[NDArray[np.uint8]]:
    """Return each view's (H, W, 3) pixels of image `number` of the batch, not yet flipped. It is decoded once."""
    resizes = [_resize_for(view, number) for view in views]

    def take(top: int, strip: Image.Image) -> None:
        for resize in resizes:
            resize.add_strip(top, strip)

    recipe = views[0].recipe
    recipe.images.decode_in_strips(int(recipe.ids[number]), take)
    return [_finished(resize.finish(), view, number) for resize, view in zip(resizes, views, strict=True)]


def _resize_for(view: View, number: int) -> _Resize:
    """Of a placed image, keep the box as it is if that is small, and otherwise resize all of the image."""
    recipe = view.recipe
    box = recipe.boxes[number].tolist()
    if recipe.placement is None:
        _, height, width, _ = view.images.shape
        return _resize_of_box(box, height, width, recipe.interpolation)
    if _is_small(box):
        return _resize_of_box(box, box[2], box[3], "nearest")
    skipped, lengths, (height, width), _places = recipe.placement.table[number].T
    whole_box = [*(box[:2] - skipped).tolist(), *lengths.tolist()]
    return _resize_of_box(whole_box, int(height), int(width), recipe.interpolation)


def _finished(pixels: NDArray[np.uint8], view: View, number: int) -> NDArray[np.uint8]:
    """Make the output from the pixels that `_resize_for` gave."""
    recipe = view.recipe
    if recipe.placement is None:
        return pixels
    _, height, width, _ = view.images.shape
    axes = recipe.placement.table[number]
    if _is_small(recipe.boxes[number].tolist()):
        shown = np.asarray(resize_shown(Image.fromarray(pixels), axes, (height, width), recipe.interpolation))
    else:
        shown = pixels[slice(*shown_span(axes[0], height)), slice(*shown_span(axes[1], width))]
    return padded(shown, recipe.placement, number, (height, width))


def _is_small(box: Sequence[int]) -> bool:
    return box[2] * box[3] <= HUGE_PIXELS


def _resize_of_box(box: Sequence[int], height: int, width: int, interpolation: str) -> _Resize:
    """Choose the order of the two passes as the installed Pillow would.

    Pillow rounds between its passes, so their order shows in the pixels.
    """
    _, _, box_height, box_width = box
    if box_height <= height or interpolation == "nearest" or _PILLOW_VERSION < (12, 2):
        is_down_first = False
    elif _PILLOW_VERSION < (13, 0):
        is_down_first = box_height > 100 * box_width
    else:
        is_down_first = (box_height - height) > 2 * (box_width - width)
    resize_class = _DownFirst if is_down_first else _AcrossFirst
    return resize_class(box, height, width, interpolation)


class _Resize(abc.ABC):
    """The resize of one (top, left, height, width) box of an image to `height` by `width` pixels.

    Its first pass, along one axis, is made as the strips come. Its second pass is made at the end.
    """

    def __init__(self, box: Sequence[int], height: int, width: int, interpolation: str) -> None:
        self._top, self._left, self._box_height, self._box_width = box
        self._height, self._width = height, width
        self._resampling = Image.Resampling[interpolation.upper()]

    def add_strip(self, strip_top: int, strip: Image.Image) -> None:
        """Take the image's next strip, which starts at row `strip_top`, and use the part that lies in the box."""
        top = max(self._top, strip_top)
        bottom = min(self._top + self._box_height, strip_top + strip.height)
        if top < bottom:
            right = self._left + self._box_width
            rows = strip.crop((self._left, top - strip_top, right, bottom - strip_top))
            self._add_rows(top - self._top, rows)

    def finish(self) -> NDArray[np.uint8]:
        """Make the second pass, after the last strip, and return the (height, width, 3) pixels."""
        resized = self._first_pass().resize((self._width, self._height), self._resampling)
        return np.asarray(resized)

    @abc.abstractmethod
    def _add_rows(self, top: int, rows: Image.Image) -> None:
        """Take the crop's next rows, which start at its row `top`."""

    @abc.abstractmethod
    def _first_pass(self) -> Image.Image:
        """Return the crop, resized along one axis."""


class _AcrossFirst(_Resize):
    """A resize whose first pass is horizontal. That pass treats each row alone, so it can be made strip by strip."""

    def __init__(self, box: Sequence[int], height: int, width: int, interpolation: str) -> None:
        super().__init__(box, height, width, interpolation)
        self._narrowed = Image.new("RGB", (width, self._box_height))

    def _add_rows(self, top: int, rows: Image.Image) -> None:
        narrowed_rows = rows.resize((self._width, rows.height), self._resampling)
        self._narrowed.paste(narrowed_rows, (0, top))

    def _first_pass(self) -> Image.Image:
        return self._narrowed


class _DownFirst(_Resize):
    """A resize whose first pass is vertical.

    An output row may span several strips, which Pillow cannot resize apart. So this class adds up Pillow's sums itself.
    """

    def __init__(self, box: Sequence[int], height: int, width: int, interpolation: str) -> None:
        super().__init__(box, height, width, interpolation)
        self._filters = [_shrinking_filter(row, self._box_height, height, interpolation) for row in range(height)]
        # These are the (box width, 3) sums of the output rows that have been begun and not finished.
        self._partial_sums: dict[int, NDArray[np.int32]] = {}
        self._shortened = np.empty((height, self._box_width, 3), np.uint8)

    def _add_rows(self, top: int, rows: Image.Image) -> None:
        pixels = np.asarray(rows)
        half = 1 << (_WEIGHT_BITS - 1)  # A sum starts from this, so that the shift at its end rounds to nearest.
        for output_row, (first_row, weights) in enumerate(self._filters):
            end_row = first_row + len(weights)
            start = max(first_row, top)
            stop = min(end_row, top + len(pixels))
            if start >= stop:
                continue
            sums = np.einsum(
                "y,yxc->xc", weights[start - first_row : stop - first_row], pixels[start - top : stop - top]
            )
            sums += self._partial_sums.pop(output_row, half)
            if stop < end_row:
                self._partial_sums[output_row] = sums
            else:
                self._shortened[output_row] = (sums >> _WEIGHT_BITS).clip(0, 255)

    def _first_pass(self) -> Image.Image:
        return Image.fromarray(self._shortened)


class _Filter(NamedTuple):
    """The source rows of one output row: the first of them, and a weight for each from there on."""

    first_row: int
    weights: NDArray[np.int32]


def _shrinking_filter(output_row: int, source_height: int, output_height: int, interpolation: str) -> _Filter:
    """Return the filter of one output row, for a bilinear or bicubic resize that shrinks.

    The steps are Pillow's and in its order, so that they round alike.
    """
    scale = source_height / output_height
    centre = (output_row + 0.5) * scale
    radius = scale if interpolation == "bilinear" else 2 * scale
    first_row = max(int(centre - radius + 0.5), 0)
    end_row = min(int(centre + radius + 0.5), source_height)
    x = np.abs((np.arange(first_row, end_row) - centre + 0.5) * (1 / scale))
    if interpolation == "bilinear":
        weights = np.where(x < 1, 1 - x, 0)
    else:  # This is Keys' cubic, with a = -0.5.
        inner = (1.5 * x - 2.5) * x * x + 1
        outer = (((x - 5) * x + 8) * x - 4) * -0.5
        weights = np.select([x < 1, x < 2], [inner, outer])
    total = np.cumsum(weights)[-1]  # `sum` would add the weights in another order.
    weights = weights / total
    # Adding a half of the same sign, and then truncating, rounds to nearest.
    scaled = weights * (1 << _WEIGHT_BITS) + np.copysign(0.5, weights)
    return _Filter(first_row, scaled.astype(np.int32))
