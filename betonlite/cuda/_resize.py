"""Launch resize.cu, with which every renderer on a GPU ends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._kernels.render.padding import LENGTH, SIZE
from .._render.recipe import ELEMENTS, INTERPOLATIONS
from .._render.renderer import View
from ._slots import TILE_THREADS, Addresses, Sizes, Slot, aligned, count_tiles, divide_up, launch_for_each

# These are the structs of resize.cu.
OUTPUT = np.dtype(
    [
        ("height", "i8"),
        ("width", "i8"),
        ("element", "i8"),
        ("interpolation", "i8"),
        ("fill", "i8", 3),
        ("means", "f4", 3),
        ("scales", "f4", 3),
    ]
)
CROP = np.dtype(
    [
        ("corner", "i8"),
        ("pitch", "i8"),
        ("height", "i8"),
        ("width", "i8"),
        ("flip", "i8"),
        ("axes", "i4", (2, 4)),
        ("output", "i8"),
        ("destination", "i8"),
        ("across_taps", "i8"),
        ("down_taps", "i8"),
        ("half_done", "i8"),
    ]
)

# This covers a crop's entries in every table of its chunk, and those of its image in the decoder's and the cache's.
_TABLE_BYTES_PER_CROP = 320
_TAP_THREADS = 128


class Resize:
    """The crops that V views take of B images, and the launches that resize them into the views' batches.

    Attributes:
        bounds: (B, 4) top, left, height and width of the smallest box around all the crops of each image.
        staging_bytes: The staging that each image needs for tables.
        scratch_bytes: (B,) bytes of scratch.
    """

    def __init__(self, views: Sequence[View]) -> None:
        self._outputs = np.array([_output_of(view) for view in views], OUTPUT)
        self._boxes = np.array([view.recipe.boxes for view in views])
        self._flips = np.array([view.recipe.flips for view in views])
        self._destinations = np.array([_destinations_of(view) for view in views])
        self._axes = np.array([_axes_of(view) for view in views])
        self._scratch_sizes = self._find_scratch_sizes(
            self._boxes[..., 2], self._axes[..., LENGTH], self._axes[..., SIZE]
        )
        self.bounds = bounds_of(views)
        self.staging_bytes = _TABLE_BYTES_PER_CROP * len(views)
        self.scratch_bytes: Sizes = self._scratch_sizes.sum(axis=(0, 1))

    def scratch_for_whole(self, heights: Sizes, widths: Sizes) -> Sizes:
        """Return the scratch that images of these sizes would need, if every view took the whole of each."""
        lengths = np.stack([heights, widths], axis=-1)[None]
        resized = np.stack([self._outputs["height"], self._outputs["width"]], axis=-1)[:, None]
        sizes: Sizes = self._find_scratch_sizes(heights[None], lengths, resized).sum(axis=(0, 1))
        return sizes

    def _find_scratch_sizes(self, heights: Sizes, lengths: Sizes, resized: Sizes) -> Sizes:
        """Return (3, V, B) aligned sizes: the bytes of the taps across, the taps down, and the first pass's result.

        (V, B) `heights` are the crops'. (V, B, 2) `lengths` of the source become `resized`, down and across.
        """
        outputs = self._outputs[:, None]
        down = _taps_bytes(lengths[..., 0], resized[..., 0], outputs["height"], outputs["interpolation"])
        across = _taps_bytes(lengths[..., 1], resized[..., 1], outputs["width"], outputs["interpolation"])
        half_done = 3 * heights * outputs["width"]
        sizes: Sizes = aligned(np.array([across, down, half_done]))
        return sizes

    def launch(self, slot: Slot, chunk: slice, pixels: Addresses, corners: Sizes, pitches: Sizes) -> None:
        """Queue the resize of one chunk of the images.

        Args:
            slot: The slot in which that chunk has been begun.
            chunk: The positions of its images in the batch.
            pixels: For each image, the address on the GPU of RGB pixels that hold its `bounds`.
            corners: (images in the chunk, 2) row and column, in the image, of the pixel at that address.
            pitches: The bytes from one row to the next.
        """
        boxes = self._boxes[:, chunk]
        outputs = self._outputs[:, None]
        insets = boxes[..., :2] - corners
        crops = np.empty((len(outputs), len(pixels)), CROP)
        crops["corner"] = pixels + insets[..., 0] * pitches + 3 * insets[..., 1]
        crops["pitch"] = pitches
        crops["height"], crops["width"] = boxes[..., 2], boxes[..., 3]
        crops["flip"] = self._flips[:, chunk]
        crops["axes"] = self._axes[:, chunk]
        output_addresses = slot.stage_table(self._outputs) + OUTPUT.itemsize * np.arange(len(outputs))
        crops["output"] = output_addresses[:, None]
        crops["destination"] = self._destinations[:, chunk]
        scratch = slot.take_scratch(self._scratch_sizes[:, :, chunk])
        crops["across_taps"], crops["down_taps"], crops["half_done"] = scratch

        table = slot.stage_table(crops)
        across_tiles = count_tiles(crops["height"], outputs["width"])
        down_tiles = count_tiles(outputs["height"], outputs["width"]).repeat(len(pixels))
        tap_blocks = 2 * crops.size  # Each crop has a thread block for each of its axes.
        slot.launch("resize.cu", "find_taps", tap_blocks, _TAP_THREADS, table)
        launch_for_each(slot, "resize.cu", "resize_across", table, across_tiles, TILE_THREADS)
        launch_for_each(slot, "resize.cu", "resize_down", table, down_tiles, TILE_THREADS)


def bounds_of(views: Sequence[View]) -> NDArray[np.int64]:
    """Return the (B, 4) top, left, height and width of the smallest box around all the crops of each image."""
    if len(views) == 1:
        return views[0].recipe.boxes
    boxes = np.array([view.recipe.boxes for view in views])
    starts = boxes[..., :2]
    ends = starts + boxes[..., 2:]
    corners = starts.min(axis=0)
    sides = ends.max(axis=0) - corners
    return np.concatenate([corners, sides], axis=1)


def _output_of(view: View) -> tuple[Any, ...]:
    """Return the fields of a view's OUTPUT record."""
    recipe = view.recipe
    _, height, width, _ = view.images.shape
    element, _ = ELEMENTS[view.dtype]
    means, scales = (0, 1) if recipe.means is None else (recipe.means, recipe.scales)
    fill = 0 if recipe.placement is None else recipe.placement.fill
    return height, width, element, INTERPOLATIONS[recipe.interpolation], fill, means, scales


