"""The field for the objects in an image, each with a box, a label, and perhaps a mask, keypoints and further values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._format.encoded_chunk import ImageChange
from .._format.instances import OWN_KEYS, pack_instances
from .._format.schema import FieldSchema, Kind, is_mask_dtype
from .._util.lossless import as_array, convert
from ._box_values import BOX_FORMATS, GivenBoxes, checked_format, corners_of, move_corners
from ._instance_masks import boxes_around, move_masks, parse_masks
from ._orientation import TURNS, turned_size
from ._targets import TargetField

_UNKNOWN_SIZE = (0, 0)


class InstancesField(TargetField):
    """A field for the objects in an image. What belongs to one object stays together, also when a crop drops it.

    A value is a dict for N objects, where N may be 0. Its arrays may be lists, tensors or torchvision's tv_tensors.

    - "boxes" is (N, 4), in pixels. If it is missing, each box is the smallest that holds the object's mask.
    - "labels" is (N,) integers. If it is missing, they are 0.
    - "masks" is optional. It is (N, H, W) of 0 and 1, or a list of N masks. Each of those is an (H, W) array, or COCO's
      uncompressed RLE: a dict of "size" and "counts". Masks have their image's size, and may overlap.
    - "keypoints" is optional. It is (N, K, 3): x, y and a visibility, which is 0 for a keypoint that is missing. Given
      (N, K, 2), each has visibility 1.
    - Any other key, such as "iscrowd" or "area", holds numbers of shape (N, ...). They keep their dtype and values.

    The writer turns and shrinks boxes, masks and keypoints as it does their image. In a file with no image field, they
    are stored as given. `InstancesDecoder` reads them.

    Args:
        format: What the four numbers of a given box are, as for `BoxesField`. They always come back as XYXY.
        image: The name of the image field that the objects lie on. It is needed only if the file has several.
        exif_orientation: Whether the objects lie on the pixels that `PIL.Image.open` shows, and so must be turned when
            the image is turned upright. Pass False if they were drawn on the upright image.
    """

    _kind = Kind.INSTANCES
    _decoder_name = "InstancesDecoder"

    def __init__(self, format: Any = "XYXY", *, image: str | None = None, exif_orientation: bool = True) -> None:
        super().__init__(image, exif_orientation)
        self.format = checked_format(format)

    def _own_schema(self, name: str) -> FieldSchema:
        return FieldSchema(name, self._kind, image=self.image or "")

    @classmethod
    def _from_schema(cls, schema: FieldSchema) -> InstancesField:
        return cls(image=schema.image or None)

    def _encode(self, value: Any, chance: float) -> bytes:
        value, change = self._value_and_change(value)
        _check_keys(value)
        masks, size = parse_masks(value["masks"]) if "masks" in value else (None, None)
        if "boxes" in value:
            corners = _parse_corners(value["boxes"], self.format)
        else:
            corners = boxes_around(masks or []).reshape(-1, 2, 2)
        count = len(corners)
        if masks is not None and len(masks) != count:
            raise ValueError(f"there are {count} boxes, but {len(masks)} masks. Give one for each object")
        values = {"labels": _parse_labels(value.get("labels", np.zeros(count)), count)}
        if "keypoints" in value:
            values["keypoints"] = _parse_keypoints(value["keypoints"], count)
        values |= {key: _per_object(key, further, count) for key, further in value.items() if key not in OWN_KEYS}

        if change is not None:
            corners = move_corners(corners, change)
            if masks and size:
                self._check_fits_image("the mask of object 0", size, change.given_size)
                masks = move_masks(masks, change)
            if "keypoints" in values:
                values["keypoints"] = _move_keypoints(values["keypoints"], change)
            size = change.stored_size
        return pack_instances({"boxes": corners.reshape(-1, 4), **values}, masks, size or _UNKNOWN_SIZE)


def _check_keys(value: Any) -> None:
    if not isinstance(value, Mapping):
        raise TypeError(f"expected a dict with keys such as 'boxes', 'labels' and 'masks', not {type(value).__name__}")
    if value and "boxes" not in value and "masks" not in value:
        raise ValueError(f"expected the key 'boxes' or 'masks', got {list(value)}")
    for key in value:
        if not (isinstance(key, str) and key):
            raise TypeError(f"each key must be text that is not empty, not {key!r}")


def _as_numbers(key: str, value: Any) -> NDArray[Any]:
    """Return one key's value as an array. If it is a list, an error names the first object that does not fit in."""
    try:
        numbers = as_array(value)
        if is_mask_dtype(numbers.dtype):
            return numbers
    except ValueError:  # NumPy refuses items of several shapes.
        if not isinstance(value, list | tuple):
            raise
    for number, item in enumerate(value if isinstance(value, list | tuple) else ()):
        if not is_mask_dtype(np.asarray(item).dtype):
            raise TypeError(f"object {number}: {key!r} must be numbers of up to 64 bits, not {item!r:.60}")
        if np.shape(item) != np.shape(value[0]):
            raise ValueError(
                f"object {number}: {key!r} has the shape {np.shape(item)}, but that of object 0 is {np.shape(value[0])}"
            )
    raise TypeError(f"{key!r} must be numbers for each object, not {value!r:.60}. Give other values their own fields")


