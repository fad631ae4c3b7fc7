"""Checks on the file that `convert` or `merge` is asked to write."""

from __future__ import annotations

import contextlib
import os
import warnings

from .._dataset.shard_sets import holds_shards
from .._dataset.versions.history import INDEX_FOLDER
from .._storage.remote.failures import PastTheEndError
from .._storage.remote.folder import RemoteFolder
from .._storage.urls import Url, is_url
from .._writing.atomic import check_destination


def check_output(path: str, *, may_replace: bool = True) -> None:
    """Raise an error if `path` cannot be written, or if writing it would destroy something that the user may want."""
    if is_url(path):
        _check_object(path, may_replace=may_replace)
        return
    if os.path.isfile(path) and os.path.getsize(path):
        if not path.endswith(".beton"):
            raise ValueError(f"{path} exists, and by its name is not a .beton file. Remove it, or choose another.")
        if not may_replace:
            raise ValueError(f"{path} exists. The output comes last; to replace it, pass --overwrite.")
    check_destination(path)


def _check_object(path: str, *, may_replace: bool) -> None:
    url = Url.parse(path)
    folder = RemoteFolder(url.parent, None)
    folder.check_writable()
    if may_replace and path.endswith(".beton"):
        return
    with contextlib.suppress(PermissionError):
        if url.name and (folder.at(url).list() or folder.at(url).list(INDEX_FOLDER)):
            raise ValueError(f"{url} is a folder. Name a file in it, or pass --shards.")
    try:
        folder.read_range(url.name, 0, 1)
    except (FileNotFoundError, PermissionError, PastTheEndError):
        return
    remedy = "to replace it, pass --overwrite" if path.endswith(".beton") else "this is no .beton file by its name"
    raise ValueError(f"{url} exists. The output comes last; {remedy}.")


def warn_if_among_shards(path: str) -> None:
    """Warn if the new file lies in a folder of shards, where it would be read with them."""
    if holds_shards(os.path.dirname(path)):
        warnings.warn(f"{path} lies among shards. Move it away before you open their folder", stacklevel=1)
