"""Find the files that a folder or a glob stands for."""

from __future__ import annotations

import glob
import os
import warnings
from collections.abc import Sequence

from ..errors import FormatError
from .versions.history import DATA_FOLDER, INDEX_FOLDER, is_changed_folder


def is_folder_or_glob(name: str) -> bool:
    """Return whether `name` stands for several files. A file that exists is one file, even with a `*` in its name."""
    return os.path.isdir(name) or (glob.has_magic(name) and not os.path.isfile(name))


def files_in(folder: str) -> list[str]:
    """Return the paths of the .beton files in a folder, sorted."""
    return sorted(glob.glob(os.path.join(glob.escape(folder), "*.beton")))


def files_named_by(name: str) -> list[str]:
    """Return the sorted paths that a file, a folder or a glob stands for. Raise FormatError if there are none."""
    if not is_folder_or_glob(name):
        return [name]
    paths = files_in(name) if os.path.isdir(name) else without_index_folders(sorted(glob.glob(name)))
    if not paths:
        raise FormatError(f"{name}: there are no .beton files there.")
    return paths


def without_index_folders(paths: Sequence[str]) -> list[str]:
    """Leave out the subfolders of a dataset, which `folder/*` and `os.listdir` give along with its shards."""
    return [path for path in paths if not _is_part_of_an_index(path)]


def _is_part_of_an_index(path: str) -> bool:
    folder, name = os.path.split(path)
    is_named_so = name in (INDEX_FOLDER, DATA_FOLDER)
    return is_named_so and os.path.isdir(path) and os.path.isdir(os.path.join(folder, INDEX_FOLDER))


def warn_of_changed_folders(paths: Sequence[str]) -> None:
    """Warn if files that were named one by one, or by a glob, lie in a dataset that is now more than those files."""
    for folder in sorted({os.path.dirname(path) or os.curdir for path in paths}):
        if is_changed_folder(folder):
            warn_of_changed_folder(folder)


def warn_of_changed_folder(folder: str) -> None:
    warnings.warn(
        f"{folder}: its shards are read as plain files, without the samples, columns and deletions that its index has "
        "gained since. Give the folder's own name to have those",
        stacklevel=1,
    )


def name_of_list(paths: Sequence[str]) -> str:
    """Return what error messages call a dataset that was given as a list of files."""
    return f"{paths[0]} and {len(paths) - 1:,} more"
