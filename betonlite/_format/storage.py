"""A file's bytes: mapped where that is possible, and read where it is not."""

from __future__ import annotations

import mmap
import os
import threading
import weakref
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ..errors import FormatError

Numbers = NDArray[np.int64]


class Fetched(NamedTuple):
    """Some ranges of a file, in memory for as long as `memory` is kept."""

    memory: NDArray[np.uint8]
    places: Numbers  # of each range, in `memory`

    @property
    def addresses(self) -> Numbers:
        addresses: Numbers = self.memory.ctypes.data + self.places
        return addresses


class Storage(Protocol):
    """Safe to share between threads. Ranges given to `fetch` must lie within the file."""

    def __len__(self) -> int: ...

    def __getitem__(self, part: slice) -> NDArray[np.uint8]:
        """Read-only bytes."""

    def fetch(self, starts: Numbers, sizes: Numbers) -> Fetched: ...


class Mapped:
    def __init__(self, data: NDArray[np.uint8]) -> None:
        self.whole = data

    def __len__(self) -> int:
        return len(self.whole)

    def __getitem__(self, part: slice) -> NDArray[np.uint8]:
        return self.whole[part]

    def fetch(self, starts: Numbers, sizes: Numbers) -> Fetched:
        return Fetched(self.whole, starts)


class Unmapped:
    def __init__(self, path: str) -> None:
        self._path, self._file = path, open(path, "rb", buffering=0)  # noqa: SIM115 - closed with this object
        self._size, self._seeking = os.fstat(self._file.fileno()).st_size, threading.Lock()
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice) -> NDArray[np.uint8]:
        start, stop, _ = part.indices(self._size)
        data = np.empty(max(stop - start, 0), np.uint8)
        self.read_into(data.data, start)
        data.flags.writeable = False
        return data

    def fetch(self, starts: Numbers, sizes: Numbers) -> Fetched:
        memory, places = np.empty(int(sizes.sum()), np.uint8), np.cumsum(sizes) - sizes
        for start, size, place in zip(starts.tolist(), sizes.tolist(), places.tolist(), strict=True):
            self.read_into(memory.data[place : place + size], start)
        memory.flags.writeable = False
        return Fetched(memory, places)

    def read_into(self, room: Any, start: int) -> None:
        while len(room):
            if hasattr(os, "preadv"):
                count = os.preadv(self._file.fileno(), [room], start)
            else:
                with self._seeking:
                    self._file.seek(start)
                    count = self._file.readinto(room)
            if not count:
                raise FormatError(f"{self._path}: the file was cut short while it was open. Restore it from a copy.")
            room, start = room[count:], start + count


def open_storage(path: str) -> Storage:
    with open(path, "rb") as file:
        try:
            return Mapped(np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8))
        except (OSError, ValueError):  # a filesystem that refuses, too little address space, or an empty file
            return Unmapped(path)
