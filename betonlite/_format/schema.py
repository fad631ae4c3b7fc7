"""What a file says about its fields, and the row that follows from them."""

from __future__ import annotations

import enum
import itertools
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .records import ARRAY_ARGUMENTS, BYTES_CELL, DESCRIPTOR, HEADER, IMAGE_CELL


class Kind(enum.IntEnum):
    """FFCV's type ids; then kinds of bytes field, which a descriptor's arguments tell apart."""

    FLOAT = 0
    INT = 1
    IMAGE = 2
    BYTES = 3
    ARRAY = 4
    JSON = 5
    TENSOR = 6
    CUSTOM = 255
    TEXT, RAGGED, MASK, BOXES = range(256, 260)

    @property
    def type_id(self) -> int:
        return Kind.BYTES if self > Kind.CUSTOM else self


SCALAR_KINDS, ARRAY_KINDS = (Kind.FLOAT, Kind.INT), (Kind.ARRAY, Kind.TENSOR)
_DESCRIBED_KINDS = {kind.name.lower(): kind for kind in Kind if kind > Kind.CUSTOM}
BYTES_KINDS = (Kind.BYTES, Kind.JSON, *_DESCRIBED_KINDS.values())
_DESCRIPTION_MARK, _MOST_DESCRIPTION_BYTES = b"betonlite:", 1000
_CELLS: dict[Kind, np.dtype[Any]] = {
    Kind.FLOAT: np.dtype("<f8"),
    Kind.INT: np.dtype("<i8"),
    Kind.IMAGE: IMAGE_CELL,
    **dict.fromkeys(BYTES_KINDS, BYTES_CELL),
    **dict.fromkeys(ARRAY_KINDS, np.dtype("<u8")),
}


@dataclass(frozen=True)
class FieldSchema:
    name: str
    kind: Kind
    dtype: np.dtype[Any] = np.dtype("u1")  # noqa: RUF009 - an array's elements, or a custom field's cell
    shape: tuple[int, ...] = ()
    arguments: bytes = b""  # a custom field's
    image: str = ""  # the field on whose pixels a mask or boxes lie, if it is known

    @staticmethod
    def custom(name: str, cell: np.dtype[Any], arguments: bytes = b"") -> FieldSchema:
        if cell.hasobject or not cell.itemsize:
            raise TypeError(f"Field {name!r}: metadata_type must be a dtype of fixed size without objects, not {cell}.")
        return FieldSchema(name, Kind.CUSTOM, cell, (), arguments)

    @property
    def cell(self) -> np.dtype[Any]:
        return self.dtype if self.kind == Kind.CUSTOM else _CELLS[self.kind]

    @property
    def has_pointer(self) -> bool:
        """Whether it is a built-in field whose value lies in the data pages."""
        return self.kind not in (*SCALAR_KINDS, Kind.CUSTOM)

    @property
    def array_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def pointers(self, cells: NDArray[Any]) -> NDArray[np.uint64]:
        """A view of the file offsets in this field's cells. Scalars have none."""
        return cells if self.kind in ARRAY_KINDS else cells["data_ptr" if self.kind == Kind.IMAGE else "ptr"]


def row_type(fields: Sequence[FieldSchema]) -> np.dtype[Any]:
    """Cells are named f0, f1 and so on. Plain numbers align to eight bytes; structured cells are packed."""
    return np.dtype([(f"f{number}", field.cell) for number, field in enumerate(fields)], align=True)


def rows_start(num_fields: int) -> int:
    return HEADER.itemsize + num_fields * DESCRIPTOR.itemsize


def to_descriptors(fields: Sequence[FieldSchema]) -> NDArray[Any]:
    descriptors = np.zeros(len(fields), DESCRIPTOR)
    descriptors["type_id"] = [field.kind.type_id for field in fields]
    descriptors["name"] = _short_names([field.name for field in fields])
    for arguments, field in zip(descriptors["arguments"], fields, strict=True):
        if field.kind in ARRAY_KINDS:
            text = json.dumps([["", field.dtype.str]]).encode()
            fixed = np.array((field.shape + (0,) * (32 - len(field.shape)), len(text)), ARRAY_ARGUMENTS)
            packed = np.frombuffer(fixed.tobytes() + text, np.uint8)
            arguments[: len(packed)] = packed
        elif field.kind == Kind.CUSTOM:
            arguments[:] = np.frombuffer(field.arguments, np.uint8)
        elif field.kind > Kind.CUSTOM:
            text = _description(field)
            arguments[: len(text)] = np.frombuffer(text, np.uint8)
    return descriptors


