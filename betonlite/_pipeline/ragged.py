"""Batches that are not one array: lists of samples, and padded arrays with their lengths."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from .image_geometry import ImageGeometry
from .spec import Spec


class Padded(NamedTuple):
    """A batch of samples of several lengths. Sample n is `values[n, : lengths[n]]`, and zeros follow it.

    Attributes:
        values: (B, N, ...) array or tensor.
        lengths: (B,) int64.
    """

    values: Any
    lengths: Any


class Boxes(NamedTuple):
    """A batch of boxes. Those of image n are `boxes[n, : lengths[n]]`. Zeros follow them, and their labels.

    Attributes:
        boxes: (B, N, 4) float32: left, top, right and bottom, in pixels.
        labels: (B, N) int64.
        lengths: (B,) int64.
    """

    boxes: Any
    labels: Any
    lengths: Any


@dataclass(frozen=True)
class RaggedSpec(Spec):
    """Describes a list, Padded or Boxes, by the main part of each sample. A side that varies is -1."""


def map_parts(function: Callable[[Any], Any], batch: Any) -> Any:
    """Return the batch with `function` applied to each array or tensor in it."""
    if isinstance(batch, np.ndarray | torch.Tensor):
        return function(batch)
    if isinstance(batch, Padded | Boxes | ImageGeometry):
        return type(batch)(*(map_parts(function, part) for part in batch))
    if type(batch) is dict:
        return {name: map_parts(function, part) for name, part in batch.items()}
    return [map_parts(function, part) for part in batch] if type(batch) is list else batch


def copy_of(batch: Any) -> Any:
    """Return a copy of the same layout, which a stage may change. A recipe is immutable, so it is not copied."""
    return map_parts(lambda part: part.copy("K") if isinstance(part, np.ndarray) else part.clone(), batch)


def samples_of(batch: Any) -> Any:
    """Return a sequence of the samples, without their padding. Boxes become dicts, as torchvision's detectors take."""
    if isinstance(batch, Padded):
        return [values[:length] for values, length in zip(batch.values, batch.lengths.tolist(), strict=True)]
    if isinstance(batch, ImageGeometry):
        return [ImageGeometry(*parts) for parts in zip(*batch, strict=True)]
    if isinstance(batch, Boxes):
        boxes = samples_of(Padded(batch.boxes, batch.lengths))
        labels = samples_of(Padded(batch.labels, batch.lengths))
        return [{"boxes": own_boxes, "labels": own_labels} for own_boxes, own_labels in zip(boxes, labels, strict=True)]
    return batch
