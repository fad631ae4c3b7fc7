"""Our JPEG encoder must write Pillow's very bytes, and the index that a walk through those gives."""

import itertools

import numpy as np
import pytest
from helpers import encode, picture
from PIL import Image, features

from betonlite._format.jpeg import inspect_jpeg
from betonlite.fields._jpeg import _encode_in_kernel

pytestmark = pytest.mark.skipif(not features.check("libjpeg_turbo"), reason="needs a Pillow with libjpeg-turbo")


def assert_as_pillow(pixels, quality):
    jpeg, index = _encode_in_kernel(Image.fromarray(pixels), quality)
    assert jpeg == encode(pixels, quality=quality), (pixels.shape, quality)
    assert index == inspect_jpeg(jpeg).seek_index


def noise(height, width):
    return np.random.default_rng(height * width).integers(0, 256, (height, width, 3), np.uint8)


def test_every_way_in_which_an_edge_cuts_an_mcu():
    for height, width in itertools.product(range(1, 34), [*range(16, 34), 63, 64, 65, 200]):
        assert_as_pillow(noise(height, width), 90)


def test_every_quality():
    for quality in range(1, 101):
        assert_as_pillow(picture(100, 150, quality), quality)
        assert_as_pillow(noise(40, 70 + quality), quality)


@pytest.mark.parametrize("quality", [1, 50, 100])
def test_the_largest_coefficients_and_the_longest_runs(quality):
    waves = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8)
    blocks = np.einsum("vy,ux->vyux", waves, waves).reshape(64, 64)  # Each is one frequency.
    for colour, is_sharp, scale in itertools.product(itertools.product((1, -1), repeat=3), (False, True), (1, 2)):
        levels = (np.sign(blocks) if is_sharp else blocks).repeat(scale, 0).repeat(scale, 1)
        assert_as_pillow((127.5 + 127.5 * levels[..., None] * colour).round().astype(np.uint8), quality)
    squares = (noise(12, 20) > 127).repeat(16, 0).repeat(16, 1)
    assert_as_pillow(np.where(squares, 255, 0).astype(np.uint8), quality)
    assert_as_pillow(np.where(noise(96, 200) > 127, 255, 0).astype(np.uint8), quality)


def test_real_photos(photos):
    for number, file in enumerate(sorted(photos.rglob("*.JPEG"))):
        assert_as_pillow(np.asarray(Image.open(file).convert("RGB")), (90, 75, 98)[number % 3])
