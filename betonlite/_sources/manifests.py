"""Read a table of image paths and labels: CSV, TSV or JSON Lines, as people and spreadsheets save them."""

from __future__ import annotations

import codecs
import csv
import io
import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import BetonError
from ..fields._image_source import NamedFile
from .columns import Row, fill_listing
from .listing import Choices, Listing, is_image

MANIFESTS = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json")
_DELIMITERS = (",", ";", "\t", "|", " ")
_PATH_NAMES = re.compile(r"(image|img|file)?(path|file|filename|name)|image|img")
_LABEL_NAMES = ("label", "class", "target", "category")
_TITLE_LINES = 50
Records = list[tuple[int, dict[str, Any]]]  # each with its line


@dataclass(frozen=True)
class _Listed(NamedFile):
    root: str
    path: str
    where: str

    def __str__(self) -> str:
        return f"{os.path.join(self.root, self.path)} ({self.where})"

    def read_bytes(self) -> bytes:
        """The manifest may come from Windows, and macOS stores accents in another form."""
        slashed = self.path.replace("\\", "/")
        spellings = self.path, slashed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))
        paths = [Path(self.root, spelling) for spelling in spellings]
        if (found := next(filter(Path.is_file, paths), None)) is None:
            raise ValueError("there is no such file. If paths start from another folder, pass --root")
        return found.read_bytes()


def list_manifest(path: str, choices: Choices) -> Listing:
    listing = Listing()
    text = _decoded(Path(path).read_bytes(), path, listing)
    root = os.path.dirname(path) if choices.root is None else choices.root
    is_json = path.lower().endswith("json") or path.lower().endswith("jsonl")
    records = _json_records(text, path) if is_json else _table_records(text, path, choices.path_column, root)
    if not records:
        raise BetonError(f"{path}: it lists no images.")
    columns = list(dict.fromkeys(name for _, cells in records for name in cells))

    def named(name: str) -> str:
        if _plain(name) not in columns:
            raise BetonError(f"{path}: there is no column {name!r}, only {columns}.")
        return _plain(name)

    image = named(choices.path_column) if choices.path_column else _path_column(columns, records[:_TITLE_LINES], path)
    extras = {name: (named(name), kind) for name, kind in choices.extras}
    label = named(choices.label_column) if choices.label_column else None
    if label is None and choices.with_labels:
        label = _label_column([name for name in columns if name != image], {c for c, _ in extras.values()}, path)
    rows = []
    for line, cells in records:
        where = f"{path}, line {line}"
        rows.append(Row(where, _Listed(root, str(cells.get(image) or "").strip(), where), cells, not is_json))
    fill_listing(listing, rows, label, extras, choices.label_type)
    return listing


def _decoded(data: bytes, path: str, listing: Listing) -> str:
    try:
        return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        listing.warnings.append(f"{path} is not UTF-8, so it was read as Windows-1252. Check any accents in its labels")
        return data.decode("cp1252", "replace")


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _json_records(text: str, path: str) -> Records:
    lines = enumerate(io.StringIO(text, newline=None), 1)
    records = []
    for line, part in [(1, text)] if text.lstrip().startswith("[") else lines:
        try:
            value = json.loads(part) if part.strip() else []
        except (ValueError, RecursionError) as error:
            raise BetonError(f"{path}, line {line}: this is not JSON ({error}). Give one object a line.") from None
        for number, item in enumerate(value if isinstance(value, list) else [value], line):
            if not isinstance(item, dict):
                raise BetonError(f'{path}, line {line}: expected an object, such as {{"path": "a.jpg", "label": 0}}.')
            records.append((number, {_plain(name): cell for name, cell in item.items()}))
    return records


