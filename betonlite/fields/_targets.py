"""The fields for masks and boxes, which the writer turns and shrinks with their image. We call both targets."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray
from PIL import Image

from .._format.encoded_chunk import ImageChange
from .._format.masks_and_boxes import BOX, pack_mask, resize_mask
from .._format.records import MAX_SIDE
from .._format.schema import FieldSchema, Kind, is_mask_dtype
from .._util.lossless import as_array, convert
from .._util.pillow import open_image
from ._base import BuiltInField
from ._box_values import checked_format, corners_of, move_corners, parse_boxes
from ._image_source import encoded_bytes
from ._orientation import TURNS, UPRIGHT, turned_size


class WithImageChange(NamedTuple):
    """A target as the user gave it, and what the writer did to its image. The encoder passes this to the field."""

    value: Any
    change: ImageChange


class TargetField(BuiltInField):
    """The base class of the fields whose values lie on the pixels of an image field."""

    def __init__(self, image: str | None, exif_orientation: bool) -> None:
        if not (image is None or isinstance(image, str)):
            raise TypeError(f"image must be the name of an image field, not {image!r}.")
        self.image = image
        self.exif_orientation = bool(exif_orientation)

    def _value_and_change(self, given: Any) -> tuple[Any, ImageChange | None]:
        """Return the user's value, and the change that it must follow. That is None if the file has no image field."""
        if not isinstance(given, WithImageChange):
            return given, None
        value, change = given
        if not self.exif_orientation:
            # The target was drawn on the upright image, so it is only shrunk.
            upright_size = turned_size(change.given_size, change.orientation)
            change = ImageChange(upright_size, UPRIGHT, change.stored_size)
        return value, change

    def _check_fits_image(self, subject: str, mask_size: tuple[int, ...], image_size: tuple[int, int]) -> None:
        if mask_size == image_size:
            return
        height, width = image_size
        advice = "Give a mask of the image's size"
        if mask_size == (width, height):
            advice = f"If only one of them is upright, try exif_orientation={not self.exif_orientation} on this field"
        raise ValueError(f"{subject} is {mask_size[1]}x{mask_size[0]}, but its image is {width}x{height}. {advice}")


class MaskField(TargetField):
    """A field for a segmentation mask: one value for each pixel of an image, kept exactly.

    A value is an (H, W) array or tensor of its image's size, a Pillow image, encoded bytes or a path. A palette image
    gives its indices. For a mask of each object, use `InstancesField`.

    The writer turns and shrinks the mask as it does the image, by picking the nearest value. In a file with no image
    field, the mask is stored as given. `MaskDecoder` reads it.

    Args:
        dtype: The type to store: boolean, or an integer or float of up to eight bytes. Values of another type are
            converted if none of them changes, and refused otherwise.
        image: The name of the image field that the mask lies on. It is needed only if the file has several.
        exif_orientation: Whether the mask lies on the pixels that `PIL.Image.open` shows, and so must be turned when
            the image is turned upright. Pass False if it was drawn on the upright image.
    """

    _kind = Kind.MASK
    _decoder_name = "MaskDecoder"

    def __init__(self, dtype: DTypeLike = "uint8", *, image: str | None = None, exif_orientation: bool = True) -> None:
        super().__init__(image, exif_orientation)
        self.dtype = np.dtype(dtype).newbyteorder("<")
        if not is_mask_dtype(self.dtype):
            raise TypeError(f"dtype must be boolean, or an integer or float of up to eight bytes, not {self.dtype}.")

    def _repr_overrides(self) -> dict[str, Any]:
        return {"dtype": str(self.dtype)}

    def _own_schema(self, name: str) -> FieldSchema:
        return FieldSchema(name, self._kind, np.dtype(self.dtype), image=self.image or "")

    @classmethod
    def _from_schema(cls, schema: FieldSchema) -> MaskField:
        return cls(schema.dtype, image=schema.image or None)

    def _encode(self, value: Any, chance: float) -> bytes:
        value, change = self._value_and_change(value)
        mask = convert(as_mask(value), self.dtype)
        if change is not None:
            self._check_fits_image("it", mask.shape, change.given_size)
            mask = _move_mask(mask, change)
        if min(mask.shape) == 0 or max(mask.shape) > MAX_SIDE:
            raise ValueError(f"a mask's sides must be from 1 to {MAX_SIDE:,}, not {mask.shape}")
        return pack_mask(mask)


class BoxesField(TargetField):
    """A field for any number of bounding boxes, in pixels of their image, each with an integer label.

    A value is a dict of "boxes", of shape (N, 4), and "labels", of shape (N,); or a tuple of those two; or one (N, 5)
    array whose last column is the labels. N may be 0. If no labels are given, they are 0.

    The writer turns and shrinks the boxes as it does their image. In a file with no image field, they are stored as
    given. `BoxesDecoder` reads them, always as XYXY.

    Args:
        format: What the four numbers of a given box are. "XYXY" is left, top, right and bottom. "XYWH" is left, top,
            width and height, as in COCO. "CXCYWH" is the centre, then width and height. A value that is torchvision's
            `BoundingBoxes` is taken in its own format instead.
        image: The name of the image field that the boxes lie on. It is needed only if the file has several.
        exif_orientation: Whether the boxes lie on the pixels that `PIL.Image.open` shows, and so must be turned when
            the image is turned upright. Pass False if they were drawn on the upright image.
    """

    _kind = Kind.BOXES
    _decoder_name = "BoxesDecoder"

    def __init__(self, format: Any = "XYXY", *, image: str | None = None, exif_orientation: bool = True) -> None:
        super().__init__(image, exif_orientation)
        self.format = checked_format(format)

    def _own_schema(self, name: str) -> FieldSchema:
        return FieldSchema(name, self._kind, image=self.image or "")

    @classmethod
    def _from_schema(cls, schema: FieldSchema) -> BoxesField:
        return cls(image=schema.image or None)

    def _encode(self, value: Any, chance: float) -> bytes:
        value, change = self._value_and_change(value)
        given = parse_boxes(value, self.format)
        corners = corners_of(given)
        if change is not None:
            corners = move_corners(corners, change)
        boxes = np.zeros(len(corners), BOX)
        boxes["corners"] = corners.reshape(-1, 4)
        boxes["label"] = given.labels
        return boxes.tobytes()


def as_mask(value: Any) -> NDArray[Any]:
    """Return whatever was given as a mask as an (H, W) array. An axis for one channel, first or last, is dropped."""
    encoded = encoded_bytes(value)
    if encoded is not None:
        value = open_image(encoded)
    mask = np.asarray(value) if isinstance(value, Image.Image) else as_array(value)
    if mask.dtype == bool:
        mask = mask.view(np.uint8) != 0  # Pillow's True is the byte 255, and NumPy's is 1.
    if mask.ndim == 3 and mask.shape[2] == 1:
        mask = mask[..., 0]
    elif mask.ndim == 3 and mask.shape[0] == 1:
        mask = mask[0]
    if mask.ndim != 2:
        raise ValueError(
            f"expected a mask of shape (height, width), got {mask.shape}. Give each colour or instance a number"
        )
    return mask


def _move_mask(mask: NDArray[Any], change: ImageChange) -> NDArray[Any]:
    """Return an (H, W) mask, turned and shrunk as its image was."""
    turn = TURNS[change.orientation]
    if turn.transposes:
        mask = mask.T
    if turn.flips_rows:
        mask = mask[::-1]
    if turn.flips_columns:
        mask = mask[:, ::-1]
    if mask.shape != change.stored_size:
        mask = resize_mask(mask, change.stored_size)
    return mask
