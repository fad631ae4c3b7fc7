"""What a pipeline has done to each image, in the form in which a user gets it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .geometry import Geometry


class ImageGeometry(NamedTuple):
    """Where each original image lies in a batch's image. The parts are arrays or tensors, and y comes before x.

    The original was mirrored if `flip` says so, multiplied by `scale`, and laid down with its top left at `offset`.

    Attributes:
        original_size: (B, 2) int64: the original's height and width.
        scale: (B, 2) float32: the output's pixels for each of the original's.
        offset: (B, 2) float32: the top and left. They are above 0 after padding, and below 0 after a crop.
        flip: (B, 2) bool: whether it was turned upside down, and whether it was mirrored.
        area: (B, 4) int64: the top, left, height and width of the part of the output that is no padding.
    """

    original_size: Any
    scale: Any
    offset: Any
    flip: Any
    area: Any

    def to_original(self, boxes: Any, sample: int | None = None) -> Any:
        """Return XYXY boxes in the original's pixels, clipped to it, as float32 of the same kind, shape and device.

        Args:
            boxes: (N, 4) boxes on the batch's image number `sample`, or (B, N, 4) on all its images.
            sample: That number. Leave it out for (B, N, 4).
        """
        given = torch.as_tensor(boxes).float()
        chosen = slice(None) if sample is None else sample
        # Each part becomes (..., 1, 1, 2) of x and y, to match (..., N, 2, 2) corners.
        size, scale, offset, flip = (
            torch.as_tensor(part, device=given.device)[chosen].flip(-1)[..., None, None, :] for part in self[:4]
        )
        if given.shape[-1:] != (4,) or given.ndim != size.ndim - 1 or given.shape[:-2] != size.shape[:-3]:
            raise ValueError(
                f"boxes has the shape {tuple(given.shape)}. Give (N, 4) and the number of their sample in the batch, "
                "or (B, N, 4) for all its samples."
            )
        corners = (given.reshape(*given.shape[:-1], 2, 2) - offset) / scale
        corners = torch.where(flip, size - corners.flip(-2), corners)
        result = torch.minimum(corners.clamp(min=0), size).flatten(-2)
        return result if isinstance(boxes, torch.Tensor) else result.numpy()

    def unpad(self, batch: Any, *, channels_last: bool = False) -> list[Any]:
        """Return a view of each sample's `area`.

        Args:
            batch: Images as `ToTorchImage` yields them, or masks. A sample ends with its rows and columns.
            channels_last: Whether the samples are (H, W, C) instead, as a decoder yields them.
        """
        views = []
        for sample, (top, left, height, width) in zip(batch, self.area.tolist(), strict=True):
            rows, columns = slice(top, top + height), slice(left, left + width)
            views.append(sample[rows, columns] if channels_last else sample[..., rows, columns])
            if tuple(views[-1].shape[:2] if channels_last else views[-1].shape[-2:]) != (height, width):
                raise ValueError(
                    f"A sample of shape {tuple(sample.shape)} has no area of {width}x{height} at ({left}, {top}). "
                    f"If its channels are {'not ' * channels_last}last, pass channels_last={not channels_last}."
                )
        return views


def summarise(
    geometries: Sequence[Geometry], stored_sizes: NDArray[np.int64], original_sizes: NDArray[np.int64]
) -> ImageGeometry:
    """Combine what a decoder and then each stage did to images that are stored at (B, 2) `stored_sizes`."""
    # These follow the two edges of the image, and those of the part that is still shown, along each axis.
    starts = np.zeros(stored_sizes.shape)
    stops = stored_sizes.astype(np.float64)
    edges = np.stack([starts, stops, starts, stops])
    flips = np.zeros(stored_sizes.shape, bool)
    for geometry in geometries:
        rectangles = geometry.rectangles
        edges = (edges - geometry.windows[:, :2]) * rectangles[:, 2:] / geometry.windows[:, 2:] + rectangles[:, :2]
        edges[2:] = edges[2:].clip(0, geometry.size)
        if geometry.flips is not None:
            edges = np.where(geometry.flips, geometry.size - edges[[1, 0, 3, 2]], edges)
            flips ^= geometry.flips
    starts, stops, shown_starts, shown_stops = edges
    shown_starts, shown_stops = np.rint(shown_starts), np.rint(shown_stops)
    area = np.concatenate([shown_starts, shown_stops - shown_starts], axis=1).astype(np.int64)
    scale = ((stops - starts) / original_sizes).astype(np.float32)
    return ImageGeometry(original_sizes, scale, starts.astype(np.float32), flips, area)
