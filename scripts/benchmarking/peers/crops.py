"""The samples of a pass and their crops, for the peers that have no decoder with a crop of its own."""

from __future__ import annotations

import io
import math
import random
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from ..data import CENTRE_RATIO

_AREAS = (0.08, 1.0)
_WIDEST_ASPECT = 4 / 3
_ATTEMPTS = 10


class Jpeg(NamedTuple):
    """A JPEG in memory. Its size is known before it is decoded, as it is in a .beton file."""

    data: bytes
    width: int
    height: int


class Crop(NamedTuple):
    left: int
    top: int
    width: int
    height: int
    is_flipped: bool


def read_jpegs(files: list[str]) -> list[Jpeg]:
    contents = (Path(file).read_bytes() for file in files)
    return [Jpeg(data, *Image.open(io.BytesIO(data)).size) for data in contents]


def in_order(jpegs: list[Jpeg], workload: str) -> list[Jpeg]:
    """Return the JPEGs in the order of one epoch, which is random except for validation."""
    return jpegs if workload == "val" else random.sample(jpegs, len(jpegs))


def crop_for(jpeg: Jpeg, workload: str) -> Crop:
    """Return FFCV's centre crop for validation, and otherwise torchvision's random resized crop and flip."""
    if workload == "val":
        side = int(CENTRE_RATIO * min(jpeg.width, jpeg.height))
        return _centred(jpeg, side, side, is_flipped=False)
    is_flipped = random.random() < 0.5
    for _ in range(_ATTEMPTS):
        area = jpeg.width * jpeg.height * random.uniform(*_AREAS)
        aspect = _WIDEST_ASPECT ** random.uniform(-1, 1)
        width, height = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < width <= jpeg.width and 0 < height <= jpeg.height:
            left, top = random.randint(0, jpeg.width - width), random.randint(0, jpeg.height - height)
            return Crop(left, top, width, height, is_flipped)
    width = min(jpeg.width, round(jpeg.height * _WIDEST_ASPECT))
    height = min(jpeg.height, round(jpeg.width * _WIDEST_ASPECT))
    return _centred(jpeg, width, height, is_flipped)


def _centred(jpeg: Jpeg, width: int, height: int, is_flipped: bool) -> Crop:
    return Crop((jpeg.width - width) // 2, (jpeg.height - height) // 2, width, height, is_flipped)
