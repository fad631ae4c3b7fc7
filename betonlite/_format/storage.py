"""A file's bytes: mapped where that is possible, and read where it is not."""

from __future__ import annotations

import abc
import contextlib
import functools
import mmap
import os
import threading
import weakref
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._kernels.paging import advise, map_without_descriptor
from ..errors import FormatError

Numbers = NDArray[np.int64]


class Fetched(NamedTuple):
    """Some ranges of a file, in memory for as long as `owner` is kept."""

    addresses: Numbers
    owner: Any


class Storage(abc.ABC):
    """Safe to share between threads. The ranges that it is given must lie within the file."""

    whole: NDArray[np.uint8] | None = None  # if it is one mapping

    @functools.cached_property
    def address(self) -> int:
        """Of `whole`, or 0."""
        return 0 if self.whole is None else int(self.whole.ctypes.data)

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def read(self, starts: Numbers, sizes: Numbers, memory: NDArray[np.uint8], places: Numbers) -> None:
        """Copy each range to its place in `memory`, with one request, and without touching any mapping."""

    def __getitem__(self, part: slice) -> NDArray[np.uint8]:
        """Read-only bytes."""
        if self.whole is not None:
            return self.whole[part]
        start, stop, _ = part.indices(len(self))
        return self.packed(np.array([start]), np.array([max(stop - start, 0)]))[0]

    def packed(self, starts: Numbers, sizes: Numbers) -> tuple[NDArray[np.uint8], Numbers]:
        """A read-only copy of the ranges, end to end, and where each starts in it."""
        memory, places = np.empty(int(sizes.sum()), np.uint8), np.cumsum(sizes) - sizes
        self.read(starts, sizes, memory, places)
        memory.flags.writeable = False
        return memory, places

    def fetch(self, starts: Numbers, sizes: Numbers) -> Fetched:
        memory, places = (self.whole, starts) if self.whole is not None else self.packed(starts, sizes)
        return Fetched(memory.ctypes.data + places, memory)

    def expect(self, starts: Numbers, sizes: Numbers) -> None:
        """Have the system start reading ranges that will be fetched soon."""
        if self.whole is not None:
            advise(self.whole.ctypes.data + starts, sizes)


class FileStorage(Storage):
    """With `is_one_of_many` it holds no descriptor, since a process may have only about a thousand."""

    def __init__(self, path: str, is_one_of_many: bool = False) -> None:
        self._path, self._absolute_path, self._seeking = path, os.path.abspath(path), threading.Lock()
        self._file: IO[bytes] | None = None
        with open(path, "rb") as file:
            self._status = os.fstat(file.fileno())
            # A filesystem may refuse, address space may run out, and an empty file cannot be mapped.
            with contextlib.suppress(OSError, ValueError):
                if is_one_of_many and os.name == "posix":
                    self.whole = map_without_descriptor(file.fileno(), len(self))
                else:
                    self.whole = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
            if not is_one_of_many:
                self._file = open(os.dup(file.fileno()), "rb", buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self._status.st_size

    def read(self, starts: Numbers, sizes: Numbers, memory: NDArray[np.uint8], places: Numbers) -> None:
        with self._opened() as file:
            for start, size, place in zip(starts.tolist(), sizes.tolist(), places.tolist(), strict=True):
                room = memory.data[place : place + size]
                while len(room):
                    if not (count := self._read_some(file, room, start)):
                        raise FormatError(f"{self._path}: the file was cut short while it was open. Restore it.")
                    room, start = room[count:], start + count

    def _read_some(self, file: Any, room: memoryview, start: int) -> int:
        if hasattr(os, "preadv"):
            return int(os.preadv(file.fileno(), [room], start))
        with self._seeking:
            file.seek(start)
            return int(file.readinto(room))

    @contextlib.contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        if self._file is not None:
            yield self._file
            return
        with open(self._absolute_path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            if (status.st_size, status.st_mtime_ns) != (len(self), self._status.st_mtime_ns):
                raise FormatError(f"{self._path}: the file was replaced after it was opened. Open it again.")
            yield file


class JoinedStorage(Storage):
    """Several files, as if end to end. No range spans two."""

    def __init__(self, parts: list[Storage]) -> None:
        self._parts = parts
        self.starts: Numbers = np.cumsum([0, *map(len, parts)], dtype=np.int64)
        mappings = [part.whole.ctypes.data for part in parts if part.whole is not None]
        self._shifts = np.array(mappings) - self.starts[:-1] if len(mappings) == len(parts) else None

    def __len__(self) -> int:
        return int(self.starts[-1])

    def _numbers(self, starts: Numbers) -> NDArray[np.intp]:
        return np.searchsorted(self.starts[1:-1], starts, "right")

    def read(self, starts: Numbers, sizes: Numbers, memory: NDArray[np.uint8], places: Numbers) -> None:
        numbers = self._numbers(starts)
        for number in np.unique(numbers).tolist():
            own = numbers == number
            self._parts[number].read(starts[own] - self.starts[number], sizes[own], memory, places[own])

    def fetch(self, starts: Numbers, sizes: Numbers) -> Fetched:
        if self._shifts is None:
            return super().fetch(starts, sizes)
        return Fetched(starts + self._shifts[self._numbers(starts)], self)

    def expect(self, starts: Numbers, sizes: Numbers) -> None:
        if self._shifts is not None:
            advise(self.fetch(starts, sizes).addresses, sizes)
