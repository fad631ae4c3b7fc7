"""One change to a dataset, from reading its index to committing the next."""

from __future__ import annotations

import contextlib
import os
import random
import time
from collections.abc import Callable, Mapping
from typing import Any

from .._dataset.adoption import look_at, open_file_in
from .._dataset.versions import history
from .._dataset.versions.index import DeletionsEntry, FileEntry, Index
from .._format.column import Ids
from .._storage.folder import Folder, LocalFolder
from .._storage.remote.folder import RemoteFolder
from .._util import checks
from .._util.text import path_argument
from ..errors import FormatError, SampleError, VersionError
from ..fields import Field
from ..writer import DatasetWriter

_COMMIT_ATTEMPTS = 50
_LONGEST_PAUSE_SECONDS = 0.5


def folder_to_change(dataset: str | os.PathLike[str], storage_options: Mapping[str, Any] | None) -> Folder:
    folder = history.folder_at(os.fspath(dataset), storage_options)
    if isinstance(folder, RemoteFolder):
        folder.check_writable()
    if _is_a_file(folder):
        raise FormatError(
            f"{folder.path} is one file, and a file never changes. Move it into a folder of its own, and name that "
            f"folder. Or copy it into one, with `betonlite convert {path_argument(folder.path)} FOLDER --shards 1`."
        )
    return folder


def _is_a_file(folder: Folder) -> bool:
    if not isinstance(folder, RemoteFolder):
        return os.path.isfile(folder.path)
    if not folder.url.name.endswith(".beton"):
        return False
    try:
        folder.at(folder.url.parent).read_range(folder.url.name, 0, 1)
    except FileNotFoundError:
        return False
    return True


def no_dataset_error(folder: Folder) -> FormatError:
    return FormatError(f"{folder.path}: there is no dataset there. `betonlite convert --shards` makes one.")


def existing_index(folder: Folder, version: int | None = None, *, reads_every_shard: bool = False) -> Index:
    """Return the version that a change starts from, which by default is the latest."""
    index = look_at(folder, reads_every_shard=reads_every_shard).latest
    if index is None:
        raise no_dataset_error(folder)
    if version is None or checks.integer("version", version, 1) == index.version:
        return index
    return history.read_index(folder, version)


class Transaction:
    """The new files of one change. Use it in a `with` block, which removes them unless they may have been committed."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._new_files: list[str] = []
        self._may_be_committed = False

    def __enter__(self) -> Transaction:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        # Ctrl-C may have come because the server has stalled. `prune` removes what is then left.
        is_server_in_doubt = isinstance(self.folder, RemoteFolder) and kind is KeyboardInterrupt
        if not (self._may_be_committed or is_server_in_doubt):
            with contextlib.suppress(OSError):
                for name in self._new_files:
                    self.folder.remove(name)

    def write_file(
        self, fields: Mapping[str, Field], fill: Callable[[DatasetWriter], None], **options: Any
    ) -> FileEntry:
        """Have `fill` write a new .beton file through a DatasetWriter with these fields and options."""
        name = history.new_data_name(".beton")
        if isinstance(self.folder, LocalFolder):
            self.folder.location_of(history.DATA_FOLDER).mkdir(parents=True, exist_ok=True)
        storage_options = self.folder.storage_options if isinstance(self.folder, RemoteFolder) else None
        writer = DatasetWriter(self.folder.path_of(name), fields, storage_options=storage_options, **options)
        writer._title = os.path.basename(self.folder.path.rstrip("/"))
        try:
            fill(writer)
        except SampleError as error:
            self._name_the_dataset_in(error, writer)
            raise
        for skipped in writer.skipped:
            self._name_the_dataset_in(skipped, writer)
        self._new_files.append(name)
        return FileEntry.of(name, open_file_in(self.folder, name))

    def write_deletions(self, stored_numbers: Ids) -> DeletionsEntry:
        entry = history.write_deletions(self.folder, stored_numbers)
        self._new_files.append(entry.name)
        return entry

    def commit(self, apply: Callable[[Index | None], Index], change: str) -> Index:
        """Commit what `apply` makes of the latest version, which is None if there is no dataset yet.

        If another writer is first, `apply` is asked again. It raises `conflict` if its change no longer fits.
        """
        self._check_files_are_there()
        for attempt in range(_COMMIT_ATTEMPTS):
            latest, next_version = look_at(self.folder)
            index = apply(latest)
            self._may_be_committed = True
            if committed := history.commit(self.folder, index, next_version, change):
                return committed
            self._may_be_committed = False
            time.sleep(random.SystemRandom().uniform(0, min(0.01 * 2**attempt, _LONGEST_PAUSE_SECONDS)))
        raise self.conflict("other writers were first every time")

    def conflict(self, what_happened: str) -> VersionError:
        return VersionError(f"{self.folder.path}: {what_happened}, so this change was not made. Make it again.")

    def _name_the_dataset_in(self, error: SampleError, writer: DatasetWriter) -> None:
        """The name of a new file is random, and would tell the user nothing."""
        if error.path == writer.fname:
            error.path = self.folder.path
            error.args = (error.path, *error.args[1:])

    def _check_files_are_there(self) -> None:
        """`prune` takes a file for a killed writer's once it is old, and a change may take longer than that."""
        present = {file.name for file in self.folder.list(history.DATA_FOLDER)}
        if not present.issuperset(self._new_files):
            raise self.conflict("a file that this change had written was removed before it was committed")
