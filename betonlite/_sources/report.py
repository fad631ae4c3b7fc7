"""The report of how a source was understood, which `convert` prints before it writes. All sources share it."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from .._util.text import counted
from ..fields import Field
from ..fields._base import Unusable
from .listing import Listing

_SAMPLES_SHOWN = 5
_CLASSES_SHOWN = 12
_EXTENSIONS_SHOWN = 6
_TITLE_WIDTH = 10


def report_lines(source: str, listing: Listing, *, lists_every_class: bool) -> list[str]:
    """Return the report. It holds the user's own names, so pass each line through `printable`."""
    further_fields = [f"{name} ({_public_name(field)})" for name, field in listing.fields.items() if name != "label"]
    sections = {
        "source": [f"{source}: {listing.kind}"],
        "images": [f"{len(listing.samples):,}, from {listing.images_from}"],
        "labels": [listing.labels_from],
        "classes": _class_lines(listing, lists_every_class) if "label" in listing.fields else [],
        "objects": _object_lines(listing, lists_every_class),
        "fields": [", ".join(further_fields), *listing.field_notes] if further_fields else [],
        "first": [_sample_line(listing, listing.samples[n]) for n in range(min(len(listing.samples), _SAMPLES_SHOWN))],
        "left out": _left_out_lines(listing) or ["nothing"],
    }
    return [
        (title if number == 0 else "").ljust(_TITLE_WIDTH) + line
        for title, lines in sections.items()
        for number, line in enumerate(lines)
    ]


def _public_name(field: Field) -> str:
    """Return the name of the field that the file will have. A source may use a subclass, to read its values."""
    return next(cls.__name__ for cls in type(field).__mro__ if cls.__module__.startswith("betonlite.fields"))


def _object_lines(listing: Listing, lists_every_class: bool) -> list[str]:
    counts = listing.object_counts
    if counts is None:
        return []
    labels = sorted(counts)
    shown = labels if lists_every_class else labels[:_CLASSES_SHOWN]
    lines = [f"{counts.total():,}, of {counted(len(labels), 'class')}"]
    lines += [f"{_label_text(listing, label)}: {counted(counts[label], 'object')}" for label in shown]
    if len(shown) < len(labels):
        lines.append(f"and {len(labels) - len(shown):,} more. --dry-run lists them all")
    return lines


def _class_lines(listing: Listing, lists_every_class: bool) -> list[str]:
    counts = listing.count_labels()
    labels = sorted(counts) if listing.class_names is None else list(range(len(listing.class_names)))
    shown = labels if lists_every_class else labels[:_CLASSES_SHOWN]
    lines = [f"{len(labels):,}", *(f"{_label_text(listing, n)}: {counted(counts[n], 'image')}" for n in shown)]
    if rest := [counts[label] for label in labels[len(shown) :]]:
        sizes = counted(max(rest), "image")
        sizes = f"{sizes} each" if min(rest) == max(rest) else f"{min(rest):,} to {sizes}"
        lines.append(f"and {len(rest):,} more, of {sizes}. --dry-run lists them all")
    if without_label := len(listing.samples) - counts.total():
        lines.append(f"no usable label: {counted(without_label, 'image')}")
    return lines


def _label_text(listing: Listing, label: Any) -> str:
    if isinstance(label, Unusable):
        return "no usable label"
    has_name = listing.class_names is not None and 0 <= label < len(listing.class_names)
    return f"{label} = {listing.class_names[label]}" if listing.class_names and has_name else str(label)


def _sample_line(listing: Listing, sample: tuple[Any, ...]) -> str:
    image = sample[0].problem if isinstance(sample[0], Unusable) else sample[0]
    if listing.has_targets:
        return f"{image} -> {'nothing usable' if isinstance(sample[1], Unusable) else sample[1]}"
    return f"{image} -> {_label_text(listing, sample[1])}" if "label" in listing.fields else str(image)


def _left_out_lines(listing: Listing) -> list[str]:
    by_reason = defaultdict(list)
    for (reason, extension), count in listing.left_out.most_common():
        by_reason[reason].append((extension, count))
    lines = []
    for reason, counts in by_reason.items():
        parts = [f"{count:,} {extension or 'without an extension'}" for extension, count in counts[:_EXTENSIONS_SHOWN]]
        if len(counts) > _EXTENSIONS_SHOWN:
            parts.append("...")
        has_extensions = any(extension for extension, _ in counts)
        lines.append(f"{sum(count for _, count in counts):,} {reason}" + (f": {', '.join(parts)}" * has_extensions))
    return lines
