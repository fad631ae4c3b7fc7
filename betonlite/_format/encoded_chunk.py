"""Samples that are encoded, but have no place in a file yet.

A field turns each value into a `Stored` value. A worker packs those into an `EncodedChunk`, and the parent's
`FileBuilder` places the chunks in the file.
"""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from .._kernels.base.checksum import xxh64
from ..errors import SampleError
from .payload import Payload
from .records import JPEG_MODE, RAW_MODE
from .sample_table import CUSTOM_POINTER, POINTER_BYTES
from .schema import ARRAY_KINDS, SCALAR_KINDS, FieldSchema, Kind


class ImageChange(NamedTuple):
    """How the writer turned and shrank an image, so that it can do the same to the image's mask and boxes."""

    given_size: tuple[int, int]  # The height and width before turning.
    orientation: int  # The EXIF orientation that was undone, from 1 (none) to 8.
    stored_size: tuple[int, int]  # The height and width in the file.


class EncodingReason(enum.Enum):
    """Why the writer made a new JPEG of an image. The first that applies is given, and the file does not record it.

    The values are the words that `betonlite convert` prints.
    """

    NOT_A_JPEG = "not a JPEG"
    SHRUNK = "shrunk"
    QUALITY_SET = "for --jpeg-quality"
    TURNED = "turned upright"
    CMYK = "CMYK"
    PROGRESSIVE = "progressive"
    LOSSLESS = "lossless JPEG"
    ARITHMETIC = "arithmetic-coded"
    IRREGULAR = "with an irregular header"


class StoredImage(NamedTuple):
    """An image as the file will hold it."""

    data: bytes  # A JPEG, or (height, width, 3) uint8 pixels.
    height: int
    width: int
    is_jpeg: bool
    seek_index: bytes = b""
    change: ImageChange | None = None  # None for an image that is copied from another file.
    encoding_reason: EncodingReason | None = None  # None unless the writer encoded this JPEG.


class StoredCustom(NamedTuple):
    """A custom field's value as the file will hold it.

    Attributes:
        cell: The bytes of its cell. The pointers in them count from the start of `data`.
        data: Everything that it allocated, end to end.
        pointers: For each pointer, its offset in the cell, and the size allocated at it or else `NO_ALLOCATION`.
    """

    cell: bytes
    data: bytes
    pointers: list[tuple[int, int]]


# A number is kept in the sample's row. The bytes of every other value go to the file's data pages.
Stored = int | float | bytes | StoredImage | StoredCustom


def cell_of(kind: Kind, value: Any, address: int) -> Any:
    """Return what a row holds for a built-in field's stored value, whose bytes are at `address`.

    A tuple is in the order of `records.IMAGE_CELL` or of `records.BYTES_CELL`.
    """
    if kind == Kind.IMAGE:
        return _image_cell(value, address)
    if kind in SCALAR_KINDS:
        return value
    if kind in ARRAY_KINDS:
        return address
    return address, len(value)


def _image_cell(image: StoredImage, address: int) -> Any:
    return JPEG_MODE if image.is_jpeg else RAW_MODE, image.width, image.height, address


class EncodedChunk(NamedTuple):
    """A run of consecutive samples, encoded and ready to be placed in a file.

    Attributes:
        sample_table: An (N,) array of `sample_table_type`, with an entry for each sample that was encoded.
        payload: The data of those samples, end to end. An entry's `ptr` is an offset into it.
        skipped: The error of each sample that was left out, by the sample's position.
        encoding_reasons: How many of the images are new JPEGs, for each reason.
    """

    sample_table: NDArray[Any]
    payload: bytes | memoryview
    skipped: dict[int, SampleError]
    encoding_reasons: Counter[EncodingReason]

    @property
    def num_positions(self) -> int:
        """How many samples of the source the chunk accounts for, whether they were encoded or skipped."""
        return len(self.sample_table) + len(self.skipped)

    @property
    def nbytes(self) -> int:
        """The memory that the chunk takes."""
        return len(self.payload) + self.sample_table.nbytes


