"""What a file says about each of its fields, how a descriptor stores that, and the row that follows from the fields."""

from __future__ import annotations

import enum
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .records import ARRAY_ARGUMENTS, BYTES_CELL, DESCRIPTOR, HEADER, IMAGE_CELL, MAX_DIMENSIONS


class Kind(enum.IntEnum):
    """The type of a field."""

    # These are FFCV's type ids.
    FLOAT = 0
    INT = 1
    IMAGE = 2
    BYTES = 3
    ARRAY = 4
    JSON = 5
    TENSOR = 6
    CUSTOM = 255
    # These are stored as bytes fields. A description in the descriptor's arguments tells them apart.
    TEXT = 256
    RAGGED = 257
    MASK = 258
    BOXES = 259
    INSTANCES = 260

    @property
    def type_id(self) -> int:
        """The id that a descriptor stores for this kind."""
        return Kind.BYTES if self > Kind.CUSTOM else self


_DESCRIBED_KINDS = {kind.name.lower(): kind for kind in Kind if kind > Kind.CUSTOM}

# A scalar is its own cell. An array's cell is a pointer, and the cell of a bytes kind is a pointer and a size.
SCALAR_KINDS = (Kind.FLOAT, Kind.INT)
ARRAY_KINDS = (Kind.ARRAY, Kind.TENSOR)
TARGET_KINDS = (Kind.MASK, Kind.BOXES, Kind.INSTANCES)  # These lie on the pixels of an image.
BOX_KINDS = (Kind.BOXES, Kind.INSTANCES)  # These hold coordinates, which do not show the size of their image.
BYTES_KINDS = (Kind.BYTES, Kind.JSON, *_DESCRIBED_KINDS.values())
_CELLS: dict[Kind, np.dtype[Any]] = {
    Kind.FLOAT: np.dtype("<f8"),
    Kind.INT: np.dtype("<i8"),
    Kind.IMAGE: IMAGE_CELL,
    **dict.fromkeys(BYTES_KINDS, BYTES_CELL),
    **dict.fromkeys(ARRAY_KINDS, np.dtype("<u8")),
}

_DESCRIPTION_MARK = b"betonlite:"
_MAX_DESCRIPTION_BYTES = 1000
_SHORT_NAME_BYTES = 16
_ARRAY_BYTES_LIMIT = 1 << 62  # Below this, a size fits in int64 with room to add an offset.


@dataclass(frozen=True)
class FieldSchema:
    """What a file says about one field.

    Attributes:
        name: The field's full name.
        kind: Its type.
        dtype: The dtype of the elements of an array, a mask or a ragged array. For a custom field, that of its cell.
        shape: The shape of an array, or of each item of a ragged array.
        arguments: For a custom field, the 1,024 bytes that its class stores in its descriptor.
        image: For a target, the name of the field on whose pixels it lies. It is empty if that is not known.
    """

    name: str
    kind: Kind
    dtype: np.dtype[Any] = np.dtype("u1")  # noqa: RUF009
    shape: tuple[int, ...] = ()
    arguments: bytes = b""
    image: str = ""

    @staticmethod
    def custom(name: str, cell: np.dtype[Any], arguments: bytes = b"") -> FieldSchema:
        """Make the schema of a custom field, whose class has `cell` as its `metadata_type`."""
        if cell.hasobject or not cell.itemsize:
            raise TypeError(f"Field {name!r}: metadata_type must be a dtype of fixed size without objects, not {cell}.")
        return FieldSchema(name, Kind.CUSTOM, dtype=cell, arguments=arguments)

    @property
    def cell(self) -> np.dtype[Any]:
        """The dtype of what a sample's row holds for this field."""
        return self.dtype if self.kind == Kind.CUSTOM else _CELLS[self.kind]

    @property
    def has_pointer(self) -> bool:
        """Whether it is a built-in field whose value lies in the data pages."""
        return self.kind not in (*SCALAR_KINDS, Kind.CUSTOM)

    @property
    def array_bytes(self) -> int:
        """The size in bytes of an array of this `shape` and `dtype`."""
        return math.prod(self.shape) * self.dtype.itemsize

    def pointers(self, cells: NDArray[Any]) -> NDArray[np.uint64]:
        """Return a view of the file offsets in this field's cells. Only a field with `has_pointer` has any."""
        if self.kind in ARRAY_KINDS:
            return cells
        return cells["data_ptr"] if self.kind == Kind.IMAGE else cells["ptr"]


def is_mask_dtype(dtype: np.dtype[Any]) -> bool:
    """Return whether a mask can hold this dtype, which must be a bool, an integer or a float of at most 8 bytes."""
    return dtype.kind in "biuf" and dtype.itemsize <= 8


def row_type(fields: Sequence[FieldSchema]) -> np.dtype[Any]:
    """Return the dtype of a sample's row, whose cells are named f0, f1 and so on.

    Cells that are plain numbers align to eight bytes, and structured cells are packed.
    """
    return np.dtype([(f"f{number}", field.cell) for number, field in enumerate(fields)], align=True)


def rows_start(num_fields: int) -> int:
    """Return the offset of the first row, in a file with this many fields."""
    return HEADER.itemsize + num_fields * DESCRIPTOR.itemsize


