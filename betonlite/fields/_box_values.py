"""Read boxes in any of the forms that a `BoxesField` takes, and move their corners with their image."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._format.encoded_chunk import ImageChange
from .._util.lossless import as_array, convert
from ._orientation import TURNS

BOX_FORMATS = ("XYXY", "XYWH", "CXCYWH")


class GivenBoxes(NamedTuple):
    """The N boxes of one sample, still in the format that the user gave them in."""

    coordinates: NDArray[np.float64]  # (N, 4)
    labels: NDArray[np.int64]  # (N,)
    format: str  # One of BOX_FORMATS.


def checked_format(format: Any) -> str:
    """Return one of BOX_FORMATS. torchvision's BoundingBoxFormat is taken by its name."""
    name = str(getattr(format, "name", format)).upper()
    if name not in BOX_FORMATS:
        raise ValueError(f"format must be one of {', '.join(BOX_FORMATS)}, not {format!r}.")
    return name


def parse_boxes(value: Any, default_format: str) -> GivenBoxes:
    """Take apart a dict, a pair, or an (N, 4) or (N, 5) array. torchvision's BoundingBoxes bring their own format."""
    labels = None
    if isinstance(value, Mapping):
        if "boxes" not in value or not set(value) <= {"boxes", "labels"}:
            raise ValueError(
                f"expected the keys 'boxes' and 'labels', got {list(value)}. Use InstancesField, or give the others "
                "their own fields"
            )
        labels = value.get("labels")
        value = value["boxes"]
    elif isinstance(value, tuple) and len(value) == 2:
        is_two_boxes = as_array(value[0]).shape in ((4,), (5,))
        if not is_two_boxes:
            value, labels = value

    torchvision_format = getattr(value, "format", None)
    format = getattr(torchvision_format, "name", default_format)
    if format not in BOX_FORMATS:
        raise ValueError(f"boxes must be in one of {', '.join(BOX_FORMATS)}, not in {format}. Use RaggedField")

    boxes = as_array(value)
    if len(np.atleast_1d(boxes)) == 0:
        boxes = np.zeros((0, 4))
    if labels is None and boxes.shape[1:] == (5,):
        labels = boxes[:, 4]
        boxes = boxes[:, :4]
    labels = np.zeros(boxes.shape[:1], np.int64) if labels is None else as_array(labels)
    if boxes.shape[1:] != (4,) or labels.shape != boxes.shape[:1]:
        raise ValueError(
            f"expected boxes of shape (N, 4) and labels of shape (N,), got {boxes.shape} and {labels.shape}"
        )
    return GivenBoxes(convert(boxes, np.dtype(np.float64)), convert(labels, np.dtype(np.int64)), format)


def corners_of(boxes: GivenBoxes, noun: str = "box") -> NDArray[np.float64]:
    """Return the (N, 2, 2) corners of the boxes: (left, top), then (right, bottom).

    This raises ValueError for a box that is not finite, or whose width or height is negative. It calls that a `noun`.
    """
    first_pair = boxes.coordinates[:, :2]
    second_pair = boxes.coordinates[:, 2:]
    if boxes.format == "XYXY":
        top_left = first_pair
        bottom_right = second_pair
    else:  # The second pair is a width and a height.
        top_left = (first_pair - second_pair / 2) if boxes.format == "CXCYWH" else first_pair
        bottom_right = top_left + second_pair
    corners = np.stack([top_left, bottom_right], axis=1)

    is_finite = np.isfinite(corners).all(axis=(1, 2))
    is_ordered = (top_left <= bottom_right).all(axis=1)
    is_bad = ~(is_finite & is_ordered)
    if is_bad.any():
        first_bad = is_bad.argmax()
        raise ValueError(
            f"{noun} {first_bad}, {boxes.coordinates[first_bad].tolist()}, is no finite {boxes.format} box. "
            "Mend it, or give the field another format"
        )
    return corners


def move_corners(corners: NDArray[np.float64], change: ImageChange) -> NDArray[np.float64]:
    """Return (N, 2, 2) corners, turned and shrunk as their image was."""
    turn = TURNS[change.orientation]
    # Sizes are (height, width), so they are reversed to match the corners' (x, y).
    extent = np.array(change.given_size[::-1])
    stored_extent = np.array(change.stored_size[::-1])
    if turn.transposes:
        corners = corners[..., ::-1]
        extent = extent[::-1]
    # Along an axis that is flipped, the two corners also trade places.
    flipped = extent - corners[:, ::-1]
    moved: NDArray[np.float64] = np.where([turn.flips_columns, turn.flips_rows], flipped, corners)
    moved *= stored_extent / extent
    return moved
