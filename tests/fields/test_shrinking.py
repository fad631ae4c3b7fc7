"""The writer's kernels must shrink an image to Pillow's very pixels."""

from unittest import mock

import numpy as np
from PIL import Image

from betonlite.fields import _shrinking


def test_any_size_and_box():
    generator = np.random.default_rng(0)
    with mock.patch.object(_shrinking, "shrink_down", wraps=_shrinking.shrink_down) as kernel:
        for number in range(200):
            height, width = generator.choice([generator.integers(260, 700, 2), (3, 30000)], p=[0.95, 0.05]).tolist()
            levels = generator.integers(0, 256, (height, width, 3), np.uint8)
            image = Image.fromarray(levels | 0xFE if number % 7 == 0 else levels)
            scale = generator.choice([0.002, 0.5, 0.998, generator.uniform(0.05, 1)])
            size = (max(round(width * scale), 1), max(round(height * scale), 1))
            # A JPEG that is decoded at 1/8 scale may end at any eighth of its last pixel.
            box = (0, 0, width - number % 8 / 8, height - number % 5 / 8) if number % 2 else None
            wanted = image.resize(size, Image.Resampling.BILINEAR, box)
            assert np.array_equal(_shrinking.shrink(image, size, box), wanted), (image.size, size, box)
    assert kernel.call_count > 150
