"""Lay pictures out in a grid, with masks, boxes, keypoints and captions."""

from __future__ import annotations

import colorsys
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from .._format.masks_and_boxes import resize_mask
from .._util.text import printable

# These four are in pixels.
_PICTURE_SIDE = 224  # Every picture is scaled so that its longer side has this length.
_GAP = 6
_LINE_HEIGHT = 15
_KEYPOINT_RADIUS = 3

_MOST_CAPTION_LINES = 6
_MOST_COLUMNS = 8
_BACKGROUND_COLOUR = (255, 255, 255)
_TEXT_COLOUR = (20, 20, 20)
_GOLDEN_RATIO_STEP = 0.618034


@dataclass
class Tile:
    """One picture of the grid, and what is drawn over and under it.

    Attributes:
        pixels: The (H, W, 3) image.
        masks: (H, W) arrays of labels or floats, each of which tints the image.
        object_masks: (H, W) masks that may overlap, each with the number that chooses its colour.
        boxes: For each box, its (left, top, right, bottom) corners in `pixels`, its label, and the label's name.
        keypoints: For each visible keypoint, its x and y in `pixels`, and its number within its object.
        captions: The lines of text under the picture.
    """

    pixels: NDArray[np.uint8]
    masks: list[NDArray[Any]] = field(default_factory=list)
    object_masks: list[tuple[NDArray[Any], int]] = field(default_factory=list)
    boxes: list[tuple[Sequence[float], int, str]] = field(default_factory=list)
    keypoints: list[tuple[float, float, int]] = field(default_factory=list)
    captions: list[str] = field(default_factory=list)


def draw_grid(samples: Sequence[Sequence[Tile]]) -> Image.Image:
    """Draw the tiles of all samples on one RGB image.

    Every sample must have the same number of tiles, and those stay side by side.
    """
    tiles = [tile for sample in samples for tile in sample]
    pictures = [_draw_picture(tile) for tile in tiles]
    columns = _count_columns(len(samples), tiles_per_sample=len(samples[0]))
    rows = math.ceil(len(tiles) / columns)
    caption_lines = min(max(len(tile.captions) for tile in tiles), _MOST_CAPTION_LINES)
    tallest = max(picture.height for picture in pictures)
    cell_width = _PICTURE_SIDE + _GAP
    cell_height = tallest + caption_lines * _LINE_HEIGHT + _GAP

    grid = Image.new("RGB", (columns * cell_width + _GAP, rows * cell_height + _GAP), _BACKGROUND_COLOUR)
    pen = ImageDraw.Draw(grid)
    for number, (tile, picture) in enumerate(zip(tiles, pictures, strict=True)):
        row, column = divmod(number, columns)
        left = _GAP + column * cell_width
        picture_bottom = _GAP + row * cell_height + tallest
        grid.paste(picture, (left, picture_bottom - picture.height))
        for line, caption in enumerate(tile.captions[:caption_lines]):
            pen.text((left, picture_bottom + line * _LINE_HEIGHT), _shorten_to_fit(caption, pen), _TEXT_COLOUR, _font())
    return grid


def colour_of(label: int) -> tuple[int, int, int]:
    """Return a label's RGB colour. Steps of the golden ratio keep neighbouring labels far apart in hue."""
    steps = label % 2**20  # A huge label would leave no fraction in the product below.
    hue = (steps * _GOLDEN_RATIO_STEP) % 1
    red, green, blue = colorsys.hsv_to_rgb(hue, s=0.85, v=1)
    return round(255 * red), round(255 * green), round(255 * blue)


def _count_columns(sample_count: int, tiles_per_sample: int) -> int:
    """Return the width in tiles of a grid that is about square, and that has whole samples in each row."""
    samples_in_a_square = math.ceil(math.sqrt(sample_count / tiles_per_sample))
    samples_that_fit = _MOST_COLUMNS // tiles_per_sample
    samples_per_row = max(min(samples_in_a_square, samples_that_fit), 1)
    return samples_per_row * tiles_per_sample


@functools.cache
def _font() -> Any:
    return ImageFont.load_default(size=12)


def _draw_picture(tile: Tile) -> Image.Image:
    """Scale a tile's image, and draw its masks, boxes and keypoints over it."""
    given_height, given_width = tile.pixels.shape[:2]
    scale = _PICTURE_SIDE / max(given_height, given_width)
    height = max(round(given_height * scale), 1)
    width = max(round(given_width * scale), 1)
    # Enlarged pixels stay square, so that the picture shows no detail that the image lacks.
    resampling = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BILINEAR
    pixels = np.array(Image.fromarray(tile.pixels).resize((width, height), resampling))
    for mask in tile.masks:
        _tint(pixels, resize_mask(mask, (height, width)))
    for mask, number in tile.object_masks:
        _tint(pixels, (resize_mask(mask, (height, width)) != 0) * number)

    picture = Image.fromarray(pixels)
    pen = ImageDraw.Draw(picture)
    limits = [width - 1, height - 1, width - 1, height - 1]
    for corners, label, name in tile.boxes:
        left, top, right, bottom = np.clip(np.multiply(corners, scale), 0, limits).tolist()
        colour = colour_of(label)
        pen.rectangle((left, top, max(right, left), max(bottom, top)), outline=colour, width=2)
        text = _shorten_to_fit(name, pen)
        text_width = pen.textlength(text, _font())
        pen.rectangle((left, top, left + text_width + 4, top + _LINE_HEIGHT), fill=colour)
        pen.text((left + 2, top), text, _TEXT_COLOUR, _font())
    for x, y, number in tile.keypoints:
        # A keypoint's colour goes by its number, so that a left and a right that were not swapped stand out.
        centre = np.array([x, y]) * scale
        if 0 <= centre[0] <= width and 0 <= centre[1] <= height:
            pen.ellipse([*(centre - _KEYPOINT_RADIUS), *(centre + _KEYPOINT_RADIUS)], colour_of(number), _TEXT_COLOUR)
    return picture


def _tint(pixels: NDArray[np.uint8], mask: NDArray[Any]) -> None:
    """Mix (H, W, 3) pixels, in place, half and half with the colours of an (H, W) mask.

    Labels other than 0 get a colour each. Floats, such as depths, go from blue for the lowest to red for the highest.
    """
    if mask.dtype.kind == "f":
        is_shown = np.isfinite(mask)
        values = mask[is_shown].astype(np.float64)
        if not values.size:
            return
        redness = (values - values.min()) / (np.ptp(values) or 1)
        blue = (0, 0, 255)
        from_blue_to_red = (255, 0, -255)
        colours = redness[:, None] * from_blue_to_red + blue
    else:
        is_shown = mask != 0
        labels, label_numbers = np.unique(mask[is_shown], return_inverse=True)
        palette = np.array([colour_of(int(label)) for label in labels]).reshape(-1, 3)
        colours = palette[label_numbers]
    pixels[is_shown] = (pixels[is_shown] + colours) // 2


def _shorten_to_fit(text: str, pen: ImageDraw.ImageDraw) -> str:
    """Return printable text that is no wider than a picture. It ends in "..." if it was too wide."""
    text = printable(text[:100])
    while pen.textlength(text, _font()) > _PICTURE_SIDE:
        text = text[:-4] + "..."
    return text
