"""One version of a dataset's index, and its form as JSON."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from ..._format import records
from ..._format.file import BetonFile
from ..._format.schema import BYTES_KINDS, FieldSchema, Kind
from ...errors import FormatError

FORMAT = 1
# A name in an index leads nowhere but to a file in the dataset's folder, or in one subfolder of that.
_FILE_NAME = re.compile(r"([a-z]+/)?(?!\.\.?$)[^/\\\0]+")


class DamagedIndexError(FormatError):
    """An index is not what was written. If it came over a network, another try may give a sound one."""


@dataclass(frozen=True)
class FileEntry:
    """A .beton file of the dataset.

    Attributes:
        name: Its path from the dataset's folder.
        size: Its size in bytes.
        samples: How many samples it holds, with any that were deleted since.
        data_start: The offset at which its rows end.
        trailer: Its trailer, in hexadecimal, which says where its other tables are.
        digest: The SHA-256 of those tables and of all before `data_start`. They hold every sample's checksum.
        longest: The size of the largest value in each field of bytes, so that a batch's shape needs no tables.
    """

    name: str
    size: int
    samples: int
    data_start: int
    trailer: str
    digest: str
    longest: dict[str, int]

    @classmethod
    def of(cls, name: str, file: BetonFile) -> FileEntry:
        """Describe a file that has checksums."""
        header = file.header
        trailer = file.data[header.trailer_start : header.allocations_start].tobytes()
        longest = longest_values(file)
        return cls(name, len(file.data), file.num_samples, file.data_start, trailer.hex(), digest_of(file), longest)

    @property
    def fingerprint(self) -> bytes:
        """The same as that of the open file."""
        return b"%d" % self.size + bytes.fromhex(self.trailer)

    @property
    def table_ranges(self) -> list[tuple[int, int]]:
        """The start and stop of the two ranges that `digest` covers."""
        trailer = np.frombuffer(bytes.fromhex(self.trailer), records.TRAILER)[0]
        allocations_start = self.size - int(trailer["num_allocations"]) * records.ALLOCATION.itemsize
        return [(0, self.data_start), (int(trailer["data_end"]), allocations_start)]


def longest_values(file: BetonFile) -> dict[str, int]:
    return {name: column.longest for name, column in file.columns.items() if column.schema.kind in BYTES_KINDS}


def digest_of(file: BetonFile) -> str:
    digest = hashlib.sha256(file.data[: file.data_start].data)
    digest.update(file.data[file.data_end : file.header.allocations_start].data)
    return digest.hexdigest()


@dataclass(frozen=True)
class DeletionsEntry:
    """A file that lists deleted samples by their stored numbers, which count through all the shards' rows."""

    name: str
    count: int
    digest: str


@dataclass(frozen=True)
class ColumnEntry:
    """A file that holds one field, in place of any that the shards have of that name.

    Attributes:
        file: The file.
        covers: It serves the samples whose stored numbers are below this. Later shards hold the field themselves.
        without: The samples that had been deleted when it was written, for which it has no rows.
    """

    file: FileEntry
    covers: int
    without: DeletionsEntry | None


@dataclass(frozen=True)
class Index:
    """What one version of a dataset consists of.

    Attributes:
        version: Its number, from 1.
        time: When it was committed, in ISO 8601.
        change: What made it, as a phrase.
        token: A random text, by which a writer knows its own commit.
        follows_folder: Whether it merely describes the .beton files that lay in the folder. Then it is out of date as
            soon as they differ.
        superseded: The files in the folder itself that earlier versions had as shards, and this one has not.
    """

    fields: Sequence[FieldSchema]
    meta: dict[str, Any]
    page_size: int
    shards: Sequence[FileEntry]
    columns: dict[str, ColumnEntry] = field(default_factory=dict)
    deleted: DeletionsEntry | None = None
    superseded: Sequence[str] = ()
    version: int = 0
    time: str = ""
    change: str = ""
    token: str = ""
    follows_folder: bool = False

    @property
    def stored_samples(self) -> int:
        return sum(shard.samples for shard in self.shards)

    @property
    def num_samples(self) -> int:
        return self.stored_samples - (self.deleted.count if self.deleted else 0)

    @property
    def class_names(self) -> list[str] | None:
        names: list[str] | None = self.meta.get("class_names")
        return names

    def file_names(self) -> set[str]:
        """Return the name of every file that this version needs."""
        columns = self.columns.values()
        files = [*self.shards, *(column.file for column in columns)]
        deletions = [self.deleted, *(column.without for column in columns)]
        return {entry.name for entry in files} | {entry.name for entry in deletions if entry}