class ChunkPacker:
    """Collects the samples of one `EncodedChunk`, one at a time. It belongs to one thread.

    Args:
        entry_type: The `sample_table_type` of the fields.
        fields: The schema of each field, in order.
        room: Memory to collect the payload in, if it fits.

    Attributes:
        payload: The data that has been collected so far.
        skipped: Where the caller notes the error of a sample that it leaves out, by the sample's position.
    """

    def __init__(self, entry_type: np.dtype[Any], fields: Sequence[FieldSchema], room: memoryview | None) -> None:
        self._entry_type = entry_type
        self._fields = fields
        self._kinds = [field.kind for field in fields]
        self._has_custom_field = Kind.CUSTOM in self._kinds
        # These lists become the columns of the sample table. NumPy converts flat lists much faster than nested ones.
        self._starts: list[int] = []
        self._custom_pointers: list[NDArray[Any]] = []
        # The next three have an item for each value, sample by sample.
        self._cells: list[Any] = []
        self._value_sizes: list[int] = []
        self._index_sizes: list[int] = []
        self._encoding_reasons: Counter[EncodingReason] = Counter()
        self.payload = Payload(room)
        self.skipped: dict[int, SampleError] = {}

    def add(self, values: Sequence[Stored]) -> None:
        """Append one sample, which is given as a stored value for each field."""
        payload = self.payload
        start = payload.size
        self._starts.append(start)
        if self._has_custom_field:
            self._custom_pointers.append(np.zeros(self._entry_type["custom_pointers"].shape, CUSTOM_POINTER))

        for number, value in enumerate(values):
            value_size = index_size = 0
            # FFCV finds a size by its pointer, so no two values may share one, and an empty value takes a byte.
            if isinstance(value, StoredImage):
                cell = _image_cell(value, payload.size - start)
                value_size = len(value.data)
                payload.append(value.data or b"\0")
                if value.seek_index:
                    index_size = len(value.seek_index)
                    payload.append(value.seek_index)
                if value.encoding_reason is not None:
                    self._encoding_reasons[value.encoding_reason] += 1
            elif isinstance(value, bytes):
                cell = cell_of(self._kinds[number], value, payload.size - start)
                value_size = len(value)
                payload.append(value or b"\0")
            elif isinstance(value, StoredCustom):
                cell = self._custom_cell(number, value, payload.size - start, self._custom_pointers[-1])
                value_size = len(value.data)
                payload.append(value.data)
            else:
                cell = value
            self._cells.append(cell)
            self._value_sizes.append(value_size)
            self._index_sizes.append(index_size)

    def add_like_last(self, values: Sequence[Any], scalars: Iterable[int], arrays: Iterable[int]) -> None:
        """Append a sample that differs from the last one only in its numbers and in the bytes of its arrays.

        `scalars` and `arrays` are the numbers of the fields of each sort, in order. Together they must be all fields.
        """
        last = -len(values)
        self._starts.append(self.payload.size)
        self._cells += self._cells[last:]
        self._value_sizes += self._value_sizes[last:]
        self._index_sizes += self._index_sizes[last:]
        for number in scalars:
            self._cells[last + number] = values[number]
        for number in arrays:
            self.payload.append(values[number].tobytes())

    def _custom_cell(self, number: int, value: StoredCustom, value_offset: int, custom_pointers: Any) -> Any:
        """Return the cell of custom field `number`, with pointers that count from the start of the sample.

        `value_offset` is where the value's data starts in the sample. Each pointer is noted in the next free slot of
        `custom_pointers`.
        """
        cell_bytes = np.frombuffer(bytearray(value.cell), np.uint8)
        row_layout = cast(Any, self._entry_type["row"]).fields
        _, cell_start = row_layout[f"f{number}"]
        first_free_slot = int(np.count_nonzero(custom_pointers["end"]))
        for slot, (start, size) in enumerate(value.pointers, first_free_slot):
            end = start + POINTER_BYTES
            cell_bytes[start:end].view("<u8")[0] += np.uint64(value_offset)
            custom_pointers[slot] = (cell_start + end, size)
        return np.frombuffer(cell_bytes, self._fields[number].cell)[0]

    def finish(self) -> EncodedChunk:
        """Return the samples as a chunk. No more may be added."""
        sample_table = np.zeros(len(self._starts), self._entry_type)
        payload = self.payload.whole()
        if self._starts:
            num_fields = len(self._fields)
            for number in range(num_fields):
                column = sample_table["row"][f"f{number}"]
                column[...] = np.array(self._cells[number::num_fields], column.dtype)
            bounds = np.array([*self._starts, len(payload)], np.int64)
            starts = bounds[:-1]
            sizes = bounds[1:] - starts
            sample_table["ptr"] = starts
            sample_table["size"] = sizes
            sample_table["checksum"] = xxh64(np.frombuffer(payload, np.uint8), starts, sizes)
            sample_table["value_sizes"] = np.array(self._value_sizes, np.int64).reshape(-1, num_fields)
            sample_table["index_sizes"] = np.array(self._index_sizes, np.int64).reshape(-1, num_fields)
            if self._has_custom_field:
                sample_table["custom_pointers"] = self._custom_pointers
        return EncodedChunk(sample_table, payload, self.skipped, self._encoding_reasons)
