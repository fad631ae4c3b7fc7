"""Generated targets on the photos, as the files that each recipe's own loader reads, and as .beton files."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from ..data import Setting

_OBJECTS = 7  # COCO has about this many in an image, with about this many corners in a polygon.
_CORNERS = 24
_CLASSES = 20


def _polygons(number: int, size: tuple[int, int]) -> list[tuple[int, Any]]:
    """Return the label and the (corners, 2) outline of each object in a photo, whose size is a width and a height."""
    generator = np.random.default_rng(number)
    angles = np.linspace(0, 2 * np.pi, _CORNERS, endpoint=False)
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    objects = []
    for _ in range(_OBJECTS):
        radii = generator.uniform(0.04, 0.3, 2) * generator.uniform(0.7, 1, (_CORNERS, 1))
        outline = (generator.uniform(0.1, 0.9, 2) + radii * circle).clip(0, 1) * size
        objects.append((int(generator.integers(1, _CLASSES + 1)), outline.round(2)))
    return objects


def size_of(path: str) -> tuple[int, int]:
    with Image.open(path) as image:
        return image.size


def coco_json(setting: Setting) -> Path:
    path = setting.folder / "instances.json"
    if path.exists():
        return path
    images: list[dict[str, Any]] = []
    objects: list[dict[str, Any]] = []
    for number, file in enumerate(setting.jpeg_files("jpeg")):
        width, height = size_of(file)
        images.append({"id": number, "file_name": Path(file).name, "height": height, "width": width})
        for label, outline in _polygons(number, (width, height)):
            extent = np.ptp(outline, axis=0)
            objects.append(
                {
                    "id": len(objects) + 1,
                    "image_id": number,
                    "category_id": label,
                    "bbox": [*outline.min(axis=0), *extent],
                    "segmentation": [outline.ravel().tolist()],
                    "area": extent.prod() / 2,
                    "iscrowd": 0,
                }
            )
    categories = [{"id": label, "name": f"class {label}"} for label in range(1, _CLASSES + 1)]
    path.write_text(json.dumps({"images": images, "annotations": objects, "categories": categories}))
    return path


def mask_files(setting: Setting) -> list[Path]:
    paths = []
    for number, file in enumerate(setting.jpeg_files("jpeg")):
        paths.append(setting.folder / f"{number}.png")
        if not paths[-1].exists():
            mask = Image.new("L", size_of(file))
            for label, outline in _polygons(number, mask.size):
                ImageDraw.Draw(mask).polygon(outline.ravel().tolist(), fill=label, outline=255)
            mask.save(paths[-1])
    return paths


def caption(number: int) -> str:
    return f"Photo number {number}, of something that is described at about the usual length for a caption."


def beton(setting: Setting, targets: str) -> Path:
    """Return a file of the photos' bytes with "instances", "masks" or "captions". The first call writes it."""
    from betonlite import DatasetWriter, fields
    from betonlite._cli import main

    path = setting.folder / f"{targets}.beton"
    if path.exists():
        return path
    if targets == "instances":
        if main(["convert", str(coco_json(setting)), str(path), "--root", str(setting.folder)]):
            raise RuntimeError("The generated annotations could not be converted.")
        return path
    samples: list[tuple[Any, Any]]
    if targets == "masks":
        other: dict[str, fields.Field] = {"mask": fields.MaskField()}
        samples = list(zip(setting.jpeg_files("jpeg"), mask_files(setting), strict=True))
    else:
        other = {"caption": fields.TextField()}
        samples = [(file, caption(number)) for number, file in enumerate(setting.jpeg_files("originals"))]
    DatasetWriter(path, {"image": fields.RGBImageField("jpg"), **other}).from_indexed_dataset(samples)
    return path
