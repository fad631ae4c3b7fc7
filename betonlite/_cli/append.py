"""`betonlite append` adds the samples of any source that `convert` reads to a dataset."""

from __future__ import annotations

import argparse
import warnings
from typing import Any

from .._changes import append_sources
from .._changes.appending import Appending
from .._changes.transaction import folder_to_change
from .._dataset.adoption import index_without_committing
from .._dataset.opening import open_dataset
from .._dataset.versions.index import Index
from .._sources.finding import expand, stored_dataset
from .._sources.stored import list_stored
from .._storage.urls import shown
from .._util.text import counted, printable
from ..fields import RGBImageField
from . import packing
from .convert_arguments import add_source_arguments

SUMMARY = "Add images to a dataset, as a new shard. Known classes keep their labels, and new ones take the next."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", nargs="+", metavar="SOURCE", help="whatever convert takes")
    add("dataset", metavar="DATASET", help="a folder, or its URL in a bucket")
    add("--shards", type=int, default=1, metavar="N", help="write the new samples as N files")
    add_source_arguments(parser, default_images="the dataset's")


def run(options: argparse.Namespace) -> None:
    paths = [path for source in options.source for path in expand(source)]
    folder = folder_to_change(options.dataset, None)
    appending = Appending(folder, index_without_committing(folder)) if options.dry_run else Appending.to(folder)
    if appending.base is None:
        warnings.warn(f"{folder.path} holds no dataset yet, so this starts a new one", stacklevel=1)
    writer_options = {
        "shards": options.shards,
        "shuffle": options.shuffle,
        "seed": options.seed,
        "num_workers": options.num_workers,
        "on_error": options.on_error,
        "progress": not options.quiet,
    }
    appending.warns_of_skips = False  # They are listed below instead.
    stored = stored_dataset(options.source, paths)
    if stored:
        index = _append_stored(appending, stored, options, writer_options)
    else:
        index = _append_images(appending, paths, options, writer_options)
    if index is None:
        return
    packing.print_skipped(appending.skipped)
    if not options.quiet:
        new_classes = len(index.class_names or ()) - len(appending.class_names or ())
        classes = f", with {counted(new_classes, 'new class')}" if new_classes else ""
        print(
            f"{printable(folder.path)}: {index.change}{classes}. "
            f"Version {index.version} has {counted(index.num_samples, 'sample')}."
        )


def _append_stored(
    appending: Appending, name: str, options: argparse.Namespace, writer_options: dict[str, Any]
) -> Index | None:
    packing.refuse_packing_options(options)
    source = open_dataset(name)
    packing.report(list_stored(source, source.num_samples, len(source.files)), options)
    return None if options.dry_run else append_sources.append_stored(appending, source, **writer_options)


def _append_images(
    appending: Appending, paths: list[str], options: argparse.Namespace, writer_options: dict[str, Any]
) -> Index | None:
    source = shown(options.source[0])
    choices = append_sources.fit_choices(appending, packing.choices_of(options))
    listing = packing.list_samples(paths, options, choices)
    fields = append_sources.fit_fields(appending, listing, source)
    append_sources.fit_labels(appending, listing, source, choices)
    image_name, image_field = next(iter(fields.items()))
    if isinstance(image_field, RGBImageField):
        fields[image_name] = packing.image_field(options, image_field)
    if listing.object_counts is not None and options.max_resolution and not choices.keeps_sizes:
        listing.warnings.append(
            f"{appending.folder.path} has no fields for the originals' height and width, so predictions on images that "
            "--max-resolution shrinks cannot be mapped back"
        )
    packing.report(listing, options)
    packing.check_obstacles(listing, shuffle=options.shuffle, has_shards=options.shards > 1)
    if options.dry_run:
        return None
    return append_sources.append_listing(appending, listing, source, fields, **writer_options)
