"""Refuse an output that would replace its own source, become a part of it, or replace another output."""

from __future__ import annotations

import fnmatch
import glob
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from .._dataset.paths import files_in
from .._storage.urls import is_url, shown


def check_apart(sources: Sequence[str], outputs: Iterable[str]) -> None:
    """Raise ValueError unless every output lies apart from the sources, and from the other outputs.

    Each source is a file, a folder or a glob, as the user named it. Links are followed.
    """
    earlier: dict[str, str] = {}
    for output in outputs:
        for source in sources:
            if relation := _relation(source, output):
                raise ValueError(f"{shown(output)} {relation} the source, {shown(source)}. Write to another place.")
        real_path = os.path.normcase(os.path.realpath(output))
        if real_path in earlier:
            raise ValueError(f"{earlier[real_path]} and {shown(output)} are the same output. Give each its own name.")
        earlier[real_path] = shown(output)


def _relation(source: str, output: str) -> str | None:
    """Return how the output overlaps the source, as a verb for a message, or None if it does not."""
    if is_url(source) or is_url(output):
        return _relation_of_urls(source, output)
    target = Path(os.path.realpath(output))
    if _is_same(source, target):
        return "is"
    # An output that is a link in the source's folder would be read with that folder, wherever it leads.
    parent, name = os.path.split(os.path.abspath(output))
    entry = Path(os.path.realpath(parent), name)
    if any(_is_same(source, folder) for folder in (*target.parents, *entry.parents)):
        return "lies in"

    is_glob = glob.has_magic(source) and not os.path.exists(source)
    if is_glob and _would_match(source, entry):
        return "would be read as a part of"
    for file in glob.glob(source) if is_glob else files_in(source) or [source]:
        if _is_same(file, target):
            return "is a file of"
        if _is_same(os.path.dirname(os.path.realpath(file)), target):
            return "holds"
    return None


def _relation_of_urls(source: str, output: str) -> str | None:
    if not (is_url(source) and is_url(output)):
        return None
    source, output = shown(source), shown(output)
    if source == output or fnmatch.fnmatchcase(output, source):
        return "is" if source == output else "would be read as a part of"
    if output.startswith(f"{source}/"):
        return "lies in"
    return "holds" if source.rpartition("/")[0] == output else None


def _would_match(pattern: str, path: Path) -> bool:
    """Return whether a glob would find `path` once it exists."""
    folder_pattern, name_pattern = os.path.split(pattern)
    folders = glob.glob(folder_pattern or os.curdir)
    return path.match(name_pattern or "*") and any(_is_same(folder, path.parent) for folder in folders)


def _is_same(path: str, other: Path) -> bool:
    """Return whether both exist and are one file or folder. Comparing names would miss a disk that ignores case."""
    try:
        return os.path.samefile(path, other)
    except OSError:
        return False
