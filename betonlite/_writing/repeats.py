"""Recognise a sample that is laid out just like the one before it, so that no field need encode it.

Datasets of small samples are mostly numbers and arrays of one shape. For those, the fields' checks and conversions
would take longer than all the rest of the writing.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..fields import Field, FloatField, IntField, NDArrayField, RGBImageField

# These are the types of number that each field stores unchanged, apart from an int that is too large.
_NUMBER_TYPES: dict[type, tuple[type, ...]] = {
    IntField: (int, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32),
    FloatField: (float, np.float64),
}
_INT64_RANGE = range(-(1 << 63), 1 << 63)


class SampleLayout(NamedTuple):
    """The form of a sample whose values are all stored as they are given.

    Attributes:
        scalar_types: The type of each value that is a number, by the number of its field.
        array_forms: The shape and dtype of each other value, which is an array, likewise.
    """

    scalar_types: dict[int, type]
    array_forms: dict[int, tuple[tuple[int, ...], np.dtype[Any]]]

    def matches(self, values: Sequence[Any]) -> bool:
        """Return whether another sample has this form, so that the fields would store its values as they are too."""
        for number, scalar_type in self.scalar_types.items():
            value = values[number]
            if type(value) is not scalar_type or (scalar_type is int and value not in _INT64_RANGE):
                return False
        for number, form in self.array_forms.items():
            value = values[number]
            if type(value) is not np.ndarray or (value.shape, value.dtype) != form:
                return False
        return True


def layout_of(fields: Sequence[Field], values: Sequence[Any]) -> SampleLayout | None:
    """Return the layout of a sample that the fields have accepted, or None if any of them has work to do."""
    layout = SampleLayout({}, {})
    for number, (field, value) in enumerate(zip(fields, values, strict=True)):
        if type(value) in _NUMBER_TYPES.get(type(field), ()):
            layout.scalar_types[number] = type(value)
        elif type(value) is np.ndarray and value.size and _stores_own_bytes(field, value):
            layout.array_forms[number] = (value.shape, value.dtype)
        else:
            return None
    return layout


def _stores_own_bytes(field: Field, array: Any) -> bool:
    """Return whether the field stores the bytes of any array of this shape and dtype. A subclass may do otherwise."""
    if type(field) is NDArrayField:
        return bool(array.dtype == field.dtype)
    if type(field) is RGBImageField:
        return field.write_mode != "proportion" and field._is_stored_as_given(array, chance=0.0)
    return False
