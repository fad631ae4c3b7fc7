"""The images that are rendered, and the ways in which they are."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

HEIGHT, WIDTH = 203, 317  # Neither is a whole number of blocks.
# These are Pillow's options for each JPEG. The highest quality makes long codes, and the lowest sparse blocks.
JPEGS: dict[str, dict[str, Any]] = {
    "420": {"subsampling": "4:2:0", "quality": 90},
    "420-sparse": {"subsampling": "4:2:0", "quality": 30},
    "422": {"subsampling": "4:2:2", "quality": 90},
    "444": {"subsampling": "4:4:4", "quality": 100},
    "grey": {"quality": 90},
    "restarts": {"subsampling": "4:2:0", "quality": 90, "restart_marker_blocks": 7},
}
SOURCES = [*(f"{name}-{index}" for name in JPEGS for index in ("indexed", "unindexed")), "raw"]

# Each image is cropped to each of these: top, left, height and width. Every second crop is flipped.
BOXES = np.array(
    [
        (0, 0, HEIGHT, WIDTH),
        (37, 91, 150, 201),
        (101, 5, 45, 67),
        (50, 200, 45, 67),
        (HEIGHT - 9, WIDTH - 13, 9, 13),
        (0, WIDTH - 1, HEIGHT, 1),
    ],
    np.int64,
)
FLIPS: NDArray[np.bool_] = np.arange(len(BOXES)) % 2 == 1
MEANS = np.array([124, 116, 104], np.float32)
SCALES = np.array([1 / 58, 1 / 57, 1 / 59], np.float32)


class Output(NamedTuple):
    """One way to render the crops. Floats are normalised by MEANS and SCALES."""

    dtype: str
    interpolation: str
    height: int
    width: int

    def name_for(self, source: str) -> str:
        return f"{source} {self.dtype} {self.interpolation} {self.height}x{self.width}"


# Two of the boxes are 45x67 already, so raw images are also copied without a resize.
OUTPUTS = [
    *(Output(dtype, "bilinear", 45, 67) for dtype in ("uint8", "float32", "float16", "bfloat16")),
    Output("uint8", "bilinear", 224, 224),
    Output("uint8", "bicubic", 96, 96),
    Output("uint8", "nearest", 33, 15),
]
