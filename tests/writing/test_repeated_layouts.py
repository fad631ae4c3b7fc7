"""A sample laid out like the one before it skips the fields. That must not show in the file, or hide a fault."""

import numpy as np
import pytest
from helpers import write

from betonlite import Reader, SampleError
from betonlite._writing import encoder
from betonlite.fields import BytesField, FloatField, IntField, NDArrayField, RGBImageField

VECTOR = np.arange(3, dtype=np.float32)


def fields(**image_options):
    image = RGBImageField(**{"write_mode": "raw", **image_options})
    return {"image": image, "label": IntField(), "weight": FloatField(), "vector": NDArrayField(np.float32, (3,))}


def regular(count):
    images = np.random.default_rng(0).integers(0, 256, (count, 8, 8, 3), np.uint8)
    return [(image, number - 5, number / 3, VECTOR + number) for number, image in enumerate(images)]


@pytest.mark.parametrize(
    "options",
    [{}, {"max_resolution": 8}, {"write_mode": "proportion"}, {"write_mode": "smart", "smart_threshold": 64}],
    ids=str,
)
def test_the_file_is_the_same_as_from_the_fields(path, monkeypatch, options):
    samples = regular(3000)
    image = samples[0][0]
    odd_ones = [
        (image[::-1, ::-1], 1 << 62, 0.5, VECTOR[::-1]),
        (np.asfortranarray(image), np.int8(-3), np.float64("inf"), VECTOR),
        (image[:4], np.uint32(4_000_000_000), 2, VECTOR.astype(">f4")),
        (image.reshape(4, 16, 3), True, np.float32(0.1), VECTOR.tolist()),
        (image[..., 0], 0, 0.0, VECTOR),
    ]
    for number, odd_one in enumerate(odd_ones):
        samples[500 * number + 400 : 500 * number + 403] = [odd_one] * 3
    quick = write(path, fields(**options), samples).read_bytes()
    monkeypatch.setattr(encoder, "layout_of", lambda fields, values: None)
    assert write(path, fields(**options), samples).read_bytes() == quick


def test_every_value_is_read_back(path):
    samples = regular(20_000)  # They cross two pages.
    write(path, fields(), samples, num_workers=2, page_size=1 << 21)
    for stored, sample in zip(Reader(path), samples, strict=True):
        assert all(map(np.array_equal, stored.values(), sample))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("image", np.zeros((8, 8, 3), np.float32)),
        ("image", np.zeros((0, 8, 3), np.uint8)),
        ("label", 1 << 63),
        ("label", 1.5),
        ("weight", "heavy"),
        ("vector", np.zeros(4, np.float32)),
    ],
)
def test_a_bad_value_after_many_good_ones_is_named(path, field, value):
    samples = [dict(zip(fields(), sample, strict=True)) for sample in regular(900)]
    samples[777][field] = value
    with pytest.raises(SampleError, match=f"sample 777, field '{field}'"):
        write(path, fields(), samples)


def test_payloads_that_fit_the_shared_memory_and_those_that_do_not(path):
    generator = np.random.default_rng(0)
    values = [generator.bytes(size) for size in [10, 3_000_000, 0, 1_500_000, 9_000_000, 700_000] * 4]
    write(path, {"x": BytesField()}, values, num_workers=2)
    assert [sample["x"] for sample in Reader(path)] == values
