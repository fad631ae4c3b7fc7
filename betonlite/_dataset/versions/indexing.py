"""Give an index to a folder of shards, and tell whether such an index still describes its folder."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from ..._format.file import BetonFile
from ..._storage.folder import Folder, Listed, LocalFolder
from ..._util.text import counted, path_argument
from ...errors import FormatError
from .history import INDEX_FOLDER, version_name
from .index import FileEntry, Index

_KEYS_OF_ONE_FILE = ("field_names", "shard")


def shards_in(folder: Folder) -> list[Listed]:
    """Return the .beton files in the folder itself, by name. A hidden file is none, as in a glob."""
    return [file for file in folder.list() if file.name.endswith(".beton") and not file.name.startswith(".")]


def index_of_files(files: Sequence[BetonFile], names: Sequence[str]) -> Index:
    """Return an index, not yet committed, of files that are known to belong together."""
    for file in files:
        if not file.has_checksums:
            raise FormatError(
                f"{file.path} is a plain FFCV file, without the checksums that an index relies on. "
                f"`betonlite convert {path_argument(file.path)} {path_argument(file.path)}` adds them."
            )
    return Index(
        fields=[column.schema for column in files[0].columns.values()],
        meta={key: value for key, value in files[0].meta.items() if key not in _KEYS_OF_ONE_FILE},
        page_size=max(file.header.page_size for file in files),
        shards=[FileEntry.of(name, file) for name, file in zip(names, files, strict=True)],
    )


def shards_if_listable(folder: Folder) -> list[Listed] | None:
    """Return what `shards_in` does, or None on a web server, or if the credentials allow no listing."""
    try:
        return shards_in(folder) if folder.can_list else None
    except PermissionError:
        return None


def is_out_of_date(folder: Folder, index: Index, files: Sequence[Listed] | None) -> bool:
    """Return whether the latest index only described the folder's shards, and those are now other `files`."""
    if not index.follows_folder or files is None:
        return False
    if {(file.name, file.size) for file in files} != {(shard.name, shard.size) for shard in index.shards}:
        return True
    if not isinstance(folder, LocalFolder):  # An upload's files come in any order. Their digests are checked later.
        return False
    written = {file.name: file.changed for file in folder.list(INDEX_FOLDER)}.get(version_name(index.version), 0)
    return any(file.changed >= written for file in files)


def warn_of_other_shards(folder: Folder, index: Index, files: Sequence[Listed]) -> None:
    """Warn of .beton files that were put into a changed dataset's folder, which do not become part of it that way."""
    known = {*index.file_names(), *index.superseded}
    if others := [file.name for file in files if file.name not in known]:
        source = path_argument(folder.path_of(others[0]))
        warnings.warn(
            f"{folder.path}: its index does not name {counted(len(others), '.beton file')} in it, whose samples are "
            f"left out. `betonlite append {source} {path_argument(folder.path)}` adds those of one. Then remove it",
            stacklevel=1,
        )
