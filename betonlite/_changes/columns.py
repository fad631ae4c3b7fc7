"""Add a field to a dataset, or replace one, as a file that holds only that field."""

from __future__ import annotations

import dataclasses
import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, Sized
from typing import Any

import numpy as np

from .._dataset.class_names import label_field
from .._dataset.dataset import Dataset
from .._dataset.images import has_shrunk_images
from .._dataset.opening import open_index
from .._dataset.versions import history
from .._dataset.versions.index import ColumnEntry, Index
from .._format.encoded_chunk import ImageChange, Stored
from .._format.schema import BOX_KINDS, TARGET_KINDS, FieldSchema, Kind
from .._storage.folder import Folder
from .._util.lossless import as_array, is_tensor
from .._writing.fields import checked_fields
from ..fields import Field, IntField, RGBImageField
from ..fields._base import BuiltInField, field_for
from ..fields._orientation import UPRIGHT
from ..fields._targets import TargetField, WithImageChange
from ..writer import DatasetWriter
from .labels import LabelField
from .transaction import Transaction


class _TargetApart(BuiltInField):
    """A mask or boxes field whose image lies in another file. Each value comes with that image's stored size."""

    def __init__(self, field: TargetField) -> None:
        self._field = field

    def _own_schema(self, name: str) -> FieldSchema:
        return self._field._schema(name)

    def _encode(self, value: Any, chance: float) -> Stored:
        target, size = value
        return self._field._store(WithImageChange(target, ImageChange(size, UPRIGHT, size)), chance)


def write_column(
    folder: Folder,
    base: Index,
    name: str,
    field: Field,
    values: Iterable[Any],
    *,
    replace: bool,
    class_names: Sequence[str] | None,
    **options: Any,
) -> Index:
    """Store a value for each sample of the version `base`, and commit that. `options` are the writer's."""
    _check_name(folder, base, name, replace=replace)
    _check_values(folder, base, values)
    field = _tied_to_its_image(base, name, field)
    schema = field._schema(name)
    if schema.kind == Kind.CUSTOM:
        raise TypeError(f"{folder.path}: field {name!r} is custom, which only one file can be. Use a built-in field.")
    meta = _entries_for(folder, base, schema, field, class_names)
    names = meta.get("class_names", base.class_names)
    is_label = label_field(_with_field(base.fields, schema)) == name
    if names and is_label and (name == "label" or replace) and type(field) is IntField:
        field = LabelField(range(len(names)))
    if is_tensor(values):
        values = as_array(values)
    is_array = isinstance(values, np.ndarray) and not values.dtype.hasobject
    if isinstance(field, TargetField) and field.image:
        values = _with_image_sizes(values, open_index(folder, base), field.image, schema)
        field = _TargetApart(field)
        is_array = False

    def fill(writer: DatasetWriter) -> None:
        # One value too many shows that the count is wrong, and an endless stream must not fill the disk.
        samples = ((value,) for value in itertools.islice(values, base.num_samples + 1))
        if is_array:
            writer._from_listed_stream(samples, base.num_samples)
        else:
            writer.from_iterable(samples)

    with Transaction(folder) as transaction:
        file = transaction.write_file({name: field}, fill, page_size=base.page_size, **options)
        if file.samples != base.num_samples:
            raise _count_error(folder, base, "more" if file.samples > base.num_samples else f"{file.samples:,}")
        deleted = history.read_deletions(folder, base.deleted)

        def apply(latest: Index | None) -> Index:
            if latest is None or latest.shards != base.shards:
                raise transaction.conflict(f"it no longer has the samples of version {base.version}")
            if _state_of(latest, name) != _state_of(base, name):
                raise transaction.conflict(f"another writer has written the field {name!r} meanwhile")
            without = base.deleted
            if without is not None and without != latest.deleted:  # The old list's file may be pruned at any time.
                without = transaction.write_deletions(deleted)
            columns = {**latest.columns, name: ColumnEntry(file, base.stored_samples, without)}
            fields = _with_field(latest.fields, schema)
            return dataclasses.replace(latest, fields=fields, columns=columns, meta={**latest.meta, **meta})

        was_there = any(known.name == name for known in base.fields)
        return transaction.commit(apply, f"{'replaced' if was_there else 'added'} the column {name!r}")


