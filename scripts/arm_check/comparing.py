"""Compare the batches from Arm with Pillow's pixels, and byte for byte with this machine's batches."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .cases import BOXES, FLIPS, MEANS, OUTPUTS, SCALES, SOURCES, Output
from .writing import WRITTEN

# These are the distances from Pillow that the tests allow too, in levels.
_MOST_FOR_JPEG = 4
_MOST_FOR_RAW = 1
_MOST_ON_AVERAGE = 0.6


def _original(source: str, folder: Path) -> Image.Image:
    if source == "raw":
        return Image.fromarray(np.load(folder / "raw.npy"))
    name, _, _ = source.rpartition("-")
    return Image.open(folder / f"{name}.jpg").convert("RGB")


def _by_pillow(image: Image.Image, output: Output) -> NDArray[Any]:
    crops = []
    for (top, left, height, width), is_flipped in zip(BOXES.tolist(), FLIPS, strict=True):
        crop = image.crop((left, top, left + width, top + height))
        resized = np.asarray(crop.resize((output.width, output.height), Image.Resampling[output.interpolation.upper()]))
        crops.append(resized[:, ::-1] if is_flipped else resized)
    return np.stack(crops)


def _levels(batch: NDArray[Any], dtype: str) -> NDArray[Any]:
    """Return a batch on the 0-255 scale, with any normalising undone."""
    if dtype == "uint8":
        return batch.astype(np.float32)
    if dtype == "bfloat16":  # This is the upper half of a float32.
        batch = (batch.astype(np.int32) << 16).view(np.float32)
    levels: NDArray[Any] = np.rint(batch / SCALES + MEANS)
    return levels


def main(folder: Path) -> int:
    arm, native = np.load(folder / "arm.npz"), np.load(folder / "native.npz")
    failures = []
    for source in SOURCES:
        image = _original(source, folder)
        allowed = _MOST_FOR_RAW if source == "raw" else _MOST_FOR_JPEG
        worsts, means = [], []
        for output in OUTPUTS:
            name = output.name_for(source)
            distances = np.abs(_levels(arm[name], output.dtype) - _by_pillow(image, output))
            worst, mean = distances.max(), distances.mean()
            if not (worst <= allowed and mean < _MOST_ON_AVERAGE):
                failures.append(f"{name}: up to {worst:.0f} levels from Pillow, and {mean:.2f} on average")
            if differing := np.count_nonzero(arm[name].view(np.uint8) != native[name].view(np.uint8)):
                failures.append(f"{name}: {differing:,} bytes differ from this machine's")
            worsts.append(worst)
            means.append(mean)
        print(f"{source:<22}levels from Pillow: worst {max(worsts):.0f}, mean of a batch up to {max(means):.2f}")
    for name in WRITTEN:
        if not np.array_equal(arm[name], native[name]):
            failures.append(f"{name}: the bytes differ from this machine's")
    for failure in failures:
        print(f"FAILED {failure}")
    if not failures:
        print(f"The batches from Arm are near Pillow's. All {len(arm)} results equal this machine's in every byte.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
