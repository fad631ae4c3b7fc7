"""Turn the URL of a file, of a glob or of a folder into a member, with as few requests as can be."""

from __future__ import annotations

import dataclasses
import fnmatch
import glob
import json
import warnings
from collections.abc import Sequence
from typing import Any

from ..._format.column import Ids
from ..._storage.cache.directory import CacheDirectory
from ..._storage.folder import Listed
from ..._storage.remote.failures import MissingError, UnreachableError
from ..._storage.remote.folder import RemoteFolder
from ..._storage.remote.threads import in_parallel
from ..paths import warn_of_changed_folder
from ..shard_sets import check_complete, in_written_order
from ..shards import check_alike
from ..strays import check_for_strays
from ..versions import history
from ..versions.index import DeletionsEntry, Index, decode, encode
from ..versions.indexing import is_out_of_date, shards_if_listable, shards_in, warn_of_other_shards
from .member import Member
from .remote_files import Glimpse, RemoteOpener, glimpse

# This says what a URL stands for, as JSON that the disk cache can keep: an "index", a "file", or some "shards".
Description = dict[str, Any]
_UNCHANGED = "unchanged"  # Under this the cache keeps the last version that it saw before the first change.


def find_remote_member(opener: RemoteOpener, version: int | None, *, may_be_partial: bool) -> Member:
    """Return the dataset at the URL of `opener.folder`, which may turn out to be a file or a glob."""
    folder = opener.folder
    description = _describe_or_recall(folder, version, opener.cache)
    if "index" in description:
        index = decode(description["index"].encode(), folder.path)
        if isinstance(index, Index):
            return indexed_remote_member(dataclasses.replace(opener, tags=description["tags"]), index)
    if "file" in description or "glob" in description:
        opener = RemoteOpener(folder.at(folder.url.parent), opener.cache, opener.custom)
    glimpses = [Glimpse(*entry) for entry in description.get("shards") or [description["file"]]]
    files = in_parallel(opener.open, glimpses)
    shards = {file: opener.lazy_file(known).opened_as(file) for file, known in zip(files, glimpses, strict=True)}
    if "shards" in description:
        files = in_written_order(files)
        for file in files:
            check_alike(file, files[0])
        check_for_strays(files)
        if not may_be_partial:
            check_complete(folder.path, files)
    return Member.of_files(folder.path, files, [shards[file] for file in files])


def indexed_remote_member(opener: RemoteOpener, index: Index) -> Member:
    return Member.of_index(opener.folder.path, index, opener.lazy_file, lambda entry: _deletions(opener, entry))


def remote_unchanged_version(folder: RemoteFolder, cache: CacheDirectory) -> int | None:
    """Return what `history.last_unchanged_version` does. If the server is gone, the cache may know it."""
    recalled = cache.read_blob(_key_of(folder, _UNCHANGED))
    try:
        return history.last_unchanged_version(folder.impatient() if recalled else folder)
    except UnreachableError:
        if recalled is None:
            raise
        return int(json.loads(recalled)["version"])


def _key_of(folder: RemoteFolder, version: int | str | None) -> str:
    return f"{folder.key_of('')} version {version}"


def _describe_or_recall(folder: RemoteFolder, version: int | None, cache: CacheDirectory | None) -> Description:
    """Ask the server, since the dataset may have changed. Only if it is gone does its last answer stand."""
    if cache is None:
        return _describe(folder, version)
    key = _key_of(folder, version)
    recalled = cache.read_blob(key)
    try:
        description = _describe(folder.impatient() if recalled else folder, version)
    except UnreachableError as error:
        if recalled is None:
            raise
        warnings.warn(f"{error} The dataset is taken as cache_dir last saw it, which may be out of date.", stacklevel=1)
        return dict(json.loads(recalled))
    answer = json.dumps(description).encode()
    keys = {key}
    if "index" in description:  # A checkpoint or a pickle will ask for this version by its number.
        keys.add(_key_of(folder, description["version"]))
        if description["follows_folder"]:
            keys.add(_key_of(folder, _UNCHANGED))
    for each_key in keys:
        if cache.read_blob(each_key) != answer:
            cache.write_blob(each_key, answer)
    return description


def _describe(folder: RemoteFolder, version: int | None) -> Description:
    if version is not None:
        return _describe_index(history.read_index(folder, version), shards_if_listable(folder))
    if _is_glob(folder):
        parent = folder.at(folder.url.parent)
        names = [file.name for file in parent.list() if fnmatch.fnmatchcase(file.name, folder.url.name)]
        if names:
            if (index := history.read_latest(parent)) is not None and not index.follows_folder:
                warn_of_changed_folder(parent.path)
            return {**_describe_shards(parent, names), "glob": True}

    # The name suggests what to look for first. If there is neither, the first error says the most.
    is_named_as_a_file = folder.url.name.endswith(".beton")
    attempts = (_describe_file, _describe_folder) if is_named_as_a_file else (_describe_folder, _describe_file)
    try:
        return attempts[0](folder)
    except MissingError as error:
        first_error = error
    try:
        return attempts[1](folder)
    except MissingError:
        raise first_error from None


def _is_glob(folder: RemoteFolder) -> bool:
    return folder.can_list and glob.has_magic(folder.url.name)


def _describe_index(index: Index, shards: Sequence[Listed] | None) -> Description:
    return {
        "index": encode(index).decode(),
        "version": index.version,
        "follows_folder": index.follows_folder,
        "tags": {shard.name: shard.tag for shard in shards or ()},
    }


def _describe_file(folder: RemoteFolder) -> Description:
    if not folder.url.name:
        raise MissingError(f"{folder.path}: this is a bucket, and not a file.")
    return {"file": glimpse(folder.at(folder.url.parent), folder.url.name)}


def _describe_folder(folder: RemoteFolder) -> Description:
    index = history.read_latest(folder)
    if index is not None:
        shards = shards_if_listable(folder)
        if shards is not None:
            history.warn_if_later_version_is_lost(folder, index)
        if not is_out_of_date(folder, index, shards):
            warn_of_other_shards(folder, index, shards or ())
            return _describe_index(index, shards)
    if not folder.can_list:
        raise MissingError(
            f"{folder.path}: neither a file nor a dataset's index was found there. A web server cannot list a folder, "
            "so run `betonlite index` on a folder of shards before you upload it."
        )
    names = [file.name for file in shards_in(folder)]
    if not names:
        raise MissingError(f"{folder.path}: no such object was found, and no .beton files under it. Check the name.")
    if index is None:
        history.check_no_index_is_lost(folder)
    return _describe_shards(folder, names)


def _describe_shards(folder: RemoteFolder, names: Sequence[str]) -> Description:
    return {"shards": in_parallel(lambda name: glimpse(folder, name), names)}


def _deletions(opener: RemoteOpener, entry: DeletionsEntry) -> Ids:
    data = opener.cache.read_blob(entry.digest) if opener.cache else None
    if data is None:
        data = history.read_deletions_file(opener.folder, entry)
        if opener.cache:
            opener.cache.write_blob(entry.digest, data)
    return history.parse_deletions(data)