def _state_of(index: Index, name: str) -> Any:
    return index.columns.get(name), [schema for schema in index.fields if schema.name == name]


def _with_field(schemas: Sequence[FieldSchema], schema: FieldSchema) -> list[FieldSchema]:
    """A field that is replaced keeps its place, and a new one comes last."""
    return list(({known.name: known for known in schemas} | {schema.name: schema}).values())


def _check_name(folder: Folder, base: Index, name: str, *, replace: bool) -> None:
    if not replace and any(schema.name == name for schema in base.fields):
        raise ValueError(f"{folder.path} has a field {name!r} already. Pass replace=True, or choose another name.")
    for schema in base.fields:
        if schema.image and schema.image == name:
            raise ValueError(
                f"{folder.path}: the field {schema.name!r} lies on the pixels of {name!r}, which therefore cannot be "
                "replaced. Add the new images under another name."
            )


def _check_values(folder: Folder, base: Index, values: Any) -> None:
    if isinstance(values, str | bytes | Mapping | Set) or not isinstance(values, Iterable | Sized):
        raise TypeError(f"values must have a value for each sample, in order, and not be a {type(values).__name__}.")
    is_stream = any(kind.__name__ == "IterableDataset" for kind in type(values).__mro__)
    if isinstance(values, Sized) and not is_stream and len(values) != base.num_samples:
        raise _count_error(folder, base, f"{len(values):,}")


def _count_error(folder: Folder, base: Index, count: str) -> ValueError:
    return ValueError(
        f"{folder.path}: version {base.version} has {base.num_samples:,} samples, but there are {count} values. Give "
        "one for each sample, in order. A Loader gives that with order=SEQUENTIAL and drop_last=False."
    )


def _tied_to_its_image(base: Index, name: str, field: Field) -> Field:
    images = {schema.name: field_for(schema) for schema in base.fields if schema.kind == Kind.IMAGE}
    return checked_fields({**images, name: field}, RGBImageField())[name]


def _entries_for(
    folder: Folder, base: Index, schema: FieldSchema, field: Field, class_names: Sequence[str] | None
) -> dict[str, Any]:
    """Return the entries of the index's `meta` that the column changes."""
    meta: dict[str, Any] = {}
    if class_names is not None:
        if label_field(_with_field(base.fields, schema)) != schema.name and schema.kind not in TARGET_KINDS:
            raise ValueError(f"{folder.path}: class_names name the labels, and {schema.name!r} is not that field.")
        meta["class_names"] = DatasetWriter("", class_names=class_names)._recorded["class_names"]
    if isinstance(field, RGBImageField):  # A later append stores its images in the same way.
        settings = base.meta.get("write_settings") or {}
        meta["write_settings"] = {**settings, "fields": {**settings.get("fields", {}), schema.name: field._settings()}}
    return meta


def _with_image_sizes(values: Iterable[Any], dataset: Dataset, image: str, schema: FieldSchema) -> Iterator[Any]:
    if schema.kind in BOX_KINDS and has_shrunk_images(dataset):
        warnings.warn(
            f"{dataset.path}: its images were shrunk, and {schema.name!r} is taken to be in the stored pixels. "
            "Reader.shapes gives their sizes.",
            stacklevel=4,
        )
    heights, widths, _is_jpeg = dataset.columns[image].image_shapes(slice(None))
    # A value too many gets the last size, and is refused for the count.
    sizes = list(zip(heights.tolist(), widths.tolist(), strict=True))
    return zip(values, [*sizes, *sizes[-1:]], strict=False)
