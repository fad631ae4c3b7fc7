"""Run tasks in worker processes, and hand their chunks over in order. This is the parent's side of `worker`.

concurrent.futures would not do: it cannot say which task killed a worker, stop a running one, or bound the results
that wait their turn.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import pickle
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._format.encoded_chunk import EncodedChunk
from ..errors import BetonError, SampleError
from . import processes
from .encoder import NO_FIELD, NOT_STARTED, Encoder, Progress, Task
from .payloads import receive_payload
from .slots import PayloadSlots
from .worker import serve

_TASKS_PER_WORKER = 3
_WAITING_BYTES = 1 << 26  # This is the budget for chunks that have come early, and wait their turn in the parent.


class _Arrival(NamedTuple):
    """A chunk that has come from a worker."""

    position: int  # of its first sample
    chunk: EncodedChunk
    worker: _Worker
    slot: int | None  # This is the worker's slot that holds the payload, if one does.


@contextlib.contextmanager
def encoded_chunks(
    encoder: Encoder, tasks: Iterator[Task], num_workers: int, start_method: str | None
) -> Iterator[Iterator[EncodedChunk]]:
    """Start the workers, and give the block an iterator over the chunks of all tasks, in order.

    A chunk's payload holds only until the next chunk is asked for.

    The workers end with the block. A shard gets no workers: it is encoded by the thread that iterates.
    """
    if encoder.is_for_shard:
        yield (chunk for task in tasks for chunk in encoder.encode_task(task))
        return
    method = processes.chosen_method(start_method)
    context = multiprocessing.get_context(method)
    is_forked = method == "fork"
    # A forked worker inherits the encoder, so its dataset need not be picklable.
    pickled_encoder = None if is_forked else processes.pickled_for_workers(encoder)
    with contextlib.ExitStack() as running:
        workers = []
        for _ in range(num_workers):
            worker = _Worker(context, encoder, is_forked=is_forked)
            running.callback(worker.stop)
            workers.append(worker)
        if pickled_encoder is not None:
            for worker in workers:
                worker.send(pickled_encoder)
        yield _chunks_in_order(workers, tasks)


def _chunks_in_order(workers: list[_Worker], tasks: Iterator[Task]) -> Iterator[EncodedChunk]:
    """Keep the workers supplied with tasks, and yield their chunks in the order of their positions."""
    waiting: dict[int, _Arrival] = {}  # These chunks have come early. The key is a chunk's first position.
    waiting_bytes = 0
    next_position = 0
    while True:
        is_within_budget = waiting_bytes < _WAITING_BYTES
        if is_within_budget:
            _deal_tasks(workers, tasks)
        busy = [worker for worker in workers if worker.pending]
        if not busy:
            return

        # Over the budget, only the worker that has the next chunk is read from. The others block on their pipes.
        by_handle = {}
        for worker in busy:
            if is_within_budget or worker.pending[0].start == next_position:
                by_handle[worker.connection] = worker
        for worker in busy:
            by_handle[worker.process.sentinel] = worker
        ready = by_handle[processes.wait_for_any(list(by_handle))]
        arrival = ready.receive()
        waiting[arrival.position] = arrival
        waiting_bytes += arrival.chunk.nbytes

        while next_position in waiting:
            arrival = waiting.pop(next_position)
            waiting_bytes -= arrival.chunk.nbytes
            next_position += arrival.chunk.num_positions
            yield arrival.chunk
            arrival.worker.release(arrival.slot)


def _deal_tasks(workers: list[_Worker], tasks: Iterator[Task]) -> None:
    """Give tasks to the least busy workers, until every worker has enough or no task is left."""
    while True:
        least_busy = min(workers, key=lambda worker: len(worker.pending))
        if len(least_busy.pending) == _TASKS_PER_WORKER:
            return
        task = next(tasks, None)
        if task is None:
            return
        least_busy.pending.append(task.positions)
        least_busy.send(pickle.dumps(task, pickle.HIGHEST_PROTOCOL))


class _Worker:
    """The parent's handle on one worker process, which runs from construction until `stop`.

    Attributes:
        pending: For each task that the worker has not finished, oldest first, the positions that are still to come.
        connection: The parent's end of the pipe.
        process: The worker's `multiprocessing.Process`.
    """

    def __init__(self, context: Any, encoder: Encoder, *, is_forked: bool) -> None:
        self._encoder = encoder
        self._progress = context.RawValue(Progress)
        self._progress.field = NOT_STARTED
        self.pending: deque[range] = deque()
        self.connection, workers_end = context.Pipe()
        inherited_encoder = encoder if is_forked else None
        self._slots = PayloadSlots() if is_forked else None
        arguments = (workers_end, inherited_encoder, self._progress, self._slots)
        self.process = context.Process(target=serve, args=arguments, daemon=True)
        with workers_end:  # The parent closes its copy, so that the pipe ends when the worker does.
            self.process.start()

    def send(self, message: bytes) -> None:
        with contextlib.suppress(OSError):  # If the process has died, `receive` will say how.
            self.connection.send_bytes(message)

    def receive(self) -> _Arrival:
        """Return the worker's next chunk. Raise if the worker failed or died.

        Call this when the connection or the process's sentinel is ready.
        """
        try:
            if not self.connection.poll():  # Only the sentinel is ready, so the process has ended.
                raise EOFError
            message = self.connection.recv()
            if isinstance(message, processes.Failure):
                message.reraise(self._encoder.path)
            if self._slots and message.slot is not None:
                payload = self._slots.payload(message.slot, message.payload_size)
            else:
                payload = receive_payload(self.connection, message.payload_size)
        except (EOFError, OSError):
            raise self._error_for_death() from None
        chunk = message.to_chunk(self._encoder.entry_type, payload)
        positions = self.pending.popleft()
        still_to_come = positions[chunk.num_positions :]
        if still_to_come:
            self.pending.appendleft(still_to_come)
        return _Arrival(positions.start, chunk, self, message.slot)

    def release(self, slot: int | None) -> None:
        """Let the worker use the slot of a chunk again."""
        if self._slots and slot is not None:
            self._slots.release(slot)

    def _error_for_death(self) -> BetonError:
        """Return an error that says how the process ended, and at which sample and field."""
        how = processes.how_it_ended(self.process)
        field_number = self._progress.field
        if field_number == NOT_STARTED:
            return BetonError(
                f"{self._encoder.path}: a writer process {how} before its first sample. "
                'Where processes are spawned, a script must do its writing under `if __name__ == "__main__":`.'
            )
        field_name = None if field_number == NO_FIELD else list(self._encoder.fields)[field_number]
        problem = f"the writer process {how} here. Check that sample; if memory ran out, lower num_workers."
        return SampleError(self._encoder.path, self._progress.sample, field_name, problem)

    def stop(self) -> None:
        processes.stop(self.process, self.connection)
