"""Encoded samples that have no place in a file yet. Workers make them; the builder places them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._kernels.checksum import xxh64
from .records import JPEG_MODE, RAW_MODE
from .schema import ARRAY_KINDS, SCALAR_KINDS, FieldSchema, row_type


class StoredImage(NamedTuple):
    data: bytes  # a JPEG, or (height, width, 3) levels
    height: int
    width: int
    is_jpeg: bool
    seek_index: bytes = b""


Stored = int | float | bytes | StoredImage


class Parcel(NamedTuple):
    """Consecutive samples: a `ledger_type` entry for each, and their data end to end."""

    ledger: NDArray[Any]
    payload: bytes


def ledger_type(fields: Sequence[FieldSchema]) -> np.dtype[Any]:
    """All that the tables need to know of a sample. Pointers in its row count from `ptr`, its first byte."""
    per_field = (len(fields),)
    return np.dtype(
        [
            ("row", row_type(fields)),
            ("ptr", "<u8"),
            ("size", "<u8"),
            ("checksum", "<u8"),
            ("sizes", "<u8", per_field),
            ("index_sizes", "<u4", per_field),
        ]
    )


class ParcelPacker:
    def __init__(self, fields: Sequence[FieldSchema]) -> None:
        self._fields, self._ledger_type = fields, ledger_type(fields)
        self._entries: list[tuple[Any, ...]] = []
        self._pieces: list[bytes] = []
        self.size = 0

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, values: Sequence[Stored]) -> None:
        """Append one sample, given as a stored value for each field."""
        cells: list[Any] = []
        sizes, index_sizes, offset = [], [], 0
        for field, value in zip(self._fields, values, strict=True):
            data = index = b""
            if isinstance(value, StoredImage):
                data, index = value.data, value.seek_index
                cells.append((JPEG_MODE if value.is_jpeg else RAW_MODE, value.width, value.height, offset))
            elif isinstance(value, bytes):
                data = value
                cells.append(offset if field.kind in ARRAY_KINDS else (offset, len(data)))
            else:
                cells.append(value)
            sizes.append(len(data))
            index_sizes.append(len(index))
            if field.kind not in SCALAR_KINDS:
                data = data or b"\0"  # FFCV finds a size by its pointer, so no two values may share one
                self._pieces += (data, index)
                offset += len(data) + len(index)
        self._entries.append((tuple(cells), self.size, offset, 0, sizes, index_sizes))
        self.size += offset

    def take(self) -> Parcel:
        """The samples added since the last call."""
        ledger, payload = np.array(self._entries, self._ledger_type), b"".join(self._pieces)
        ledger["checksum"] = xxh64(np.frombuffer(payload, np.uint8), ledger["ptr"], ledger["size"])
        self._entries, self._pieces, self.size = [], [], 0
        return Parcel(ledger, payload)
