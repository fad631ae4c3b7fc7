"""Pillow as the reader of every image that the kernels do not decode."""

from __future__ import annotations

import io

import numpy as np
from PIL import Image, UnidentifiedImageError


def open_image(data: bytes, formats: tuple[str, ...] | None = None) -> Image.Image:
    """Read the header only. Pillow decodes when pixels are first needed."""
    try:
        return Image.open(io.BytesIO(data), formats=formats)
    except UnidentifiedImageError:
        raise ValueError(f"its {len(data):,} bytes are not an image that Pillow can identify") from None


def to_eight_bits(image: Image.Image) -> Image.Image:
    """The image in mode L if it is grey, else in RGB. Alpha is dropped, as torchvision does."""
    if image.mode in ("RGB", "L"):
        return image
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        # Sixteen bits, which Pillow would clip at 255.
        return Image.fromarray(((np.asarray(image).astype(np.int32) + 128) // 257).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise ValueError("the image holds 32-bit values, which have no fixed white. Scale it to 8 bits first")
    if "transparency" in image.info and image.mode == "P":
        image = image.convert("RGBA")  # Pillow warns about the direct route
    return image.convert("L" if image.mode in ("1", "LA") else "RGB")


def to_rgb(image: Image.Image) -> Image.Image:
    image = to_eight_bits(image)
    return image if image.mode == "RGB" else image.convert("RGB")
