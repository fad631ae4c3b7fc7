"""Call an albumentations transform with `image=`, `mask=`, `masks=`, `bboxes=` and `keypoints=`.

albumentations drops boxes and keypoints each on their own, and no mask. It carries further columns along, though. So
each box and keypoint is given its number as a last column, which says afterwards what is left.
"""

from __future__ import annotations

import copy
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._pipeline.geometry import Size
from ._sample_loop import RefusedSampleError, seed_albumentation
from ._target_samples import Sample, Targets, are_shown, array_under, as_dtype, size_of


class AlbumentationsCall:
    """Several threads may call it at once. A transform keeps its generators in itself, so each thread has a copy."""

    def __init__(self, transform: Any, targets: Targets) -> None:
        self._transform = transform
        self._targets = targets
        self._per_thread = threading.local()
        self._mask_keys = [f"mask_{number}" if number else "mask" for number in range(len(targets.masks))]
        processors = getattr(transform, "processors", {})
        self._box_params: Any = getattr(processors.get("bboxes"), "params", None)
        self._keypoint_params: Any = getattr(processors.get("keypoints"), "params", None)
        if targets.objects is not None and self._box_params is None:
            raise ValueError(
                f"to move {targets.objects.output!r}, albumentations needs a Compose with "
                "bbox_params=BboxParams('pascal_voc')"
            )

    def __call__(self, sample: Sample, seed: int) -> Sample:
        arguments = {"image": sample.image, **dict(zip(self._mask_keys, sample.masks.values(), strict=True))}
        if sample.objects:
            arguments |= self._object_arguments(sample.objects, size_of(sample.image))
        result = self._seeded_copy(seed)(**arguments)

        masks = {}
        for key, target in zip(self._mask_keys, self._targets.masks, strict=True):
            # OpenCV changes some dtypes, and only in the samples to which a transform happens to be applied.
            mask = array_under(key, result, target.field)
            masks[target.output] = as_dtype(key, mask, sample.masks[target.output].dtype, target.field)
        objects = self._objects_in(result, sample.objects) if sample.objects else {}
        return Sample(result["image"], masks, objects)

    def _seeded_copy(self, seed: int) -> Any:
        if not hasattr(self._per_thread, "transform"):
            self._per_thread.transform = copy.deepcopy(self._transform)
            self._per_thread.transform.add_targets(dict.fromkeys(self._mask_keys[1:], "mask"))
        transform = self._per_thread.transform
        seed_albumentation(transform, seed)
        return transform

    def _object_arguments(self, objects: dict[str, Any], size: Size) -> dict[str, Any]:
        labels = objects["labels"]
        boxes = _from_corners(objects["boxes"], self._box_params.format, size)
        # Transforms that choose boxes by their label look for it in the fifth column.
        arguments = {"bboxes": np.column_stack([boxes, labels, np.arange(len(labels))]).astype(np.float32)}
        arguments |= dict.fromkeys(self._box_params.label_fields or (), labels)
        if "masks" in objects and len(labels):  # albumentations cannot transform an empty array of masks.
            arguments["masks"] = objects["masks"]
        if "keypoints" in objects:
            if self._keypoint_params is None or self._keypoint_params.format != "xy":
                problem = "needs keypoint_params=KeypointParams('xy') in its Compose, to move the keypoints."
                raise RefusedSampleError(problem, self._targets.objects_field)
            keypoints = objects["keypoints"]
            numbers = np.flatnonzero(are_shown(keypoints, size))
            points = keypoints.reshape(-1, 3)[numbers, :2].clip(min=0)  # albumentations refuses any below 0.
            arguments["keypoints"] = np.column_stack([points, numbers]).astype(np.float32)
            arguments |= dict.fromkeys(self._keypoint_params.label_fields or (), numbers % keypoints.shape[1])
        return arguments

    def _objects_in(self, result: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        field = self._targets.objects_field
        boxes, rows = self._numbered(result, "bboxes", columns=5)
        moved = dict(given)
        if "masks" in given and len(rows):
            self._check_no_copies(rows)
            moved["masks"] = array_under("masks", result, field)
        if "keypoints" in given:
            points, numbers = self._numbered(result, "keypoints", columns=2)
            self._check_no_copies(rows)
            self._check_no_copies(numbers)
            keypoints = np.zeros((given["keypoints"].size // 3, 3), np.float32)
            keypoints[numbers, :2] = points
            keypoints[numbers, 2] = given["keypoints"].reshape(-1, 3)[numbers, 2]
            moved["keypoints"] = keypoints.reshape(given["keypoints"].shape)
        objects = {key: value[rows] for key, value in moved.items()}
        objects["boxes"] = _to_corners(boxes[:, :4], self._box_params.format, size_of(result["image"]))
        return objects

    def _numbered(self, result: dict[str, Any], key: str, columns: int) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """Split the boxes or keypoints that came back into (M, columns) values and their (M,) numbers."""
        array = array_under(key, result, self._targets.objects_field)
        if not array.size:
            array = np.zeros((0, columns + 1), np.float32)
        if array.shape[1:] != (columns + 1,):
            problem = (
                f"returned {key!r} of shape {array.shape}. A transform must keep all the columns that it is given."
            )
            raise RefusedSampleError(problem, self._targets.objects_field)
        return array[:, :columns], array[:, columns].astype(np.int64)

    def _check_no_copies(self, numbers: NDArray[np.int64]) -> None:
        if len(np.unique(numbers)) < len(numbers):
            problem = (
                "made several objects of one, whose masks and keypoints cannot be told apart. If it pads by "
                "reflection, use border_mode=cv2.BORDER_CONSTANT."
            )
            raise RefusedSampleError(problem, self._targets.objects_field)


def _from_corners(boxes: NDArray[Any], format: str, size: Size) -> NDArray[Any]:
    """Convert (N, 4) XYXY boxes in pixels to one of albumentations' formats."""
    starts, stops = np.hsplit(boxes.astype(np.float64), 2)
    if format == "coco":
        boxes = np.hstack([starts, stops - starts])
    elif format == "yolo":
        boxes = np.hstack([(starts + stops) / 2, stops - starts])
    scaled: NDArray[Any] = boxes / _unit_of(format, size)
    return scaled


def _to_corners(boxes: NDArray[Any], format: str, size: Size) -> NDArray[Any]:
    first, second = np.hsplit(boxes * _unit_of(format, size), 2)
    if format == "coco":
        return np.hstack([first, first + second])
    if format == "yolo":
        return np.hstack([first - second / 2, first + second / 2])
    return np.hstack([first, second])


def _unit_of(format: str, size: Size) -> NDArray[np.float64]:
    """Return (4,): how many pixels a 1 stands for in each column of a box."""
    height, width = size
    return np.array([width, height] * 2, np.float64) if format in ("yolo", "albumentations") else np.ones(4)
