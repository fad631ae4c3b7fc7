"""How a stage moves each image's pixels, as data that masks and boxes can follow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Size = tuple[int, int]  # A size is (height, width).

# These number the axes of a size, of a window's start and of `Geometry.flips`.
ROWS, COLUMNS = 0, 1
_PADDING = -1  # This stands for a position that lies in constant padding.


class Geometry(NamedTuple):
    """Cut a window out of each image, resize it to `size` or to its place in that, and then flip the result.

    Attributes:
        windows: (B, 4) int64: top, left, height and width. A window that overhangs its image is padded.
        size: The (height, width) of the result.
        flips: (B, 2) bool: whether each result is turned upside down, and whether it is mirrored.
        padding_mode: "constant", "edge", "reflect" or "symmetric".
        placements: (B, 4) int64: the top, left, height and width of each resized window in the result, before the flip.
            What overhangs is cut off, and the rest is constant padding. Without them, each window fills the result.
    """

    windows: NDArray[np.int64]
    size: Size
    flips: NDArray[np.bool_] | None = None
    padding_mode: str = "constant"
    placements: NDArray[np.int64] | None = None

    @property
    def rectangles(self) -> NDArray[np.int64]:
        """The (B, 4) placements, also if each is the whole result."""
        return whole_windows(self.size, len(self.windows)) if self.placements is None else self.placements

    def input_positions(self, axis: int, positions: NDArray[np.float64], input_lengths: Any) -> NDArray[np.float64]:
        """Return (B, n): where in the input each of n `positions` of the result comes from, along one axis.

        Pixel i spans the positions from i to i + 1, and a position below 0 lies in constant padding. `input_lengths`
        is the input's length along that axis: one number, or one for each image.
        """
        window_starts = self.windows[:, axis, None]
        window_lengths = self.windows[:, 2 + axis, None]
        output_length = self.size[axis]
        unflipped = positions
        if self.flips is not None:
            unflipped = np.where(self.flips[:, axis, None], output_length - positions, positions)

        is_padding = positions < 0
        resized_lengths: Any = output_length
        if self.placements is not None:
            resized_lengths = self.placements[:, 2 + axis, None]
            unflipped = unflipped - self.placements[:, axis, None]
            is_padding = is_padding | (unflipped < 0) | (unflipped >= resized_lengths)

        # The scaling is in single precision, so that ties fall as in torch's nearest-exact.
        scales = window_lengths.astype(np.float32) / np.asarray(resized_lengths, np.float32)
        in_window = (unflipped * scales).astype(np.float32)
        pixels = np.minimum(in_window.astype(np.int64), window_lengths - 1)
        fractions = np.minimum(in_window - pixels, 0.999)
        in_image = _resolve_padding(window_starts + pixels, np.reshape(input_lengths, (-1, 1)), self.padding_mode)
        return np.where(is_padding, _PADDING, in_image + fractions)

    def move_boxes(self, corners: NDArray[np.float64], owners: NDArray[np.intp]) -> NDArray[np.float64]:
        """Move and clip (N, 2, 2) corners: (left, top), then (right, bottom). (N,) `owners` gives each one's image."""
        size = np.array(self.size[::-1])
        moved, starts, stops = self._resized(corners, owners)
        moved = moved.clip(np.maximum(starts, 0), np.minimum(stops, size))
        if self.flips is None:
            return moved
        is_flipped = self.flips[owners, None, ::-1]
        opposite_corners = moved[:, ::-1]
        return np.where(is_flipped, size - opposite_corners, moved)

    def move_points(self, points: NDArray[np.float64], owners: NDArray[np.intp]) -> NDArray[np.float64]:
        """Move (N, K, 2) points of x and y, without clipping. As in torchvision, a flip takes x to width - 1 - x."""
        moved, _starts, _stops = self._resized(points, owners)
        if self.flips is None:
            return moved
        return np.where(self.flips[owners, None, ::-1], np.array(self.size[::-1]) - 1 - moved, moved)

    def _resized(self, points: NDArray[np.float64], owners: NDArray[np.intp]) -> tuple[NDArray[np.float64], Any, Any]:
        """Return (N, K, 2) points as they lie before the flip, and the (N, 1, 2) corners of their resized windows."""
        # Points are (x, y), so each (row, column) pair is reversed to match.
        windows = self.windows[owners, None]
        origins = windows[..., :2][..., ::-1]
        window_sizes = windows[..., 2:][..., ::-1]
        rectangles = self.rectangles[owners, None]
        starts = rectangles[..., :2][..., ::-1]
        sizes = rectangles[..., 2:][..., ::-1]
        return (points - origins) * sizes / window_sizes + starts, starts, starts + sizes


def nearest_pixels(geometries: Sequence[Geometry], axis: int, first_lengths: Any) -> NDArray[np.int64]:
    """Return (B, n): for each row or column of the last result, the one of the first input that it shows.

    Constant padding gives -1. `first_lengths` is the first input's length along the axis: one number, or one for each
    image. The positions are rounded only once, so that errors do not add up.
    """
    input_lengths = [first_lengths, *(geometry.size[axis] for geometry in geometries[:-1])]
    positions: NDArray[np.float64] = np.arange(geometries[-1].size[axis], dtype=np.float64) + 0.5
    for geometry, lengths in zip(reversed(geometries), reversed(input_lengths), strict=True):
        positions = geometry.input_positions(axis, positions, lengths)
    return np.floor(positions).astype(np.int64)


def whole_windows(size: Size, count: int) -> NDArray[np.int64]:
    """Return (count, 4) windows that each take all of an image of this size."""
    windows = np.zeros((count, 4), np.int64)
    windows[:, 2:] = size
    return windows


def _resolve_padding(pixels: NDArray[np.int64], lengths: NDArray[np.int64], mode: str) -> NDArray[np.int64]:
    """Replace each pixel that lies outside its image by the one that the padding copies."""
    if mode == "constant":
        return np.where((pixels >= 0) & (pixels < lengths), pixels, _PADDING)
    if mode == "edge":
        return pixels.clip(0, lengths - 1)
    # The image and its mirror image alternate. "symmetric" repeats the edge pixel, and "reflect" does not.
    repeats_edge = mode == "symmetric"
    period = 2 * lengths if repeats_edge else np.maximum(2 * lengths - 2, 1)
    pixels = pixels % period
    mirrored = period - pixels - int(repeats_edge)
    return np.where(pixels < lengths, pixels, mirrored)
