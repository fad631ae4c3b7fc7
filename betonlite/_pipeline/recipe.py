"""Fusion as data: all that is to be done to a batch of images, before any is decoded."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Recipe:
    """Crop, resize, flip, then normalise. The output's size, dtype and layout are in the planned spec."""

    boxes: NDArray[np.int64]  # (B, 4): top, left, height and width, inside each image
    interpolation: str
    flips: NDArray[np.bool_]  # (B,)
    means: NDArray[np.float32] | None = None  # (3,); a float output is (level - mean) x scale
    scales: NDArray[np.float32] | None = None
