"""Fields say how each value of a sample is stored. Give `DatasetWriter` one for each value.

A field converts a value when nothing in it changes, and refuses it otherwise. `3.0` is a good integer and `2.5` is not.
"""

from .._util.aliases import submodules_of as _submodules_of
from ._arrays import NDArrayField, RaggedField, TorchTensorField
from ._base import Field
from ._bytes import BytesField, JSONField, TextField
from ._image import RGBImageField
from ._instances import InstancesField
from ._scalars import FloatField, IntField
from ._targets import BoxesField, MaskField

__all__ = [
    "BoxesField",
    "BytesField",
    "Field",
    "FloatField",
    "InstancesField",
    "IntField",
    "JSONField",
    "MaskField",
    "NDArrayField",
    "RGBImageField",
    "RaggedField",
    "TextField",
    "TorchTensorField",
]
# This lets FFCV's submodules be reached as attributes. With a plain `def __getattr__`, type checkers would accept every
# name from this module, and stop noticing typos.
globals()["__getattr__"] = _submodules_of(__name__)
