"""Check that the peers which are put together here make the right pictures. A wrong one could be fast for nothing."""

from __future__ import annotations

import io
import random
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..data import SIDE, Setting
from . import opencv, spdl
from .crops import Crop, Jpeg, crop_for, read_jpegs

CHECKED = ("OpenCV", "OpenCV, not antialiased", "SPDL")
_MOST_IMAGES = 100


def mean_distances(peer: str, form: str, setting: Setting) -> Iterator[list[float]]:
    """Yield the peer's distance in levels from Pillow's decode, crop, resize and flip, for a crop of each photo."""
    random.seed(0)  # Every peer gets the same crops.
    distances = []
    for jpeg in read_jpegs(setting.jpeg_files(form)[:_MOST_IMAGES]):
        crop = crop_for(jpeg, "train")
        distances.append(float(np.abs(_by_peer(peer, jpeg, crop) - _by_pillow(jpeg, crop)).mean()))
    yield distances


def _by_peer(peer: str, jpeg: Jpeg, crop: Crop) -> NDArray[np.uint8]:
    image = np.zeros((SIDE, SIDE, 3), np.uint8)
    if peer == "SPDL":
        [image[:]] = spdl.to_batch([spdl.decode(jpeg, crop)])
    else:
        opencv.render(jpeg, crop, image, is_antialiased=peer == "OpenCV")
    return image


def _by_pillow(jpeg: Jpeg, crop: Crop) -> NDArray[np.int16]:
    whole = Image.open(io.BytesIO(jpeg.data)).convert("RGB")
    part = whole.crop((crop.left, crop.top, crop.left + crop.width, crop.top + crop.height))
    image = np.asarray(part.resize((SIDE, SIDE), Image.Resampling.BILINEAR), np.int16)
    return image[:, ::-1] if crop.is_flipped else image
