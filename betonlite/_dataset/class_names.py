"""Tell which field a dataset's class names belong to, and reconcile two lists of them."""

from __future__ import annotations

import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from .._format.schema import TARGET_KINDS, FieldSchema, Kind
from ..errors import FormatError


def label_field(schemas: Collection[FieldSchema]) -> str | None:
    """Return the int field whose values the class names name: "label", or else the only one.

    Beside masks or boxes, which have classes of their own, an int field of another name is more likely an id.
    """
    int_fields = [schema.name for schema in schemas if schema.kind == Kind.INT]
    if "label" in int_fields:
        return "label"
    return int_fields[0] if len(int_fields) == 1 and not has_targets(schemas) else None


def has_targets(schemas: Collection[FieldSchema]) -> bool:
    return any(schema.kind in TARGET_KINDS for schema in schemas)


class MergedClasses(NamedTuple):
    """The known classes and then the new ones, and for each class of the other list, its label among those."""

    names: list[str]
    new_labels: list[int]

    @property
    def renumbers(self) -> bool:
        return self.new_labels != list(range(len(self.new_labels)))


def merge_class_names(known: Sequence[str], other: Sequence[str], known_in: str, other_in: str) -> MergedClasses:
    """Match classes by name. `known_in` and `other_in` say, for errors, where each list comes from.

    Raises:
        FormatError: If a name could mean either of two classes, or nearly spells a known one.
    """
    shared_length = min(len(known), len(other))
    if list(known[:shared_length]) == list(other[:shared_length]):
        merged = MergedClasses([*known, *other[shared_length:]], list(range(len(other))))
    else:
        merged = _merge_by_name(known, other, known_in, other_in)

    known_by_spelling = {_spelling(name): name for name in known}
    for name in merged.names[len(known) :]:
        look_alike = known_by_spelling.get(_spelling(name))
        if look_alike is not None and look_alike not in other:
            raise FormatError(
                f"{other_in} has the class {name!r}, and {known_in} has {look_alike!r}, which differs only in case, "
                "spacing or the like. Spell them alike, or plainly apart."
            )
    return merged


def _merge_by_name(known: Sequence[str], other: Sequence[str], known_in: str, other_in: str) -> MergedClasses:
    known_counts = Counter(map(_composed, known))
    other_counts = Counter(map(_composed, other))
    labels = {_composed(name): label for label, name in enumerate(known)}
    names = list(known)
    for name in other:
        if max(known_counts[_composed(name)], other_counts[_composed(name)]) > 1:
            raise FormatError(
                f"The classes of {other_in} cannot be matched with those of {known_in}, since several are named "
                f"{name!r}. Give both the same list of classes."
            )
        if labels.setdefault(_composed(name), len(names)) == len(names):
            names.append(name)
    return MergedClasses(names, [labels[_composed(name)] for name in other])


def _composed(name: str) -> str:
    """macOS stores the accents of a folder's name in another Unicode form."""
    return unicodedata.normalize("NFC", name)


def _spelling(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").replace("-", " ").split())


def renumbered_field(field: str | None, schemas: Sequence[FieldSchema], origin: str) -> str | None:
    """Return which of `schemas` changes if the classes of `origin`, whose label field is `field`, are renumbered.

    That is None if the label field is not among them. Raises FormatError if labels may lie in other fields.
    """
    if field is None or has_targets(schemas):
        cause = "its masks or boxes may hold labels" if has_targets(schemas) else "it has no int field 'label'"
        raise FormatError(
            f"{origin} numbers its classes otherwise, and cannot be renumbered, as {cause}. "
            "Give both the same list of classes, with any new ones at its end."
        )
    if others := [schema.name for schema in schemas if schema.kind == Kind.INT and schema.name != field]:
        warnings.warn(
            f"{origin} numbers its classes otherwise, and only the field {field!r} is renumbered. If {others[0]!r} "
            "holds labels too, give both the same list of classes",
            stacklevel=1,
        )
    return field if any(schema.name == field for schema in schemas) else None
