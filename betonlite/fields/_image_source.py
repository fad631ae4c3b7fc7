"""Turn whatever a user gives as an image into pixels of the stored size, as late as possible."""

from __future__ import annotations

import abc
import functools
import math
import os
from typing import Any

import numpy as np
from PIL import Image

from .._format.encoded_chunk import ImageChange
from .._format.jpeg import Inspection, has_plain_header, inspect_jpeg
from .._util.jpeg_markers import is_lossless
from .._util.lossless import as_array, is_tensor
from .._util.pillow import most_pixels, open_image, to_eight_bits
from ._orientation import TURNS, UPRIGHT, orientation_of, turned_size
from ._shrinking import shrink


class NamedFile(abc.ABC):
    """An image file that a path alone does not find, such as one in an archive. Its str() names it in errors."""

    @abc.abstractmethod
    def read_bytes(self) -> bytes:
        """Return the whole file. This is called in a worker, so the object must be picklable."""

    def held_bytes(self) -> int:
        """Return how many bytes of the file this object carries with it when it is pickled."""
        return 0

    def source_path(self) -> str:
        """Return the text by which a user can find this file again, which `convert --keep-paths` stores."""
        return str(self)


class ImageSource:
    """One image as a user gave it. Its size is known at once, and its pixels are decoded only if they are asked for.

    Args:
        value: A Pillow image, an array or tensor of pixels, encoded bytes, a path or a `NamedFile`.
        max_size: The (height, width) that the image must shrink to fit, or None.
        exif_orientation: Whether an encoded image is turned upright.

    Attributes:
        encoded: The bytes of the image's file, or None if pixels were given.
        height: The height after turning and shrinking.
        width: The width after turning and shrinking.
        orientation: The EXIF orientation that is to be undone.
        is_shrunk: Whether the image is larger than `max_size`.
        is_unaltered: Whether the image needs neither turning nor shrinking.
        change: How the image is turned and shrunk, for its mask and boxes to follow.
    """

    def __init__(self, value: Any, max_size: tuple[int, int] | None, exif_orientation: bool) -> None:
        self._value = value
        self.encoded = encoded_bytes(value)

        # A JPEG without metadata has no orientation, so the pass that makes its seek index tells all that is needed.
        # That spares Pillow's reading of the header, which takes a quarter as long as indexing the whole stream.
        inspection = None
        if self.encoded and has_plain_header(self.encoded):
            inspection = inspect_jpeg(self.encoded)
        self._early_inspection = inspection

        self.orientation = UPRIGHT
        if inspection and inspection.is_whole and math.prod(inspection.size) <= most_pixels():
            given_size = inspection.size
        else:
            if self.encoded is not None and exif_orientation:
                self.orientation = orientation_of(self.image)
            given_size = (self.image.height, self.image.width)

        height, width = turned_size(given_size, self.orientation)
        if min(height, width) == 0:
            raise ValueError(f"the image is empty: {width}x{height} pixels")
        scale = 1.0
        if max_size:
            max_height, max_width = max_size
            scale = min(scale, max_height / height, max_width / width)
        self.height = max(round(height * scale), 1)
        self.width = max(round(width * scale), 1)
        stored_size = (self.height, self.width)
        self.is_shrunk = stored_size != (height, width)
        self.is_unaltered = self.orientation == UPRIGHT and not self.is_shrunk
        self.change = ImageChange(given_size, self.orientation, stored_size)

    @functools.cached_property
    def image(self) -> Image.Image:
        """The image as it was given, neither turned nor shrunk. Of an encoded one, usually only the header is read."""
        if self.encoded is None:
            return _image_from_pixels(self._value)
        image = open_image(self.encoded)
        if image.format == "TIFF":
            image.load()  # Pillow turns a TIFF itself as it loads, and drops the tag. Only then is its size certain.
        return image

    @functools.cached_property
    def inspection(self) -> Inspection | None:
        """What the kernels found in an encoded JPEG, with its seek index. It is None for any other image.

        Reading this raises if the JPEG is cut short, which Pillow notices only if the end marker is lost too.
        """
        if self.encoded is None:
            return None
        inspection = self._early_inspection
        if inspection is None:
            if self.image.format != "JPEG":
                return None
            inspection = inspect_jpeg(self.encoded)
        if inspection.is_cut_short:
            raise ValueError(f"the image file is truncated: its {len(self.encoded):,} bytes end before the image does")
        return inspection

    def _is_lossless_jpeg(self) -> bool:
        return self.encoded is not None and self.image.format == "JPEG" and is_lossless(self.encoded)

    def pixels(self) -> Image.Image:
        """Return the image shrunk and turned upright, in mode RGB or L."""
        _ = self.inspection  # This raises for a JPEG that is cut short.
        image = self.image
        # The image is shrunk before it is turned. Pillow's sizes are (width, height).
        size = turned_size((self.width, self.height), self.orientation)
        box = None
        # libjpeg cannot scale a lossless JPEG, and Pillow would not notice.
        if self.encoded is not None and image.size != size and not self._is_lossless_jpeg():
            # A JPEG decodes much faster at 1/2 to 1/8 scale. Twice the final size leaves the filter enough pixels.
            draft = image.draft(None, (2 * size[0], 2 * size[1]))
            if draft:
                _mode, box = draft
        image = to_eight_bits(image)
        image.load()  # Only now is its size certain.
        if image.size != size:
            image = shrink(image, size, box)
        method = TURNS[self.orientation].pillow_method
        return image if method is None else image.transpose(method)


def encoded_bytes(value: Any) -> bytes | None:
    """Return the bytes of the image file that `value` is or names, or None if `value` is something else.

    A flat uint8 array or tensor counts as a file's bytes.
    """
    if isinstance(value, str | os.PathLike):
        with open(value, "rb", buffering=0) as file:
            return file.readall()
    if isinstance(value, NamedFile):
        return value.read_bytes()
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if (isinstance(value, np.ndarray) or is_tensor(value)) and value.ndim == 1:
        array = as_array(value)
        if array.dtype == np.uint8:
            return array.tobytes()
    return None


def _image_from_pixels(value: Any) -> Image.Image:
    """Return a Pillow image as it is, or make one of an (H, W, 3), (H, W, 1) or (H, W) uint8 array or tensor."""
    if isinstance(value, Image.Image):
        value.load()  # Some images that are opened lazily have another size once they are loaded.
        return value
    if not (isinstance(value, np.ndarray) or is_tensor(value)):
        raise TypeError(
            f"expected a Pillow image, an array, a tensor, encoded bytes or a path, got {type(value).__name__}"
        )
    pixels = as_array(value)
    if pixels.dtype != np.uint8:
        raise TypeError(f"expected uint8 pixels, got {pixels.dtype}. Scale them to 0-255 and cast them")
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    elif pixels.ndim != 2 and pixels.shape[2:] != (3,):
        if pixels.ndim == 3 and pixels.shape[0] in (1, 3):
            advice = "Move the channels last, as with permute(1, 2, 0)"
        else:
            advice = "Drop any alpha, or use NDArrayField"
        raise ValueError(f"expected pixels of shape (height, width, 3), got {pixels.shape}. {advice}")
    return Image.fromarray(pixels)
