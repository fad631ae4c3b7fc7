"""Turn one stored value into the bytes of a file, or into a cell of the manifest. Nothing is lost either way."""

from __future__ import annotations

import io
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .._dataset.dataset import Dataset
from .._dataset.images import opened_jpeg, read_image
from .._dataset.values import read_value
from .._format.column import Column
from .._format.jpeg import has_plain_header
from .._format.schema import BOX_KINDS, Kind
from ..fields._orientation import UPRIGHT, orientation_of

FILE_KINDS = (Kind.IMAGE, Kind.MASK, Kind.ARRAY, Kind.TENSOR, Kind.RAGGED, Kind.BYTES)
_PNG_DTYPES = (np.dtype(bool), np.dtype(np.uint8), np.dtype(np.uint16))
_PNG_COMPRESSION = 1  # Pillow's default takes several times as long, and saves little on a photo.


class ValueFile(NamedTuple):
    """A file that holds one value.

    Attributes:
        extension: The end of its name, with the dot.
        data: Its bytes.
        has_orientation_tag: Whether it is a JPEG that a viewer would turn, although our readers do not.
    """

    extension: str
    data: bytes
    has_orientation_tag: bool = False


def as_file(dataset: Dataset, column: Column, sample: int) -> ValueFile:
    """Return the file for a value of one of the FILE_KINDS."""
    kind = column.schema.kind
    if kind == Kind.IMAGE:
        return _image_file(dataset, column, sample)
    value = read_value(dataset, column, sample)
    if kind == Kind.BYTES:
        return ValueFile(".bin", value)
    if kind == Kind.MASK and value.dtype in _PNG_DTYPES and value.size:
        return _png_file(Image.fromarray(value))
    buffer = io.BytesIO()
    np.save(buffer, value, allow_pickle=False)
    return ValueFile(".npy", buffer.getvalue())


def as_cell(dataset: Dataset, column: Column, sample: int) -> Any:
    """Return a number, a text, a JSON value, boxes or instances as plain JSON values."""
    value = read_value(dataset, column, sample)
    if column.schema.kind in BOX_KINDS:
        return {key: list(map(_as_rle, array)) if key == "masks" else array.tolist() for key, array in value.items()}
    return value


def _as_rle(mask: NDArray[np.uint8]) -> dict[str, Any]:
    """Return an (H, W) mask as COCO's uncompressed RLE, which counts zeros and ones in turn, column by column."""
    pixels = mask.ravel("F")
    changes = np.flatnonzero(np.diff(pixels, prepend=np.uint8(0)) != 0)
    return {"size": list(mask.shape), "counts": np.diff(changes, prepend=0, append=mask.size).tolist()}


def _image_file(dataset: Dataset, column: Column, sample: int) -> ValueFile:
    _, _, (is_jpeg,) = column.image_shapes(slice(sample, sample + 1))
    if not is_jpeg:
        return _png_file(read_image(dataset, column, sample))
    jpeg = dataset.value_bytes(column, sample).tobytes()
    if dataset.has_checksums and has_plain_header(jpeg):
        return ValueFile(".jpg", jpeg)
    # Where there is no checksum, opening the JPEG checks its stream instead.
    with opened_jpeg(dataset, column, sample, jpeg) as image:
        return ValueFile(".jpg", jpeg, has_orientation_tag=orientation_of(image) != UPRIGHT)


def _png_file(image: Image.Image) -> ValueFile:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=_PNG_COMPRESSION)
    return ValueFile(".png", buffer.getvalue())
