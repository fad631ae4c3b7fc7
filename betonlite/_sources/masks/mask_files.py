"""Read a mask's file, and refuse one whose values cannot be trusted. The writer's workers do this."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..._format.encoded_chunk import ImageChange
from ..._util.lossless import convert
from ..._util.pillow import open_image
from ...fields import MaskField
from ...fields._orientation import UPRIGHT, orientation_of, turned_size
from ...fields._targets import WithImageChange
from ..turned_images import check_frame_is_known, from_upright

MASK_DTYPES = ("uint8", "uint16", "int32", "float32")  # They are in the order in which `dtype_for` widens.
_MASKS_TO_EXAMINE = 20
_LOSSY_FORMATS = ("JPEG", "MPO", "AVIF")
_PNG_DEPTH_AT = 24  # This byte of a PNG gives the bits of each channel.


@dataclass(frozen=True)
class MaskFile:
    """The path of a mask, and for errors that of its image."""

    path: str
    image: str

    def __str__(self) -> str:
        return self.path


class MaskFileField(MaskField):
    """Stores a `MaskFile`. The file has a plain MaskField."""

    def __init__(self, dtype: str, is_drawn_upright: bool) -> None:
        super().__init__(dtype)
        self.is_drawn_upright = is_drawn_upright

    def _encode(self, value: Any, chance: float) -> bytes:
        file, change = value
        try:
            data = Path(file.path).read_bytes()
            image = open_image(data)
            mask = self._converted(_values_of(image, data))
            change = self._change_for(mask.shape, orientation_of(image), change)
        except Exception as error:  # Pillow's plug-ins raise many types.
            reason = getattr(error, "strerror", None) or error
            raise ValueError(f"cannot use {file.path!r} as the mask of {file.image!r}: {reason}") from error
        return super()._encode(WithImageChange(mask, change), chance)

    def _converted(self, mask: NDArray[Any]) -> NDArray[Any]:
        try:
            return convert(mask, self.dtype)
        except ValueError:
            raise ValueError(
                f"its {mask.dtype} values, from {mask.min()} to {mask.max()}, do not fit {self.dtype}. Pass a "
                "--mask-dtype that holds them"
            ) from None

    def _change_for(self, size: tuple[int, ...], own_orientation: int, change: ImageChange) -> ImageChange:
        """Return how a mask must be turned and shrunk, given what was done to its image."""
        height, width = size
        upright = turned_size(change.given_size, change.orientation)
        if size not in (upright, change.given_size):
            raise ValueError(
                f"it is {width}x{height}, but the image is {upright[1]}x{upright[0]}. Give a mask of the image's size"
            )
        has_the_same_tag = own_orientation == change.orientation != UPRIGHT
        if size == change.given_size and (size != upright or has_the_same_tag):
            return change
        check_frame_is_known("the mask", (height, width), change, self.is_drawn_upright)
        return from_upright(change)


def dtype_for(paths: Sequence[str]) -> str:
    """Return the dtype that holds the values of these masks, going by the headers of a few."""
    dtypes = [MASK_DTYPES[0]]
    for path in paths[:: len(paths) // _MASKS_TO_EXAMINE + 1]:
        try:
            image = open_image(Path(path).read_bytes())
        except Exception:  # The writer says what is wrong with it.
            continue
        # Older releases of Pillow open a 16-bit PNG in the mode for 32 bits.
        if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PNG"):
            dtypes.append("uint16")
        elif image.mode in ("I", "F"):
            dtypes.append("int32" if image.mode == "I" else "float32")
    return max(dtypes, key=MASK_DTYPES.index)


def _values_of(image: Image.Image, data: bytes) -> NDArray[Any]:
    """Return a mask's (H, W) values. A palette image gives its indices, and an RGB one that is all grey its levels."""
    if image.format in _LOSSY_FORMATS or (image.format == "WEBP" and b"VP8L" not in data):
        raise ValueError(
            f"it is a lossy {image.format}, which blurs the numbers of the classes into each other. Give the masks as "
            "PNGs. If these are the images, swap the two folders"
        )
    values = np.asarray(image.convert("L")) // 255 if image.mode == "1" else np.asarray(image)
    if values.ndim == 2:
        return values
    if image.format == "PNG" and data[_PNG_DEPTH_AT] == 16:
        raise ValueError("it has several channels of 16 bits, which Pillow cuts to 8. Save it with one channel")
    has_alpha = image.mode in ("LA", "PA", "RGBA")
    if has_alpha and values[..., -1].min() != values[..., -1].max():
        raise ValueError("its alpha varies, and may be the mask. Save it with one channel, or with a palette")
    colours = values[..., :-1] if has_alpha else values
    if (colours != colours[..., :1]).any():
        raise ValueError(
            f"it holds {image.mode} colours, and not the numbers of classes. Give each colour a number, and save those "
            "as a grey or palette PNG"
        )
    return colours[..., 0]