def to_descriptors(fields: Sequence[FieldSchema]) -> NDArray[Any]:
    """Return the DESCRIPTOR that a file stores for each field."""
    descriptors = np.zeros(len(fields), DESCRIPTOR)
    descriptors["type_id"] = [field.kind.type_id for field in fields]
    descriptors["name"] = _short_names([field.name for field in fields])
    for arguments, field in zip(descriptors["arguments"], fields, strict=True):
        if field.kind == Kind.CUSTOM:
            arguments[:] = np.frombuffer(field.arguments, np.uint8)
        elif field.kind in ARRAY_KINDS:
            packed = _array_arguments(field)
            arguments[: len(packed)] = np.frombuffer(packed, np.uint8)
        elif field.kind in _DESCRIBED_KINDS.values():
            packed = _description(field)
            arguments[: len(packed)] = np.frombuffer(packed, np.uint8)
    return descriptors


def from_descriptor(descriptor: Any, name: str) -> FieldSchema:
    """Return the schema in a built-in field's DESCRIPTOR. Raise ValueError, with a reason, if it makes no sense."""
    type_id = int(descriptor["type_id"])
    if type_id not in _CELLS:
        raise ValueError(f"field {name!r} has the unknown type {type_id}")
    kind = Kind(type_id)
    arguments = descriptor["arguments"].tobytes()
    if kind in ARRAY_KINDS:
        return _from_array_arguments(arguments, name, kind)
    if kind == Kind.BYTES and arguments.startswith(_DESCRIPTION_MARK):
        return _from_description(arguments, name)
    return FieldSchema(name, kind)


def _array_arguments(field: FieldSchema) -> bytes:
    """Pack the shape and dtype of an array field as FFCV does."""
    dtype_json = json.dumps([["", field.dtype.str]]).encode()
    padded_shape = field.shape + (0,) * (MAX_DIMENSIONS - len(field.shape))
    return np.array((padded_shape, len(dtype_json)), ARRAY_ARGUMENTS).tobytes() + dtype_json


def _from_array_arguments(arguments: bytes, name: str, kind: Kind) -> FieldSchema:
    fixed_part = np.frombuffer(arguments, ARRAY_ARGUMENTS, count=1)[0]
    shape = tuple(np.trim_zeros(fixed_part["shape"], trim="b").tolist())
    dtype_json = arguments[ARRAY_ARGUMENTS.itemsize :][: int(fixed_part["type_length"])]
    try:
        [(_, dtype_name)] = json.loads(dtype_json)
        dtype = np.dtype(str(dtype_name))
    except (ValueError, TypeError, SyntaxError):
        raise ValueError(f"field {name!r} has no readable dtype") from None
    field = FieldSchema(name, kind, dtype, shape)
    if dtype.hasobject or dtype.shape or not (0 < field.array_bytes < _ARRAY_BYTES_LIMIT):
        raise ValueError(f"field {name!r} claims dtype {dtype} and shape {shape}")
    return field


def _description(field: FieldSchema) -> bytes:
    """Pack the arguments that say what a bytes field holds: text, ragged arrays, masks, boxes or instances."""
    described = {"holds": field.kind.name.lower(), "dtype": field.dtype.str, "shape": field.shape, "image": field.image}
    text = _DESCRIPTION_MARK + json.dumps(described).encode()
    if len(text) > _MAX_DESCRIPTION_BYTES:
        raise ValueError(f"Field {field.name!r}: the name of its image field is too long to record. Shorten it.")
    return text


def _from_description(arguments: bytes, name: str) -> FieldSchema:
    text, _, _ = arguments.removeprefix(_DESCRIPTION_MARK).partition(b"\0")
    try:
        described = json.loads(text)
        kind = _DESCRIBED_KINDS.get(described["holds"])
        if kind is None:  # A later release wrote it, and this one can still give its bytes.
            return FieldSchema(name, Kind.BYTES)
        dtype = np.dtype(str(described["dtype"]))
        shape = tuple(described["shape"])
        image = str(described["image"])
    except (ValueError, TypeError, KeyError, SyntaxError):
        raise ValueError(f"field {name!r} has no readable description") from None
    field = FieldSchema(name, kind, dtype, shape, image=image)
    is_number = is_mask_dtype(dtype) if kind == Kind.MASK else dtype.kind in "biufc"
    is_big_endian = dtype.str.startswith(">")
    has_valid_shape = all(type(side) is int and side > 0 for side in shape)
    if not is_number or is_big_endian or not has_valid_shape or field.array_bytes >= _ARRAY_BYTES_LIMIT:
        raise ValueError(f"field {name!r} claims dtype {dtype} and shape {shape}")
    return field


def short_name(descriptor: Any) -> str:
    """Return the name in a DESCRIPTOR, which is the only name that a field has in a plain FFCV file."""
    name, _, _ = bytes(descriptor["name"]).partition(b"\0")
    return name.decode("ascii", "replace")


def _short_names(names: list[str]) -> list[bytes]:
    """Make distinct names of at most 16 ASCII bytes, for FFCV. A name that already fits is kept."""
    cut_names = [name.encode("ascii", "replace").replace(b"\0", b"?")[:_SHORT_NAME_BYTES] for name in names]
    taken = {cut for cut, name in zip(cut_names, names, strict=True) if cut.decode() == name}
    short_names = []
    for cut, name in zip(cut_names, names, strict=True):
        short = cut if cut.decode() == name else _free_name(cut, taken)
        taken.add(short)
        short_names.append(short)
    return short_names


def _free_name(wanted: bytes, taken: set[bytes]) -> bytes:
    """Return `wanted`, or if that is taken, the first free name that ends in ~1, ~2 and so on."""
    name = wanted
    number = 0
    while name in taken:
        number += 1
        suffix = b"~%d" % number
        name = wanted[: _SHORT_NAME_BYTES - len(suffix)] + suffix
    return name
