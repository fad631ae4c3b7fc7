"""The iterator over one epoch."""

from __future__ import annotations

import functools
import os
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .executor import Executor
from .meter import Meter
from .orders import Schedule
from .reading import Advising, Caching
from .routes import Prepared, Route
from .stage import Batch
from .stats import READING


class Plan(NamedTuple):
    schedule: Schedule
    routes: Mapping[str, Route]
    outputs: Sequence[str]  # in the order of a batch
    reading: Advising | Caching
    check: Callable[..., None] | None  # BetonFile.check_samples
    meter: Meter


class EpochIterator:
    """Yields a tuple for each batch. Its threads end with the epoch, an error, `close()` or the iterator itself.

    It calls `on_progress` with the number of batches that it has delivered, and whether the loop has seen its end.
    """

    def __init__(self, plan: Plan, threads: int, ahead: int, on_progress: Callable[[int, bool], None]) -> None:
        self._count, self._next, self._meter, self._on_progress = plan.schedule.batches, 0, plan.meter, on_progress
        self._delivered = 0
        # The threads must hold no reference to this object, or it could never be collected.
        produce = functools.partial(plan.meter.watched, _prepare, plan)
        self._executor = Executor(produce, self._count, min(threads, plan.schedule.samples), ahead)
        self._finaliser = weakref.finalize(self, _close, plan.reading, self._executor, os.getpid())
        self._executor.start()

    def __iter__(self) -> EpochIterator:
        return self

    def __len__(self) -> int:
        return self._count

    def __next__(self) -> tuple[Any, ...]:
        if self._next == self._count:
            if self._delivered == self._count:
                self._on_progress(self._delivered, True)
            raise StopIteration
        asked_at = time.perf_counter()
        try:
            prepared: Prepared = self._executor.take(self._next)
            self._next += 1
            delivered = prepared.deliver()
        except Exception:
            self.close()
            raise
        self._delivered += 1
        self._on_progress(self._delivered, False)
        self._meter.delivered(prepared.size, asked_at)
        if self._next == self._count:
            self.close()
        return delivered

    def close(self) -> None:
        """End the epoch now."""
        self._next = self._count
        self._finaliser()


def _close(reading: Advising | Caching, executor: Executor, process: int) -> None:
    if os.getpid() == process:  # after a fork, a thread that is gone may hold their locks
        reading.close()
        executor.close()


def _prepare(plan: Plan, number: int, executor: Executor) -> Prepared:
    ids, positions = plan.schedule.batch(number)
    data = plan.meter.timed(READING, plan.reading.begin, number)
    try:
        if plan.check:
            plan.meter.timed("verifying", plan.check, ids, None, data)
        return Prepared(plan.routes, plan.outputs, Batch(ids, positions, executor, plan.meter, data))
    finally:
        plan.reading.end(number, data)
