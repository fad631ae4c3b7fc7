"""Give a folder of shards its index, which is the first step of any change to it."""

from __future__ import annotations

import os
from typing import NamedTuple

from .._format.file import BetonFile
from .._storage.folder import Folder, LocalFolder
from .._storage.remote.folder import RemoteFolder
from .composite.remote_files import RemoteOpener
from .file_opener import FileOpener
from .shard_sets import check_complete, in_written_order
from .shards import check_alike
from .strays import check_for_strays
from .versions import history
from .versions.index import Index
from .versions.indexing import index_of_files, is_out_of_date, shards_if_listable, shards_in


def open_file_in(folder: Folder, name: str) -> BetonFile:
    if isinstance(folder, RemoteFolder):
        return RemoteOpener(folder).open_by_name(name)
    return FileOpener().open(folder.path_of(name), is_one_of_many=True)


class Current(NamedTuple):
    """A folder's latest index, or None if it holds no dataset, and the number that its next version must take."""

    latest: Index | None
    next_version: int


def look_at(folder: Folder, *, reads_every_shard: bool = False) -> Current:
    """Find the latest index. If that does not describe the folder's shards, first commit one that does.

    In a bucket, shards that were replaced by others of the same sizes are noticed only with `reads_every_shard`.

    Raises:
        FormatError: If the shards do not belong together.
    """
    while True:
        latest = history.read_latest(folder)
        next_version = latest.version + 1 if latest else 1
        is_in_doubt = latest is not None and latest.follows_folder and reads_every_shard
        if latest is not None and not is_in_doubt and not _is_out_of_date(folder, latest):
            return Current(latest, next_version)
        index = _index_of_shards(folder)
        if index is None:
            return Current(None, next_version)
        if latest is not None and latest.shards == index.shards:
            if isinstance(folder, LocalFolder):  # The folder may be a copy. Its index is trusted once it is the newest.
                os.utime(folder.location_of(history.version_name(latest.version)))
            return Current(latest, next_version)
        if committed := history.commit(folder, index, next_version, "indexed the folder's shards", follows_folder=True):
            return Current(committed, next_version + 1)


def index_without_committing(folder: Folder) -> Index | None:
    """Return what `look_at` would, for a dry run."""
    latest = history.read_latest(folder)
    return _index_of_shards(folder) if latest is None or _is_out_of_date(folder, latest) else latest


def _is_out_of_date(folder: Folder, index: Index) -> bool:
    return index.follows_folder and is_out_of_date(folder, index, shards_if_listable(folder))


def _index_of_shards(folder: Folder) -> Index | None:
    names = [file.name for file in shards_in(folder)]
    if not names:
        return None
    history.check_no_index_is_lost(folder)
    files = folder.map(lambda name: open_file_in(folder, name), names)
    names_by_file = dict(zip(files, names, strict=True))
    files = in_written_order(files)
    for file in files:
        check_alike(file, files[0])
    check_for_strays(files)
    check_complete(folder.path, files)
    return index_of_files(files, [names_by_file[file] for file in files])
