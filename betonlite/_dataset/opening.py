"""Open the dataset that a user names."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._format.header import CustomSchemas
from .._storage.cache.directory import CacheDirectory
from .._storage.folder import Folder, LocalFolder
from .._storage.remote.folder import RemoteFolder
from .._storage.remote.threads import in_parallel
from .._storage.urls import Url, absolute, is_url, shown
from .._util import checks
from ..errors import VersionError
from .composite.dataset import CompositeDataset, Composition
from .composite.finding import find_remote_member, indexed_remote_member, remote_unchanged_version
from .composite.lazy_file import indexed_local_file, reopened_local_file
from .composite.member import Member
from .composite.remote_files import RemoteOpener
from .dataset import Dataset
from .file_opener import FileOpener
from .mixing import MixtureSpec, join, mix
from .paths import name_of_list, without_index_folders
from .plain_files import open_plain_files
from .versions import history
from .versions.index import Index
from .versions.indexing import is_out_of_date, shards_in, warn_of_other_shards

Name = str | os.PathLike[str]
_Names = str | tuple[str, ...]


@dataclass(frozen=True)
class Access:
    """How a dataset's files are reached. A dataset pickles it, to open them in the same way again.

    Attributes:
        custom: A function that gives the schemas of the user's own field classes.
        is_mapped: Whether to map local files where that is possible, rather than read them.
        may_be_partial: Whether a folder or a glob may lack some shards of a set. A list always may.
        storage_options: The settings of any object store. They may be secret.
        cache_dir: The folder that caches what comes from an object store.
        cache_dir_bytes: The bound on that.
    """

    custom: CustomSchemas | None = None
    is_mapped: bool = True
    may_be_partial: bool = False
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)
    cache_dir: str | None = None
    cache_dir_bytes: int | None = None

    @property
    def opener(self) -> FileOpener:
        return FileOpener(self.custom, is_mapped=self.is_mapped)


def open_dataset(
    name: Name | Iterable[Name] | MixtureSpec,
    custom: CustomSchemas | None = None,
    *,
    version: int | None = None,
    **access: Any,
) -> Dataset:
    """Open a dataset. If it has an index only that is read, and otherwise the tables of all its files are checked.

    Args:
        name: A file; a list of files, which are read in that order; a folder or a glob; or a mixture. Each may be
            local or a URL. Without an index, the files of a folder or a glob are sorted by name, but for the shards of
            one set, which are read in the order in which they were written.
        custom: A function that gives the schemas of the user's own field classes.
        version: The version of a folder's index. None means the latest.
        **access: The other attributes of `Access`.

    Raises:
        FormatError: If a file is damaged, or the files do not belong together.
    """
    if version is not None:
        version = checks.integer("version", version, 1)
    if not isinstance(access.get("storage_options") or {}, Mapping):
        raise TypeError("storage_options must be a dict, such as {'region': 'eu-west-1'}.")
    if isinstance(name, MixtureSpec):
        if version is not None:
            raise ValueError("Each dataset of a mixture has versions of its own. Give them as Mixture(versions=...).")
        return Opening(name, name.versions, Access(custom, **access))()
    return Opening(as_names(name), [version], Access(custom, **access))()


def as_names(name: Name | Iterable[Name]) -> _Names:
    if isinstance(name, str | os.PathLike):
        return os.fspath(name)
    names = tuple(without_index_folders([os.fspath(path) for path in name]))
    if not names:
        raise ValueError("The list of .beton files is empty.")
    return names


@dataclass(frozen=True)
class Opening:
    """All that it takes to open a dataset, which calling it does. `versions` has an item for each of `names`."""

    name: _Names | MixtureSpec
    versions: Sequence[int | None]
    access: Access

    @property
    def names(self) -> Sequence[_Names]:
        """The name of each dataset in a mixture, or else just the one name."""
        return self.name.names if isinstance(self.name, MixtureSpec) else [self.name]

    def __call__(self) -> Dataset:
        finder = _Finder(self.access, has_a_url=any(map(_has_a_url, self.names)))
        found = [finder.find(name, version) for name, version in zip(self.names, self.versions, strict=True)]
        name: _Names | MixtureSpec
        if isinstance(self.name, MixtureSpec):
            composition = mix([_as_member(one, self.access) for one in found], self.name)
            name = dataclasses.replace(self.name, names=tuple(map(_absolute, self.names)))
        elif isinstance(found[0], Dataset):
            return found[0]
        else:
            composition = found[0]
            name = _absolute(self.name)
        # The dataset is to be opened again as it is now, whatever is committed meanwhile, and from any directory.
        versions = [None] if isinstance(name, tuple) else [member.version for member in composition.members]
        access = dataclasses.replace(self.access, cache_dir=str(finder.cache.path.parent) if finder.cache else None)
        return CompositeDataset(composition, Opening(name, versions, access), finder.cache, is_mapped=access.is_mapped)

    def at_versions(self, versions: Sequence[int | None]) -> Opening:
        """Return the opening of other versions. Here None stands for a dataset as it was before its first change."""
        pairs = zip(self.names, versions, strict=True)
        return dataclasses.replace(self, versions=[version or self._unchanged_version(name) for name, version in pairs])

    def _unchanged_version(self, name: _Names) -> int | None:
        if not isinstance(name, str):
            return None
        folder = history.folder_at(name, self.access.storage_options)
        if not isinstance(folder, RemoteFolder) or self.access.cache_dir is None:
            return history.last_unchanged_version(folder)
        return remote_unchanged_version(folder, CacheDirectory(self.access.cache_dir, self.access.cache_dir_bytes))


def open_index(folder: Folder, index: Index) -> CompositeDataset:
    """Open the dataset that a committed index describes."""
    if isinstance(folder, RemoteFolder):
        member = indexed_remote_member(RemoteOpener(folder), index)
        opening = Opening(folder.path, [index.version], Access(storage_options=folder.storage_options))
    else:
        member = _local_member(LocalFolder(folder.path), index, FileOpener())
        opening = Opening(absolute(folder.path), [index.version], Access())
    return CompositeDataset(Composition.of_one(member), opening)


class _Finder:
    """Finds what names stand for. Those in one bucket share their connections, and all share the disk cache."""

    def __init__(self, access: Access, *, has_a_url: bool) -> None:
        self._access = access
        self._buckets: dict[Url, RemoteFolder] = {}
        self.cache = None
        if access.cache_dir is not None and has_a_url:
            self.cache = CacheDirectory(access.cache_dir, access.cache_dir_bytes)

    def find(self, name: _Names, version: int | None) -> Dataset | Composition:
        """Open local files without an index as a dataset. For all else, return what a composite one is made of."""
        access = self._access
        if isinstance(name, str) and is_url(name):
            url = Url.parse(name)
            bucket = self._buckets.setdefault(url._replace(key=""), RemoteFolder(url, access.storage_options))
            opener = RemoteOpener(bucket.at(url), self.cache, access.custom)
            return Composition.of_one(find_remote_member(opener, version, may_be_partial=access.may_be_partial))
        if isinstance(name, str) and (member := _indexed_local_member(name, version, access)):
            return Composition.of_one(member)
        path = name if isinstance(name, str) else name_of_list(list(map(shown, name)))
        if version is not None:
            raise VersionError(f"{path} has no versions: only a folder with an index has. Leave out the version.")
        if not _has_a_url(name):
            return open_plain_files(name, access.opener, may_be_partial=access.may_be_partial)
        return join(path, in_parallel(lambda one: _as_member(self.find(one, None), access), name))


def _indexed_local_member(path: str, version: int | None, access: Access) -> Member | None:
    if not os.path.isdir(path):
        return None
    folder = LocalFolder(path)
    index = history.read_latest(folder) if version is None else history.read_index(folder, version)
    if index is None:
        if shards_in(folder):
            history.check_no_index_is_lost(folder)
        return None
    if version is None:
        history.warn_if_later_version_is_lost(folder, index)
        shards = shards_in(folder)
        if is_out_of_date(folder, index, shards):
            return None
        warn_of_other_shards(folder, index, shards)
    return _local_member(folder, index, access.opener)


def _local_member(folder: LocalFolder, index: Index, opener: FileOpener) -> Member:
    lazy_file = functools.partial(indexed_local_file, folder, opener=opener)
    return Member.of_index(folder.path, index, lazy_file, functools.partial(history.read_deletions, folder))


def _as_member(found: Dataset | Composition, access: Access) -> Member:
    if isinstance(found, Dataset):
        shards = [reopened_local_file(file, access.opener) for file in found.files]
        return Member.of_files(found.path, found.files, shards)
    first, *others = found.members
    if any(member.is_changed for member in found.members) and others:
        raise ValueError(f"{found.path}: a list in a mixture may only name files. Make each folder a dataset of it.")
    shards = [shard for member in found.members for shard in member.shards]
    return dataclasses.replace(first, path=found.path, shards=shards, version=None) if others else first


def _has_a_url(name: _Names) -> bool:
    return is_url(name) if isinstance(name, str) else any(map(is_url, name))


def _absolute(name: _Names) -> _Names:
    return absolute(name) if isinstance(name, str) else tuple(map(absolute, name))
