"""Parse a manifest that is JSON or JSON Lines."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

from ...errors import BetonError
from ..file_kinds import is_image
from ..listing import Listing
from ..splits import split_in
from .records import Record, Table, column_keys

_NOT_SPACE = re.compile(r"\S")
_EXAMPLE = '{"path": "a.jpg", "label": 0}'


def parse_json(text: str, manifest: str, listing: Listing, bar: tqdm[None]) -> Table:
    """Return the entries in JSON Lines, in one array, or in one object."""
    documents = []
    for document in _documents(text, manifest):
        documents.append(document)
        bar.update()

    only_value = documents[0][1] if len(documents) == 1 else None
    if isinstance(only_value, dict) and not _is_one_entry(only_value):
        form = "a JSON object"
        items = enumerate(_items_of_object(only_value, manifest, listing), start=1)
        entries = [(f"{manifest}, entry {number}", item) for number, item in items]
    elif isinstance(only_value, list):
        form = "a JSON array"
        # The items are numbered as if each were a line, since this text is part of the repr that shards hash.
        entries = [(f"{manifest}, line {number}", item) for number, item in enumerate(only_value, start=1)]
    else:
        form = "JSON Lines"
        entries = []
        for line, value in documents:
            holds_entries = isinstance(value, list) and all(isinstance(item, dict) for item in value)
            items = enumerate(value if holds_entries else [value], start=line)
            entries += [(f"{manifest}, line {number}", item) for number, item in items]

    objects = [Record(where, _as_object(item, where)) for where, item in entries]
    keys = column_keys(dict.fromkeys(tuple(record.cells) for record in objects))
    records = [Record(where, {keys[name]: cell for name, cell in cells.items()}) for where, cells in objects]
    return Table(manifest, form, {key: name for name, key in keys.items()}, records)


def _documents(text: str, manifest: str) -> Iterator[tuple[int, Any]]:
    """Yield each JSON value in `text`, after the number of the line on which it starts."""
    text = io.StringIO(text, newline=None).read()
    decoder = json.JSONDecoder(object_pairs_hook=_without_lost_values)
    line, start, end = 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except KeyError as error:
            raise BetonError(
                f"{manifest}, line {line}: what starts here has the key {error} twice, with different values. Keep one."
            ) from None
        except (ValueError, RecursionError) as error:
            raise BetonError(
                f"{manifest}, line {line}: what starts here is not JSON ({error}). "
                f"Correct it, and give one object a line, such as {_EXAMPLE}."
            ) from None
        yield line, value


def _without_lost_values(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return a JSON object, or raise KeyError with a key whose later value would silently replace another."""
    values = dict(pairs)
    if len(values) < len(pairs):
        for key, value in pairs:
            if values[key] != value:
                raise KeyError(key)
    return values


def _is_one_entry(value: dict[str, Any]) -> bool:
    """Return whether the only object in a file describes one image, and is not a collection of them."""
    if any(isinstance(cell, str) and is_image(cell) for cell in value.values()):
        return not any(map(is_image, value))
    return not any(is_image(name) or isinstance(cell, list | dict) for name, cell in value.items())


def _items_of_object(value: dict[str, Any], manifest: str, listing: Listing) -> list[Any]:
    """Return the entries in an object: by their paths, in one list, or in a list for each split."""
    if "images" in value and "annotations" in value:
        raise BetonError(
            f"{manifest}: this is COCO's format, which is read only from a file whose name ends in .json. Rename it."
        )
    if any(map(is_image, value)):
        return [
            {"path": path, **cell} if isinstance(cell, dict) else {"path": path, "label": cell}
            for path, cell in value.items()
        ]

    lists = {name: items for name, items in value.items() if isinstance(items, list) and _lists_images(items)}
    others = [name for name in value if name not in lists]
    # Another list of the same length would be a further column, such as the labels.
    lengths = {len(items) for items in lists.values() if not isinstance(items[0], dict | list)}
    has_columns = any(isinstance(value[name], list) and len(value[name]) in lengths for name in others)
    are_splits = all(map(split_in, lists))
    if not lists or has_columns or (len(lists) > 1 and not are_splits):
        raise BetonError(
            f"{manifest}: this is one JSON object, with the keys {list(value)[:6]}, and not a list of images. "
            f'Give a list of objects such as {_EXAMPLE}, or labels by path, as in {{"a.jpg": 0}}.'
        )
    if others:
        listing.leave_out(f"keys beside the list, such as {others[0]!r}", count=len(others))
    if not are_splits:
        [items] = lists.values()
        return items
    return [{"split": name, **_as_object(item, manifest)} for name, items in lists.items() for item in items]


def _lists_images(items: list[Any]) -> bool:
    if not items or not isinstance(items[0], dict | list | str):
        return False
    return any(isinstance(cell, str) and is_image(cell) for cell in _as_object(items[0], "").values())


def _as_object(item: Any, where: str) -> dict[str, Any]:
    """Return an entry's cells by name. Those of an array, such as ["a.jpg", 0], are numbered from 1."""
    if isinstance(item, dict):
        return item
    if isinstance(item, list):
        return {str(number): cell for number, cell in enumerate(item, start=1)}
    if isinstance(item, str):
        return {"path": item}
    raise BetonError(f"{where}: expected an object, such as {_EXAMPLE}.")
