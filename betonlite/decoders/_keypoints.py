"""Move keypoints with their images, hide those that leave them, and swap left and right in mirror images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._pipeline.geometry import COLUMNS, ROWS, Geometry

_EVERYWHERE = np.array([[-np.inf, -np.inf], [np.inf, np.inf]])  # These are the corners of a box.
_JUST_INSIDE = 1e-6


def checked_pairs(flip_pairs: Any) -> NDArray[np.int64]:
    """Return the user's `flip_pairs` as (P, 2) numbers of keypoints."""
    try:
        pairs = np.array(flip_pairs)
    except ValueError:  # Its items are of several lengths.
        pairs = np.array(None)
    if pairs.shape[:1] == (0,):
        return np.zeros((0, 2), np.int64)
    if pairs.shape[1:] != (2,) or pairs.dtype.kind not in "iu" or pairs.min() < 0:
        raise TypeError(f"flip_pairs must be pairs of keypoints' numbers, such as [(1, 2)], not {flip_pairs!r}.")
    if len(np.unique(pairs)) < pairs.size:
        raise ValueError(f"flip_pairs must name each keypoint at most once, not as in {flip_pairs!r}.")
    return pairs.astype(np.int64)


def follow_keypoints(
    keypoints: NDArray[np.float64],
    owners: NDArray[np.intp],
    image_sizes: NDArray[np.int64],
    geometries: Sequence[Geometry],
    flip_pairs: NDArray[np.int64] | None,
) -> NDArray[np.float64]:
    """Return (N, K, 3) keypoints as they lie on the output. One that is not shown there is all zeros.

    (N,) `owners` gives each object's image, and `image_sizes` is the (B, 2) heights and widths of the stored images.
    """
    is_shown = keypoints[..., 2] > 0
    points = np.where(is_shown[..., None], keypoints[..., :2], 0)
    is_shown &= _are_within(points, 0, image_sizes[owners, None, ::-1])
    is_mirrored = np.zeros(len(owners), bool)
    # A flip takes x to width - 1 - x, which can carry a point over the edge. So whether it is shown goes by a twin that
    # moves with the pixels. The twin starts just inside its pixel, since a flip would take an edge to the next one.
    twins = points + _JUST_INSIDE
    for geometry in geometries:
        # Each stage is checked, since a later one may pad where an earlier one has cut a keypoint off.
        twins, is_within = _move_points(twins, owners, geometry._replace(flips=None))
        is_shown &= is_within
        if geometry.flips is not None:
            twins = np.where(geometry.flips[owners, None, ::-1], np.array(geometry.size[::-1]) - twins, twins)
            # Turning an image upside down mirrors it too, and both flips together are only a rotation.
            is_mirrored ^= geometry.flips[owners, ROWS] ^ geometry.flips[owners, COLUMNS]
        points = geometry.move_points(points, owners)
    moved = np.where(is_shown[..., None], np.concatenate([points, keypoints[..., 2:]], axis=2), 0)
    if flip_pairs is not None:
        order = np.arange(keypoints.shape[1])
        order[flip_pairs] = flip_pairs[:, ::-1]
        moved[is_mirrored] = moved[is_mirrored][:, order]
    return moved


def _move_points(
    points: NDArray[np.float64], owners: NDArray[np.intp], geometry: Geometry
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Return the (N, K, 2) moved points, and whether each lies in the part of the result that shows its image."""
    moved = geometry.move_points(points, owners)
    areas = geometry.move_boxes(np.broadcast_to(_EVERYWHERE, (len(owners), 2, 2)), owners)
    return moved, _are_within(moved, areas[:, :1], areas[:, 1:])


def _are_within(points: NDArray[np.float64], starts: Any, stops: Any) -> NDArray[np.bool_]:
    is_within = (points >= starts) & (points < stops)
    are_both: NDArray[np.bool_] = is_within[..., 0] & is_within[..., 1]
    return are_both
