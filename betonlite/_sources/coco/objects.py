"""Check an image's annotations and make its instances. The writer's workers do this, once the image's size is known."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._util.text import counted
from ...fields import InstancesField
from ...fields._orientation import turned_size
from ...fields._targets import WithImageChange
from ..turned_images import check_frame_is_known, from_upright
from .document import Id, as_id
from .segmentations import Runs, box_around, flat_numbers, runs_of

_CROWD_FLAGS = (0, 1, "0", "1", None)
_VISIBILITIES = {0, 1, 2}
_LARGEST_NUMBER = float(np.finfo(np.float32).max) ** 0.5 / 2  # The area of a box of such sides still fits a float32.


@dataclass(frozen=True)
class PackedObjects:
    """The annotations of one image, unchecked."""

    image: str  # This names the image's file and its id, for errors.
    size: tuple[int, int] | None  # These are the height and width that the JSON gives, if it does.
    annotations: tuple[bytes, ...] = field(repr=False)  # Each is a pickled dict.

    def __str__(self) -> str:
        return counted(len(self.annotations), "object")


class Reading(NamedTuple):
    """How the annotations of a whole file are read.

    Attributes:
        labels: The label of each category id.
        keypoint_counts: How many keypoints each category names, if it names any.
        num_keypoints: How many keypoints every object is stored with. An object that has fewer gets unlabelled ones.
        with_masks: Whether every object is stored with a mask.
        is_drawn_upright: Whether the user has said that the annotations lie on the upright images.
    """

    labels: Mapping[Id, int]
    keypoint_counts: Mapping[Id, int]
    num_keypoints: int
    with_masks: bool
    is_drawn_upright: bool


class _Object(NamedTuple):
    box: list[float]  # This is XYWH.
    label: int
    is_crowd: int
    area: float
    runs: Runs | None
    keypoints: NDArray[np.float64]  # This is (K, 3).


class CocoObjectsField(InstancesField):
    """Stores `PackedObjects` as instances. The file has a plain InstancesField."""

    def __init__(self, reading: Reading) -> None:
        super().__init__("XYWH")
        self.reading = reading

    def _encode(self, value: Any, chance: float) -> bytes:
        packed, change = value
        size = turned_size(change.given_size, change.orientation)
        try:
            _check_size(packed.size, size, change.given_size)
            if packed.annotations:
                check_frame_is_known("its annotations", packed.size, change, self.reading.is_drawn_upright)
        except ValueError as error:
            raise ValueError(f"{packed.image}: {error}") from None

        objects = []
        for number, pickled in enumerate(packed.annotations, start=1):
            entry = pickle.loads(pickled)
            try:
                objects.append(_read_object(entry, size, self.reading))
            except ValueError as error:
                name = f"annotation id {entry['id']!r}" if "id" in entry else f"its annotation number {number}"
                remedy = "Correct that, or pass --on-error skip to leave out the image"
                raise ValueError(f"{packed.image}, {name}: {error}. {remedy}") from None
        return super()._encode(WithImageChange(_instances(objects, size, self.reading), from_upright(change)), chance)


def _check_size(listed: tuple[int, int] | None, upright: tuple[int, int], unturned: tuple[int, int]) -> None:
    if listed is None or listed == upright:
        return
    if listed == unturned:
        # Turning the objects too would suit training, but predictions would no longer match the JSON.
        advice = "It is turned upright by its EXIF orientation, which the JSON ignores. Pass --no-exif-orientation"
    elif listed == upright[::-1]:
        advice = "If the annotations were drawn on it turned, turn the file, or leave out any --no-exif-orientation"
    else:
        advice = "Give the images that were annotated, at their own size, or correct the JSON"
    raise ValueError(f"the JSON says {listed[1]}x{listed[0]}, but the image is {upright[1]}x{upright[0]}. {advice}")


def _read_object(entry: dict[str, Any], size: tuple[int, int], reading: Reading) -> _Object:
    category_id = as_id(entry.get("category_id"))
    if category_id is None or category_id not in reading.labels:
        raise ValueError(f"its category_id, {entry.get('category_id')!r:.40}, is not among the file's categories")
    if entry.get("iscrowd") not in _CROWD_FLAGS:
        raise ValueError(f"its iscrowd must be 0 or 1, not {entry['iscrowd']!r:.40}")

    runs = None
    if reading.with_masks or not entry.get("bbox"):
        runs = runs_of(entry.get("segmentation"), *size)
    box = _box_of(entry.get("bbox"), runs, size)
    keypoints = _keypoints_of(entry.get("keypoints"), reading.keypoint_counts.get(category_id), reading.num_keypoints)
    area = _area_of(entry.get("area"), box, runs)
    return _Object(box, reading.labels[category_id], int(entry.get("iscrowd") or 0), area, runs, keypoints)


def _box_of(given: Any, runs: Runs | None, size: tuple[int, int]) -> list[float]:
    """Return an XYWH box. One that has no area or overhangs the image is kept, since COCO itself has those."""
    height, width = size
    if not given:
        around_mask = None if runs is None else box_around(runs, height)
        if around_mask is None:
            raise ValueError("it has no bbox, nor a segmentation to take one from")
        return around_mask
    box: list[float] = flat_numbers(given, "its bbox").tolist()
    if len(box) != 4 or min(box[2:]) < 0 or max(box) > _LARGEST_NUMBER:
        raise ValueError(f"its bbox, {given!r:.80}, is not a left, a top, a width and a height")
    left, top, box_width, box_height = box
    if left > width or top > height or left + box_width < 0 or top + box_height < 0:
        raise ValueError(f"its bbox, {given!r:.80}, lies wholly outside the image of {width}x{height}")
    return box


def _area_of(given: Any, box: list[float], runs: Runs | None) -> float:
    if given is None:
        mask_area = 0 if runs is None else int(runs[1::2].sum())
        return mask_area or box[2] * box[3]
    try:
        area = float(given)
    except (TypeError, ValueError, OverflowError):
        area = np.nan
    if not 0 <= area <= _LARGEST_NUMBER**2:
        raise ValueError(f"its area must be a number of pixels, not {given!r:.40}")
    return area


def _keypoints_of(given: Any, num_named: int | None, num_stored: int) -> NDArray[np.float64]:
    keypoints = np.zeros((num_stored, 3))
    if not given:
        return keypoints
    numbers = flat_numbers(given, "its keypoints")
    if len(numbers) % 3 or num_named not in (None, len(numbers) // 3):
        each = "each point" if num_named is None else f"each of the {num_named} that its category names"
        raise ValueError(f"its keypoints have {len(numbers)} numbers, not an x, a y and a visibility for {each}")
    if unknown := set(numbers[2::3].tolist()) - _VISIBILITIES:
        raise ValueError(f"a keypoint's visibility must be 0, 1 or 2, not {min(unknown):g}")
    if np.abs(numbers).max() > _LARGEST_NUMBER:
        raise ValueError(f"a keypoint is {np.abs(numbers).max():g} pixels out, far from the image")
    keypoints[: len(numbers) // 3] = numbers.reshape(-1, 3)
    return keypoints


def _instances(objects: list[_Object], size: tuple[int, int], reading: Reading) -> dict[str, Any]:
    """Return the value of an InstancesField. It has the same keys and dtypes whether or not there are objects."""
    instances: dict[str, Any] = {
        "boxes": np.array([item.box for item in objects], np.float64).reshape(-1, 4),
        "labels": np.array([item.label for item in objects], np.int64),
    }
    if reading.with_masks:
        instances["masks"] = [{"size": list(size), "counts": item.runs} for item in objects]
    if reading.num_keypoints:
        instances["keypoints"] = np.array([item.keypoints for item in objects]).reshape(-1, reading.num_keypoints, 3)
    instances["iscrowd"] = np.array([item.is_crowd for item in objects], np.int64)
    instances["area"] = np.array([item.area for item in objects], np.float32)
    return instances
