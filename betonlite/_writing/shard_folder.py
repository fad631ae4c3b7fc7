"""What a writer does about the index of the folder that it writes to: it checks that first, and writes it last."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence

from .._dataset.adoption import look_at
from .._dataset.versions import history
from .._storage.folder import Folder, LocalFolder
from .._storage.remote.folder import RemoteFolder
from .._util.text import path_argument
from ..errors import BetonError, FormatError
from .sharding import ShardJob


def check_not_changed(folder: Folder, jobs: Sequence[ShardJob]) -> None:
    """Of a dataset that has been changed, only a lost shard may be written again, as its index has their digests."""
    index = history.read_latest(folder) if jobs else None
    if index is None or index.follows_folder:
        return
    names = index.file_names()
    if any(job.existing or os.path.basename(job.encoder.path) not in names for job in jobs):
        raise BetonError(
            f"{folder.path} is a dataset with versions, whose files are never written again. To add samples, run "
            f"`betonlite append SOURCE {path_argument(folder.path)}`. To start anew, choose another folder."
        )


def check_not_committed(file: Folder) -> None:
    """Refuse to write over a file that a dataset with versions needs. `file` stands for the file's path or URL."""
    if isinstance(file, RemoteFolder):
        folder: Folder = file.at(file.url.parent)
        name = file.url.name
    elif os.path.exists(file.path):
        parent, name = os.path.split(os.path.realpath(file.path))
        if history.is_data_name(f"{os.path.basename(parent)}/{name}"):
            parent, name = os.path.dirname(parent), f"{history.DATA_FOLDER}/{name}"
        folder = LocalFolder(parent)
    else:
        return
    index = history.read_latest(folder)
    if index is not None and not index.follows_folder and name in {*index.file_names(), *index.superseded}:
        raise BetonError(
            f"{file.path} belongs to a dataset with versions, whose files are never written again. Choose another name."
        )


def index_shards(folder: Folder, *, has_new_shards: bool) -> None:
    """Write the folder's index. The shards open without one too, so a failure costs only speed."""
    try:
        look_at(folder, reads_every_shard=has_new_shards)
    except (FormatError, OSError) as error:
        warnings.warn(f"{folder.path}: the shards are complete, but have no index. {error}", stacklevel=4)
