"""The order in which a loader visits samples: a pure function of seed and epoch."""

from __future__ import annotations

import enum

import numpy as np
from numpy.typing import NDArray

from ._kernels.keyed import key_of, permute

__all__ = ["OrderOption"]


class OrderOption(enum.Enum):
    SEQUENTIAL = 1
    RANDOM = 2


class _EpochOrder:
    def __init__(self, option: OrderOption, indices: NDArray[np.int64], seed: int, epoch: int) -> None:
        if not isinstance(option, OrderOption):
            raise TypeError(f"order must be OrderOption.SEQUENTIAL or OrderOption.RANDOM, not {option!r}.")
        self._indices = indices
        self._key = key_of(seed, epoch, "order") if option is OrderOption.RANDOM else None
        if self._key is not None:
            permute.load()

    def ids_at(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        if self._key is not None:
            positions = positions.copy()
            permute(self._key, len(self._indices), positions)
        return self._indices[positions]
