import pytest
from helpers import SHARED, picture, write

from betonlite._pipeline import render
from betonlite.fields import IntField, RGBImageField


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.beton"


@pytest.fixture(scope="session")
def mixed_file(tmp_path_factory):
    """50 images of many sizes, some raw and some JPEG, each labelled with its own number."""
    samples = [(picture(40 + 3 * number, 150 - number, number), number) for number in range(50)]
    fields = {"image": RGBImageField("proportion"), "label": IntField()}
    return write(tmp_path_factory.mktemp("mixed") / "mixed.beton", fields, samples)


@pytest.fixture
def kernels_only(monkeypatch):
    """Fails the test if an image goes through Pillow, which would match Pillow all too well."""

    def refuse(recipe, number, size, context):
        raise AssertionError(f"the kernels declined sample {context.ids[number]}")

    monkeypatch.setattr(render, "_through_pillow", refuse)


def shared_folder(name):
    if not (SHARED / name).is_dir():
        pytest.skip(f"needs the sample images in ../shared/{name}")
    return SHARED / name


@pytest.fixture
def photos():
    return shared_folder("photos")


@pytest.fixture
def odd_images():
    return shared_folder("odd-images")
