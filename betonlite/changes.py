"""Change a dataset without writing it again, on a disk or in a bucket.

A dataset that can change is a folder, as `DatasetWriter.write_shards` makes one. Every change writes new files, and
then commits a new version in one step. So one that is killed or fails leaves the dataset as it was, and a reader that
is open stays on its version.
"""

from __future__ import annotations

import datetime
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._changes import append_sources, columns, compacting, deleting, pruning
from ._changes.appending import Appending
from ._changes.transaction import existing_index, folder_to_change
from ._dataset.opening import Name, open_dataset
from ._dataset.versions import history
from ._dataset.versions.index import Index
from ._sources.finding import expand, list_source, stored_dataset
from ._sources.listing import Choices
from ._util import checks
from .fields import Field

__all__ = ["Version", "add_column", "append", "compact", "delete_samples", "list_versions", "prune"]


@dataclass(frozen=True)
class Version:
    """One version of a dataset. `Loader` and `Reader` open it with `version=number`.

    Attributes:
        number: Its number, from 1.
        time: When it was committed, in UTC.
        change: What made it, such as "appended 1,000 samples".
        num_samples: How many samples it has.
        num_shards: How many shards those lie in.
        field_names: The names of its fields, in order.
    """

    number: int
    time: datetime.datetime
    change: str
    num_samples: int
    num_shards: int
    field_names: tuple[str, ...]

    @classmethod
    def _of(cls, index: Index) -> Version:
        time = datetime.datetime.fromisoformat(index.time)
        names = tuple(schema.name for schema in index.fields)
        return cls(index.version, time, index.change, index.num_samples, len(index.shards), names)


