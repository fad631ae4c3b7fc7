"""The inputs that every contestant shares."""

from __future__ import annotations

import importlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

# A Pass does a workload once, and returns how many images that was.
Pass = Callable[[], int]

SAMPLES = 1000  # The photos are repeated up to this many samples.
PASS_IMAGES = 3000  # An epoch of a Loader or a DataLoader has this many images, so that starting it counts little.
BATCH = 250
SIDE = 224
CENTRE_RATIO = 224 / 256  # Validation crops this much of the shorter side.
QUALITIES = (5, 10, 25, 50, 75)  # The JPEG distortion is tried at each of these.
MEAN = np.array([0.485, 0.456, 0.406]) * 255
STD = np.array([0.229, 0.224, 0.225]) * 255

# A form is a way to store the photos. These are RGBImageField's arguments for each.
FORMS: dict[str, dict[str, Any]] = {
    "jpeg": {"write_mode": "jpg", "max_resolution": 500, "jpeg_quality": 90},
    "raw": {"write_mode": "raw", "max_resolution": 500},
    "originals": {"write_mode": "jpg"},
    "tiny": {"write_mode": "raw"},
}
TINY_SAMPLES = 50_000


@dataclass(frozen=True)
class Setting:
    """The inputs of one run: its photos, a folder for all that it writes, and the threads that each library gets."""

    photos: list[Path]
    folder: Path
    threads: int

    @property
    def written(self) -> Path:
        """The output of a timed write."""
        return self.folder / "written.beton"

    def originals(self) -> list[Path]:
        """Return the photo of each sample."""
        return [self.photos[number % len(self.photos)] for number in range(SAMPLES)]

    def jpeg_files(self, form: str) -> list[str]:
        """Return the images of one form as loose files, for the peers that read those. The first call writes them."""
        if form == "originals":
            return list(map(str, self.originals()))
        paths = [self.folder / f"{number}.jpg" for number in range(SAMPLES)]
        for number, path in enumerate(paths):
            if path.exists():
                continue
            if number >= len(self.photos):
                shutil.copyfile(paths[number % len(self.photos)], path)
            else:
                image = open_rgb(self.photos[number])
                image.thumbnail((500, 500), Image.Resampling.BILINEAR)
                image.save(path, quality=90)
        return list(map(str, paths))

    def beton(self, package: str, form: str) -> str:
        """Return the path of one form as a .beton file. At the first call `package`, betonlite or ffcv, writes it."""
        path = self.folder / f"{package}-{form}.beton"
        if not path.exists():
            self.write(package, path, self._dataset_for(form), form)
        return str(path)

    def _dataset_for(self, form: str) -> Any:
        if form == "tiny":
            images = [np.asarray(open_rgb(photo).resize((32, 32))) for photo in self.photos]
            return [(images[number % len(images)], number) for number in range(TINY_SAMPLES)]
        return Files(self.originals(), decode=form != "originals")

    def write(self, package: str, path: Path, dataset: Any, form: str) -> None:
        """Have `package` write a dataset of (image, label) samples in one form."""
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
    """A dataset whose sample is an image and its index. The image is a path, or with `decode` a Pillow image."""

    paths: list[Path]
    decode: bool

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path = self.paths[index]
        image = open_rgb(path) if self.decode else path
        return image, int(index)
