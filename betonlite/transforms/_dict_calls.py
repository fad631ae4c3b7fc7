"""Call a function as `image, target = fn(image, target)`, with a dict of arrays or of torchvision's tv_tensors."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from ._sample_loop import RefusedSampleError
from ._target_samples import Sample, Targets, array_under, size_of
from ._traced_labels import rows_of, traced

_VISIBILITY = "keypoint_visibility"  # torchvision's KeyPoints hold only x and y, so the third column has this key.


class ArrayCall:
    """Passes on a sample's values as they are."""

    def __init__(self, fn: Callable[..., Any], targets: Targets) -> None:
        self._fn = fn
        self._targets = targets

    def __call__(self, sample: Sample, seed: int) -> Sample:
        objects = dict(sample.objects)
        if objects:
            objects["labels"] = traced(objects["labels"])
        for target in self._targets.masks:
            if target.output in objects:
                problem = (
                    f"needs the key {target.output!r} for the objects. Give this mask's pipeline another name, with "
                    f"PipelineSpec({target.field!r}, ...)."
                )
                raise RefusedSampleError(problem, target.field)

        # The function may write to these, and only their contents can tell whether it has reordered them.
        given = {key: array_under(key, objects, self._targets.objects_field).copy() for key in objects}
        result = self._fn(sample.image, {**sample.masks, **objects})
        if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise RefusedSampleError(f"returned {type(result).__name__}. Return the image and the target's dict.")
        image, values = result
        masks = {key: value for key, value in values.items() if key in sample.masks}
        others = {key: value for key, value in values.items() if key not in sample.masks}
        return Sample(image, masks, self._without_dropped(others, given))

    def _without_dropped(self, returned: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        """If the function has picked some objects' boxes and labels, pick alike from the values that it left whole."""
        rows = rows_of(returned.get("labels"))
        if rows is None:
            return returned
        count = len(given["labels"])
        if np.array_equal(rows, np.arange(count)):
            return returned
        for key in given:
            if key in ("boxes", "labels"):
                continue
            array = array_under(key, returned, self._targets.objects_field)
            if len(rows) != count:
                is_whole = array.shape[:1] == (count,)
            else:  # The objects were only reordered, so a value's length does not tell whether it was.
                is_whole = np.array_equal(array, given[key])
                if not (is_whole or np.array_equal(array, given[key][rows])):
                    problem = (
                        f"reordered the objects and changed their {key!r}, so there is no telling which belongs to "
                        "which. Keep the objects in their order, as by sorting the indices that pick them."
                    )
                    raise RefusedSampleError(problem, self._targets.objects_field)
            if is_whole:
                returned[key] = array[rows]
        return returned


class TorchvisionCall:
    """Wraps a sample's values in the tv_tensors by which torchvision's transforms know what each one is."""

    def __init__(self, fn: Callable[..., Any], targets: Targets) -> None:
        try:
            self._tv_tensors = importlib.import_module("torchvision.tv_tensors")
        except ImportError:
            raise ValueError("tv_tensors need torchvision. Install it, or pass input='numpy'") from None
        self._call = ArrayCall(fn, targets)
        self._field = targets.objects_field

    def __call__(self, sample: Sample, seed: int) -> Sample:
        image, masks, objects = self._call(self._wrapped(sample), seed)
        height, width = size_of(image)
        for key in ("boxes", "keypoints"):
            canvas_height, canvas_width = getattr(objects.get(key), "canvas_size", (height, width))
            if (canvas_height, canvas_width) != (height, width):
                problem = (
                    f"returned {key!r} for a canvas of {canvas_width}x{canvas_height}, with an image of "
                    f"{width}x{height}. Transform the image and the target in one call."
                )
                raise RefusedSampleError(problem, self._field)
        box_format = getattr(objects.get("boxes"), "format", self._tv_tensors.BoundingBoxFormat.XYXY)
        if box_format is not self._tv_tensors.BoundingBoxFormat.XYXY:
            problem = f"returned boxes as {box_format.name}, but a loader's are XYXY. Convert them in a later stage."
            raise RefusedSampleError(problem, self._field)
        if "keypoints" in sample.objects:
            objects["keypoints"] = self._joined_keypoints(objects)
            del objects[_VISIBILITY]
        return Sample(image.as_subclass(torch.Tensor) if torch.is_tensor(image) else image, masks, objects)

    def _wrapped(self, sample: Sample) -> Sample:
        tv_tensors = self._tv_tensors
        size = size_of(sample.image)
        image = tv_tensors.Image(sample.image) if torch.is_tensor(sample.image) else sample.image
        masks = {output: tv_tensors.Mask(torch.from_numpy(mask)) for output, mask in sample.masks.items()}
        objects = {key: torch.from_numpy(value) for key, value in sample.objects.items()}
        if "boxes" in objects:
            objects["boxes"] = tv_tensors.BoundingBoxes(objects["boxes"], format="XYXY", canvas_size=size)
        if "masks" in objects:
            objects["masks"] = tv_tensors.Mask(objects["masks"])
        if "keypoints" in objects:
            if not hasattr(tv_tensors, "KeyPoints"):
                raise RefusedSampleError("needs torchvision 0.23 or later for keypoints.", self._field)
            keypoints = objects["keypoints"]
            objects["keypoints"] = tv_tensors.KeyPoints(keypoints[..., :2].contiguous(), canvas_size=size)
            objects[_VISIBILITY] = keypoints[..., 2]
        return Sample(image, masks, objects)

    def _joined_keypoints(self, objects: dict[str, Any]) -> Any:
        points = array_under("keypoints", objects, self._field)
        visibility = array_under(_VISIBILITY, objects, self._field)
        if points.shape != (*visibility.shape, 2):
            problem = (
                f"returned 'keypoints' of shape {points.shape}, but {_VISIBILITY!r} of shape {visibility.shape}. "
                "To drop objects, index 'boxes' and 'labels' alike, and leave the labels as they are otherwise."
            )
            raise RefusedSampleError(problem, self._field)
        return np.concatenate([points, visibility[..., None]], axis=-1)