def _rows(text: str, delimiter: str, path: str, is_whole: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Those that are not blank, without their trailing empty cells."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            later_lines = (line for cell in cells for line in cell.splitlines()[1:])
            if is_whole and any(is_image(part.strip()) for line in later_lines for part in line.split(delimiter)):
                raise csv.Error("a quote that opens before here takes in other rows")
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells
    except csv.Error as error:
        raise BetonError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from None


def _table_records(text: str, path: str, path_column: str | None, root: str) -> Records:
    def is_file(cell: str) -> bool:
        return os.path.isfile(os.path.join(root, cell))

    def names_paths(cell: str) -> bool:
        return _plain(cell) == _plain(path_column) if path_column else bool(_PATH_NAMES.fullmatch(_plain(cell)))

    start = "".join(text.splitlines(keepends=True)[:_TITLE_LINES])
    found = [
        (delimiter, *_find_header(list(_rows(start, delimiter, path)), names_paths, is_file))
        for delimiter in _DELIMITERS
    ]
    # A space parts cells only where nothing else reveals a path, since paths have spaces too.
    usable = [entry for entry in found[:-1] if entry[1]] or [entry for entry in found[-1:] if entry[1]]
    if not usable:
        raise BetonError(f"{path}: found no column of image paths. Name it 'path', or pass --path-column.")
    delimiter, header, first_line = max(usable, key=lambda entry: len(entry[1]))
    names = [_plain(name) for name in header]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise BetonError(f"{path}: several columns are named {repeated[0]!r}. Rename one.")
    records = []
    for line, cells in _rows(text, delimiter, path, is_whole=True):
        if line < first_line or list(map(_plain, cells)) == names:  # files that were joined repeat their header
            continue
        if len(cells) > len(names):
            raise BetonError(
                f"{path}, line {line}: {len(cells)} cells, but {len(names)} columns. Quote any {delimiter!r} in a cell."
            )
        records.append(
            (line, {name: cell for name, cell in zip(names, [*cells, *[""] * len(names)], strict=False) if name})
        )
    return records


def _find_header(
    rows: list[tuple[int, list[str]]], names_paths: Callable[[str], bool], is_file: Callable[[str], bool]
) -> tuple[list[str], int]:
    """The columns' names, or none if these rows show no paths; and the line at which the data starts."""
    data = next((at for at, (_, cells) in enumerate(rows) if any(map(is_image, cells))), len(rows))
    width = len(rows[data][1]) if data < len(rows) else 0
    headers = [(line, cells) for line, cells in rows[:data] if any(map(names_paths, cells)) and len(cells) >= width]
    # A title or a row may hold such a word too, but hardly a label's name beside it.
    plain = [entry for entry in headers if len(set(map(_plain, entry[1])) & set(_LABEL_NAMES))] or headers[::-1]
    if plain:
        return plain[0][1], plain[0][0] + 1
    if data == len(rows):
        return [], 0
    # Rows of the data's width that stand just before it are data too, but for a first that names no file.
    while data and len(rows[data - 1][1]) >= max(width, 2):
        data -= 1
    line, cells = rows[data]
    if not any(is_image(cell) or is_file(cell) for cell in cells):
        return cells, line + 1
    return [str(number) for number in range(1, max(len(cells) for _, cells in rows[data:]) + 1)], line


def _path_column(columns: Sequence[str], first: Records, path: str) -> str:
    candidates = [
        name for name in columns if any(is_image(str(cells.get(name)).strip()) for _, cells in first)
    ] or list(columns)
    if len(candidates) > 1:
        candidates = list(filter(_PATH_NAMES.fullmatch, candidates))
    if len(candidates) != 1:
        raise BetonError(f"{path}: cannot tell which of {list(columns)} holds the images. Pass --path-column.")
    return candidates[0]


def _label_column(others: Sequence[str], extras: set[str], path: str) -> str | None:
    exact = [name for name in others if name in _LABEL_NAMES]
    alike = [name for name in others if re.search(rf"({'|'.join(_LABEL_NAMES)})(s|es|id|idx|index|name)?$", name)]
    candidates = exact or alike or [name for name in others if name not in extras]
    if len(candidates) > 1:
        raise BetonError(
            f"{path}: cannot tell which of {list(candidates)} holds the labels. Pass --label-column, or --no-labels."
        )
    return candidates[0] if candidates else None
