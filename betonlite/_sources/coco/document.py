"""Tell COCO's JSON from a manifest, and parse it without keeping an object for each number in it."""

from __future__ import annotations

import json
import pickle
import re
from typing import Any, NamedTuple

from ...errors import BetonError
from ..listing import Choices, listing_bar
from ..manifests.column_names import is_named_like_labels
from ..manifests.records import normalised

Id = int | float | str
MIN_POLYGON_NUMBERS = 6  # A polygon of fewer than three points encloses nothing.

_OBJECT_START = re.compile(r"\s*(?=\{)")
_ARRAY_OF_OBJECTS_START = re.compile(r"\s*\[\s*(?=\{)")
_IMAGES_KEY = re.compile(r'"images"\s*:')
_OTHER_KEY = re.compile(r'"(annotations|categories)"\s*:')
_PICKLE_PROTOCOL = 4  # It is fixed, since `convert --shards` hashes the pickles.


class Annotation(NamedTuple):
    """What listing needs to know of one annotation. All of it is in `packed`, which takes far less memory."""

    id: Id | None
    image_id: Id | None
    category_id: Id | None
    is_crowd: bool
    has_polygons: bool
    has_rle: bool
    num_keypoints: int
    packed: bytes

    def unpack(self) -> dict[str, Any]:
        entry: dict[str, Any] = pickle.loads(self.packed)
        return entry


class Document(NamedTuple):
    """The three lists in COCO's JSON. The images and the categories are as the file has them, and may be anything."""

    images: list[Any]
    annotations: list[Annotation]
    categories: list[Any]


def parse_coco(text: str, path: str, choices: Choices) -> Document | None:
    """Return the contents of COCO's JSON, or None if `text` is something else, such as a manifest.

    A search for COCO's keys comes first, so that hardly any manifest is parsed here as well as by its own reader.
    """
    if not choices.names_columns:
        _refuse_results(text, path)
    start = _OBJECT_START.match(text)
    if not (start and _IMAGES_KEY.search(text) and _OTHER_KEY.search(text)):
        return None
    value, end = _decode(text, start.end(), path, choices.shows_progress)
    if text[end:].strip() or not isinstance(value, dict) or "images" not in value:
        return None
    if "annotations" not in value and (choices.names_columns or not _is_image_info(value)):
        return None

    lists = {key: value.get(key) or [] for key in Document._fields}
    for key, items in lists.items():
        if not isinstance(items, list):
            raise BetonError(f"{path}: in COCO's format {key!r} is a list, and here it is not. Make it one.")
    if not lists["images"]:
        raise BetonError(f"{path}: it lists no images.")
    annotations = [item if isinstance(item, Annotation) else _packed(item) for item in lists["annotations"]]
    if annotations:
        _refuse_other_tasks(annotations[0].unpack(), path)
    return Document(lists["images"], annotations, lists["categories"])


def as_id(value: Any) -> Id | None:
    """Return an id, with 7.0 as 7, or None if this value cannot be one. As in pycocotools, "7" is not 7."""
    if isinstance(value, float):
        return int(value) if value.is_integer() else (value if value == value else None)
    return value if type(value) in (int, str) else None


def polygons_in(segmentation: list[Any]) -> list[Any]:
    """Return a segmentation's polygons. Some tools leave out the outer list if there is only one."""
    return [segmentation] if segmentation and isinstance(segmentation[0], int | float) else segmentation


def _decode(text: str, start: int, path: str, shows_progress: bool) -> tuple[Any, int]:
    with listing_bar(shows_progress) as bar:
        bar.unit = " objects"

        def pack_if_annotation(entry: dict[str, Any]) -> Any:
            if "image_id" not in entry or "file_name" in entry:
                return entry
            bar.update()
            return _packed(entry)

        try:
            return json.JSONDecoder(object_hook=pack_if_annotation).raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise BetonError(f"{path}: this is not JSON ({error}). If it was cut short, get it again.") from None


def _packed(item: Any) -> Annotation:
    entry = item if isinstance(item, dict) else {}
    segmentation, keypoints = entry.get("segmentation"), entry.get("keypoints")
    polygons = polygons_in(segmentation) if isinstance(segmentation, list) else []
    return Annotation(
        id=as_id(entry.get("id")),
        image_id=as_id(entry.get("image_id")),
        category_id=as_id(entry.get("category_id")),
        is_crowd=entry.get("iscrowd") in (1, "1"),
        has_polygons=any(not isinstance(points, list) or _may_enclose(points) for points in polygons),
        has_rle=bool(segmentation) and not isinstance(segmentation, list),
        num_keypoints=-(-len(keypoints) // 3) if isinstance(keypoints, list) else 0,
        packed=pickle.dumps(entry, _PICKLE_PROTOCOL),
    )


def _may_enclose(polygon: list[Any]) -> bool:
    # A list of pairs is counted too, so that it is refused later rather than passed over.
    return len(polygon) >= MIN_POLYGON_NUMBERS or any(isinstance(point, list) for point in polygon)


def _is_image_info(value: dict[str, Any]) -> bool:
    """Return whether a file without annotations is like those of COCO's test sets, and not a manifest with labels."""
    images = value["images"]
    if "categories" not in value or not (isinstance(images, list) and images and isinstance(images[0], dict)):
        return False
    has_labels = any(is_named_like_labels(normalised(key)) for key in images[0] if not key.endswith("_category_ids"))
    return {"id", "width", "height"} <= set(images[0]) and not has_labels


def _refuse_results(text: str, path: str) -> None:
    start = _ARRAY_OF_OBJECTS_START.match(text)
    if start is None:
        return
    try:
        first, _ = json.JSONDecoder().raw_decode(text, start.end())
    except (ValueError, RecursionError):
        return  # The reader of manifests says what is wrong.
    shapes = {"bbox", "segmentation", "keypoints"}
    is_result = {"image_id", "category_id"} <= set(first) and not shapes.isdisjoint(first)
    if is_result and set(first) <= {"image_id", "category_id", "score", "id", "area", "iscrowd", *shapes}:
        raise BetonError(
            f"{path}: this is a list of objects, such as COCO's results, and does not say which files the images are. "
            "Give the file that has 'images' and 'annotations'. If this one is a manifest, pass --path-column."
        )


def _refuse_other_tasks(first: dict[str, Any], path: str) -> None:
    if "segments_info" in first:
        raise BetonError(
            f"{path}: these are COCO's panoptic annotations, whose masks are in other files. Give a file of instances, "
            "or write these from Python with DatasetWriter."
        )
    if "caption" in first and "category_id" not in first:
        raise BetonError(
            f"{path}: these are COCO's captions, and not objects. Give a file of instances, or write these from Python "
            "with DatasetWriter."
        )
