"""Give up old versions, and remove the files that only they needed. Nothing else removes a committed file."""

from __future__ import annotations

import time
from dataclasses import dataclass

from .._dataset.adoption import index_without_committing, look_at
from .._dataset.versions import history
from .._dataset.versions.index import Index, Pruned, encode
from .._storage.folder import Folder, Listed
from .transaction import no_dataset_error

# A file that no version names may be a running writer's. After this long, it is taken to be a killed one's.
_SECONDS_UNTIL_ABANDONED = 24 * 3600


@dataclass(frozen=True)
class PrunePlan:
    """What a prune would do.

    Attributes:
        versions: The versions to give up, with the files that each is the last to need.
        files: All the files to remove.
    """

    versions: list[Pruned]
    files: list[Listed]


def plan_prune(folder: Folder, keep: int, *, is_dry_run: bool) -> PrunePlan:
    """Plan to keep the last `keep` versions. Unless it is a dry run, a folder's shards are first indexed."""
    latest = index_without_committing(folder) if is_dry_run else look_at(folder).latest
    if latest is None:
        raise no_dataset_error(folder)
    present = [*folder.list(), *folder.list(history.DATA_FOLDER)]
    # The versions are read after the files were listed, so that no file of a newer one can pass for abandoned.
    # An index that is not committed has no number yet.
    first_kept = (latest.version or (history.latest_version(folder) or 0) + 1) - keep + 1
    versions = history.read_all(folder, first_needed=first_kept)
    kept = [index for index in versions if isinstance(index, Index) and index.version >= first_kept]
    needed = {name for index in [*kept, latest] for name in index.file_names()}

    given_up = []
    unneeded: set[str] = set()
    for index in reversed(versions):
        if isinstance(index, Pruned) and not index.files:
            continue
        if isinstance(index, Pruned) or index.version < first_kept:
            # An earlier prune that was stopped has left the names of its files behind.
            names = set(index.files if isinstance(index, Pruned) else index.file_names()) - needed - unneeded
            given_up.append(Pruned(index.version, sorted(names)))
            unneeded |= names

    def is_abandoned(file: Listed) -> bool:
        is_ours = history.is_data_name(file.name)
        return is_ours and file.name not in needed and time.time() - file.changed > _SECONDS_UNTIL_ABANDONED

    return PrunePlan(given_up[::-1], [file for file in present if file.name in unneeded or is_abandoned(file)])


def carry_out(folder: Folder, plan: PrunePlan) -> None:
    """The versions go first, and the oldest of them first, so that a kill leaves none that lacks a file.

    A version's own file stays, as a marker. Otherwise a slow writer could commit a version of that number again.
    """
    for version in plan.versions:
        folder.write(history.version_name(version.version), encode(version))
    folder.map(folder.remove, [file.name for file in plan.files])
    for version in plan.versions:
        if version.files:
            folder.write(history.version_name(version.version), encode(Pruned(version.version, [])))
