"""Append samples to a dataset, as new shards. Their labels are stored in the dataset's own numbering."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._dataset.adoption import look_at
from .._dataset.class_names import label_field, merge_class_names, renumbered_field
from .._dataset.shards import describe_fields, field_type
from .._dataset.versions import history
from .._dataset.versions.index import FileEntry, Index
from .._format.schema import FieldSchema, Kind
from .._storage.folder import Folder
from .._util.text import counted
from ..errors import FormatError, SampleError
from ..fields import Field, RGBImageField
from ..fields._base import field_for
from ..writer import DatasetWriter
from .labels import LabelField
from .transaction import Transaction

Fill = Callable[[DatasetWriter], None]


class Appending:
    """One append. Ask it for the fields and classes that the new samples must fit, and then call `run` once.

    Attributes:
        folder: The dataset's folder.
        base: Its latest version, or None if the append is to make the dataset.
        skipped: After `run`, an error for each bad sample that was left out.
        warns_of_skips: Whether there is a warning of those too.
        metadata_of_new_classes: Entries of `user_metadata` to replace if the append adds classes.
    """

    def __init__(self, folder: Folder, base: Index | None) -> None:
        self.folder = folder
        self.base = base
        self.skipped: list[SampleError] = []
        self.warns_of_skips = True
        self.metadata_of_new_classes: dict[str, Any] = {}

    @classmethod
    def to(cls, folder: Folder) -> Appending:
        base = look_at(folder).latest
        if base is None and history.has_data_files(folder):
            warnings.warn(
                f"{folder.path}: a new dataset is started, but data/ has files already. If a stopped append did not "
                "leave them, the folder has lost its index/. Then restore that in place of the new one, before `prune`",
                stacklevel=1,
            )
        return cls(folder, base)

    @property
    def class_names(self) -> list[str] | None:
        return self.base.class_names if self.base else None

    def dataset_fields(self) -> dict[str, Field]:
        """Return the dataset's fields. An image field has the settings that the dataset was written with."""
        if self.base is None:
            return {}
        recorded = (self.base.meta.get("write_settings") or {}).get("fields", {})
        return {
            schema.name: (
                RGBImageField(**recorded.get(schema.name, {"write_mode": "jpg"}))
                if schema.kind == Kind.IMAGE
                else field_for(schema)
            )
            for schema in self.base.fields
        }

    def run(
        self,
        source: str,
        fields: Mapping[str, Field],
        class_names: Sequence[str] | None,
        fills: Sequence[Fill],
        **options: Any,
    ) -> Index:
        """Write a shard with each of `fills`, and commit them all.

        Args:
            source: What errors call the new samples.
            fields: Their fields.
            class_names: The name of each of their labels, or None if those are the dataset's labels already.
            fills: Each is given the writer of one shard.
            **options: Further arguments of the writers.
        """
        fields = dict(fields)
        schemas = self._checked_schemas(source, fields)
        all_names = self._number_classes(source, fields, schemas, class_names)
        if self.base is not None:
            options |= {"page_size": self.base.page_size, "user_metadata": self.base.meta.get("user_metadata")}
        writers: list[DatasetWriter] = []

        def write_shard(fill: Fill, writer: DatasetWriter) -> None:
            writers.append(writer)
            writer._warns_of_skips = False
            fill(writer)

        with Transaction(self.folder) as transaction:
            written = [
                transaction.write_file(fields, functools.partial(write_shard, fill), class_names=all_names, **options)
                for fill in fills
            ]
            self.skipped = [error for writer in writers for error in writer.skipped]
            if self.skipped and self.warns_of_skips:
                message = f"Skipped {counted(len(self.skipped), 'sample')}. The first: {self.skipped[0]}"
                warnings.warn(message, stacklevel=4)
            shards = [shard for shard in written if shard.samples]
            if not shards:
                raise ValueError(f"{self.folder.path}: there is nothing to append, as {source} gave no sample.")
            first = writers[0]
            start = self.base or Index(schemas, first._meta_section(), first.page_size, shards=[])
            change = f"appended {counted(sum(shard.samples for shard in shards), 'sample')}"
            metadata = self.metadata_of_new_classes
            return transaction.commit(
                lambda latest: _with_shards(transaction, start, latest, shards, all_names, metadata), change
            )

    def _checked_schemas(self, source: str, fields: Mapping[str, Field]) -> list[FieldSchema]:
        schemas = DatasetWriter("", fields)._schemas()
        for schema in schemas:
            if schema.kind == Kind.CUSTOM:
                raise FormatError(f"{self.folder.path}: field {schema.name!r} is custom, which only one file can be.")
        if self.base is not None and not _are_alike(schemas, self.base.fields):
            raise fields_error(source, describe_fields(schemas), self.folder, self.base.fields)
        return schemas

    def _number_classes(
        self, source: str, fields: dict[str, Field], schemas: Sequence[FieldSchema], names: Sequence[str] | None
    ) -> list[str] | None:
        """Return the classes that the dataset will have, and have the label field in `fields` store their numbers."""
        known = self.class_names
        if self.base is None:
            return None if names is None else list(names)
        if not known:
            if names and self.base.stored_samples:
                raise FormatError(
                    f"{source} has classes such as {names[0]!r}, but the labels of {self.folder.path} have no names to "
                    "match those with. If the numbers agree, pass --label-type numbers, or leave out class_names."
                )
            return None if names is None else list(names)
        merged = merge_class_names(known, names or known, self.folder.path, source)
        label = label_field(schemas)
        if merged.renumbers:
            label = renumbered_field(label, schemas, source)
        if label is not None:
            fields[label] = LabelField(merged.new_labels)
        return merged.names


def fields_error(source: str, its_fields: str, folder: Folder, needed: Sequence[FieldSchema]) -> FormatError:
    return FormatError(
        f"{source} has the fields {its_fields}, but {folder.path} has {describe_fields(needed)}. New samples need a "
        "value for each of those, and no other. In a command, --field, --keep-paths and --no-labels choose them."
    )


def _are_alike(first: Sequence[FieldSchema], second: Sequence[FieldSchema]) -> bool:
    return set(map(field_type, first)) == set(map(field_type, second))


def _with_shards(
    transaction: Transaction,
    start: Index,
    latest: Index | None,
    shards: list[FileEntry],
    names: list[str] | None,
    metadata_of_new_classes: Mapping[str, Any],
) -> Index:
    """Add the shards to the latest version. They were written for `start`, with the classes `names`."""
    if latest is None:
        if start.shards:
            raise transaction.conflict("the dataset was removed meanwhile")
        latest = start
    if not _are_alike(latest.fields, start.fields):
        raise transaction.conflict("another writer has changed the fields meanwhile")
    shorter, longer = sorted([latest.class_names or [], names or []], key=len)
    if longer[: len(shorter)] != shorter or (bool(shorter) != bool(longer) and latest.stored_samples):
        raise transaction.conflict("another writer has given the same labels to other classes meanwhile")
    meta = {**latest.meta, "class_names": longer or None}
    if metadata_of_new_classes and len(longer) > len(latest.class_names or ()):
        meta["user_metadata"] = {**(meta.get("user_metadata") or {}), **metadata_of_new_classes}
    return dataclasses.replace(latest, meta=meta, shards=[*latest.shards, *shards])
