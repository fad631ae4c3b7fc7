"""Make one dataset of several members, whose fields must agree and whose classes are matched by name."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .._format.schema import FieldSchema, Kind
from ..errors import FormatError
from .class_names import has_targets, label_field, merge_class_names, renumbered_field
from .composite.columns import Renumbering
from .composite.dataset import Composition, Weights
from .composite.member import Member
from .shards import describe_fields, field_type


@dataclass(frozen=True)
class MixtureSpec:
    """The checked arguments of a `Mixture`. `versions` has an item for each of `names`."""

    names: tuple[str | tuple[str, ...], ...]
    weights: Weights
    fields: tuple[str, ...] | None
    versions: tuple[int | None, ...]


def mix(members: Sequence[Member], spec: MixtureSpec) -> Composition:
    schemas = _shared_fields(members, spec.fields)
    class_names, renumberings = _reconciled_classes(members, schemas)
    path = f"the mixture of {members[0].path} and {len(members) - 1:,} more"
    meta = {**members[0].meta, "class_names": class_names}
    return Composition(path, members, schemas, meta, renumberings, spec.weights)


def join(path: str, members: Sequence[Member]) -> Composition:
    """Put the files of a list one after another. As on a disk, they must have the same fields and class names."""
    first = members[0]
    for member in members:
        if list(map(field_type, member.schemas)) != list(map(field_type, first.schemas)):
            raise _different_fields_error(member, first, "Write them alike.")
        if member.meta.get("class_names") != first.meta.get("class_names"):
            raise FormatError(
                f"{member.path} and {first.path} have different class names, so their labels do not mean the same. "
                "Write both with one list of classes, or load them as a Mixture."
            )
    return Composition(path, members, _shared_fields(members, None), first.meta, [None] * len(members))


def _shared_fields(members: Sequence[Member], wanted: Sequence[str] | None) -> list[FieldSchema]:
    """Return the first member's schemas of the wanted fields. The others may store those in another order."""
    first = members[0]
    types_by_member = []
    for member in members:
        types = {schema.name: field_type(schema) for schema in member.schemas}
        if any(schema.kind == Kind.CUSTOM for schema in member.schemas) and len(members) > 1:
            raise FormatError(f"{member.path}: a file with a custom field cannot be one of several. Load it alone.")
        for name in wanted or ():
            if name not in types:
                raise FormatError(f"{member.path} has no field {name!r}, only {list(types)}. Correct `fields`.")
        types_by_member.append({name: types[name] for name in wanted or types})
        if types_by_member[-1] != types_by_member[0]:
            raise _different_fields_error(member, first, "Name those that they share as the mixture's `fields`.")
    by_name = {schema.name: schema for schema in first.schemas}
    return [by_name[name] for name in wanted or by_name]


def _different_fields_error(member: Member, first: Member, remedy: str) -> FormatError:
    return FormatError(
        f"{member.path} has the fields {describe_fields(member.schemas)}, but {first.path} has "
        f"{describe_fields(first.schemas)}. {remedy}"
    )


def _reconciled_classes(
    members: Sequence[Member], schemas: Sequence[FieldSchema]
) -> tuple[list[str] | None, list[Renumbering | None]]:
    """Return the first member's classes and then the others' new ones, and how each member's labels change."""
    named = [member for member in members if member.meta.get("class_names")]
    has_labels = has_targets(schemas) or any(schema.kind == Kind.INT for schema in schemas)
    if not named or not has_labels:
        return None, [None] * len(members)
    if len(named) < len(members):
        unnamed = next(member for member in members if not member.meta.get("class_names"))
        raise FormatError(
            f"{named[0].path} has class names, but {unnamed.path} has none, so their labels cannot be matched. "
            "Give it names with add_column(..., replace=True, class_names=...), or leave the labels out of `fields`."
        )
    names: list[str] = []
    renumberings: list[Renumbering | None] = []
    for member in members:
        merged = merge_class_names(names, member.meta["class_names"], members[0].path, member.path)
        names = merged.names
        field = renumbered_field(label_field(member.schemas), schemas, member.path) if merged.renumbers else None
        renumberings.append(Renumbering(field, merged.new_labels) if field else None)
    return names, renumberings
