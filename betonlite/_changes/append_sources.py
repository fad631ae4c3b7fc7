"""Fit each kind of source to the dataset that it is appended to."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from .._dataset.class_names import label_field, merge_class_names
from .._dataset.dataset import Dataset
from .._dataset.versions.index import Index
from .._format.schema import Kind
from .._sources.classes import check_numbers, renumber
from .._sources.coco.lister import SIZE_FIELDS
from .._sources.listing import Choices, KnownClasses, Listing, Sample
from .._util import checks
from .._writing import huggingface, huggingface_fields
from .._writing.copying import StoredSamples
from .._writing.tasks import is_indexed, order_of
from ..fields import Field, RGBImageField
from ..fields._targets import TargetField
from ..writer import DatasetWriter
from .appending import Appending, Fill, fields_error

_PYTHON_SOURCE = "what was given"


def indexed_fills(samples: Any, shards: int, *, shuffle: bool = False, seed: int = 0) -> list[Fill]:
    """Return a function for each of so many shards, which writes its part of a map-style dataset."""
    order = order_of(samples, None, shuffle=shuffle, seed=seed)
    count = checks.integer("shards", shards, 1, max(len(order), 1))
    cuts = [(len(order) * number) // count for number in range(count + 1)]
    parts = (order[start:stop] for start, stop in itertools.pairwise(cuts))
    return [functools.partial(DatasetWriter.from_indexed_dataset, dataset=samples, indices=part) for part in parts]


def append_stored(
    appending: Appending, source: Dataset, shards: int = 1, shuffle: bool = False, **options: Any
) -> Index:
    """Append the samples of another .beton dataset, without encoding them again."""
    names = list(appending.dataset_fields())
    has_another_order = names != list(source.columns) and set(names) == set(source.columns)
    samples = StoredSamples(source, names if has_another_order else None)
    fills = indexed_fills(samples, shards, shuffle=shuffle, seed=options.get("seed", 0))
    if appending.base is None:
        fills = [functools.partial(_keeping_what_is_recorded, samples, fill) for fill in fills]
    return appending.run(source.path, samples.fields(), source.meta.get("class_names"), fills, **options)


def _keeping_what_is_recorded(samples: StoredSamples, fill: Fill, writer: DatasetWriter) -> None:
    writer._recorded |= samples.recorded()
    fill(writer)


def append_samples(
    appending: Appending,
    samples: Any,
    fields: Mapping[str, Field] | None,
    class_names: Sequence[str] | None,
    shards: int,
    **options: Any,
) -> Index:
    """Append a map-style dataset, a stream or a Hugging Face dataset."""
    own_fields = appending.dataset_fields()
    given = dict(fields or {})
    for name, field in own_fields.items():
        if isinstance(field, TargetField) and name not in given:
            raise ValueError(
                f"{appending.folder.path}: field {name!r}: a dataset does not record how masks and boxes were given, "
                f"such as their format and exif_orientation. Say so for the new ones, as fields={{{name!r}: "
                f"{type(field).__name__}(...)}}."
            )
    all_fields = given if set(given) >= set(own_fields) else own_fields | given
    fills: list[Fill]
    if huggingface.is_huggingface(samples):
        features = huggingface.streamed_rows(samples)[0] if huggingface.is_stream(samples) else samples.features
        all_fields = all_fields or huggingface_fields.fields_for(features, None, {})
        class_names = class_names or huggingface_fields.class_names_for(features, all_fields)
        fills = [functools.partial(DatasetWriter.from_huggingface, dataset=samples)]
    elif is_indexed(samples):
        fills = indexed_fills(samples, shards)
    else:
        fills = [functools.partial(DatasetWriter.from_iterable, iterable=samples)]
    if len(fills) != shards:
        raise ValueError("Only a map-style dataset can be cut into shards. Leave out `shards`, or append it in parts.")
    if not all_fields:
        raise ValueError(f"{appending.folder.path}: there is no dataset there yet. To make one, give its `fields`.")
    return appending.run(_PYTHON_SOURCE, all_fields, class_names, fills, **options)


def fit_choices(appending: Appending, choices: Choices) -> Choices:
    """Have a source of objects or masks list them as the dataset has them: in its classes, fields and dtype."""
    if appending.base is None:
        return choices
    schemas = {schema.name: schema for schema in appending.base.fields}
    choices = choices._replace(keeps_sizes=all(name in schemas for name in SIZE_FIELDS))
    if choices.mask_root and choices.mask_dtype is None and "mask" in schemas and schemas["mask"].kind == Kind.MASK:
        choices = choices._replace(mask_dtype=str(schemas["mask"].dtype))
    if names := appending.class_names:
        category_ids = _user_metadata(appending).get("category_ids")
        if not isinstance(category_ids, list) or len(category_ids) > len(names):
            category_ids = None
        else:  # An append from Python may have added classes without ids.
            category_ids = category_ids + [None] * (len(names) - len(category_ids))
        choices = choices._replace(known_classes=KnownClasses(names, appending.folder.path, category_ids, True))
    return choices


def _user_metadata(appending: Appending) -> dict[str, Any]:
    return {} if appending.base is None else appending.base.meta.get("user_metadata") or {}


def fit_labels(appending: Appending, listing: Listing, source: str, choices: Choices) -> None:
    """Give a listing's labels the dataset's numbers, so that its report shows them as they will be stored."""
    known = appending.class_names
    if not known or "label" not in listing.fields:
        return
    path = appending.folder.path
    if listing.class_names is None:
        check_numbers(listing.count_labels(), known, path, choices, listing.warnings)
        listing.class_names = known
    else:
        merged = merge_class_names(known, listing.class_names, path, source)
        renumber(listing, dict(enumerate(merged.new_labels)))
        listing.class_names = merged.names
        if len(merged.names) - len(known) == len(merged.new_labels):
            listing.warnings.append(
                f"none of the source's classes is known to {path}, so all are added, such as {merged.names[-1]!r}. "
                f"Its own are like {known[0]!r}"
            )
    listing.labels_from = (
        f"{listing.labels_from.removesuffix(', numbered in sorted order')}, with the classes of {path}"
    )
    listing.numbering_warnings.clear()


def fit_fields(appending: Appending, listing: Listing, source: str) -> dict[str, Field]:
    """Return the fields to store a listing's samples in, in the order of each sample's values."""
    if appending.base is None:
        return {"image": RGBImageField("jpg"), **listing.fields}
    schemas = appending.base.fields
    images = [schema.name for schema in schemas if schema.kind == Kind.IMAGE]
    # A source calls its two usual fields "image" and "label", whatever the dataset does.
    own_names = {"image": images[0] if len(images) == 1 else "image", "label": label_field(schemas)}
    given = ["image", *listing.fields]
    fields = appending.dataset_fields()
    names = [name if name in fields else own_names.get(name) for name in given]
    if len(names) != len(fields) or set(names) != set(fields):
        raise fields_error(source, ", ".join(given), appending.folder, schemas)
    own_keys, new_keys = _user_metadata(appending).get("instance_keys"), listing.user_metadata.get("instance_keys")
    if own_keys and new_keys and own_keys != new_keys and listing.object_counts:
        listing.warnings.append(
            f"the new objects have {new_keys}, but those of {appending.folder.path} have {own_keys}. A loader will "
            "yield each image's own keys"
        )
    # Only the source knows how its masks and boxes are given.
    fields |= {name: field for name, field in listing.fields.items() if isinstance(field, TargetField)}
    return {str(name): fields[str(name)] for name in names}


def append_listing(
    appending: Appending,
    listing: Listing,
    source: str,
    fields: Mapping[str, Field],
    shards: int = 1,
    shuffle: bool = False,
    **options: Any,
) -> Index:
    """Append a listing that has been through `fit_labels`. `fields` are in the order of its samples' values."""
    own_order = list(appending.dataset_fields()) or list(fields)
    if own_order != list(fields):
        positions = [list(fields).index(name) for name in own_order]
        listing.change_samples(functools.partial(_in_order, positions), "")
    fills: list[Fill]
    if listing.stream is None or shuffle or shards > 1:
        fills = indexed_fills(listing.samples, shards, shuffle=shuffle, seed=options.get("seed", 0))
    else:
        stream, total = listing.stream(), len(listing.samples)
        fills = [functools.partial(DatasetWriter._from_listed_stream, samples=stream, total=total)]
    if appending.base is None:
        options["user_metadata"] = listing.user_metadata
    elif "category_ids" in listing.user_metadata and "category_ids" in _user_metadata(appending):
        appending.metadata_of_new_classes = {"category_ids": listing.user_metadata["category_ids"]}
    return appending.run(source, {name: fields[name] for name in own_order}, listing.class_names, fills, **options)


def _in_order(positions: Sequence[int], sample: Sample) -> Sample:
    return tuple(sample[position] for position in positions)
