"""List a sample for each image in COCO's JSON."""

from __future__ import annotations

import os
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ..._util.text import counted
from ...errors import BetonError
from ...fields import Field, IntField, JSONField, TextField
from ...fields._base import Unusable
from ..listing import Choices, Listing, Sample
from .categories import (
    Category,
    Numbering,
    keypoint_metadata,
    number_as_known,
    number_by_id,
    number_from,
    read_categories,
)
from .document import Annotation, Document, Id, as_id
from .image_files import CocoImage, file_name_of, find_root
from .objects import CocoObjectsField, PackedObjects, Reading
from .segmentations import mask_library

SIZE_FIELDS = ("height", "width")
_BOXES_TO_EXAMINE = 100


def list_coco(path: str, document: Document, choices: Choices) -> Listing:
    """List the images in the file's order. Their annotations are checked only when they are written."""
    listing = Listing(kind="COCO's JSON", contents="with objects")
    file_names = [name for name in map(file_name_of, document.images) if name]
    root = find_root(path, choices.root, file_names, listing.warnings)
    listing.images_from = f"its 'images', under {root or os.curdir}"

    annotations = _annotations_of_listed_images(path, document, choices, listing)
    reading = _reading(path, document.categories, annotations, choices, listing)
    if not choices.with_crowds:
        annotations = _without_crowds(annotations, listing)
    counts = Counter(annotation.category_id for annotation in annotations)
    listing.object_counts = Counter()
    for category_id, label in reading.labels.items():
        if counts[category_id]:
            listing.object_counts[label] += counts[category_id]
    listing.samples = list(_samples(path, root, document.images, annotations, choices, listing))
    if not listing.samples:
        raise BetonError(f"{path}: none of its images has an object. Leave out --no-empty.")

    listing.fields = {"instances": CocoObjectsField(reading), "image_id": _id_field(listing.samples)}
    keys = ["boxes", "labels", *["masks"] * reading.with_masks, *["keypoints"] * bool(reading.num_keypoints)]
    listing.user_metadata["instance_keys"] = [*keys, "iscrowd", "area"]
    listing.field_notes.append(f"instances has {', '.join(keys)}, iscrowd and area")
    if choices.keeps_sizes:
        listing.fields |= {name: IntField() for name in SIZE_FIELDS}
        listing.field_notes.append("height and width are those of the originals, since the images may be shrunk")
    listing.digest = _digest(listing.samples, reading)

    if not document.annotations:
        listing.warnings.append(f"{path} has no annotations, so every image is stored without objects")
    _warn_of_repeated_ids(path, annotations, listing)
    _warn_of_fractions(path, annotations, listing)
    if reading.with_masks:
        _warn_of_missing_masks(annotations, listing)
    return listing


def _image_id_of(entry: Any) -> Id | None:
    return as_id(entry.get("id")) if isinstance(entry, dict) else None


def _annotations_of_listed_images(
    path: str, document: Document, choices: Choices, listing: Listing
) -> list[Annotation]:
    """Leave out or refuse the annotations of unknown images. They belong to no sample, so the writer cannot."""
    image_ids = set(map(_image_id_of, document.images)) - {None}
    strays = [annotation for annotation in document.annotations if annotation.image_id not in image_ids]
    if not strays:
        return document.annotations
    problem = (
        f"{path}: annotation id {strays[0].id!r} has the image_id {strays[0].image_id!r}, which no image has. Theirs "
        f"are like {_image_id_of(document.images[0])!r}"
    )
    if not choices.skips_bad_samples:
        remedy = f"Correct that, or pass --on-error skip to leave out {counted(len(strays), 'such annotation')}"
        raise BetonError(f"{problem}. {remedy}.")
    listing.warnings.append(f"{problem}. Left out {counted(len(strays), 'such annotation')}")
    listing.leave_out("annotations of no image", count=len(strays))
    return [annotation for annotation in document.annotations if annotation.image_id in image_ids]


def _without_crowds(annotations: Sequence[Annotation], listing: Listing) -> list[Annotation]:
    kept = [annotation for annotation in annotations if not annotation.is_crowd]
    if len(kept) < len(annotations):
        listing.leave_out("crowds", count=len(annotations) - len(kept))
    return kept


def _reading(
    path: str, entries: Sequence[Any], annotations: Sequence[Annotation], choices: Choices, listing: Listing
) -> Reading:
    """Settle what is stored of each object. The listing gets the classes, and what the file is to record of them."""
    used_ids = {annotation.category_id for annotation in annotations if annotation.category_id is not None}
    categories = read_categories(entries, used_ids, path)
    numbering = _numbering(path, categories, used_ids, choices, listing)
    listing.class_names = numbering.class_names or None
    listing.user_metadata = {"category_ids": numbering.category_ids, **keypoint_metadata(categories)}

    has_polygons = any(annotation.has_polygons for annotation in annotations)
    with_masks = choices.with_masks and (has_polygons or any(annotation.has_rle for annotation in annotations))
    if with_masks and has_polygons:
        mask_library()  # If it is missing, that is said once and not for each image.

    counts = {category.id: len(category.keypoint_names) for category in categories if category.keypoint_names}
    # Where a category names its keypoints, one bad annotation must not change the shape of all the others.
    lengths = {(annotation.category_id, annotation.num_keypoints) for annotation in annotations}
    num_keypoints = max(
        (counts.get(category_id, length) for category_id, length in lengths if length and category_id in used_ids),
        default=0,
    )
    return Reading(numbering.labels, counts, num_keypoints, with_masks, choices.is_drawn_upright)