def _per_object(key: str, value: Any, count: int) -> NDArray[Any]:
    numbers = _as_numbers(key, value)
    if numbers.shape[:1] != (count,):
        raise ValueError(
            f"there are {count} objects, but {key!r} has the shape {numbers.shape}. Give it an item for each object, "
            "or a field of its own if it describes the whole image"
        )
    return numbers


def _parse_corners(value: Any, default_format: str) -> NDArray[np.float64]:
    """Return (N, 2, 2) corners. torchvision's BoundingBoxes bring their own format."""
    format = getattr(getattr(value, "format", None), "name", default_format)
    if format not in BOX_FORMATS:
        raise ValueError(f"boxes must be in one of {', '.join(BOX_FORMATS)}, not in {format}")
    boxes = _as_numbers("boxes", value)
    if boxes.shape[:1] == (0,):
        boxes = np.zeros((0, 4))
    if boxes.shape[1:] != (4,):
        raise ValueError(f"expected 'boxes' of shape (N, 4), got {boxes.shape}")
    given = GivenBoxes(convert(boxes, np.dtype(np.float64)), np.zeros(len(boxes), np.int64), format)
    return corners_of(given, "the box of object")


def _parse_labels(value: Any, count: int) -> NDArray[Any]:
    labels = _per_object("labels", value, count)
    if labels.ndim != 1:
        raise ValueError(f"expected 'labels' of shape (N,), got {labels.shape}")
    with np.errstate(invalid="ignore"):
        is_changed = labels.astype(np.int64) != labels
    if is_changed.any():
        raise ValueError(f"object {is_changed.argmax()}: its label, {labels[is_changed][0]}, is no 64-bit integer")
    return convert(labels, np.dtype(np.int64))


def _parse_keypoints(value: Any, count: int) -> NDArray[np.float64]:
    """Return (N, K, 3). An empty list does not tell K, which is then 0."""
    keypoints = convert(_per_object("keypoints", value, count), np.dtype(np.float64))
    if not count and keypoints.ndim != 3:
        return np.zeros((0, 0, 3))
    if keypoints.ndim != 3 or keypoints.shape[2] not in (2, 3):
        raise ValueError(f"expected 'keypoints' of shape (N, K, 3), for x, y and visibility, got {keypoints.shape}")
    if keypoints.shape[2] == 2:
        keypoints = np.concatenate([keypoints, np.ones_like(keypoints[..., :1])], axis=2)
    visibility = keypoints[..., 2]
    is_good = (visibility == 0) | ((visibility > 0) & np.isfinite(keypoints).all(axis=2))
    if not is_good.all():
        number, keypoint = np.argwhere(~is_good)[0]
        raise ValueError(
            f"object {number}: keypoint {keypoint}, {keypoints[number, keypoint].tolist()}, must be a finite x and y, "
            "and a visibility of 0 or more. Give a missing keypoint the visibility 0"
        )
    return keypoints


def _move_keypoints(keypoints: NDArray[np.float64], change: ImageChange) -> NDArray[np.float64]:
    """Return (N, K, 3) keypoints, turned and shrunk as their image was. Missing ones stay as they are."""
    turn = TURNS[change.orientation]
    is_visible = keypoints[..., 2] > 0
    is_mirrored = turn.transposes ^ turn.flips_rows ^ turn.flips_columns
    if is_mirrored and is_visible.any():
        raise ValueError(
            f"object {is_visible.any(axis=1).argmax()} has keypoints, and the image's EXIF orientation, "
            f"{change.orientation}, mirrors it, which would swap left and right. If they were drawn on the upright "
            "image, give this field exif_orientation=False. If not, give that to the image's field"
        )
    points = keypoints[is_visible][:, :2]
    if turn.transposes:
        points = points[:, ::-1]
    # Sizes are (height, width), so they are reversed to match. As in torchvision, a flip takes x to width - 1 - x.
    extent = np.array(turned_size(change.given_size, change.orientation)[::-1])
    points = np.where([turn.flips_columns, turn.flips_rows], extent - 1 - points, points)
    moved = keypoints.copy()
    moved[is_visible, :2] = points * (change.stored_size[::-1] / extent)
    return moved
