"""The order in which a loader visits samples."""

from __future__ import annotations

import abc
import enum
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

__all__ = ["OrderOption", "QuasiRandom", "Random", "Sequential", "TraversalOrder"]


class OrderOption(enum.Enum):
    SEQUENTIAL = 1
    RANDOM = 2
    QUASI_RANDOM = 3  # random, but reading the file in runs


class TraversalOrder(abc.ABC):
    """An order of your own. Give the class to Loader as `order`, which builds it as `cls(loader, **order_kwargs)`."""

    def __init__(self, loader: Any) -> None:
        self.indices, self.seed, self.distributed = np.array(loader.indices), loader.seed, loader.distributed
        self.sampler = None
        self.loader = loader

    @abc.abstractmethod
    def sample_order(self, epoch: int) -> Sequence[int] | NDArray[np.int64]:
        """The ids of the samples that this rank visits in an epoch. Called at every iter()."""


class _BuiltIn(TraversalOrder):
    _option: OrderOption

    def __setattr__(self, name: str, value: Any) -> None:
        """A loader keeps no instance of these, so what a script assigns to one is passed on."""
        super().__setattr__(name, value)
        if "loader" in vars(self) and self.loader._custom_order is None and "_option" in vars(type(self)):
            if name == "sample_order":
                self.loader.traversal_order = self
            elif name in ("indices", "seed"):
                setattr(self.loader, name, value)

    def sample_order(self, epoch: int) -> NDArray[np.int64]:
        ids: NDArray[np.int64] = self.loader._own_ids(self._option, self.indices, self.seed, epoch)
        return ids


class Sequential(_BuiltIn):
    _option = OrderOption.SEQUENTIAL


class Random(_BuiltIn):
    _option = OrderOption.RANDOM


class QuasiRandom(_BuiltIn):
    _option = OrderOption.QUASI_RANDOM
