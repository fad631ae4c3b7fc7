"""Cut a source into tasks. How it is cut never changes the file."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .._text import describe
from ..errors import SampleError
from .encoder import PARCEL_BYTES, Encoder, Task


class TaskSizer:
    """Aims at about one parcel a task, so that large samples spread over the workers too."""

    def __init__(self, most: int) -> None:
        self._most, self.size = most, 1

    def observe(self, samples: int, stored_bytes: int) -> None:
        self.size = max(min(self._most, 4 * self.size, PARCEL_BYTES * samples // max(stored_bytes, 1)), 1)


def indexed_tasks(indices: Sequence[int] | Any, sizer: TaskSizer, start: int = 0) -> Iterator[Task]:
    """`start` is the position of the first in the whole dataset."""
    first = 0
    while first < len(indices):
        task = Task(start + first, [int(index) for index in indices[first : first + sizer.size]])
        first += len(task.items)
        yield task


def streamed_tasks(samples: Iterable[Any], encoder: Encoder, sizer: TaskSizer) -> Iterator[Task]:
    stream = iter(samples)
    items: list[bytes] = []
    size = 0
    for position in itertools.count():
        try:
            sample = next(stream)
        except StopIteration:
            break
        except Exception as error:
            raise SampleError(encoder.path, position, None, f"the iterable raised {describe(error)}.") from error
        items.append(encoder.freeze(sample, position))
        size += len(items[-1])
        if len(items) >= sizer.size or size >= PARCEL_BYTES:
            yield Task(position + 1 - len(items), items)
            items, size = [], 0
    if items:
        yield Task(position - len(items), items)
