"""The inputs that every contestant shares."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

SAMPLES = 1000  # the photos are repeated up to this many
PASS_IMAGES = 3000  # in one timed epoch
BATCH = 250
SIDE = 224
QUALITIES = (5, 10, 25, 50, 75)  # of the JPEG distortion
MEAN, STD = np.array([0.485, 0.456, 0.406]) * 255, np.array([0.229, 0.224, 0.225]) * 255

# RGBImageField's arguments for each stored form.
FORMS: dict[str, dict[str, Any]] = {
    "jpeg": {"write_mode": "jpg", "max_resolution": 500, "jpeg_quality": 90},
    "raw": {"write_mode": "raw", "max_resolution": 500},
    "originals": {"write_mode": "jpg"},
    "tiny": {"write_mode": "raw"},
}
TINY_SAMPLES = 50_000


@dataclass(frozen=True)
class Setting:
    photos: list[Path]
    folder: Path  # for all that a run writes
    threads: int

    @property
    def written(self) -> Path:
        """The output of a timed write."""
        return self.folder / "written.beton"

    def originals(self) -> list[Path]:
        return [self.photos[at % len(self.photos)] for at in range(SAMPLES)]

    def jpeg_files(self, form: str) -> list[str]:
        """The images of one form as loose files, for the peers that read those."""
        if form == "originals":
            return list(map(str, self.originals()))
        paths = [self.folder / f"{at}.jpg" for at in range(SAMPLES)]
        for path, original in zip(paths, self.originals(), strict=True):
            if not path.exists():
                image = open_rgb(original)
                image.thumbnail((500, 500), Image.Resampling.BILINEAR)
                image.save(path, quality=90)
        return list(map(str, paths))

    def beton(self, package: str, form: str) -> str:
        """One form as a .beton file, written by `package`: betonlite or ffcv."""
        path = self.folder / f"{package}-{form}.beton"
        if not path.exists() and form == "tiny":
            images = [np.asarray(open_rgb(photo).resize((32, 32))) for photo in self.photos]
            self.write(package, path, [(images[at % len(images)], at) for at in range(TINY_SAMPLES)], form)
        elif not path.exists():
            self.write(package, path, Files(self.originals(), decode=form != "originals"), form)
        return str(path)

    def write(self, package: str, path: Path, dataset: Any, form: str) -> None:
        fields = importlib.import_module(f"{package}.fields")
        columns = {"image": fields.RGBImageField(**FORMS[form]), "label": fields.IntField()}
        writer = importlib.import_module(package).DatasetWriter(str(path), columns, num_workers=self.threads)
        writer.from_indexed_dataset(dataset)


def find_photos(folder: Path) -> list[Path]:
    return sorted(path for path in folder.resolve().rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))


def open_rgb(path: Path) -> Image.Image:
    with Image.open(path) as image:
        return image.convert("RGB")


@dataclass(frozen=True)
class Files:
    paths: list[Path]
    decode: bool

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return open_rgb(self.paths[index]) if self.decode else self.paths[index], int(index)
