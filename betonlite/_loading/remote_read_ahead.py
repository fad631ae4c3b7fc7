"""Read ahead in an object store.

One thread looks at the coming batches, a stretch at a time, and joins the neighbours among their pieces into requests.
Other threads make those requests, in the order in which batches need them. A batch takes its bytes from the replies, or
from the disk cache. So it waits only for its own bytes, and nothing is fetched that this rank will not use.
"""

from __future__ import annotations

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._dataset.composite.dataset import CompositeDataset
from .._dataset.composite.fetcher import Download, Gathering
from .._dataset.composite.file_set import Pieces
from .._runtime.executor import Closed
from .._runtime.meter import Meter
from .._runtime.stats import FETCHING
from .._storage.paging import advise
from .._storage.remote.threads import MOST_REQUESTS
from .._storage.storage import Storage
from .batch_plan import BatchPlan
from .orders import Numbers
from .read_ahead import ReadAhead

# This takes ids, and returns the pieces that those samples need, with each piece's position among the ids.
FindPieces = Callable[[Numbers], tuple[Pieces, Numbers]]

_MOST_SAMPLES_IN_A_STRETCH = 1 << 18
_MOST_BYTES_IN_FLIGHT = 1 << 26
# Reading ahead starts small and grows with what has been used, so that a look at one batch does not fetch a gigabyte.
_FIRST_BYTES_AHEAD = 1 << 24
_GROWTH = 4


@dataclass(eq=False)
class _Request:
    """One run of pieces. `batches_left` counts the batches that need it, and have not ended."""

    pieces: Pieces
    size: int
    first_batch: int
    batches_left: int
    download: Download | None = None
    error: BaseException | None = None


