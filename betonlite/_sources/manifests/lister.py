"""List the samples in a manifest: a file of image paths and labels, as a table or as JSON."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from ..._util.text import counted
from ...errors import BetonError
from ...fields._image_source import NamedFile
from ..columns import ExtraField, Row, fill_listing
from ..label_checks import refuse_garbled_names
from ..listing import Choices, Listing, listing_bar
from ..splits import warn_of_own_numbers
from ..text import WINDOWS_1252, Text, read_text
from .column_names import find_label_column, find_path_column
from .delimited import parse_table
from .json_records import parse_json
from .listed_paths import advice_for_missing, comparable_path, find_file, is_url, matching_files
from .records import Table
from .splits import find_splits, take_split, training_classes, warn_of_mixed_splits

_JSON = (".jsonl", ".ndjson", ".json")
MANIFESTS = (".csv", ".tsv", ".txt", *_JSON)
_FIRST_TO_LOOK_FOR = 5
_LATER_TO_LOOK_FOR = 50


@dataclass(frozen=True)
class _Listed(NamedFile):
    """An image file that a manifest lists.

    `convert --shards` hashes the repr, so renaming this class or an attribute would orphan unfinished sets of shards.
    """

    root: str  # This is the folder that `path` starts from.
    path: str  # This is spelled as in the manifest.
    where: str  # This names the manifest and the line, for errors.

    def __str__(self) -> str:
        shown = self.path if is_url(self.path) else os.path.join(self.root, self.path)
        return f"{shown} ({self.where})"

    def read_bytes(self) -> bytes:
        return Path(find_file(self.root, self.path)).read_bytes()

    def source_path(self) -> str:
        files = matching_files(self.root, self.path)
        return os.path.abspath(files[0] if files else os.path.join(self.root, self.path))


def list_manifest(path: str, choices: Choices, content: Text | None = None) -> Listing:
    """List a sample for each entry of the manifest, in its order. Only a few of the images are looked for now.

    `content` is the manifest's text, if the caller has read it already.
    """
    root = os.path.dirname(path) if choices.root is None else choices.root
    listing = Listing()
    text, encoding = content or read_text(path, choices.encoding)
    with listing_bar(choices.shows_progress) as bar:
        if path.lower().endswith(("json", "jsonl")):
            table = parse_json(text, path, listing, bar)
        else:
            table = parse_table(text, path, root, choices, listing, bar)
    if not table.records:
        raise BetonError(f"{path}: it lists no images.")
    listing.kind = f"a manifest in {encoding}, as {table.form}"
    rows, label_column = _list_table(table, root, choices, listing)
    with listing_bar(choices.shows_progress) as bar:
        bar.set_description("looking for repeats", refresh=False)
        _warn_of_repeats([row.image for row in rows], listing, bar)

    if encoding == WINDOWS_1252 and choices.encoding is None:
        if label_column is not None:
            refuse_garbled_names(listing.class_names or (), rows, label_column)
        listing.warnings.append(
            f"{path} is not UTF-8, so it was read as Windows-1252. Check any accents in its labels, or pass --encoding"
        )
    return listing


def _list_table(table: Table, root: str, choices: Choices, listing: Listing) -> tuple[list[Row], str | None]:
    """Fill in the listing. Return its rows, and the column of their labels."""
    path_column = table.column_named(choices.path_column) if choices.path_column else find_path_column(table, root)
    listing.images_from = f"the column {table.headings[path_column]!r}, under {root or os.curdir}"
    extras = {name: ExtraField(table.column_named(name), field_type) for name, field_type in choices.extras}
    used = {path_column, *(extra.column for extra in extras.values())}

    splits = find_splits(table, path_column)
    whole_table = copy.copy(table)
    if splits and splits.column:
        used.add(splits.column)
    if choices.split is not None:
        take_split(table, splits, choices.split, listing)
        listing.images_from += f", in the split {choices.split!r}"

    label_column = _label_column(table, path_column, used, choices, listing)
    if label_column is not None and not any(table.texts(label_column)):
        name = table.headings[label_column]
        raise BetonError(f"{table.path}: the column {name!r} is empty. Pass --no-labels, or another --label-column.")
    rows = [
        Row(where, _Listed(root, entry, where), cells, is_text=table.delimiter is not None, delimiter=table.delimiter)
        for (where, cells), entry in zip(table.records, table.texts(path_column), strict=True)
    ]
    fill_listing(listing, rows, label_column, extras, choices.label_type)
    _look_for_images([row.image for row in rows], listing)

    if label_column is not None:
        numbering = "numbered in sorted order" if listing.class_names else "as numbers"
        listing.labels_from = f"the column {table.headings[label_column]!r}, {numbering}"
        if splits and choices.split is not None:
            warn_of_own_numbers(listing, choices.split, training_classes(whole_table, splits, label_column))
    if splits and choices.split is None and not (choices.label_column and splits.column == label_column):
        warn_of_mixed_splits(table, splits, listing)
    if not_stored := table.spelled(column for column in table.headings if column not in {*used, label_column}):
        listing.leave_out(f"of the columns, for want of --field: {', '.join(not_stored)}", count=len(not_stored))
    return rows, label_column


def _label_column(table: Table, path_column: str, used: set[str], choices: Choices, listing: Listing) -> str | None:
    """Return the column of labels, or else None, and then tell the listing why it has none."""
    if choices.label_column:
        return table.column_named(choices.label_column)
    if not choices.with_labels:
        listing.labels_from = "none, as asked"
        return None
    listing.labels_from = "none, as no column holds them"
    other_columns = [column for column in table.headings if column != path_column]
    return find_label_column(table, other_columns, used, listing.warnings)


def _look_for_images(images: Sequence[_Listed], listing: Listing) -> None:
    """Look for the first images and for some later ones, so that even a dry run reveals a wrong root."""
    later = images[_FIRST_TO_LOOK_FOR :: len(images) // _LATER_TO_LOOK_FOR + 1]
    sought = [*images[:_FIRST_TO_LOOK_FOR], *later]
    problems = []
    for image in sought:
        try:
            find_file(image.root, image.path)
        except ValueError as error:
            problems.append(f"{image}: {error}")
    if not problems:
        return

    if len(problems) == len(sought):
        first = sought[0]
        entries = [image.path for image in sought[:_FIRST_TO_LOOK_FOR]]
        advice = None if is_url(first.path) else advice_for_missing(first.root, entries)
        if advice:
            raise BetonError(f"{first}: there is no such file, nor any other that was looked for. {advice}.")
        # Otherwise a few of a long list may still exist, and --on-error skip converts those.
        if len(sought) == len(images):
            raise BetonError(f"{problems[0]}.")
    listing.warnings.append(
        f"did not find {len(problems)} of the {len(sought)} images looked for so far. {problems[0]}"
    )


def _warn_of_repeats(images: Sequence[_Listed], listing: Listing, bar: tqdm[None]) -> None:
    """Warn if a file is listed more than once. Every row is kept, since repeats are also a way to weight samples."""
    first_rows: dict[str, int] = {}
    repeats = []
    for row, image in enumerate(images):
        bar.update()
        first_row = first_rows.setdefault(comparable_path(image.path), row)
        first = images[first_row]
        if first_row != row and image.path and (first.path == image.path or first.source_path() == image.source_path()):
            repeats.append((first_row, row))
    if not repeats:
        return

    conflicts = []
    if "label" in listing.fields:
        conflicts = [(a, b) for a, b in repeats if listing.samples[a][1] != listing.samples[b][1]]
    first_row, row = (conflicts or repeats)[0]
    problem = "with another label" if conflicts else "again"
    listing.warnings.append(
        f"{images[row].where} lists {images[row].path!r} {problem}, after {images[first_row].where}. Each row becomes "
        f"a sample, with {counted(len(repeats), 'repeat')} in all. Remove those rows, unless that is meant"
    )
