"""Say where an export's folders would mislead, and give the command that converts it back."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Iterator, Set

import numpy as np

from .._dataset.dataset import Dataset
from .._format import records
from .._format.schema import BOX_KINDS, Kind
from .._sources.rows import field_option
from .._subsets.labels import int_fields
from .._util.text import counted, path_argument, shell_word
from .exporter import Exporter
from .layout import CLASSES, MANIFEST, Layout

# The type "text" would strip the spaces around a text, and makes a JSON field as well.
_FIELD_TYPES = {Kind.INT: "int", Kind.FLOAT: "float", **dict.fromkeys((Kind.TEXT, Kind.JSON, *BOX_KINDS), "json")}


def warnings_about(dataset: Dataset, layout: Layout, exporter: Exporter) -> Iterator[str]:
    """Yield what the user should know about a finished export, each without its full stop."""
    if custom := [name for name in dataset.columns if name not in layout.fields]:
        yield f"left out the custom fields {custom}, which only their own classes can read"
    if exporter.num_tagged:
        yield (
            f"found an EXIF orientation in {counted(exporter.num_tagged, 'JPEG')}, which the dataset ignores. The "
            "bytes are kept, so viewers will turn those images. To convert them again, pass --no-exif-orientation"
        )
    if not layout.image_fields:
        return
    if layout.label_field is not None:
        yield from _warnings_about_classes(layout, exporter.labels)
    elif candidates := int_fields(dataset):
        yield f"made no class folders, as any of the fields {candidates} could hold the classes"


def _warnings_about_classes(layout: Layout, labels: Set[int]) -> Iterator[str]:
    names = layout.class_names
    renamed = [(name, folder) for name, folder in zip(names, layout.class_folders, strict=True) if name != folder]
    if renamed:
        name, folder = renamed[0]
        yield (
            f"gave {counted(len(renamed), 'class')} a folder of another name, such as {folder!r} for {name[:60]!r}. "
            f"{CLASSES} has the stored names"
        )
    in_folder_order = sorted({*labels, *range(len(names))}, key=layout.class_folder)
    for place, label in enumerate(in_folder_order):
        if place != label:
            yield (
                f"ImageFolder numbers folders in sorted order, so it gives {layout.class_folder(label)!r} the label "
                f"{place}, and not {label}. {MANIFEST} has the stored labels"
            )
            break
    if num_empty := sum(label not in labels for label in range(len(names))):
        yield f"made an empty folder for {counted(num_empty, 'class')}, so ImageFolder needs allow_empty=True"
    if names and (obstacle := _obstacle_to_class_names(layout, labels)):
        yield f"`betonlite convert` can restore the labels but not their names, since {obstacle}"


def _obstacle_to_class_names(layout: Layout, labels: Set[int]) -> str | None:
    """Return why `convert --classes` would refuse the export's class names, or None."""
    if unnamed := [label for label in labels if layout.class_name(label) is None]:
        return f"the label {min(unnamed)} has none"
    if len({unicodedata.normalize("NFC", name) for name in layout.class_names}) < len(layout.class_names):
        return "some classes have the same name"
    return None


def convert_command(dataset: Dataset, layout: Layout, exporter: Exporter, folder: str) -> str | None:
    """Return the command that packs the first image field and the manifest's own values again, if there are images."""
    if not layout.image_fields or not exporter.num_written:
        return None
    image_field = layout.image_fields[0]
    words = ["betonlite convert", path_argument(os.path.join(folder, MANIFEST)), "OUT.beton"]
    words.append(f"--path-column={shell_word(image_field)}")
    if layout.label_field is None:
        words.append("--no-labels")
    else:
        words += [f"--label-column={shell_word(layout.label_field)}", "--label-type=numbers"]
        if layout.class_names and not _obstacle_to_class_names(layout, exporter.labels):
            words += ["--classes", path_argument(os.path.join(folder, CLASSES))]
    if (dataset.columns[image_field].cells["mode"] == records.RAW_MODE).any():
        words.append("--write-mode=raw")  # By default a PNG would become a JPEG, and lose detail.
    if exporter.num_tagged:
        words.append("--no-exif-orientation")
    return " ".join([*words, *_field_options(dataset, layout)])


def _field_options(dataset: Dataset, layout: Layout) -> Iterator[str]:
    """Yield a `--field` for each further field that the manifest holds, and whose name that option can take."""
    taken_names = ("", "image") if layout.label_field is None else ("", "image", "label", layout.label_field)
    for name, column in dataset.columns.items():
        field_type = _FIELD_TYPES.get(column.schema.kind)
        if field_type is None or name in taken_names or ":" in name or "\0" in name:
            continue
        if field_type == "float" and not np.isfinite(column.cells).all():
            field_type = "json"  # As a float, NaN would be taken for a missing value.
        yield field_option(name, field_type)