class RemoteReadAhead(ReadAhead):
    """Holds about `budget` bytes of replies at most. Each is freed when the last batch that needs it has ended."""

    label = FETCHING

    def __init__(
        self, dataset: CompositeDataset, find_pieces: FindPieces, plan: BatchPlan, budget: int, meter: Meter
    ) -> None:
        self._dataset = dataset
        self._fetcher = dataset.fetcher
        self._cache = dataset.fetcher.cache
        self._find_pieces = find_pieces
        self._plan = plan
        self._budget = budget
        self._meter = meter
        self._start_time = time.time()
        # For each piece, the first batch that no request has been planned to serve it to.
        self._served_before = np.zeros(self._fetcher.files.num_pieces, np.int32)

        self._lock = threading.RLock()
        self._has_progressed = threading.Condition(self._lock)  # The loader's threads wait for this.
        self._has_work = threading.Condition(self._lock)  # The threads that make requests wait for this.
        self._needs_a_plan = threading.Condition(self._lock)
        self._queue: deque[_Request] = deque()
        self._requests_by_batch: dict[int, list[_Request]] = defaultdict(list)
        self._planned_batches = 0
        self._latest_batch = 0  # This is the highest that has begun.
        self._ended_batches = 0
        self._threads = 0
        self._idle_threads = 0
        self._bytes_in_flight = 0
        self._bytes_held = 0
        self._bytes_used = 0
        self._error: BaseException | None = None
        self._is_closed = False
        if self._cache is not None:
            self._cache.begin_epoch()
        threading.Thread(target=self._plan_requests, name="betonlite-reader", daemon=True).start()

    def begin(self, number: int) -> Storage:
        with self._lock:
            self._latest_batch = max(self._latest_batch, number)
            self._needs_a_plan.notify()
            self._wake_a_thread()
            self._wait_for(lambda: number < self._planned_batches or self._error is not None)
            if number >= self._planned_batches and self._error is not None:
                raise self._error
            requests = list(self._requests_by_batch[number])
        ids = self._plan.batch(number).ids
        pieces, positions = self._find_pieces(ids)
        files = self._fetcher.files
        gathering = Gathering(files, pieces)
        gathering.take_downloads(self._downloads(requests))
        gathering.take_cached(self._cache)
        if len(gathering.missing):  # The cache has lost them since the plan was made.
            gathering.take_downloads(self._downloads(self._request_now(np.unique(gathering.missing), number)))
        data = gathering.storage()
        if gathering.has_damage:
            addresses = data.fetch(files.starts[pieces], files.sizes[pieces]).addresses
            if (fails := files.fail_checksums(pieces, addresses)).any():
                raise self._dataset.checksum_error(int(pieces[fails.argmax()]), int(ids[positions[fails.argmax()]]))
        if self._cache is not None and not requests and not self._meter.is_all_cached:
            advise(data.fetch(files.starts[pieces], files.sizes[pieces]).addresses, files.sizes[pieces])
        return data

    def end(self, number: int, data: Storage) -> None:
        with self._lock:
            self._ended_batches += 1
            for request in self._requests_by_batch.pop(number, ()):
                request.batches_left -= 1
                if not request.batches_left:
                    self._bytes_held -= request.size
                    self._bytes_used += request.size
            self._wake_a_thread()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._queue.clear()
            self._requests_by_batch.clear()
            for condition in (self._has_progressed, self._has_work, self._needs_a_plan):
                condition.notify_all()
        if self._cache is not None:
            self._cache.finish_pack()
            if self._ended_batches == self._plan.batch_count > 0 and self._plan.start == 0:
                self._cache.note_whole_epoch(self._start_time)

    def _wait_for(self, is_ready: Callable[[], bool]) -> None:
        self._has_progressed.wait_for(lambda: self._is_closed or is_ready())
        if self._is_closed:
            raise Closed

    def _downloads(self, requests: list[_Request]) -> list[Download]:
        downloads = []
        for request in requests:
            if request.download is None:
                with self._lock:
                    self._wait_for(lambda one=request: bool(one.download or one.error))  # type: ignore[misc]
            if request.download is None:
                raise request.error or Closed
            downloads.append(request.download)
        return downloads

    def _plan_requests(self) -> None:
        """Plan the first batch alone, so that it needs few bytes and few tables. Then plan a stretch at a time."""
        plan = self._plan
        batch_bytes = plan.batch_size * len(self._dataset.data) / max(self._dataset.num_samples, 1)
        stretch = max(int(min(self._budget / 2 / batch_bytes, _MOST_SAMPLES_IN_A_STRETCH / plan.batch_size)), 1)
        try:
            first, stop, horizon = 0, 1, 1
            while first < plan.batch_count:
                self._plan_stretch(first, stop, horizon)
                # A window of quasi-random order is at most half of the budget. So with a horizon of two stretches,
                # any run that the nearer one needs is seen whole.
                first, stop, horizon = stop, stop + stretch, stop + 2 * stretch + 1
                with self._lock:
                    while not self._is_closed and self._latest_batch + stretch < first:
                        self._needs_a_plan.wait()
                    if self._is_closed:
                        return
        except BaseException as error:
            with self._lock:
                self._error = error
                self._has_progressed.notify_all()

    def _plan_stretch(self, first: int, stop: int, horizon: int) -> None:
        """Queue the runs that the batches from `first` up to `stop` need, as far as those reach before `horizon`."""
        plan = self._plan
        first_sample = plan.bounds(first)[0]
        stop_sample = plan.bounds(min(horizon, plan.batch_count) - 1)[1]
        if horizon >= plan.batch_count and self._cache is not None:
            stop_sample = plan.share_size  # The next epoch will need those that this one drops.
        pieces, positions = self._find_pieces(plan.between(first_sample, stop_sample).ids)
        batches = plan.batch_numbers(first_sample, stop_sample)[positions]
        is_wanted = batches >= self._served_before[pieces]
        if self._cache is not None:
            self._cache.refresh()
            is_wanted &= ~self._cache.holds(pieces)
        requests, uses = self._into_requests(pieces[is_wanted], batches[is_wanted], stop)
        with self._lock:
            if not self._is_closed:
                for batch, request in uses:
                    self._requests_by_batch[batch].append(request)
                self._queue.extend(requests)
                self._wake_a_thread()
            self._planned_batches = stop
            self._has_progressed.notify_all()

    def _into_requests(
        self, pieces: Pieces, batches: Numbers, stop: int
    ) -> tuple[list[_Request], list[tuple[int, _Request]]]:
        """Join pieces into runs, given the batch that needs each. Keep those that a batch before `stop` needs.

        Returns:
            The requests, in the order in which they are needed, and each batch with each request that it needs.
        """
        if not len(pieces):
            return [], []
        distinct, places = np.unique(pieces, return_inverse=True)
        in_order, firsts = self._fetcher.into_runs(distinct)
        stops = np.append(firsts[1:], len(in_order))
        run_numbers = np.empty(len(distinct), np.int64)
        run_numbers[np.searchsorted(distinct, in_order)] = np.arange(len(firsts)).repeat(stops - firsts)
        runs = run_numbers[places]
        first_batches = np.full(len(firsts), self._plan.batch_count)
        np.minimum.at(first_batches, runs, batches)
        is_kept = first_batches[runs] < stop
        np.maximum.at(self._served_before, pieces[is_kept], (batches[is_kept] + 1).astype(np.int32))

        used_batches, used_runs = np.divmod(np.unique(batches[is_kept] * len(firsts) + runs[is_kept]), len(firsts))
        batch_counts = np.bincount(used_runs, minlength=len(firsts))
        sizes = np.add.reduceat(self._fetcher.files.sizes[in_order], firsts)
        by_run = {
            run: _Request(
                in_order[firsts[run] : stops[run]], int(sizes[run]), int(first_batches[run]), batch_counts[run]
            )
            for run in np.argsort(first_batches, kind="stable").tolist()
            if batch_counts[run]
        }
        uses = [(batch, by_run[run]) for batch, run in zip(used_batches.tolist(), used_runs.tolist(), strict=True)]
        return list(by_run.values()), uses

    def _request_now(self, pieces: Pieces, batch: int) -> list[_Request]:
        in_order, firsts = self._fetcher.into_runs(pieces)
        sizes = self._fetcher.files.sizes
        requests = [_Request(run, int(sizes[run].sum()), batch, 1) for run in np.split(in_order, firsts[1:])]
        with self._lock:
            self._requests_by_batch[batch] += requests
            self._queue.extendleft(requests)
            self._wake_a_thread()
        return requests

    def _wake_a_thread(self) -> None:
        """Have one thread look at the queue. If there is more to start, that will wake the next."""
        if not self._may_start_one():
            return
        if self._idle_threads:
            self._has_work.notify()
        elif self._threads < MOST_REQUESTS:
            self._threads += 1
            threading.Thread(target=self._make_requests, name="betonlite-request", daemon=True).start()

    def _may_start_one(self) -> bool:
        if self._is_closed or not self._queue:
            return False
        request = self._queue[0]
        if self._bytes_in_flight and self._bytes_in_flight + request.size > _MOST_BYTES_IN_FLIGHT:
            return False
        allowed = min(_FIRST_BYTES_AHEAD + _GROWTH * self._bytes_used, self._budget)
        return request.first_batch <= self._latest_batch or self._bytes_held + request.size <= allowed

    def _make_requests(self) -> None:
        # Each request gets a call of its own, so that an idle thread has no local that keeps a reply alive.
        while self._make_one():
            pass

    def _make_one(self) -> bool:
        with self._lock:
            self._idle_threads += 1
            self._has_work.wait_for(lambda: self._is_closed or self._may_start_one())
            self._idle_threads -= 1
            if self._is_closed:
                return False
            request = self._queue.popleft()
            self._bytes_in_flight += request.size
            self._bytes_held += request.size
            self._wake_a_thread()
        try:
            request.download = self._fetcher.download(request.pieces, is_for_cache=True)
        except BaseException as error:
            request.error = error
        with self._lock:
            self._bytes_in_flight -= request.size
            self._has_progressed.notify_all()
            is_closed = self._is_closed
        if is_closed and self._cache is not None:  # The reply came late, and has begun a new pack.
            self._cache.finish_pack()
        return True