def append(
    dataset: Name,
    samples: Any,
    fields: Mapping[str, Field] | None = None,
    *,
    class_names: Sequence[str] | None = None,
    shards: int = 1,
    on_error: str = "raise",
    num_workers: int = -1,
    progress: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> Version:
    """Add samples at the end of a dataset, and return the new version. It takes no longer for a larger dataset.

    ```python
    append("train", [("new/1.jpg", 0), ("new/2.jpg", 1)], class_names=["dog", "fox"])
    ```

    Images are stored with the settings that the dataset was written with. Worker processes encode the samples, so where
    those are spawned, call this under `if __name__ == "__main__":`.

    Args:
        dataset: The dataset's folder or URL. If there is no dataset yet, this makes one.
        samples: What a `DatasetWriter` takes: a map-style dataset, an iterable or a Hugging Face dataset. Or the name
            of what `betonlite convert` takes, such as a folder of images or another .beton dataset.
        fields: Fields to use in place of the dataset's own. Those of masks and boxes must be given, since they say how
            the values are meant. If all are given, a tuple's values are in their order. A new dataset needs them all.
        class_names: The name of each label in `samples`. Those that the dataset knows get its labels, and new ones take
            the next. Without them, the labels must be the dataset's already.
        shards: How many files to write.
        on_error: As for `DatasetWriter`.
        num_workers: How many processes encode samples. A number below 1 means one for each core.
        progress: Whether to show a progress bar.
        storage_options: The settings of the object store.

    Raises:
        FormatError: If the samples' fields or classes do not fit the dataset's.
        SampleError: If a value is refused.
        VersionError: If another writer has meanwhile changed the fields, or added other classes.
    """
    appending = Appending.to(folder_to_change(dataset, storage_options))
    options: dict[str, Any] = {"on_error": on_error, "num_workers": num_workers, "progress": progress}
    if not isinstance(samples, str | os.PathLike):
        return Version._of(append_sources.append_samples(appending, samples, fields, class_names, shards, **options))
    if class_names is not None:
        raise ValueError("A source that is given by its name has classes of its own. Leave out class_names.")
    name = os.fspath(samples)
    paths = expand(name)
    if stored := stored_dataset([name], paths):
        if fields is not None:
            raise ValueError("A .beton dataset is copied as it is. Leave out `fields`.")
        source = open_dataset(stored, storage_options=storage_options)
        return Version._of(append_sources.append_stored(appending, source, shards, **options))

    choices = Choices(shows_progress=progress)
    listing = list_source(paths, choices)
    own_fields = append_sources.fit_fields(appending, listing, name)
    if unknown := set(fields or ()) - set(own_fields):
        raise ValueError(f"{name} has the fields {list(own_fields)}, and not {min(unknown)!r}.")
    append_sources.fit_labels(appending, listing, name, choices)
    for warning in [*listing.warnings, *listing.numbering_warnings]:
        warnings.warn(warning, stacklevel=2)
    if shards != 1 and listing.shard_obstacle:
        raise ValueError(listing.shard_obstacle)
    own_fields |= fields or {}
    return Version._of(append_sources.append_listing(appending, listing, name, own_fields, shards, **options))


def add_column(
    dataset: Name,
    name: str,
    field: Field,
    values: Iterable[Any],
    replace: bool = False,
    *,
    class_names: Sequence[str] | None = None,
    version: int | None = None,
    num_workers: int = -1,
    progress: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> Version:
    """Store one more value for every sample, and return the new version. No other field is read or written.

    ```python
    add_column("train", "score", FloatField(), scores)
    ```

    A loader yields a new field after the others. Samples that are appended later need a value for it too.

    Args:
        dataset: The dataset's folder or URL.
        name: The field's name.
        field: How to store the values. A mask or boxes must be in the pixels of the stored image.
        values: A value for each sample, in order: an array, a tensor, a list or any iterable.
        replace: Whether this may take the place of a field of that name, as corrected labels do.
        class_names: If the field holds the labels, new names for them. By default the dataset keeps its own.
        version: The version that the values were made for, such as `loader.reader.version`. If samples have been
            deleted since, each value still goes to its own. None means the latest.
        num_workers: How many processes encode values. A number below 1 means one for each core.
        progress: Whether to show a progress bar.
        storage_options: The settings of the object store.

    Raises:
        ValueError: If there are too few or too many values, or the field exists and `replace` is false.
        SampleError: If a value is refused.
        VersionError: If another writer has meanwhile appended samples, compacted the dataset or written this field.
    """
    folder = folder_to_change(dataset, storage_options)
    base = existing_index(folder, version)
    options: dict[str, Any] = {"num_workers": num_workers, "progress": progress}
    index = columns.write_column(folder, base, name, field, values, replace=replace, class_names=class_names, **options)
    return Version._of(index)


def delete_samples(
    dataset: Name,
    indices: Iterable[int],
    *,
    version: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Version:
    """Leave some samples out of the dataset, and return the new version. Later samples move up to close the gaps.

    No image is written. To erase the samples' bytes too, call `compact` and then `prune`.

    Args:
        dataset: The dataset's folder or URL.
        indices: The samples' numbers.
        version: The version in which they have those numbers. None means the latest. Give it in a script that may be
            run twice, which would otherwise delete other samples the second time.
        storage_options: The settings of the object store.

    Raises:
        VersionError: If the dataset has been compacted since that version.
    """
    folder = folder_to_change(dataset, storage_options)
    return Version._of(deleting.delete(folder, existing_index(folder, version), indices))


def compact(
    dataset: Name,
    *,
    shard_bytes: int = 1 << 28,
    num_workers: int = -1,
    progress: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> Version:
    """Copy the shards that have deleted samples without those, join small shards, and return the latest version.

    The samples keep their numbers and their bytes. The old files stay until `prune` removes them.

    Args:
        dataset: The dataset's folder or URL.
        shard_bytes: Neighbouring shards under an eighth of this size are joined, up to this size.
        num_workers: How many processes copy samples. A number below 1 means one for each core.
        progress: Whether to show a progress bar.
        storage_options: The settings of the object store.

    Raises:
        SampleError: If a sample that is to be copied is damaged. Delete it first.
        VersionError: If another writer has meanwhile made a change other than an append.
    """
    size = checks.integer("shard_bytes", shard_bytes, 1)
    folder = folder_to_change(dataset, storage_options)
    index = compacting.compact_shards(folder, existing_index(folder), size, num_workers=num_workers, progress=progress)
    return Version._of(index)


def prune(
    dataset: Name, *, keep: int = 1, dry_run: bool = False, storage_options: Mapping[str, Any] | None = None
) -> list[str]:
    """Give up the old versions for good, and remove the files that only they needed. Return the names of those.

    It also removes what a killed change left behind over a day ago. A loader that still runs on an old version may
    fail, and a checkpoint that was saved on one can no longer be resumed.

    Args:
        dataset: The dataset's folder or URL.
        keep: How many of the latest versions to keep.
        dry_run: Whether to only return the names, and change nothing.
        storage_options: The settings of the object store.
    """
    count = checks.integer("keep", keep, 1)
    folder = folder_to_change(dataset, storage_options)
    plan = pruning.plan_prune(folder, count, is_dry_run=dry_run)
    if not dry_run:
        pruning.carry_out(folder, plan)
    return [file.name for file in plan.files]


def list_versions(dataset: Name, *, storage_options: Mapping[str, Any] | None = None) -> list[Version]:
    """Return the versions that can be opened, oldest first. A file has none, nor has a folder without an index."""
    name = os.fspath(dataset)
    versions = history.read_all(history.folder_at(name, storage_options))
    if not versions:
        open_dataset(name, storage_options=storage_options)  # This raises if the name is mistaken.
    return [Version._of(index) for index in versions if isinstance(index, Index)]
