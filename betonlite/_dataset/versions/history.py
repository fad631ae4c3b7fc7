"""Find, read and commit the versions of a dataset. Version N is the file index/N.json, which is made only once."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import hashlib
import os
import re
import secrets
import warnings
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._format.column import Ids
from ..._storage.folder import Folder, LocalFolder
from ..._storage.remote.folder import RemoteFolder
from ..._storage.urls import Url, is_url
from ..._util.text import path_argument
from ...errors import FormatError, StorageError, VersionError
from .index import DamagedIndexError, DeletionsEntry, Index, Pruned, decode, encode

INDEX_FOLDER = "index"
DATA_FOLDER = "data"
_VERSION_NAME = re.compile(rf"{INDEX_FOLDER}/(\d{{8}})\.json")
_LATEST = f"{INDEX_FOLDER}/latest"  # A web server cannot list, so this tells a reader where to start looking.
_READS = 3  # What fails its checksum may have been damaged on its way.


def folder_at(name: str, storage_options: Mapping[str, Any] | None) -> Folder:
    return RemoteFolder(Url.parse(name), storage_options) if is_url(name) else LocalFolder(name)


def version_name(version: int) -> str:
    return f"{INDEX_FOLDER}/{version:08}.json"


def new_data_name(extension: str) -> str:
    """Return a name for a new file, which no other writer will choose."""
    return f"{DATA_FOLDER}/{secrets.token_hex(8)}{extension}"


def is_changed_folder(path: str) -> bool:
    """Return whether a local path is a dataset that is more than the .beton files in its folder."""
    index = read_latest(LocalFolder(path)) if os.path.isdir(path) else None
    return index is not None and not index.follows_folder


def is_data_name(name: str) -> bool:
    """Return whether a change could have written a file of this name, or have been killed while it did."""
    return re.fullmatch(rf"{DATA_FOLDER}/([0-9a-f]{{16}}\.(beton|deleted)|\..*[0-9a-f]{{12}}\.tmp)", name) is not None


def has_data_files(folder: Folder) -> bool:
    return any(is_data_name(file.name) for file in folder.list(DATA_FOLDER))


def check_no_index_is_lost(folder: Folder) -> None:
    """Call this before a folder's shards are taken for the whole dataset, which would undo every change to it."""
    # A change commits an index of the shards before it writes a file. So a second look settles any race with one.
    # That look also raises if the server refuses it.
    if has_data_files(folder) and not any(_VERSION_NAME.fullmatch(file.name) for file in folder.list(INDEX_FOLDER)):
        raise FormatError(
            f"{folder.path}: it has been changed, as its {DATA_FOLDER}/ shows, but its {INDEX_FOLDER}/ is missing. "
            f"Restore that from a copy. To give up every change, move {DATA_FOLDER}/ away."
        )


def warn_if_later_version_is_lost(folder: Folder, index: Index) -> None:
    hint = _read_if_there(folder, _LATEST)
    if hint and hint.isdigit() and int(hint) > index.version and int(hint) > (latest_version(folder) or 0):
        warnings.warn(
            f"{folder.path}: it has had a version {int(hint)}, but {version_name(int(hint))} is missing, so version "
            f"{index.version} is opened. If this is a copy, complete it. Otherwise remove {_LATEST}",
            stacklevel=1,
        )


def latest_version(folder: Folder) -> int | None:
    """Return the number of the latest version, or None if there is no index."""
    if folder.can_list:
        # Credentials may allow reading and not listing.
        with contextlib.suppress(PermissionError):
            found = (_VERSION_NAME.fullmatch(file.name) for file in folder.list(INDEX_FOLDER))
            return max((int(name[1]) for name in found if name), default=None)
    hint = _read_if_there(folder, _LATEST)
    version = int(hint) if hint and hint.isdigit() else 0
    while (_read_if_there(folder, version_name(version + 1)) or b"").startswith(b"{"):
        version += 1
    return version or None


def _read_if_there(folder: Folder, name: str) -> bytes | None:
    try:
        return folder.read(name)
    except (FileNotFoundError, PermissionError):  # To whoever may not list, S3 refuses a key that is missing.
        return None


