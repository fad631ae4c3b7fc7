"""Cut a source into tasks for the workers. How it is cut never changes the file."""

from __future__ import annotations

import itertools
import os
import pickle
import time
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._dataset.advice import convert_command
from .._kernels.base.keyed import key_of, permute
from .._util import checks
from .._util.text import describe
from ..errors import SampleError
from ..fields._image_source import NamedFile
from .encoder import CHUNK_BYTES, Encoder, Task
from .pickling import pickle_sample

Order: TypeAlias = range | NDArray[np.int64]  # The dataset's index for each position.

_MAX_GROWTH = 4  # The size of a task grows by at most this factor at a time.
# Unless the user sets a limit, the limit on a task's samples lies between these two.
_SLOW_TASK_SIZE = 100
_QUICK_TASK_SIZE = 1000
_SECONDS_BETWEEN_TASKS = 0.01


class TaskSizer:
    """Chooses how many samples go into the next task.

    It aims at about one chunk for each task, so that large samples are spread over the workers too. Tasks start with
    one sample, and grow as finished chunks show how large the samples are.

    Args:
        max_size: The most samples in a task. With None that is 100, or more if samples are finished so fast that
            passing tasks and chunks about would be much of the work.

    Attributes:
        size: The number of samples for the next task.
    """

    def __init__(self, max_size: int | None = None) -> None:
        self._max_size = None if max_size is None else checks.integer("chunksize", max_size, 1)
        self._started = time.monotonic()
        self._samples_done = 0
        self.size = 1

    def observe(self, samples: int, stored_bytes: int) -> None:
        """Adjust `size`, given that a chunk of so many samples took so many bytes."""
        self._samples_done += samples
        samples_per_chunk = (CHUNK_BYTES * samples) // max(stored_bytes, 1)
        size = min(samples_per_chunk, _MAX_GROWTH * self.size, self._max_size or self._size_for_pace())
        self.size = max(size, 1)

    def _size_for_pace(self) -> int:
        """Return the size at which the workers together finish a task about every _SECONDS_BETWEEN_TASKS."""
        seconds = max(time.monotonic() - self._started, _SECONDS_BETWEEN_TASKS)
        size = int(self._samples_done * _SECONDS_BETWEEN_TASKS / seconds)
        return min(max(size, _SLOW_TASK_SIZE), _QUICK_TASK_SIZE)


def order_of(dataset: Any, indices: Iterable[int] | None, *, shuffle: bool, seed: int) -> Order:
    """Check a map-style dataset and the user's `indices`, and return the dataset's index for each position."""
    if isinstance(dataset, str | os.PathLike):
        command = convert_command(os.fspath(dataset))
        raise TypeError(f"dataset must hold samples, not be a path. For a folder of images, run `{command}`.")
    has_length = hasattr(dataset, "__len__")
    if _is_stream(dataset) or not hasattr(dataset, "__getitem__") or (indices is None and not has_length):
        raise TypeError(f"{type(dataset).__name__} needs __getitem__ and __len__. For a stream, use from_iterable.")

    if indices is None:
        count = len(dataset)
        return _permutation(count, seed) if shuffle else range(count)
    order = checks.sample_ids(indices, len(dataset) if has_length else None)
    return order[_permutation(len(order), seed)] if shuffle else order


def is_indexed(dataset: Any) -> bool:
    """Return whether this is a map-style dataset with a length."""
    return hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__") and not _is_stream(dataset)


def _is_stream(dataset: Any) -> bool:
    # torch's IterableDataset inherits a `__getitem__` that only raises. It is known by name, to avoid importing torch.
    return any(base.__name__ == "IterableDataset" for base in type(dataset).__mro__)


def _permutation(count: int, seed: int) -> NDArray[np.int64]:
    numbers = np.arange(count, dtype=np.int64)
    permute(key_of(seed, "shuffle_indices"), count, numbers)
    return numbers


def indexed_tasks(indices: Order, sizer: TaskSizer, start: int = 0) -> Iterator[Task]:
    """Yield tasks that cover `indices` in order. `start` is the position of the first, which is not 0 in a later shard.

    Each task takes the size that `sizer` has when the task is asked for.
    """
    done = 0
    while done < len(indices):
        part = indices[done : done + sizer.size]
        items = part if isinstance(part, range) else [int(index) for index in part]
        yield Task(start + done, items)
        done += len(items)


def streamed_tasks(samples: Iterable[Any], encoder: Encoder, sizer: TaskSizer) -> Iterator[Task]:
    """Read a stream as tasks are asked for, and yield tasks that carry the samples themselves."""
    stream = iter(samples)
    first_position = 0
    items: list[bytes] = []
    task_bytes = 0
    for position in itertools.count():
        try:
            sample = next(stream)
        except StopIteration:
            break
        except Exception as error:
            raise SampleError(encoder.path, position, None, f"the iterable raised {describe(error)}.") from error

        # The sample is pickled at once, since the stream may reuse its buffers for the next one.
        try:
            item = pickle_sample(sample, encoder.fields, encoder.path, position)
        except SampleError as error:
            if not encoder.skips_bad_samples:
                raise
            item = pickle.dumps(error)  # The worker raises it again, and skips the sample like any other bad one.
        items.append(item)
        task_bytes += len(item)

        if len(items) >= sizer.size or task_bytes >= CHUNK_BYTES:
            yield Task(first_position, items)
            first_position = position + 1
            items = []
            task_bytes = 0
    if items:
        yield Task(first_position, items)


def listed_tasks(samples: Iterable[tuple[Any, ...]], sizer: TaskSizer) -> Iterator[Task]:
    """Do as `streamed_tasks`, for tuples of our own making, such as the samples that `betonlite convert` lists.

    Those do not change and can always be pickled, so a whole task is pickled at once, which is much faster.
    """
    first_position = 0
    items: list[tuple[Any, ...]] = []
    task_bytes = 0
    for sample in samples:
        items.append(sample)
        for value in sample:
            if isinstance(value, NamedFile):
                task_bytes += value.held_bytes()
            elif isinstance(value, np.ndarray):
                task_bytes += value.nbytes
        if len(items) >= sizer.size or task_bytes >= CHUNK_BYTES:
            yield Task(first_position, items)
            first_position += len(items)
            items = []
            task_bytes = 0
    if items:
        yield Task(first_position, items)