def _axes_of(view: View) -> Sizes:
    """Return the (B, 2, 4) table of a view's placement. Without one, each box is resized to the whole output."""
    recipe = view.recipe
    if recipe.placement is not None:
        return recipe.placement.table
    axes = np.zeros((len(recipe.ids), 2, 4), np.int64)
    axes[..., LENGTH] = recipe.boxes[:, 2:]
    axes[..., SIZE] = view.images.shape[1:3]
    return axes


def _destinations_of(view: View) -> Addresses:
    """Return the address in the view's batch to which each image of its recipe goes."""
    count, height, width, _ = view.images.shape
    image_bytes = 3 * height * width * view.dtype.itemsize
    rows = np.arange(count) if view.rows is None else view.rows
    destinations: Addresses = int(view.images.data_ptr()) + rows * image_bytes
    return destinations


def _taps_bytes(source_lengths: Sizes, resized_lengths: Sizes, output_lengths: Sizes, interpolations: Sizes) -> Sizes:
    """Return the bytes that the filters along one axis take. An interpolation's number is its filter's radius."""
    radii = divide_up(interpolations * np.maximum(source_lengths, resized_lengths), resized_lengths)
    most_weights = 2 * radii + 1
    # Each output pixel has its first tap, its count of taps and its weights, all as int32.
    taps_bytes: Sizes = 4 * output_lengths * (2 + most_weights)
    return taps_bytes
