"""The field through which a change stores labels, so that each names one of the dataset's classes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..fields import IntField


class LabelField(IntField):
    """Stores a source's labels as the dataset numbers them. A negative label names no class, and is kept."""

    def __init__(self, new_labels: Sequence[int]) -> None:
        self._new_labels = new_labels

    def _encode(self, value: Any, chance: float) -> int:
        label = super()._encode(value, chance)
        if label >= len(self._new_labels):
            raise ValueError(
                f"the label is {label}, but only {len(self._new_labels):,} classes have names. Give a name for every "
                "label, as class_names or with --classes"
            )
        return label if label < 0 else self._new_labels[label]
