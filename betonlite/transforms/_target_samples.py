"""One image with its targets, and the checks that they fit together before and after a user's function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from .._pipeline.geometry import Size
from .._pipeline.hand_over import Target
from .._util.lossless import NUMERIC_KINDS, as_array, convert
from ._sample_loop import RefusedSampleError

_CHANNEL_COUNTS = (1, 3, 4)


class Sample(NamedTuple):
    """An image with its targets.

    Attributes:
        masks: Each (H, W) mask by its output's name.
        objects: "boxes", "labels" and any other values that have a row for each object. It is empty without those.
    """

    image: Any
    masks: dict[str, Any]
    objects: dict[str, Any]


class Targets(NamedTuple):
    """The outputs that a user's function is given."""

    masks: tuple[Target, ...]
    objects: Target | None

    @classmethod
    def of(cls, targets: Sequence[Target]) -> Targets:
        """Sort the targets by kind, or raise ValueError if one call cannot take them."""
        if not targets:
            raise ValueError(
                "no masks, boxes or instances follow its pipeline. Load some, without follows=False, or use PerSample"
            )
        objects = [target for target in targets if not target.is_mask]
        if len(objects) > 1:
            raise ValueError(
                f"a transform takes one set of boxes, but {[target.output for target in objects]} all follow its "
                "pipeline. Drop all but one with a pipeline of None"
            )
        return cls(tuple(target for target in targets if target.is_mask), objects[0] if objects else None)

    @property
    def objects_field(self) -> str | None:
        return None if self.objects is None else self.objects.field


def size_of(image: Any) -> Size:
    """Return an image's (height, width). Where its shape does not tell, a tensor has its channels first."""
    if isinstance(image, Image.Image):
        return image.height, image.width
    if not isinstance(image, np.ndarray | torch.Tensor) or image.ndim not in (2, 3):
        raise RefusedSampleError(f"returned {_described(image)} as the image. Return a Pillow image, array or tensor.")
    shape = tuple(image.shape)
    may_be_first, may_be_last = shape[0] in _CHANNEL_COUNTS, shape[-1] in _CHANNEL_COUNTS
    are_channels_first = may_be_first if may_be_first != may_be_last else isinstance(image, torch.Tensor)
    height, width = shape[-2:] if are_channels_first else shape[:2]
    return height, width


def checked_input(sample: Sample, targets: Targets) -> Sample:
    """Return a sample that a function can take, or raise. No decoder has held stored masks against their image."""
    height, width = size_of(sample.image)
    objects = dict(sample.objects)
    masks = [(target.field, sample.masks[target.output]) for target in targets.masks]
    if targets.objects is not None:
        if not {"boxes", "labels"} <= objects.keys():
            problem = "needs 'boxes' and 'labels' to tell which objects are left. Add them to the decoder's `keys`."
            raise RefusedSampleError(problem, targets.objects.field)
        if len(objects.get("masks", ())):
            masks.append((targets.objects.field, objects["masks"][0]))
        elif "masks" in objects:  # Where there are no objects, no size may have been stored.
            objects["masks"] = np.zeros((0, height, width), objects["masks"].dtype)
    for field, mask in masks:
        if mask.shape != (height, width):
            problem = (
                f"cannot take a mask of {mask.shape[1]}x{mask.shape[0]} with an image of {width}x{height}. "
                "Write the two together, so that they are turned and shrunk alike."
            )
            raise RefusedSampleError(problem, field)
    return sample._replace(objects=objects)


def checked_result(result: Sample, given: Sample, targets: Targets) -> Sample:
    """Return what a function made of `given`, with its targets as their decoders yield them. Raise if they disagree."""
    size = size_of(result.image)
    masks = {}
    for target in targets.masks:
        mask = array_under(target.output, result.masks, target.field)
        _check_shape(target.output, mask, size, target.field)
        masks[target.output] = mask
    objects = {}
    if targets.objects is not None:
        objects = _checked_objects(result.objects, given.objects, size, targets.objects.field)
    return Sample(result.image, masks, objects)