def read_version(folder: Folder, version: int) -> Index | Pruned:
    name = version_name(version)
    try:
        for _ in range(_READS - 1):
            with contextlib.suppress(DamagedIndexError):
                return decode(folder.read(name), folder.path_of(name))
        return decode(folder.read(name), folder.path_of(name))
    except FileNotFoundError:
        raise VersionError(f"{folder.path} has no version {version}. {_how_to_list(folder)}") from None


def read_index(folder: Folder, version: int) -> Index:
    index = read_version(folder, version)
    if isinstance(index, Pruned):
        raise VersionError(f"{folder.path}: version {version} was pruned, with its files. {_how_to_list(folder)}")
    return index


def read_latest(folder: Folder) -> Index | None:
    while (version := latest_version(folder)) is not None:
        index = read_version(folder, version)
        # Between the two requests, a writer may have committed a later version, and pruned this one.
        if isinstance(index, Index) or latest_version(folder) == version:
            return index if isinstance(index, Index) else read_index(folder, version)
    return None


def read_all(folder: Folder, *, first_needed: int | None = None) -> list[Index | Pruned]:
    """Return every version, oldest first. A copy of a dataset may lack the earlier ones.

    One that is damaged counts as pruned, with a warning. From the version `first_needed` on, it raises instead.
    """

    def read_if_there(version: int) -> Index | Pruned | None:
        try:
            return read_version(folder, version)
        except VersionError:
            return None
        except DamagedIndexError as error:
            if first_needed is not None and version >= first_needed:
                raise
            warnings.warn(str(error), stacklevel=1)
            return Pruned(version, [])

    return list(filter(None, folder.map(read_if_there, range(1, (latest_version(folder) or 0) + 1))))


def last_unchanged_version(folder: Folder) -> int | None:
    """Return the last version that only described the folder's shards. None will do if that is the latest."""
    for version in range(1, (latest_version(folder) or 0) + 1):
        index = read_version(folder, version)
        if not (isinstance(index, Index) and index.follows_folder):
            return max(version - 1, 1)
    return None


def _how_to_list(folder: Folder) -> str:
    return f"`betonlite versions {path_argument(folder.path)}` lists those that it has."


def commit(folder: Folder, index: Index, version: int, change: str, *, follows_folder: bool = False) -> Index | None:
    """Make `index` the dataset's version of this number, and return it. Return None if another writer was first."""
    index = dataclasses.replace(
        index,
        version=version,
        time=datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        change=change,
        token=secrets.token_hex(8),
        follows_folder=follows_folder,
    )
    try:
        is_first = folder.create(version_name(version), encode(index))
    except ConnectionError as error:
        raise type(error)(f"{error} The change may have been made all the same. {_how_to_list(folder)}") from None
    if not is_first:
        return None
    with contextlib.suppress(OSError):  # The change is made. A reader looks on past a hint that is out of date.
        folder.write(_LATEST, b"%d" % version)
    return index


def write_deletions(folder: Folder, stored_numbers: Ids) -> DeletionsEntry:
    """Write a file that lists these stored numbers, which must rise."""
    data = zlib.compress(np.diff(stored_numbers, prepend=0).astype("<i8").tobytes())
    entry = DeletionsEntry(new_data_name(".deleted"), len(stored_numbers), hashlib.sha256(data).hexdigest())
    folder.write(entry.name, data)
    return entry


def read_deletions_file(folder: Folder, entry: DeletionsEntry) -> bytes:
    for _ in range(_READS):
        try:
            data = folder.read(entry.name)
        except FileNotFoundError as error:
            if isinstance(error, StorageError):
                raise
            raise missing_file_error(folder.path_of(entry.name)) from None
        if hashlib.sha256(data).hexdigest() == entry.digest:
            return data
    raise FormatError(f"{folder.path_of(entry.name)}: the list of deleted samples is damaged. Restore it from a copy.")


def parse_deletions(data: bytes) -> Ids:
    return np.cumsum(np.frombuffer(zlib.decompress(data), "<i8"))


def read_deletions(folder: Folder, entry: DeletionsEntry | None) -> Ids:
    return np.zeros(0, np.int64) if entry is None else parse_deletions(read_deletions_file(folder, entry))


def missing_file_error(path: str) -> FormatError:
    return FormatError(
        f"{path}: the dataset's index names this file, but it is missing. Restore it from a copy. "
        "If this version has been pruned since it was opened, open the dataset again."
    )
