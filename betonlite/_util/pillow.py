"""Open, crop and convert images with Pillow, which reads every image that the kernels do not decode."""

from __future__ import annotations

import io
import math
import re
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, JpegImagePlugin, UnidentifiedImageError

from . import bit_depths, png
from .unreadable import why_unidentified

_MOST_JPEG_PIXELS = 1 << 28  # This has room for a 200-megapixel phone camera, which Pillow's own guard would refuse.
_JPEG_SIGNATURE = b"\xff\xd8\xff"
_ARITHMETIC_FRAME_MARKER = re.compile(rb"\xff[\xc9\xca]")
# Huffman coding takes at least a bit for each block of 64 pixels. Only arithmetic coding can take less.
_MOST_PIXELS_PER_BYTE = 64 * 8


def most_pixels() -> float:
    """Return the most pixels that an image may have. Raising `PIL.Image.MAX_IMAGE_PIXELS` raises this too."""
    if Image.MAX_IMAGE_PIXELS is None:
        return math.inf
    return max(2 * Image.MAX_IMAGE_PIXELS, _MOST_JPEG_PIXELS)


class _MemoryFile(io.RawIOBase):
    """A read-only file over borrowed bytes. `io.BytesIO` would copy all of them first."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: len(self._data)}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        part = self._data[self._position : self._position + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)


def open_image(data: bytes | memoryview, formats: tuple[str, ...] | None = None) -> Image.Image:
    """Open an encoded image, and read only its header. Raise ValueError if it is no image, or claims too many pixels.

    Pillow decodes when the pixels are first needed, so a memoryview must stay valid until then. `formats` names those
    of Pillow's formats to try for what is not a JPEG, and None means all. A JPEG 2000 of deep colours is decoded at
    once, since its pixels may need repair.
    """
    given = data
    if data[: len(png.SIGNATURE)] == png.SIGNATURE:
        data = png.checked_png(data)
    file: IO[bytes] = io.BufferedReader(_MemoryFile(data)) if isinstance(data, memoryview) else io.BytesIO(data)
    try:
        if data[:3] != _JPEG_SIGNATURE:
            other = Image.open(file, formats=formats)
            return bit_depths.with_highlights_restored(other, data) if other.format == "JPEG2000" else other
        # `Image.open` would apply Pillow's limit on pixels. A JPEG is held to ours, below.
        image = JpegImagePlugin.JpegImageFile(file)
    except (UnidentifiedImageError, SyntaxError):
        raise ValueError(why_unidentified(bytes(given))) from None
    pixels = image.width * image.height
    if pixels > most_pixels():
        raise ValueError(
            f"it claims {image.width}x{image.height} pixels, over the limit of {most_pixels():,} that guards against "
            "a decompression bomb. If it is real, raise PIL.Image.MAX_IMAGE_PIXELS"
        )
    if pixels > _MOST_PIXELS_PER_BYTE * len(data) and not _ARITHMETIC_FRAME_MARKER.search(data):
        raise ValueError(f"it is truncated: {len(data):,} bytes cannot hold {image.width}x{image.height} pixels")
    return image


def crop(image: Image.Image, top: int, left: int, height: int, width: int) -> Image.Image:
    """Return a rectangle of the image, even one so large that Pillow's own `crop` would object."""
    if Image.MAX_IMAGE_PIXELS and height * width > Image.MAX_IMAGE_PIXELS:
        return Image.fromarray(np.asarray(image)[top : top + height, left : left + width])
    return image.crop((left, top, left + width, top + height))


def to_eight_bits(image: Image.Image) -> Image.Image:
    """Return the image in mode L if it is grey, else in RGB. Alpha is dropped, as torchvision does."""
    bit_depths.check_tiff(image)
    if image.mode in ("RGB", "L"):
        return image
    if bit_depths.is_deep_grey(image):
        return bit_depths.scaled_grey(image)
    if "transparency" in image.info and image.mode == "P":
        image = image.convert("RGBA")  # Pillow warns if such a palette goes straight to RGB.
    return image.convert("L" if image.mode in ("1", "LA") else "RGB")


def rgbx_pixels(image: Image.Image) -> NDArray[np.uint8]:
    """Return a loaded RGB image as read-only (H, W, 4). Pillow holds it so, and no other layout is copied as fast."""
    shape = (image.height, image.width, 4)
    return np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8).reshape(shape)


def to_rgb(image: Image.Image) -> Image.Image:
    """Return the image in mode RGB, by the rules of `to_eight_bits`."""
    image = to_eight_bits(image)
    return image if image.mode == "RGB" else image.convert("RGB")
