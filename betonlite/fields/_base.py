from __future__ import annotations

import abc
from typing import Any, ClassVar

from .._format.parcel import Stored
from .._format.schema import FieldSchema, Kind


class Field(abc.ABC):
    """The base of the built-in fields."""

    _kind: ClassVar[Kind]

    def _schema(self, name: str) -> FieldSchema:
        return FieldSchema(name, self._kind)

    @abc.abstractmethod
    def _encode(self, value: Any, chance: float) -> Stored:
        """Convert without loss, or raise ValueError or TypeError. `chance` is this value's draw from [0, 1)."""
