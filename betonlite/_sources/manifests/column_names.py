"""Tell which of a manifest's columns holds the images, and which one the labels."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..._util.text import shell_word
from ...errors import BetonError
from ..file_kinds import is_image
from .listed_paths import is_url, matching_files
from .records import LINES_TO_EXAMINE, Table, normalised

# All these are matched against `normalised` names.
PATH_NAME = re.compile(r"(image|img|file)?(path|file|filename|name)|image|img")
LABEL_NAMES = ("label", "class", "target", "category")
_ENDS_LIKE_A_LABEL = re.compile(rf"({'|'.join(LABEL_NAMES)})(s|es|id|idx|index|name)?$")
_OTHER_LABEL_NAME = re.compile(r"y|gt|kind|type|species|breed|diagnosis|level|grade|tags?|klasse|classe|clase")
_OTHER_PATH_NAME = re.compile(r"x|(image|img|file|path|photo|picture|pic|foto|bild|datei|fichier|imagen)(name|path)?s?")
_ID_NAME = re.compile(r"(image|img|file|photo|sample|row)?(id|idx|index|key|uuid|uid|no|nr|number)(code)?|unnamed\d*")
_TEXT_NAME = re.compile(r"\w*(caption|text|description|prompt|sentence|title|comment|note|url|link|hash|md5)s?")
_MANY_ROWS = 10  # Among this many rows, some class is nearly sure to come twice.


def is_usual_heading(cell: str) -> bool:
    """Return whether columns often have this name."""
    name = normalised(cell)
    patterns = (PATH_NAME, _OTHER_PATH_NAME, _ID_NAME, _TEXT_NAME)
    return is_named_like_labels(name) or any(pattern.fullmatch(name) for pattern in patterns)


def is_named_like_labels(name: str) -> bool:
    """Return whether columns of labels often have this `normalised` name."""
    return bool(_ENDS_LIKE_A_LABEL.search(name) or _OTHER_LABEL_NAME.fullmatch(name))


def find_path_column(table: Table, root: str) -> str:
    """Return the column whose values have the extensions of images, or else name files. If several do, names decide."""
    first_texts = {column: table.texts(column, LINES_TO_EXAMINE) for column in table.headings}
    candidates = [column for column, texts in first_texts.items() if any(map(is_image, texts))]
    if not candidates:
        # A label of 1 finds 1.jpg as well as an id does.
        not_labels = [column for column in first_texts if not is_named_like_labels(normalised(column))]
        named = [column for column in not_labels if PATH_NAME.fullmatch(normalised(column))]
        finding = [column for column in not_labels if any(matching_files(root, text) for text in first_texts[column])]
        ids = [column for column in not_labels if _ID_NAME.fullmatch(normalised(column))]
        candidates = finding or named or ids or list(first_texts)
    if len(candidates) > 1:
        candidates = _without_private([column for column in candidates if PATH_NAME.fullmatch(normalised(column))])
    if len(candidates) != 1:
        raise BetonError(
            f"{table.path}: cannot tell which of {table.spelled(table.headings)} holds the images. Pass --path-column."
        )
    return candidates[0]


def find_label_column(table: Table, columns: Sequence[str], used: set[str], warnings: list[str]) -> str | None:
    """Return the column that is named like a label, or else the only one that is left, or None.

    Args:
        table: The manifest.
        columns: All its columns but that of the paths.
        used: Those that serve another purpose, so that only their name can make them the labels.
        warnings: This gets a warning if the choice is in doubt.
    """
    named_exactly = [column for column in columns if normalised(column) in LABEL_NAMES]
    named_alike = [column for column in columns if _ENDS_LIKE_A_LABEL.search(normalised(column))]
    named = _without_private(named_exactly or named_alike)
    candidates = named or [column for column in columns if column not in used]
    if not candidates:
        return None
    if not named and all(_holds_no_labels(table, column) for column in candidates):
        names = table.spelled(candidates)
        warnings.append(
            f"{table.path}: no labels are stored, as {' and '.join(map(repr, names))} did not look like labels. "
            f"Pass --label-column={shell_word(names[0])} if that column is, --field to store it, or else --no-labels"
        )
        return None
    if len(candidates) > 1:
        raise BetonError(_why_several(table, candidates))
    if doubt := _doubt_about(table, candidates[0]):
        name = table.headings[candidates[0]]
        warnings.append(
            f"{table.path}: the column {name!r} was taken as the labels, {doubt}. "
            f"Pass --label-column={shell_word(name)} if that is right, or else --no-labels"
        )
    return candidates[0]


def _without_private(columns: list[str]) -> list[str]:
    """Prefer "label" to "_label", which a tool has added for its own use."""
    return [column for column in columns if not column.startswith("_")] or columns


def _holds_no_labels(table: Table, column: str) -> bool:
    """Return whether a column plainly holds something else: ids, captions or further files."""
    texts = table.texts(column)
    distinct = set(texts) - {""}
    if not distinct or all(is_image(text) or is_url(text) for text in distinct):
        return True
    name = normalised(column)
    # An id that repeats may be a person's, and so a class.
    return len(distinct) == len(texts) and bool(_ID_NAME.fullmatch(name) or _TEXT_NAME.fullmatch(name))


def _doubt_about(table: Table, column: str) -> str | None:
    """Return why this column might not hold labels, or None."""
    texts = table.texts(column)
    has_name = not column.isdecimal()
    is_first_of_unnamed = column == "1"  # CUB-200, for one, starts each line with the image's number.
    if len(set(texts)) == len(texts) >= (2 if is_first_of_unnamed else _MANY_ROWS):
        return "though it differs in every row"
    if has_name and not is_named_like_labels(normalised(column)):
        return "only because there is no other"
    return None


def _why_several(table: Table, columns: Sequence[str]) -> str:
    flags = [column for column in columns if set(table.texts(column)) <= {"0", "1", "0.0", "1.0", "-1"}]
    if len(flags) > 1 and not any(normalised(column) in LABEL_NAMES for column in flags):
        return (
            f"{table.path}: {table.spelled(flags)} look like a column for each class, but a sample has one label. "
            "Pass --label-column to take one, or --no-labels and a --field for each. Or add a column 'label'."
        )
    names = table.spelled(columns)
    return f"{table.path}: cannot tell which of {names} holds the labels. Pass --label-column, or --no-labels."
