"""Build a .beton file: place the samples' data in pages, then write the tables around it.

`docs/format.md` specifies each part that is named here.
"""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import records
from .encoded_chunk import EncodedChunk
from .sample_table import allocations_of, checksums_of, rows_of, sample_table_type, seek_entries_of
from .schema import FieldSchema, Kind, row_type, rows_start, to_descriptors

_COPY_BYTES = 1 << 22  # A sample that has to move is copied this much at a time.
_TABLE_PART_BYTES = 1 << 22  # The sample table is read back this much at a time.
_ALIGNMENT = 8  # Sections and the allocation table start at multiples of this.
_UNFINISHED = 0  # As the header's pointer to the allocation table, this marks the file as unfinished.


class _Section(NamedTuple):
    """An entry of the section directory, in the order of `records.SECTION`."""

    tag: bytes
    field: int
    flags: int
    ptr: int
    size: int
    crc: int


class FileBuilder:
    """Writes one .beton file, in memory that does not grow with the file.

    Call `add` for each chunk in order, and then `finish` once, all from one thread. The caller closes both files.

    Args:
        file: The empty output, open for reading and writing.
        scratch: An empty scratch file, which holds the sample table until `finish` derives the file's tables from it.
        fields: The schema of each field, in order.
        page_size: The size of a page in bytes.
        expected_samples: How many rows to leave room for before the data. More samples may come, and then `finish`
            moves the first ones out of the way.
    """

    def __init__(
        self, file: IO[bytes], scratch: IO[bytes], fields: Sequence[FieldSchema], page_size: int, expected_samples: int
    ) -> None:
        self._file = file
        self._scratch = scratch
        self._fields = fields
        self._page_size = page_size
        self._row_size = row_type(fields).itemsize
        self._entry_type = sample_table_type(fields)
        self._num_samples = 0
        self._data_start = self._rows_end(expected_samples)
        self._data_end = self._data_start
        file.write(self._header_and_descriptors(alloc_table_ptr=_UNFINISHED))
        file.flush()

    def add(self, chunk: EncodedChunk) -> None:
        """Write a chunk's data after the data so far, and note its samples in the sample table."""
        if not len(chunk.sample_table):
            return
        # NumPy copies bytes faster than records.
        sample_table = chunk.sample_table.view(np.uint8).copy().view(self._entry_type)
        payload = memoryview(chunk.payload)
        if len(payload) <= self._left_in_page():  # No sample has to jump, so small ones need no look one by one.
            start = self._allocate(len(payload))
            self._file.seek(start)
            self._file.write(payload)
            sample_table["ptr"] += start
        else:
            sample_table["ptr"] = self._write_across_pages(sample_table, payload)
        self._scratch.write(sample_table.tobytes())
        self._num_samples += len(sample_table)

    def _write_across_pages(self, sample_table: NDArray[Any], payload: memoryview) -> list[int]:
        """Write a chunk's data, and return where in the file each of its samples starts."""
        pointers = [self._allocate(size) for size in sample_table["size"].tolist()]

        # Samples lie end to end in the file as they do in the payload, except where one jumps to a new page.
        # Each run of samples between two jumps is written in one call.
        shifts = np.array(pointers, np.int64) - sample_table["ptr"].astype(np.int64)
        samples_after_jumps = np.flatnonzero(np.diff(shifts)) + 1
        first_samples = [0, *samples_after_jumps.tolist()]
        run_starts = sample_table["ptr"][first_samples].tolist()
        run_stops = [*run_starts[1:], len(payload)]
        for first_sample, start, stop in zip(first_samples, run_starts, run_stops, strict=True):
            self._file.seek(pointers[first_sample])
            self._file.write(payload[start:stop])
        return pointers

    def finish(self, meta: dict[str, Any]) -> None:
        """Write the rows, the extension, the allocation table and, last, the header.

        `meta` holds entries for the META section, to which this adds the entries that describe the fields.
        """
        self._make_room_for_rows()
        trailer = np.zeros((), records.TRAILER)
        self._file.seek(rows_start(len(self._fields)))
        trailer["rows_crc"] = self._write(rows_of(part, self._fields) for part in self._sample_table_parts())

        self._file.seek(self._data_end)
        sections = self._write_sections(meta)
        trailer["directory_ptr"] = self._file.tell()
        trailer["num_sections"] = len(sections)
        trailer["directory_crc"] = self._write([np.array(sections, records.SECTION)])

        # The trailer lies before the allocation table but holds its checksum, so a gap is left for the trailer.
        alloc_table_ptr = _aligned(self._file.tell() + trailer.nbytes)
        self._file.seek(alloc_table_ptr)
        trailer["allocations_crc"] = self._write(self._allocation_table_parts())
        trailer["num_allocations"] = (self._file.tell() - alloc_table_ptr) // records.ALLOCATION.itemsize

        front = self._header_and_descriptors(alloc_table_ptr)
        trailer["front_crc"] = zlib.crc32(front)
        trailer["data_end"] = self._data_end
        trailer["version"] = records.EXTENSION_VERSION
        trailer["magic"] = records.MAGIC
        trailer["trailer_crc"] = zlib.crc32(trailer.tobytes()[: records.TRAILER_CRC_SPAN])
        self._file.seek(alloc_table_ptr - trailer.nbytes)
        self._file.write(trailer.tobytes())

        self._file.seek(0)
        self._file.write(front)

    def _rows_end(self, num_samples: int) -> int:
        return rows_start(len(self._fields)) + num_samples * self._row_size

    def _header_and_descriptors(self, alloc_table_ptr: int) -> bytes:
        header = np.zeros((), records.HEADER)
        header["version"] = records.FFCV_VERSION
        header["num_fields"] = len(self._fields)
        header["page_size"] = self._page_size
        header["num_samples"] = self._num_samples
        header["alloc_table_ptr"] = alloc_table_ptr
        front = bytearray(header.tobytes() + to_descriptors(self._fields).tobytes())
        # The mark goes at the end of the first field's arguments, but a custom field may need all of those bytes.
        if self._fields[0].kind != Kind.CUSTOM:
            front[records.FRONT_MARK] = records.MAGIC
        return bytes(front)

    def _left_in_page(self) -> int:
        return (-self._data_end) % self._page_size

    def _allocate(self, size: int) -> int:
        """Claim `size` bytes at the end of the data, and return where they start.

        If a page could hold them but the rest of the current page cannot, they start on the next page.
        """
        left_in_page = self._left_in_page()
        if left_in_page < size <= self._page_size:
            self._data_end += left_in_page
        start = self._data_end
        self._data_end += size
        return start

    def _sample_table_parts(self) -> Iterator[NDArray[Any]]:
        """Yield the sample table from the scratch file, as read-only runs of entries."""
        entries_per_part = max(_TABLE_PART_BYTES // self._entry_type.itemsize, 1)
        self._scratch.seek(0)
        while part := self._scratch.read(entries_per_part * self._entry_type.itemsize):
            yield np.frombuffer(part, self._entry_type)

    def _allocation_table_parts(self) -> Iterator[NDArray[Any]]:
        first_sample = 0
        for part in self._sample_table_parts():
            yield allocations_of(part, self._fields, first_sample)
            first_sample += len(part)

    def _make_room_for_rows(self) -> None:
        """If more samples came than were expected, move those that lie where the rows must go to the data's end."""
        rows_end = self._rows_end(self._num_samples)
        if rows_end <= self._data_start:
            return
        self._data_end = max(self._data_end, rows_end)
        for read_only_part in self._sample_table_parts():
            part = read_only_part.copy()
            in_the_way = np.flatnonzero(part["ptr"] < rows_end)
            if not in_the_way.size:
                break
            for sample in in_the_way:
                part["ptr"][sample] = self._copy_to_end(int(part["ptr"][sample]), int(part["size"][sample]))
            self._scratch.seek(-part.nbytes, os.SEEK_CUR)
            self._scratch.write(part.tobytes())

    def _copy_to_end(self, source: int, size: int) -> int:
        """Copy the `size` bytes at offset `source` to the end of the data, and return where the copy starts."""
        target = self._allocate(size)
        for copied in range(0, size, _COPY_BYTES):
            self._file.seek(source + copied)
            piece = self._file.read(min(size - copied, _COPY_BYTES))
            self._file.seek(target + copied)
            self._file.write(piece)
        return target

    def _write_sections(self, meta: dict[str, Any]) -> list[_Section]:
        """Write META, SUMS, and a SEEK section for each image field. Return their entries for the directory."""
        meta_bytes = np.frombuffer(self._meta_text(meta).encode(), np.uint8)
        sections = [self._write_section(records.META, records.WHOLE_FILE, [meta_bytes])]

        checksums = (checksums_of(part, self._fields) for part in self._sample_table_parts())
        sections.append(self._write_section(records.SUMS, records.WHOLE_FILE, checksums))

        for number, field in enumerate(self._fields):
            if field.kind == Kind.IMAGE:
                entries = (seek_entries_of(part, number) for part in self._sample_table_parts())
                sections.append(self._write_section(records.SEEK, number, entries))
        return sections

    def _meta_text(self, meta: dict[str, Any]) -> str:
        entries = {"field_names": [field.name for field in self._fields], **meta}
        custom_fields = [field for field in self._fields if field.kind == Kind.CUSTOM]
        if custom_fields:
            entries["custom_cells"] = {
                field.name: [field.cell.itemsize, field.cell.alignment] for field in custom_fields
            }
        return json.dumps(entries, allow_nan=False)

    def _write_section(self, tag: bytes, field: int, parts: Iterable[NDArray[Any]]) -> _Section:
        start = _aligned(self._file.tell())
        self._file.seek(start)
        crc = self._write(parts)
        return _Section(tag=tag, field=field, flags=0, ptr=start, size=self._file.tell() - start, crc=crc)

    def _write(self, parts: Iterable[NDArray[Any]]) -> int:
        """Write the arrays end to end at the file's current position, and return the CRC-32 of their bytes."""
        crc = 0
        for part in parts:
            data = part.view(np.uint8).data
            self._file.write(data)
            crc = zlib.crc32(data, crc)
        return crc


def _aligned(offset: int) -> int:
    """Round an offset up to a multiple of `_ALIGNMENT`."""
    return offset + ((-offset) % _ALIGNMENT)
