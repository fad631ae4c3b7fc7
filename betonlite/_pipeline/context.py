"""What a stage is given while it runs on one batch."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._kernels.base.keyed import fill_uniform
from .._runtime.buffers import BufferPool
from .._runtime.executor import Executor
from .._runtime.meter import Meter
from .._runtime.parallel import Work
from .._storage.storage import Storage
from .spec import Spec


@dataclass(slots=True)
class Batch:
    """The samples of one batch, and what all of its pipelines share. One thread owns it at a time.

    Attributes:
        ids: (B,) numbers by which the source finds the samples.
        positions: (B,) positions of the samples in the epoch's order, which key their random draws.
        sample_ids: (B,) numbers by which the user knows the samples, as in error messages.
        executor: The threads that may help with this batch.
        meter: Counts the time of each step.
        data: The storage that has read this batch's bytes ahead. It holds until the loader's thread has finished.
        unfinished: The run of each output that is not complete yet. A branch adds its own.
        shared: Values that one pipeline leaves for another, such as the geometry that a mask follows.
    """

    ids: NDArray[np.int64]
    positions: NDArray[np.int64]
    sample_ids: NDArray[np.int64]
    executor: Executor
    meter: Meter
    data: Storage | None = None
    unfinished: list[Any] = field(default_factory=list)
    shared: dict[Any, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Context:
    """What one stage knows of one batch. It is valid only during the call that it is passed to.

    Attributes:
        source: The `Source` that the pipeline reads.
        spec: Describes this stage's output.
        ids: The same as `batch.ids`.
        key: Fixes this stage's random draws in this epoch.
        pool: Keeps this stage's spare output buffers.
        batch_size: The size of a full batch, which buffers have room for.
        label: The name under which this stage's time is counted.
    """

    source: Any
    spec: Spec
    batch: Batch
    ids: NDArray[np.int64]
    key: int
    pool: BufferPool
    batch_size: int
    label: str

    @property
    def sample_ids(self) -> NDArray[np.int64]:
        """(B,) numbers by which the user knows the samples."""
        return self.batch.sample_ids

    def uniform(self, count: int) -> NDArray[np.float64]:
        """Return (B, count) numbers in [0, 1). The seed, epoch, position, pipeline and stage fix them.

        Asking again gives the same numbers, and asking for more adds columns.
        """
        draws = np.empty((len(self.ids), count))
        fill_uniform(self.key, self.batch.positions, draws)
        return draws

    def buffer(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Return an uninitialised (B, *shape) array. Its memory is reused once nothing refers to it."""
        return self.pool.take((len(self.ids), *shape), dtype, self.batch_size)

    def parallel_for(self, work: Work, size: int) -> None:
        """Run `work` on as many threads as its `size` in bytes is worth, and wait for them."""
        owner = threading.get_ident()
        meter = self.batch.meter

        def timed(counter: NDArray[np.int64]) -> None:
            if threading.get_ident() == owner:  # The owner's whole step is being timed already.
                work(counter)
            else:
                meter.count_blocked(meter.timed, self.label, work, counter)

        self.batch.executor.parallel_for(timed, size, len(self.ids))


class MismatchedContext(Context):
    """The context of a built-in stage after a user's code has changed the batch's length. It has nothing per sample."""

    @property
    def sample_ids(self) -> NoReturn:
        self._refuse()

    def uniform(self, count: int) -> NoReturn:
        self._refuse()

    def buffer(self, shape: tuple[int, ...], dtype: DTypeLike) -> NoReturn:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise ValueError(
            f"{self.source.where}: an earlier stage changed the batch's length, and '{self.label}' needs one item for "
            f"each of its {len(self.ids)} samples. Put the stage that changes the length last."
        )
