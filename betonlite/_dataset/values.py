"""Read one stored value, without torch."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._format.column import Column
from .._format.errors import RESTORE_ADVICE
from .._format.instances import unpack_instances
from .._format.masks_and_boxes import BOX, unpack_mask
from .._format.schema import ARRAY_KINDS, SCALAR_KINDS, FieldSchema, Kind
from ..errors import SampleError
from .dataset import Dataset
from .images import read_image

# Each of these completes "the stored ...".
_PROBLEMS = {Kind.JSON: "text is not JSON", Kind.TEXT: "text is not UTF-8", Kind.MASK: "bytes are no mask"}
_OTHER_PROBLEM = "bytes do not fit the field"


def read_value(dataset: Dataset, column: Column, sample: int) -> Any:
    """Return one sample's value for a field, as the caller's own copy. Its checksum is not checked.

    The types are those that `Reader` gives, except that a tensor comes as an array. A custom field gives its cell.

    Raises:
        SampleError: If the stored bytes are not a value of the field's kind.
    """
    schema = column.schema
    if schema.kind in SCALAR_KINDS:
        return column.cell(sample).item()
    if schema.kind == Kind.CUSTOM:
        return column.cell(sample).copy()
    if schema.kind == Kind.IMAGE:
        return np.array(read_image(dataset, column, sample))
    try:
        return _parse(dataset.value_bytes(column, sample), schema)
    except ValueError as error:
        raise wrong_kind_error(dataset.path, schema, sample, str(error)) from error


def read_column(dataset: Dataset, column: Column) -> NDArray[Any] | list[Any]:
    """Return every sample's checked value for a field that has a pointer: as one array if they have one shape."""
    schema = column.schema
    is_array = schema.kind in ARRAY_KINDS
    arrays = np.empty((dataset.num_samples * is_array, *schema.shape), schema.dtype.newbyteorder("="))
    values = []
    for ids, held in dataset.in_groups(np.arange(dataset.num_samples), [schema.name]):
        held.check_samples(ids, schema.name)
        offsets, sizes, _ = column.extents(ids)
        memory, places = held.data.packed(offsets, sizes)
        if is_array:
            arrays[ids] = memory.view(schema.dtype).reshape(len(ids), *schema.shape)
            continue
        for sample, place, size in zip(ids.tolist(), places.tolist(), sizes.tolist(), strict=True):
            try:
                values.append(_parse(memory[place : place + size], schema))
            except ValueError as error:
                raise wrong_kind_error(dataset.path, schema, sample, str(error)) from error
    return arrays if is_array else values


def wrong_kind_error(path: str, schema: FieldSchema, sample: int, reason: str) -> SampleError:
    """Make the error for a sample whose stored bytes are not a value of the field's kind."""
    problem = _PROBLEMS.get(schema.kind, _OTHER_PROBLEM)
    return SampleError(path, sample, schema.name, f"the stored {problem}: {reason}. {RESTORE_ADVICE}")


def parse_json(data: NDArray[np.uint8]) -> Any:
    """Parse the bytes of a JSON field's value, which end at the first zero."""
    text, _, _ = data.tobytes().partition(b"\0")
    return json.loads(text)


def _parse(data: NDArray[np.uint8], schema: FieldSchema) -> Any:
    if schema.kind == Kind.BYTES:
        return data.tobytes()
    if schema.kind == Kind.JSON:
        return parse_json(data)
    if schema.kind == Kind.TEXT:
        return data.tobytes().decode()
    if schema.kind == Kind.MASK:
        return unpack_mask(data, schema.dtype)
    if schema.kind == Kind.BOXES:
        boxes = data.view(BOX)
        return {"boxes": boxes["corners"].copy(), "labels": boxes["label"].copy()}
    if schema.kind == Kind.INSTANCES:
        return unpack_instances(data.tobytes())
    shape = (-1, *schema.shape) if schema.kind == Kind.RAGGED else schema.shape
    stored = data.view(schema.dtype).reshape(shape)
    return stored.astype(schema.dtype.newbyteorder("="))  # This makes a copy, in this machine's byte order.
