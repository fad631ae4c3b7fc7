"""Give each of COCO's categories a label, and say what a file records of them."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from ..._util.text import counted
from ...errors import BetonError
from ..listing import KnownClasses
from .document import Id, as_id

_BACKGROUND = "__background__"  # This is torchvision's name for label 0.
# Ids serve as labels if they are below either of these. A model needs an output for every id up to the highest.
_MOST_LABELS = 2000
_MOST_LABELS_PER_CATEGORY = 10
_LEFT = re.compile(r"left|(?<![a-z])l(?![a-z])")


class Category(NamedTuple):
    id: Id
    name: str
    keypoint_names: list[str]


class Numbering(NamedTuple):
    """The label of each category id, and for each label its name and its category id, which is None in a gap."""

    labels: dict[Id, int]
    class_names: list[str]
    category_ids: list[Id | None]

    def add(self, category: Category, label: int) -> None:
        """Give a category a label past all that there are, and fill the gap before it."""
        for gap in range(len(self.class_names), label):
            self.class_names.append(f"unused {gap}" if gap else _BACKGROUND)
            self.category_ids.append(None)
        self.labels[category.id] = label
        self.class_names.append(category.name)
        self.category_ids.append(category.id)


def read_categories(entries: Sequence[Any], used_ids: Collection[Id], path: str) -> list[Category]:
    """Return the categories in the order of their ids. If the file lists none, those in use are named by their ids."""
    categories: dict[Id, Category] = {}
    for entry in entries or [{"id": category_id} for category_id in used_ids]:
        category_id = as_id(entry.get("id")) if isinstance(entry, dict) else None
        if category_id is None:
            raise BetonError(f"{path}: the category {entry!r:.80} has no id. Give each an 'id' and a 'name'.")
        keypoints = entry.get("keypoints")
        keypoint_names = list(map(str, keypoints)) if isinstance(keypoints, list) else []
        name = category_id if entry.get("name") in (None, "") else entry["name"]
        category = Category(category_id, str(name), keypoint_names)
        other = categories.setdefault(category_id, category)
        if other != category:
            raise BetonError(
                f"{path}: the categories {other.name!r} and {category.name!r} both have the id {category_id!r}. "
                "Give each its own."
            )
    return sorted(categories.values(), key=lambda category: (isinstance(category.id, str), category.id))


def number_by_id(categories: Sequence[Category], path: str) -> Numbering:
    numbering = Numbering({}, [], [])
    for category in categories:
        label = _id_as_label(category, len(categories))
        if label is None:
            raise BetonError(
                f"{path}: the category {category.name!r} has the id {category.id!r}, which will not do as a label. "
                "Pass --renumber-from 1 to number the categories without gaps, or --renumber-from 0."
            )
        numbering.add(category, label)
    return numbering


def number_from(first_label: int, categories: Sequence[Category]) -> Numbering:
    numbering = Numbering({}, [], [])
    for label, category in enumerate(categories, start=first_label):
        numbering.add(category, label)
    return numbering


def _id_as_label(category: Category, num_categories: int) -> int | None:
    limit = max(_MOST_LABELS, _MOST_LABELS_PER_CATEGORY * num_categories)
    return category.id if isinstance(category.id, int) and 0 <= category.id < limit else None


def number_as_known(
    categories: Sequence[Category], used_ids: Collection[Id], known: KnownClasses, path: str, warnings: list[str]
) -> Numbering:
    """Give each category the label that its name has among the known classes."""
    known_ids = list(known.category_ids or [None] * len(known.names))
    numbering = Numbering({}, list(known.names), list(known_ids))
    labels_by_name = defaultdict(list)
    for label, name in enumerate(known.names):
        labels_by_name[_composed(name)].append(label)

    unknown = []
    for category in categories:
        labels = labels_by_name[_composed(category.name)]
        # Roboflow's exports may have one name twice. The ids then tell those apart.
        labels = [label for label in labels if category.id == _id_of(label, known_ids)] or labels
        if not labels:
            unknown.append(category)
        elif len(labels) == 1:
            numbering.labels[category.id] = labels[0]
            if numbering.category_ids[labels[0]] is None:
                numbering.category_ids[labels[0]] = category.id
        elif category.id in used_ids:
            raise BetonError(
                f"{path}: the category {category.name!r} could be label {labels[0]} or {labels[1]} of {known.origin}, "
                "which both have that name. Give it the id that it has there."
            )

    if known.may_grow:
        _add_new(numbering, unknown, len(categories), warnings)
    elif missing := [category.name for category in unknown if category.id in used_ids]:
        raise BetonError(
            f"{known.origin} lacks {counted(len(missing), 'class')} of {path}, such as {missing[0]!r}. Spell them "
            "alike, or remove those objects."
        )
    _warn_of_other_ids(numbering, known, path, warnings)
    return numbering


def _id_of(label: int, known_ids: Sequence[Id | None]) -> Id | None:
    return label if known_ids[label] is None else known_ids[label]


def _add_new(numbering: Numbering, new: Sequence[Category], num_categories: int, warnings: list[str]) -> None:
    """Give each category the next label. If the labels are the ids so far, that is kept up where it can be."""
    labels_are_ids = all(category_id in (None, label) for label, category_id in enumerate(numbering.category_ids))
    for category in new:
        own_label = _id_as_label(category, num_categories) if labels_are_ids else None
        numbering.add(category, max(len(numbering.class_names), own_label or 0))
    moved = [category for category in new if numbering.labels[category.id] != category.id]
    if labels_are_ids and moved:
        warnings.append(
            f"the new class {moved[0].name!r} gets the label {numbering.labels[moved[0].id]}, and not its id "
            f"{moved[0].id!r}. Look up each label's id in user_metadata['category_ids']"
        )


def _warn_of_other_ids(numbering: Numbering, known: KnownClasses, path: str, warnings: list[str]) -> None:
    for category_id, label in numbering.labels.items():
        if numbering.category_ids[label] != category_id:
            warnings.append(
                f"the categories are matched by name, and {numbering.class_names[label]!r} has the id {category_id!r} "
                f"in {path}, but is recorded with {numbering.category_ids[label]!r} in {known.origin}. COCOeval needs "
                "the ids of the file that it is given"
            )
            return


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def keypoint_metadata(categories: Sequence[Category]) -> dict[str, Any]:
    """Return the keypoints' names and the pairs that a flip swaps, if all categories that name keypoints agree."""
    lists = {tuple(category.keypoint_names) for category in categories if category.keypoint_names}
    if len(lists) != 1:
        return {}
    [names] = lists
    numbers = {name.lower(): number for number, name in enumerate(names)}
    pairs = []
    for name, number in numbers.items():
        mirrored = _LEFT.sub(lambda left: "right" if left.group() == "left" else "r", name)
        if mirrored != name and mirrored in numbers:
            pairs.append([number, numbers[mirrored]])
    # An empty list would claim that a flip swaps nothing, though the names may only be of another kind.
    return {"keypoint_names": list(names), **({"flip_pairs": pairs} if pairs else {})}