def from_descriptor(descriptor: Any, name: str) -> FieldSchema:
    """Raises ValueError, with a reason, if the descriptor makes no sense."""
    type_id = int(descriptor["type_id"])
    if type_id not in _CELLS:
        raise ValueError(f"field {name!r} has the unknown type {type_id}")
    kind, arguments = Kind(type_id), descriptor["arguments"].tobytes()
    if kind == Kind.BYTES and arguments.startswith(_DESCRIPTION_MARK):
        return _from_description(arguments.removeprefix(_DESCRIPTION_MARK).partition(b"\0")[0], name)
    if kind not in ARRAY_KINDS:
        return FieldSchema(name, kind)
    fixed = np.frombuffer(arguments, ARRAY_ARGUMENTS, 1)[0]
    shape = tuple(np.trim_zeros(fixed["shape"], "b").tolist())
    try:
        [(_, text)] = json.loads(arguments[ARRAY_ARGUMENTS.itemsize :][: int(fixed["type_length"])])
        dtype = np.dtype(str(text))
    except (ValueError, TypeError, SyntaxError):
        raise ValueError(f"field {name!r} has no readable dtype") from None
    field = FieldSchema(name, kind, dtype, shape)
    if dtype.hasobject or dtype.shape or not 0 < field.array_bytes < 1 << 62:
        raise ValueError(f"field {name!r} claims dtype {dtype} and shape {shape}")
    return field


def is_mask_dtype(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" and dtype.itemsize <= 8


def _description(field: FieldSchema) -> bytes:
    described = {"holds": field.kind.name.lower(), "dtype": field.dtype.str, "shape": field.shape, "image": field.image}
    if len(text := _DESCRIPTION_MARK + json.dumps(described).encode()) > _MOST_DESCRIPTION_BYTES:
        raise ValueError(f"Field {field.name!r}: the name of its image field is too long to record. Shorten it.")
    return text


def _from_description(text: bytes, name: str) -> FieldSchema:
    try:
        described = json.loads(text)
        if (kind := _DESCRIBED_KINDS.get(described["holds"])) is None:  # of a later release
            return FieldSchema(name, Kind.BYTES)
        dtype, shape, image = np.dtype(str(described["dtype"])), tuple(described["shape"]), str(described["image"])
    except (ValueError, TypeError, KeyError, SyntaxError):
        raise ValueError(f"field {name!r} has no readable description") from None
    field = FieldSchema(name, kind, dtype, shape, image=image)
    is_plain = (is_mask_dtype(dtype) if kind == Kind.MASK else dtype.kind in "biufc") and dtype.str[0] != ">"
    if not (is_plain and all(type(side) is int and side > 0 for side in shape) and field.array_bytes < 1 << 62):
        raise ValueError(f"field {name!r} claims dtype {dtype} and shape {shape}")
    return field


def short_name(descriptor: Any) -> str:
    return bytes(descriptor["name"]).split(b"\0")[0].decode("ascii", "replace")


def _short_names(names: list[str]) -> list[bytes]:
    """Distinct names of at most 16 ASCII bytes, for FFCV. A name that already fits is kept."""
    cut = [name.encode("ascii", "replace").replace(b"\0", b"?")[:16] for name in names]
    taken = {short for short, name in zip(cut, names, strict=True) if short.decode() == name}
    for at, name in enumerate(names):
        if cut[at].decode() != name:
            numbered = (cut[at][: 15 - len(str(n))] + b"~%d" % n for n in itertools.count(1))
            cut[at] = next(short for short in itertools.chain([cut[at]], numbered) if short not in taken)
            taken.add(cut[at])
    return cut
