"""Draw windows of one size at random places, for the transforms that crop or paint over them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .._kernels.augment.regions import place_windows
from .._pipeline.context import Context
from .._pipeline.geometry import Size


def plan_random_windows(
    size: Size, area: Size, origin: tuple[int, int] = (0, 0)
) -> Callable[[Context], NDArray[np.int64]]:
    """Return a function that draws (B, 4) windows of `size`: top, left, height and width.

    They lie within a rectangle of the size `area`, whose top and left are `origin`.
    """
    start_choices = [room - side + 1 for room, side in zip(area, size, strict=True)]
    limits = np.array([*origin, *start_choices, *size], np.int64)
    place_windows.load()

    def draw(context: Context) -> NDArray[np.int64]:
        windows = np.empty((len(context.ids), 4), np.int64)
        place_windows(context.uniform(2), limits, windows)
        return windows

    return draw