@dataclass(frozen=True)
class Pruned:
    """What stands in the place of a version that was pruned. `files` are those that only pruned versions needed."""

    version: int
    files: Sequence[str]


def encode(index: Index | Pruned) -> bytes:
    if isinstance(index, Pruned):
        content = {"version": index.version, "pruned": list(index.files)}
    else:
        content = {**asdict(index), "fields": list(map(_encode_field, index.fields))}
    return json.dumps({"format": FORMAT, "sha256": _checksum(content), "content": content}).encode()


def decode(data: bytes, path: str) -> Index | Pruned:
    """Parse an index file. Raise FormatError, which names it as `path`, if it is damaged or from a later release."""
    try:
        document = json.loads(data)
        if document["format"] > FORMAT:
            raise FormatError(f"{path}: it is in index format {document['format']}, from a newer betonlite. Upgrade.")
        if _checksum(document["content"]) != document["sha256"]:
            raise ValueError("it fails its checksum")
        return _decode_content(document["content"])
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise DamagedIndexError(
            f"{path}: the index is damaged ({error}). Restore it from a copy, or open an earlier version. "
            "To give this version up, remove the file."
        ) from None


def _checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _decode_content(content: dict[str, Any]) -> Index | Pruned:
    if "pruned" in content:
        return Pruned(int(content["version"]), list(map(_checked_name, content["pruned"])))
    index = Index(
        fields=list(map(_decode_field, content["fields"])),
        meta=dict(content["meta"]),
        page_size=int(content["page_size"]),
        shards=list(map(_decode_file, content["shards"])),
        columns={
            name: ColumnEntry(_decode_file(entry["file"]), int(entry["covers"]), _decode_deletions(entry["without"]))
            for name, entry in content["columns"].items()
        },
        deleted=_decode_deletions(content["deleted"]),
        superseded=list(content["superseded"]),
        version=int(content["version"]),
        time=str(content["time"]),
        change=str(content["change"]),
        token=str(content["token"]),
        follows_folder=bool(content["follows_folder"]),
    )
    for name, column in index.columns.items():
        rows = column.covers - (column.without.count if column.without else 0)
        if column.covers > index.stored_samples or column.file.samples != rows:
            raise ValueError(f"the column {name!r} does not fit the samples")
    return index


def _encode_field(schema: FieldSchema) -> dict[str, Any]:
    kind = schema.kind.name.lower()
    return {"name": schema.name, "kind": kind, "dtype": schema.dtype.str, "shape": schema.shape, "image": schema.image}


def _decode_field(entry: dict[str, Any]) -> FieldSchema:
    kind = Kind[entry["kind"].upper()]
    return FieldSchema(entry["name"], kind, np.dtype(entry["dtype"]), tuple(entry["shape"]), image=entry["image"])


def _decode_file(entry: dict[str, Any]) -> FileEntry:
    if len(bytes.fromhex(entry["trailer"])) != records.TRAILER.itemsize or not 0 <= entry["samples"] <= entry["size"]:
        raise ValueError(f"the entry of {entry['name']!r} makes no sense")
    return FileEntry(
        name=_checked_name(entry["name"]),
        size=int(entry["size"]),
        samples=int(entry["samples"]),
        data_start=int(entry["data_start"]),
        trailer=entry["trailer"],
        digest=str(entry["digest"]),
        longest=dict(entry["longest"]),
    )


def _decode_deletions(entry: dict[str, Any] | None) -> DeletionsEntry | None:
    if entry is None:
        return None
    return DeletionsEntry(_checked_name(entry["name"]), int(entry["count"]), str(entry["digest"]))


def _checked_name(name: str) -> str:
    if not _FILE_NAME.fullmatch(name) or re.match("[A-Za-z]:", name):
        raise ValueError(f"the file {name!r} would lie outside the dataset")
    return name
