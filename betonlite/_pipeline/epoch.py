"""The iterator over one epoch."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .executor import Executor
from .orders import Schedule
from .routes import Prepared, Route
from .stage import Batch


class Plan(NamedTuple):
    routes: Mapping[str, Route]
    outputs: Sequence[str]  # in the order of a batch
    check: Callable[[Any], None] | None  # of a batch's ids, before anything reads them


class EpochIterator:
    """Yields a tuple for each batch. Its threads end with the epoch, an error, `close()` or the iterator itself."""

    def __init__(self, plan: Plan, schedule: Schedule, threads: int, ahead: int) -> None:
        self._count, self._next = schedule.batches, 0
        # The threads must hold no reference to this object, or it could never be collected.
        produce = functools.partial(_prepare, plan, schedule)
        self._executor = Executor(produce, self._count, min(threads, schedule.samples), ahead)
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
            prepared: Prepared = self._executor.take(self._next)
            self._next += 1
            delivered = prepared.deliver()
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


def _prepare(plan: Plan, schedule: Schedule, number: int, executor: Executor) -> Prepared:
    batch = Batch(*schedule.batch(number), executor)
    if plan.check:
        plan.check(batch.ids)
    return Prepared(plan.routes, plan.outputs, batch)
