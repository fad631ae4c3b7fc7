"""Write the images into a new folder, so that both CPUs get the same bytes: loose, and in a .beton file."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from betonlite import DatasetWriter
from betonlite.fields import RGBImageField

from .cases import HEIGHT, JPEGS, WIDTH


def _picture() -> NDArray[np.uint8]:
    """Return detail at several scales. It keeps clear of 0 and 255, since Pillow clamps at other steps than we do."""
    generator = np.random.default_rng(0)
    levels = np.zeros((HEIGHT, WIDTH, 3))
    for cell, weight in ((24, 0.5), (5, 0.3), (1, 0.2)):
        noise = generator.integers(50, 206, (HEIGHT // cell + 1, WIDTH // cell + 1, 3))
        levels += weight * noise.repeat(cell, 0).repeat(cell, 1)[:HEIGHT, :WIDTH]
    return levels.astype(np.uint8)


def main(folder: Path) -> None:
    folder.mkdir()
    pixels = _picture()
    np.save(folder / "raw.npy", pixels)
    for name, options in JPEGS.items():
        Image.fromarray(pixels).convert("L" if name == "grey" else "RGB").save(folder / f"{name}.jpg", **options)
    # The writer keeps each JPEG as it is, and gives it a seek index.
    writer = DatasetWriter(folder / "indexed.beton", {"image": RGBImageField("jpg")}, num_workers=1, progress=False)
    writer.from_indexed_dataset([(folder / f"{name}.jpg",) for name in JPEGS])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
