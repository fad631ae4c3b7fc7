"""The iterator over one epoch."""

from __future__ import annotations

import functools
import os
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .._pipeline.context import Batch
from .._pipeline.plan import PipelinePlan
from .._pipeline.running import PendingBatch
from .._pipeline.stage import BatchShape
from .._runtime.executor import Executor
from .._runtime.meter import Meter
from .._storage.storage import Storage
from .batch_plan import BatchPlan
from .checkpoints import OnProgress
from .orders import Numbers
from .read_ahead import ReadAhead


class EpochPlan(NamedTuple):
    """All that an epoch needs. It holds no reference to its loader.

    Attributes:
        pipelines: The plan of each pipeline that reads a field, for each shape that `batches` may give.
        outputs: The names of all outputs, in the order of a batch.
        start_reading: Starts to read ahead, for `batches` or for the rest of them.
        verify: Raises SampleError if one of some samples fails its checksum. It is None if they are not checked.
        batches_ahead: How many batches to make beyond the last one taken.
    """

    batches: BatchPlan
    pipelines: Mapping[BatchShape | None, Sequence[PipelinePlan]]
    outputs: Sequence[str]
    start_reading: Callable[[BatchPlan], ReadAhead]
    verify: Callable[[Numbers, Storage], None] | None
    meter: Meter
    threads: int
    batches_ahead: int
    on_progress: OnProgress


class EpochIterator:
    """Yields a tuple for each batch. Its threads end with the epoch, an error, `close()` or the iterator itself.

    If Ctrl-C interrupts `next()`, the following `next()` gives the batch that was due.
    """

    def __init__(self, plan: EpochPlan) -> None:
        self._plan = plan
        self._batch_count = plan.batches.batch_count
        self._delivered = 0
        self._is_closed = False
        self._has_stopped = False
        self._plan_anew: Callable[[], EpochPlan] | None = None
        self._start_threads()

    def __iter__(self) -> EpochIterator:
        return self

    def __len__(self) -> int:
        self._follow_new_plan()
        return self._batch_count

    def __next__(self) -> tuple[Any, ...]:
        number = self._delivered
        if number == len(self):
            self._has_stopped = True
            self._plan.on_progress(number, True)
            raise StopIteration
        if self._is_closed:
            raise StopIteration
        try:
            return self._deliver(number)
        except BaseException:
            # An interrupt may come between any two steps, so the threads' work is dropped and done again.
            self._executor.release_after_interrupt()
            self._needs_threads = True
            self._delivered = number
            self._plan.on_progress(number, False)
            raise

    def close(self) -> None:
        """End the epoch now."""
        self._is_closed = True
        self._plan_anew = None
        self._finaliser()

    def _batches_under_way(self) -> BatchPlan | None:
        """Return its batches, unless it has been closed, or the loop has seen its end."""
        return None if self._is_closed or self._has_stopped else self._plan.batches

    def _start_over(self, plan_anew: Callable[[], EpochPlan]) -> None:
        """If no batch has been delivered yet, drop the plan, and ask for another at the first `next()`."""
        if not (self._delivered or self._is_closed):
            self._plan_anew = plan_anew
            self._finaliser()

    def _follow_new_plan(self) -> None:
        if self._plan_anew is not None:
            self._needs_threads = True
            plan = self._plan_anew()
            self._plan, self._batch_count, self._plan_anew = plan, plan.batches.batch_count, None

    def _start_threads(self) -> None:
        """Start on the batches that have not been delivered."""
        self._first_of_threads = self._delivered
        plan = self._plan._replace(batches=self._plan.batches.after(self._delivered))
        read_ahead = plan.start_reading(plan.batches)
        # The threads must hold no reference to this object, or it could never be collected.
        produce = functools.partial(plan.meter.count_blocked, _prepare, plan, read_ahead)
        threads = min(plan.threads, plan.batches.sample_count)
        self._executor = Executor(produce, plan.batches.batch_count, threads, plan.batches_ahead)
        self._stop_threads = functools.partial(_close, read_ahead, self._executor, os.getpid())
        self._finaliser = weakref.finalize(self, self._stop_threads)
        self._executor.start()
        self._needs_threads = False

    def _deliver(self, number: int) -> tuple[Any, ...]:
        asked_at = time.perf_counter()
        if self._needs_threads:
            self._stop_threads()  # The finaliser works only once, and that time may have been interrupted.
            self._finaliser.detach()
            self._start_threads()
        pending, error = self._executor.take(number - self._first_of_threads)
        try:
            if error is not None:
                raise error
            batch: tuple[Any, ...] = pending.deliver()
        except Exception:
            self.close()
            raise
        if number + 1 == self._batch_count:
            self._finaliser()
        self._plan.meter.count_delivery(pending.size, asked_at)
        self._plan.on_progress(number + 1, False)
        self._delivered = number + 1
        return batch


def _close(read_ahead: ReadAhead, executor: Executor, process: int) -> None:
    if os.getpid() == process:  # After a fork, a thread that is gone may hold their locks.
        read_ahead.close()
        executor.close()


def _prepare(plan: EpochPlan, read_ahead: ReadAhead, number: int, executor: Executor) -> PendingBatch:
    """Make one batch, on a loader thread."""
    ids, positions = plan.batches.batch(number)
    pipelines = plan.pipelines[plan.batches.shape(number)]
    data = plan.meter.timed(read_ahead.label, read_ahead.begin, number)
    try:
        if plan.verify:
            plan.meter.timed("verifying", plan.verify, ids, data)
        return PendingBatch(pipelines, plan.outputs, Batch(ids, positions, ids, executor, plan.meter, data))
    finally:
        read_ahead.end(number, data)
