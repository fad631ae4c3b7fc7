"""The scouts, which walk several parts of a scan at once, must find just what one walk finds."""

import random

import numpy as np
import pytest
from guarded_fuzz import mutated
from helpers import KINDS, encode, jpeg_of_kind, picture

from betonlite._format.jpeg import inspect_jpeg
from betonlite._kernels.jpeg.indexer import INDEXED, index_jpeg, new_block_finder
from betonlite._kernels.jpeg.state import new_jpeg_state


@pytest.fixture(scope="module")
def compare():
    """Gives a function that indexes a JPEG in both ways. It returns the finding, and whether the scouts set out."""
    state, finder = new_jpeg_state(), new_block_finder()

    def index(jpeg, finders):
        room = np.zeros(1 << 18, np.uint8)
        found, size = index_jpeg(state, finders, np.frombuffer(jpeg, np.uint8).ctypes.data, len(jpeg), room)
        return found, room[:size].tobytes()

    def compare(jpeg):
        finder["log_ends"] = 0
        scouted = index(jpeg, finder)
        assert scouted == index(jpeg, finder[:0])
        return scouted[0], finder["log_ends"].any()

    return compare


@pytest.mark.parametrize("kind", KINDS)
def test_sound_jpegs(compare, kind):
    for size, quality in (((300, 411), 90), ((700, 900), 20), ((640, 1000), 100)):  # The last needs several windows.
        for optimize in (False, True):
            assert compare(jpeg_of_kind(kind, *size, quality=quality, optimize=optimize)) == (INDEXED, True)


def test_flat_areas_in_which_no_scout_falls_into_step(compare):
    pixels = np.full((2400, 2400, 3), 255, np.uint8)
    pixels[1000:1100] = picture(100, 2400)
    for optimize in (False, True):
        assert compare(encode(pixels, quality=90, optimize=optimize)) == (INDEXED, True)


def test_damaged_jpegs(compare):
    random.seed(0)
    jpegs = [jpeg_of_kind(kind, 200, 300, quality=97, optimize=own) for kind in KINDS for own in (False, True)]
    results = [compare(mutated(random.choice(jpegs), 1 << 20)) for _ in range(1500)]
    scouted = [found == INDEXED for found, was_scouted in results if was_scouted]
    assert min(scouted.count(True), scouted.count(False)) > 100


def test_real_photos(compare, photos):
    results = [compare(file.read_bytes()) for file in photos.rglob("*.JPEG")]
    assert results.count((INDEXED, True)) > 200


def test_a_cut_is_found_whatever_was_indexed_before():
    whole = encode(picture(40, 60), quality=100)
    with_many_ones = whole[:-1500] + b"\xff\0" * 3000
    for size in range(len(whole) - 1000, len(whole) - 10):
        inspect_jpeg(with_many_ones)
        assert inspect_jpeg(whole[:size] + b"\xff\xd9").is_cut_short, size
