"""Have an epoch's bytes on their way before its batches need them."""

from __future__ import annotations

import abc
import threading

from .._runtime.meter import Meter
from .._runtime.stats import READING
from .._storage.paging import call_for_ranges
from .._storage.storage import Storage
from .batch_plan import BatchPlan
from .orders import Spans

_SMALLEST_SAMPLE_TO_ADVISE = 1 << 14  # The system's own read-ahead serves samples of fewer bytes.


class ReadAhead(abc.ABC):
    """Reads ahead for one BatchPlan. Several threads call it at once, each for a batch of its own, roughly in order."""

    label = READING  # The time that `begin` takes is counted under this name.

    @abc.abstractmethod
    def begin(self, number: int) -> Storage:
        """Return the storage from which to fetch this batch's bytes, until `end`. This may wait for them."""

    @abc.abstractmethod
    def end(self, number: int, data: Storage) -> None:
        """Say that the batch has finished with what `begin` returned."""

    @abc.abstractmethod
    def close(self) -> None:
        """Stop reading, and wake any thread that waits in `begin`."""


class PageCacheReadAhead(ReadAhead):
    """Tells the system's page cache of each batch `ahead` batches early, unless that holds all the data already.

    `sample_bytes` is about what a sample takes, when it has to be read.
    """

    def __init__(
        self, data: Storage, spans: Spans, sample_bytes: float, plan: BatchPlan, ahead: int, meter: Meter
    ) -> None:
        self._data = data
        self._spans = spans
        self._plan = plan
        self._ahead = ahead
        self._meter = meter
        self._is_worthwhile = sample_bytes >= _SMALLEST_SAMPLE_TO_ADVISE
        self._first_unadvised = 0
        self._lock = threading.Lock()
        if self._is_worthwhile:
            call_for_ranges.load()

    def begin(self, number: int) -> Storage:
        if self._is_worthwhile and not self._meter.is_all_cached:
            for batch in self._claim_batches_around(number):
                starts, sizes = self._spans(self._plan.batch(batch).ids)
                is_read = sizes > 0
                self._data.expect(starts[is_read], sizes[is_read])
        return self._data

    def end(self, number: int, data: Storage) -> None:
        pass

    def close(self) -> None:
        pass

    def _claim_batches_around(self, number: int) -> range:
        """Return the batches near this one that no thread has told the system of yet."""
        with self._lock:
            first = max(self._first_unadvised, number - self._ahead)
            stop = min(number + self._ahead + 1, self._plan.batch_count)
            self._first_unadvised = max(stop, first)
        return range(first, stop)
