"""Read one stored image through Pillow."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from PIL import Image

from .._format.column import Column
from .._format.errors import RESTORE_ADVICE
from .._format.jpeg import inspect_jpeg
from .._util.pillow import open_image, to_rgb
from ..errors import SampleError
from .dataset import Dataset


def read_image(dataset: Dataset, column: Column, sample: int) -> Image.Image:
    """Decode a sample's whole image to RGB. Raise SampleError if it cannot be decoded.

    Its EXIF orientation is ignored: the writer has applied it, or was told not to.
    """
    (height,), (width,), (is_jpeg,) = column.image_shapes(slice(sample, sample + 1))
    data = dataset.value_bytes(column, sample).tobytes()
    if not is_jpeg:
        return Image.frombytes("RGB", (int(width), int(height)), data)
    with opened_jpeg(dataset, column, sample, data) as image:
        image.load()
        return to_rgb(image)


@contextlib.contextmanager
def opened_jpeg(dataset: Dataset, column: Column, sample: int, data: bytes | memoryview) -> Iterator[Image.Image]:
    """Give a sample's JPEG, whose bytes are `data`, not yet decoded. An error in the block becomes a SampleError."""
    (height,), (width,), _ = column.image_shapes(slice(sample, sample + 1))
    try:
        image = open_image(data, ("JPEG",))
        if image.size != (width, height):
            raise ValueError(f"it is {image.width}x{image.height}, but its row says {width}x{height}")
        # A file without checksums is FFCV's. FFCV encodes every JPEG itself, so there a fault can only be damage.
        if not dataset.has_checksums:
            inspection = inspect_jpeg(bytes(data))
            if inspection.is_cut_short or inspection.is_corrupt:
                raise ValueError("its stream is corrupt, or ends early")
        yield image
    except Exception as error:  # Pillow's plug-ins raise many types.
        problem = f"the JPEG cannot be decoded: {error}. {RESTORE_ADVICE}"
        raise SampleError(dataset.path, sample, column.schema.name, problem) from error


def has_shrunk_images(dataset: Dataset) -> bool:
    write_settings = dataset.meta.get("write_settings") or {}
    return any(arguments.get("max_resolution") for arguments in write_settings.get("fields", {}).values())
