"""Split a sample, in whichever form the user gave it, into one value for each field."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import SampleError
from ..fields import BoxesField, Field, InstancesField, JSONField, NDArrayField, RaggedField


def split_sample(sample: Any, fields: Mapping[str, Field], path: str, number: int) -> Sequence[Any]:
    """Return the sample's values in the order of `fields`.

    A sample is a named tuple, a dict, a tuple, a list, or the bare value of the only field. Anything else raises a
    SampleError that names the file `path` and the sample `number`.
    """
    if type(sample) is tuple and len(sample) == len(fields):  # This is the usual case, and the cheapest to tell.
        return sample

    names = list(fields)
    if isinstance(sample, tuple) and set(names) <= set(getattr(sample, "_fields", ())):
        return [getattr(sample, name) for name in names]

    if len(names) == 1 and _is_bare_value(sample, names[0], fields[names[0]]):
        if isinstance(sample, Mapping) and names[0] in sample:
            problem = "this dict could be the value, or hold it. Give the value in a tuple, as (value,)."
            raise SampleError(path, number, names[0], problem)
        return [sample]

    if isinstance(sample, Mapping):
        for name in names:
            if name not in sample:
                raise SampleError(path, number, name, f"the sample has no such key, only {list(sample)}.")
        return [sample[name] for name in names]

    if isinstance(sample, tuple | list) and len(sample) == len(names):
        return sample

    got = f"{len(sample)} values" if isinstance(sample, tuple | list) else f"one {type(sample).__name__}"
    problem = f"got {got} for the fields {names}. Give one value for each, as a tuple or a dict."
    raise SampleError(path, number, None, problem)


def _is_bare_value(sample: Any, name: str, field: Field) -> bool:
    """Return whether `sample` is itself the value of the only field, rather than a container that holds the value."""
    if isinstance(sample, Mapping):
        return isinstance(field, JSONField | InstancesField) and list(sample) != [name]
    if not isinstance(sample, list):
        return not isinstance(sample, tuple)  # A tuple is always a container.
    if len(sample) != 1 or isinstance(field, JSONField):
        return True

    # A list of one item could be either. It is the value if the item looks like one element of the field's values.
    item = sample[0]
    if isinstance(item, int):
        return True
    if isinstance(field, BoxesField):
        return isinstance(item, list) and len(item) > 0 and np.isscalar(item[0])
    if isinstance(field, RaggedField):
        return np.shape(item) == field.shape
    if isinstance(field, NDArrayField):
        return (1, *np.shape(item)) == field.shape
    return False
