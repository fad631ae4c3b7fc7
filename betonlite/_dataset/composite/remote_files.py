"""Open .beton files in an object store, with few requests, and keep their tables in the disk cache."""

from __future__ import annotations

import contextlib
import hashlib
import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..._format import records
from ..._format.errors import MissingFieldError, as_format_errors
from ..._format.file import BetonFile, parse_file
from ..._format.header import CustomSchemas, read_header
from ..._format.schema import Kind
from ..._storage.cache.directory import CacheDirectory
from ..._storage.remote.failures import PastTheEndError
from ..._storage.remote.folder import RemoteFolder
from ..._storage.remote.object import ObjectStorage
from ..._storage.remote.threads import in_parallel
from ..._storage.storage import replaced_error
from ...errors import FormatError
from ..versions.index import FileEntry
from .lazy_file import LazyFile, check_against_index

_FIRST_BYTES = 1 << 12  # These hold the header, and the descriptors of up to three fields.
_READS = 3  # Tables that fail their checksums may have been damaged on their way.


class Glimpse(NamedTuple):
    """What two small requests tell of a .beton file that no index describes. `trailer` is in hexadecimal."""

    name: str
    size: int
    tag: str
    samples: int
    allocations_start: int
    trailer: str

    @property
    def has_checksums(self) -> bool:
        return bytes.fromhex(self.trailer).endswith(records.MAGIC)

    @property
    def fingerprint(self) -> bytes:
        return b"%d" % self.size + bytes.fromhex(self.trailer)

    @property
    def table_ranges(self) -> list[tuple[int, int]]:
        """The ranges that the parser is known to need. It asks for the rows itself."""
        trailer_start = self.allocations_start - records.TRAILER.itemsize
        if not self.has_checksums:
            return [(0, _FIRST_BYTES), (trailer_start, self.size)]
        data_end = int(np.frombuffer(bytes.fromhex(self.trailer), records.TRAILER)[0]["data_end"])
        return [(0, _FIRST_BYTES), (min(data_end, trailer_start), self.allocations_start)]


def glimpse(folder: RemoteFolder, name: str) -> Glimpse:
    """Return what two looks at an object agree on. They are taken at once, and no checksum covers what they read."""

    def look(_: int) -> Glimpse | None:
        with contextlib.suppress(FormatError):
            return _glimpse_once(folder, name)
        return None

    first, second = in_parallel(look, range(2))
    return first if first and first == second else _glimpse_once(folder, name)


def _glimpse_once(folder: RemoteFolder, name: str) -> Glimpse:
    try:
        first = folder.read_range(name, 0, records.HEADER.itemsize)
    except PastTheEndError:
        raise FormatError(f"{folder.path_of(name)}: the file is empty. Write it again.") from None
    storage = ObjectStorage(folder, name, first.size)
    storage.kept[0] = first.data
    with as_format_errors(storage.path):
        header = read_header(storage)
    trailer = storage[header.trailer_start : header.allocations_start].tobytes()
    return Glimpse(name, first.size, first.tag, header.num_samples, header.allocations_start, trailer.hex())


@dataclass(frozen=True)
class RemoteOpener:
    """Opens the files of one folder.

    `tags` are those that a listing gave for its shards, by name. By them the cache knows one that was replaced.
    """

    folder: RemoteFolder
    cache: CacheDirectory | None = None
    custom: CustomSchemas | None = None
    tags: Mapping[str, str] = field(default_factory=dict)

    def lazy_file(self, known: FileEntry | Glimpse) -> LazyFile:
        return LazyFile(
            path=self.folder.path_of(known.name),
            size=known.size,
            num_samples=known.samples,
            fingerprint=known.fingerprint,
            has_checksums=isinstance(known, FileEntry) or known.has_checksums,
            longest=known.longest if isinstance(known, FileEntry) else None,
            cache_key=int(self._key_of(known)[:16], 16),
            open=lambda: self.open(known),
        )

    def open_by_name(self, name: str) -> BetonFile:
        """Open a file of which nothing is known yet."""
        for _ in range(_READS - 1):
            with contextlib.suppress(FormatError):
                return self._fetch_and_parse(_glimpse_once(self.folder, name))
        return self._fetch_and_parse(_glimpse_once(self.folder, name))

    def open(self, known: FileEntry | Glimpse) -> BetonFile:
        if self.cache and (blob := self.cache.read_blob(self._key_of(known))):
            storage = ObjectStorage(self.folder, known.name, known.size)
            _unpack_tables(blob, storage)
            return self._parse(storage, known)
        for _ in range(_READS - 1):
            try:
                return self._fetch_and_parse(known)
            except MissingFieldError:
                break
            except FormatError:
                continue
        return self._fetch_and_parse(known)

    def _key_of(self, known: FileEntry | Glimpse) -> str:
        content = ascii((known.digest, self.tags.get(known.name)) if isinstance(known, FileEntry) else tuple(known))
        return hashlib.sha256(f"{self.folder.key_of(known.name)} {content}".encode()).hexdigest()

    def _fetch_and_parse(self, known: FileEntry | Glimpse) -> BetonFile:
        storage = ObjectStorage(self.folder, known.name, known.size)
        if isinstance(known, Glimpse):
            storage.tag = known.tag
            storage.must_keep_its_tag = True
        storage.keep(known.table_ranges)
        file = self._parse(storage, known)
        if self.cache:
            self.cache.write_blob(self._key_of(known), _pack_tables(storage))
        return file

    def _parse(self, storage: ObjectStorage, known: FileEntry | Glimpse) -> BetonFile:
        file = parse_file(storage, self.custom)
        if isinstance(known, FileEntry):
            check_against_index(file, known)
        elif file.fingerprint != known.fingerprint or file.num_samples != known.samples:
            raise replaced_error(storage.path)
        if any(column.schema.kind == Kind.CUSTOM for column in file.columns.values()):
            file.allocation_table.load()  # A custom field's decoder needs this, even with the server gone.
        storage.is_keeping = False
        storage.must_keep_its_tag = not file.has_checksums
        return file


def _pack_tables(storage: ObjectStorage) -> bytes:
    blob = io.BytesIO()
    arrays = {str(offset): data for offset, data in storage.kept.items()}
    np.savez(blob, tag=np.array(storage.tag), **arrays)  # type: ignore[arg-type,unused-ignore]
    return blob.getvalue()


def _unpack_tables(blob: bytes, storage: ObjectStorage) -> None:
    with np.load(io.BytesIO(blob)) as arrays:
        storage.tag = str(arrays["tag"])
        storage.kept = {int(offset): arrays[offset] for offset in arrays if offset != "tag"}
    for data in storage.kept.values():
        data.flags.writeable = False