def _numbering(
    path: str, categories: Sequence[Category], used_ids: Collection[Id], choices: Choices, listing: Listing
) -> Numbering:
    if known := choices.known_classes:
        listing.labels_from = f"the objects' categories, with the classes of {known.origin}"
        if choices.first_label is not None:
            listing.warnings.append(f"--renumber-from has no effect, as the labels are those of {known.origin}")
        return number_as_known(categories, used_ids, known, path, listing.warnings)
    if choices.first_label is None:
        listing.labels_from = "the objects' category ids"
        return number_by_id(categories, path)
    listing.labels_from = f"the objects' categories, numbered from {choices.first_label} in the order of their ids"
    return number_from(choices.first_label, categories)


def _samples(
    path: str, root: str, images: Sequence[Any], annotations: Sequence[Annotation], choices: Choices, listing: Listing
) -> Iterator[Sample]:
    packed_by_image = defaultdict(list)
    for annotation in annotations:
        packed_by_image[annotation.image_id].append(annotation.packed)
    # An entry that is only repeated is harmless. Two that differ leave it open whose the annotations are.
    files_by_id: dict[Id | None, dict[tuple[Any, ...], None]] = defaultdict(dict)
    for entry in images:
        files_by_id[_image_id_of(entry)][file_name_of(entry), _size_of(entry)] = None

    listed_ids = set()
    for number, entry in enumerate(images, start=1):
        image_id, file_name, size = _image_id_of(entry), file_name_of(entry), _size_of(entry)
        if image_id is None or file_name is None:
            problem = f"{path}: image number {number}, {entry!r:.80}, needs an 'id' and a 'file_name'. Add them"
            yield (Unusable(problem),) * (3 + len(SIZE_FIELDS) * choices.keeps_sizes)
            continue
        image = CocoImage(root, file_name, image_id)
        objects: Any = PackedObjects(str(image), size, tuple(packed_by_image[image_id]))
        if len(files_by_id[image_id]) > 1:
            other_name = next(name for name, its_size in files_by_id[image_id] if (name, its_size) != (file_name, size))
            objects = Unusable(f"{image}: the image {other_name!r} has that id too. Give each its own")
        elif image_id in listed_ids:
            listing.leave_out("repeats of an image's entry")
            continue
        elif not (objects.annotations or choices.with_empty_images):
            listing.leave_out("images without objects")
            continue
        listed_ids.add(image_id)
        sizes: tuple[Any, ...] = ()
        if choices.keeps_sizes:
            sizes = size or (Unusable(f"{image}: the JSON lacks its height and width, which are stored. Add them"),) * 2
        yield image, objects, image_id, *sizes


def _size_of(entry: Any) -> tuple[int, int] | None:
    """Return an image's height and width, or None. Some tools write null or 0 for those, and some write text."""
    try:
        height, width = (int(float(entry[side])) for side in SIZE_FIELDS)
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return (height, width) if min(height, width) > 0 else None


def _id_field(samples: Sequence[Sample]) -> Field:
    """Return a field that gives the ids back as they are, since COCOeval tells 7 from "7"."""
    ids = [sample[2] for sample in samples if not isinstance(sample[2], Unusable)]
    if all(isinstance(image_id, int) and -(2**63) <= image_id < 2**63 for image_id in ids):
        return IntField()
    return TextField() if all(isinstance(image_id, str) for image_id in ids) else JSONField()


def _digest(samples: Sequence[Sample], reading: Reading) -> str:
    crc = zlib.crc32(ascii(reading).encode())
    for sample in samples:
        crc = zlib.crc32(ascii(sample).encode(), crc)
        if isinstance(sample[1], PackedObjects):
            crc = zlib.crc32(b"".join(sample[1].annotations), crc)
    return str(crc)


def _warn_of_repeated_ids(path: str, annotations: Sequence[Annotation], listing: Listing) -> None:
    image_ids: dict[Id, Id | None] = {}
    for annotation in annotations:
        if annotation.id in image_ids:
            listing.warnings.append(
                f"{path}: annotation id {annotation.id!r} is used twice, for the image ids "
                f"{image_ids[annotation.id]!r} and {annotation.image_id!r}. Every object is stored, but COCOeval "
                "would miss some. Number the annotations again before you evaluate with this file"
            )
            return
        if annotation.id is not None:
            image_ids[annotation.id] = annotation.image_id


def _warn_of_fractions(path: str, annotations: Sequence[Annotation], listing: Listing) -> None:
    boxes = [annotation.unpack().get("bbox") for annotation in annotations[:_BOXES_TO_EXAMINE]]
    numbers = [number for box in boxes if isinstance(box, list) for number in box if isinstance(number, int | float)]
    if 0 < max(numbers, default=0) <= 1:
        listing.warnings.append(
            f"{path}: its boxes, such as {boxes[0]!r}, look like fractions of their images, but are taken as pixels. "
            "Multiply them by each image's width and height"
        )


def _warn_of_missing_masks(annotations: Sequence[Annotation], listing: Listing) -> None:
    bare = [annotation for annotation in annotations if not (annotation.has_polygons or annotation.has_rle)]
    if bare:
        listing.warnings.append(
            f"an empty mask is stored for {counted(len(bare), 'object')} without a segmentation that encloses "
            f"anything, such as annotation id {bare[0].id!r} of image id {bare[0].image_id!r}. --no-masks stores none"
        )
