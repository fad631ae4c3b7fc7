"""The iterator over one epoch."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .executor import Executor
from .planner import Batch, Plan

IdsAt = Callable[[NDArray[np.int64]], NDArray[np.int64]]


class EpochIterator:
    """Yields a tuple for each batch. Its threads end with the epoch, an error, `close()` or the iterator itself."""

    def __init__(
        self, plans: Sequence[Plan], ids_at: IdsAt, samples: int, batch_size: int, threads: int, ahead: int
    ) -> None:
        self._plans, self._count, self._next = plans, -(-samples // batch_size), 0
        # The threads must hold no reference to this object, or it could never be collected.
        produce = functools.partial(_prepare, plans, ids_at, samples, batch_size)
        self._executor = Executor(produce, self._count, min(threads, samples), ahead)
        self._finaliser = weakref.finalize(self, self._executor.close)
        self._executor.start()

    def __iter__(self) -> EpochIterator:
        return self

    def __len__(self) -> int:
        return self._count

    def __next__(self) -> tuple[Any, ...]:
        if self._next == self._count:
            raise StopIteration
        try:
            batch, values = self._executor.take(self._next)
            self._next += 1
            delivered = tuple(plan.deliver(value, batch) for plan, value in zip(self._plans, values, strict=True))
        except Exception:
            self.close()
            raise
        if self._next == self._count:
            self.close()
        return delivered

    def close(self) -> None:
        """End the epoch now."""
        self._next = self._count
        self._finaliser()


def _prepare(
    plans: Sequence[Plan], ids_at: IdsAt, samples: int, batch_size: int, number: int, executor: Executor
) -> tuple[Batch, list[Any]]:
    positions = np.arange(number * batch_size, min((number + 1) * batch_size, samples), dtype=np.int64)
    batch = Batch(ids_at(positions), positions, executor)
    return batch, [plan.prepare(batch) for plan in plans]