def array_under(key: str, values: dict[str, Any], field: str | None) -> NDArray[Any]:
    """Return a value of a function's result as an array that torch can take."""
    if key not in values:
        raise RefusedSampleError(f"returned no {key!r}. Return every key of the target that it was given.", field)
    try:
        array = as_array(values[key])
    except (TypeError, ValueError, RuntimeError):
        array = None
    if array is None or array.dtype.kind not in NUMERIC_KINDS:
        raise RefusedSampleError(f"returned {_described(values[key])} as {key!r}. Return an array or a tensor.", field)
    # NumPy calls an axis of length 1 contiguous even if it is reversed, but torch refuses that.
    is_usable = array.flags.c_contiguous and array.flags.writeable and min(array.strides, default=0) >= 0
    return array if is_usable else array.copy()


def as_dtype(key: str, array: NDArray[Any], dtype: np.dtype[Any], field: str | None) -> NDArray[Any]:
    """Cast a value of a function's result, or raise if that would change it."""
    try:
        return convert(array, dtype)
    except ValueError:
        problem = f"returned {key!r} as {array.dtype}, with values that {dtype} cannot hold. Return {dtype}."
        raise RefusedSampleError(problem, field) from None


def _checked_objects(returned: dict[str, Any], given: dict[str, Any], size: Size, field: str) -> dict[str, Any]:
    objects = {key: array_under(key, returned, field) for key in given}
    boxes = objects["boxes"]
    if boxes.size and (boxes.ndim != 2 or boxes.shape[1] != 4):
        raise RefusedSampleError(f"returned 'boxes' of shape {boxes.shape}. Return (N, 4).", field)
    count = boxes.size // 4

    for key, array in objects.items():
        shape = (count, *(size if key == "masks" else given[key].shape[1:]))
        if count == array.size == 0:  # Where no object is left, an empty list will do, which has no shape or dtype.
            array = np.zeros(shape, given[key].dtype if array.ndim < len(shape) else array.dtype)
        if array.ndim and len(array) != count:
            problem = (
                f"returned {count} boxes, but {len(array)} rows of {key!r}. To drop objects, index 'boxes' and "
                "'labels' alike, and leave the labels as they are otherwise. Or index every value."
            )
            raise RefusedSampleError(problem, field)
        if key in ("labels", "masks", "keypoints") or not array.ndim:
            _check_shape(key, array, shape, field)
        if key in ("boxes", "keypoints"):
            array = array.astype(np.float32)
        elif key in ("labels", "masks"):
            array = as_dtype(key, array, given[key].dtype, field)
        objects[key] = array

    if not np.isfinite(objects["boxes"]).all():
        raise RefusedSampleError("returned 'boxes' that are not all finite.", field)
    if "keypoints" in objects:
        objects["keypoints"][~are_shown(objects["keypoints"], size)] = 0
    added = {key: value for key, value in returned.items() if key not in given}
    return objects | {key: as_array(value) if torch.is_tensor(value) else value for key, value in added.items()}


def are_shown(keypoints: NDArray[Any], size: Size) -> NDArray[np.bool_]:
    """Return (N, K): whether each of (N, K, 3) keypoints is labelled, and lies within an image of this size."""
    points = keypoints[..., :2]
    # A flip takes x to width - 1 - x, so a point in the last pixel ends up above -1.
    is_inside = ((points > -1) & (points < size[::-1])).all(axis=-1)
    is_shown: NDArray[np.bool_] = is_inside & (keypoints[..., 2] > 0)
    return is_shown


def _check_shape(key: str, array: NDArray[Any], shape: tuple[int, ...], field: str) -> None:
    if array.shape != shape:
        problem = (
            f"returned {key!r} of shape {array.shape}, but its image and objects need {shape}. Transform all alike."
        )
        raise RefusedSampleError(problem, field)


def _described(value: Any) -> str:
    shape = getattr(value, "shape", None)
    return type(value).__name__ if shape is None else f"{type(value).__name__} of shape {tuple(shape)}"
