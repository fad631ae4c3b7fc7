"""Check the fields that a writer is given, and tie them to one another."""

from __future__ import annotations

import copy
from collections.abc import Mapping

from .._format import records
from ..fields import Field, RGBImageField
from ..fields._targets import TargetField


def checked_fields(fields: Mapping[str, Field], defaults: RGBImageField) -> dict[str, Field]:
    """Copies of the fields, with the writer's image settings filled in."""
    if not isinstance(fields, Mapping) or not 1 <= len(fields) <= records.MAX_FIELDS:
        raise ValueError(
            f"fields must be a dict of 1 to {records.MAX_FIELDS:,} fields by name, such as {{'label': IntField()}}."
        )
    checked = {}
    for name, field in fields.items():
        if not isinstance(name, str) or not name:
            raise TypeError(f"A field's name must be text that is not empty, not {name!r}.")
        if not isinstance(field, Field):
            raise TypeError(
                f"Field {name!r} must be an instance from betonlite.fields, such as IntField(), not {field!r}."
            )
        checked[name] = own = copy.copy(field)
        if isinstance(own, RGBImageField):
            own.max_resolution = defaults.max_resolution if own.max_resolution is None else own.max_resolution
            own.jpeg_quality = own.jpeg_quality or defaults.jpeg_quality
    for name, field in checked.items():
        if isinstance(field, TargetField):
            field.image = _image_of(name, field, checked)
    return checked


def _image_of(name: str, target: TargetField, fields: Mapping[str, Field]) -> str | None:
    images = [name for name, field in fields.items() if isinstance(field, RGBImageField)]
    if target.image is None and len(images) > 1:
        raise ValueError(f"Field {name!r} could lie on any of {images}. Name one, as image={images[0]!r}.")
    if target.image not in (None, *images):
        raise ValueError(f"Field {name!r} lies on {target.image!r}, but the image fields are {images}.")
    image = target.image or next(iter(images), None)
    if image is not None and getattr(fields[image], "_is_custom", False):
        raise TypeError(f"Field {name!r} cannot lie on {image!r}, whose class stores images in a way of its own.")
    return image
