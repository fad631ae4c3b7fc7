"""The writer's kernels must shrink an image to Pillow's very pixels."""

import io
from unittest import mock

import numpy as np
import pytest
from helpers import encode, write
from PIL import Image, features

from betonlite import Reader
from betonlite.fields import RGBImageField, _shrinking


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


@pytest.mark.skipif(not features.check("jpg_2000"), reason="needs a Pillow that reads JPEG 2000")
@pytest.mark.parametrize("mode", ["jpg", "raw"])
@pytest.mark.parametrize(("max_resolution", "side"), [(None, 300), (100, 100)])
def test_an_image_whose_size_changes_as_it_loads(path, mode, max_resolution, side):
    image = Image.open(io.BytesIO(encode(np.full((600, 600, 3), 90, np.uint8), "JPEG2000")))
    image.reduce = 1
    write(path, {"image": RGBImageField(mode, max_resolution=max_resolution)}, [image])
    assert np.array_equal(Reader(path)[0]["image"], np.full((side, side, 3), 90))
