"""Open local files that have no index, and check the tables of all of them."""

from __future__ import annotations

import os
from collections.abc import Sequence

from .._format.errors import MissingFieldError
from .._format.file import BetonFile
from ..errors import FormatError
from .advice import salvage_advice
from .dataset import Dataset
from .file_opener import FileOpener
from .paths import files_named_by, is_folder_or_glob, name_of_list, warn_of_changed_folders
from .shard_sets import check_complete, check_names, in_written_order
from .shards import ShardedDataset
from .single_file import FileDataset
from .strays import check_for_strays


def open_plain_files(name: str | Sequence[str], opener: FileOpener, *, may_be_partial: bool) -> Dataset:
    """Open a file, a folder, a glob or a list of files, as `open_dataset` describes."""
    if not isinstance(name, str):
        return _open_list(name, opener)
    if is_folder_or_glob(name):
        return _open_folder_or_glob(name, opener, may_be_partial=may_be_partial)
    file = _open_file(name, opener, dataset_name=name, dataset_paths=[name], is_one_of_many=False)
    return FileDataset(file, opener)


def _open_list(paths: Sequence[str], opener: FileOpener) -> Dataset:
    for folder in filter(os.path.isdir, paths):
        raise FormatError(f"{folder} is a folder, and a list may only name files. Load several folders as a Mixture.")
    files = [_open_file(path, opener, dataset_name=path, dataset_paths=[path], is_one_of_many=True) for path in paths]
    check_names(files)
    warn_of_changed_folders(paths)
    return ShardedDataset(name_of_list(paths), files, opener)


def _open_folder_or_glob(name: str, opener: FileOpener, *, may_be_partial: bool) -> Dataset:
    paths = files_named_by(name)
    files = [_open_file(path, opener, dataset_name=name, dataset_paths=paths, is_one_of_many=True) for path in paths]
    dataset = ShardedDataset(name, in_written_order(files), opener)
    check_for_strays(dataset.files)
    warn_of_changed_folders(paths)
    if not may_be_partial:
        check_complete(name, dataset.files)
    return dataset


def _open_file(
    path: str, opener: FileOpener, *, dataset_name: str, dataset_paths: Sequence[str], is_one_of_many: bool
) -> BetonFile:
    """Open one file. If it is damaged, the error also says how to save the dataset that it is part of."""
    try:
        return opener.open(path, is_one_of_many=is_one_of_many)
    except FormatError as error:
        if not isinstance(error, MissingFieldError):
            error.args = (f"{error}{salvage_advice(dataset_name, dataset_paths)}",)
        raise
