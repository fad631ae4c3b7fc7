"""Decide what to show of a sample's values: a tile for each image, with the other values on it or under it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .._dataset.class_names import label_field
from .._dataset.dataset import Dataset
from .._dataset.values import read_value
from .._format.instances import OWN_KEYS
from .._format.schema import TARGET_KINDS, Kind
from .._util.text import path_argument
from ..errors import BetonError
from .grid import Tile, draw_grid

_CLASSES_SHOWN = 3
_ELEMENTS_SHOWN = 30
_DRAWN_KEYS = ("boxes", "masks", "keypoints")


@dataclass(frozen=True)
class Captioner:
    """Turns the values that are not images into captions and overlays, with class names where there are any.

    Attributes:
        class_names: The dataset's class names, which may be empty.
        label_field: The field whose values they name. That is the int field "label", or else the only int field.
            If there is no such field this is None, and they name the labels of boxes.
    """

    class_names: list[str]
    label_field: str | None

    @classmethod
    def of(cls, dataset: Dataset) -> Captioner:
        return cls(dataset.meta.get("class_names") or [], label_field(dataset.schemas))

    def caption(self, output: str, field: str, value: Any) -> str:
        """Return a line of text for one sample's value, which came from `field` and is shown by the name `output`."""
        if isinstance(value, np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        is_label = field == self.label_field
        if is_label and isinstance(value, int):
            text = self._class_name(value)
        elif is_label and isinstance(value, np.ndarray) and _are_probabilities(value):
            text = self._likeliest_classes(value)
        elif isinstance(value, np.ndarray):
            text = np.array2string(value.ravel()[:_ELEMENTS_SHOWN], max_line_width=1000, precision=3, separator=", ")
        elif isinstance(value, float):
            text = f"{value:.6g}"
        else:
            text = f"{value}"
        return f"{output}: {text}"

    def overlay(self, tile: Tile, value: Any) -> bool:
        """Lay the value on the tile if it is objects, or a mask of the tile's size. Return whether it was."""
        if isinstance(value, Mapping) and any(key in value for key in _DRAWN_KEYS):
            self._overlay_objects(tile, value)
            return True
        one_channel = tile.pixels[..., 0]
        if isinstance(value, np.ndarray) and value.squeeze().shape == one_channel.squeeze().shape:
            tile.masks.append(value.reshape(one_channel.shape))
            return True
        return False

    def _overlay_objects(self, tile: Tile, objects: Mapping[str, Any]) -> None:
        """Lay boxes, masks and keypoints on the tile. The objects' other values become captions."""
        if "boxes" in objects:
            labels = objects["labels"].tolist() if "labels" in objects else [0] * len(objects["boxes"])
            for corners, label in zip(objects["boxes"].tolist(), labels, strict=True):
                name = str(label) if self.label_field else self._class_name(label)
                tile.boxes.append((corners, label, name if "labels" in objects else ""))
        # Masks are coloured by object, and not by label, so that neighbours of one class can be told apart.
        tile.object_masks += [(mask, number) for number, mask in enumerate(objects.get("masks", ()), 1)]
        for keypoints in objects.get("keypoints", ()):
            for number, (x, y, *visibility) in enumerate(keypoints.tolist()):
                if all(visibility):
                    tile.keypoints.append((x, y, number))
        drawn = OWN_KEYS if "boxes" in objects else _DRAWN_KEYS
        tile.captions += [self.caption(key, "", value) for key, value in objects.items() if key not in drawn]

    def _class_name(self, label: int) -> str:
        if 0 <= label < len(self.class_names):
            return f"{self.class_names[label]} ({label})"
        return str(label)

    def _likeliest_classes(self, probabilities: NDArray[Any]) -> str:
        likeliest = np.argsort(-probabilities)[:_CLASSES_SHOWN].tolist()
        return ", ".join(
            f"{probabilities[label]:.0%} {self._class_name(label)}" for label in likeliest if probabilities[label]
        )


def _are_probabilities(values: NDArray[Any]) -> bool:
    if values.ndim != 1 or values.dtype.kind != "f":
        return False
    return bool(values.min() >= 0 and abs(values.sum() - 1) < 0.01)


def _fields_of_kind(dataset: Dataset, kind: Kind) -> list[str]:
    return [name for name, column in dataset.columns.items() if column.schema.kind == kind]


def draw_stored(dataset: Dataset, samples: Iterable[int]) -> Image.Image:
    """Draw these samples as they are stored, in a grid that has a tile for each of their image fields."""
    image_fields = _fields_of_kind(dataset, Kind.IMAGE)
    if not image_fields:
        command = f"betonlite info {path_argument(dataset.path)}"
        raise BetonError(f"{dataset.path} has no image field to draw. `{command}` describes its fields.")
    captioner = Captioner.of(dataset)
    groups = dataset.in_groups(np.fromiter(samples, np.int64))
    return draw_grid(
        [_tiles_of(held, sample, image_fields, captioner) for ids, held in groups for sample in ids.tolist()]
    )


def _tiles_of(dataset: Dataset, sample: int, image_fields: Sequence[str], captioner: Captioner) -> list[Tile]:
    dataset.check_samples(np.array([sample]))
    values = {name: read_value(dataset, column, sample) for name, column in dataset.columns.items()}
    tiles = {}
    for name in image_fields:
        pixels = values.pop(name)
        height, width, _ = pixels.shape
        tiles[name] = Tile(pixels, captions=[f"sample {sample}, {name}: {width}x{height}"])
    for name, value in values.items():
        schema = dataset.columns[name].schema
        # A target may name the image that it lies on. Everything else goes with the first image.
        tile = tiles.get(schema.image, tiles[image_fields[0]])
        is_overlaid = schema.kind in TARGET_KINDS and captioner.overlay(tile, value)
        if not is_overlaid:
            tile.captions.append(captioner.caption(name, name, value))
    return list(tiles.values())
