"""Reuse the memory of batches, since fresh memory would cost a page fault every 4 KiB.

A batch belongs to the caller, so its buffer is reused only once no array or tensor refers to it.
"""

from __future__ import annotations

import math
from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

_ALIGNMENT = 64
_RECENT_REQUESTS = 64
_MOST_EXCESS = 1.25  # A buffer is kept while it is at most so many times as large as the largest recent request.


class _Buffer(NamedTuple):
    """A block of memory, and the first address in it that is a multiple of `_ALIGNMENT`."""

    memory: NDArray[np.uint8]
    address: int


class BufferPool:
    """The spare buffers of one pipeline step, of which it keeps at most `most_spare`.

    A buffer serves any request that fits into it. So where batches vary in size, the buffers grow to the largest, and
    their number does not depend on how many sizes there are. Those that no recent request has needed are dropped.

    Any thread may use the pool. It takes no lock, since buffers come back from finalisers, which may run on a thread
    that would be holding that lock.
    """

    def __init__(self, most_spare: int) -> None:
        self._spare: deque[_Buffer] = deque(maxlen=most_spare)
        self._recent_sizes: deque[int] = deque(maxlen=_RECENT_REQUESTS)

    def take(self, shape: tuple[int, ...], dtype: DTypeLike, capacity: int) -> NDArray[Any]:
        """Return an uninitialised, contiguous array. Its buffer returns to the pool when its last view is dropped.

        The buffer is large enough for a first axis of length `capacity`, so that a short last batch and the full
        batches can share their buffers.
        """
        element = np.dtype(dtype)
        sample_bytes = math.prod(shape[1:]) * element.itemsize
        size = max(capacity, shape[0]) * sample_bytes + _ALIGNMENT
        self._recent_sizes.append(size)
        return np.asarray(_Lease(self._find_buffer(size), self._spare, shape, element))

    def _find_buffer(self, size: int) -> _Buffer:
        new_size = size
        try:
            while True:
                buffer = self._spare.pop()
                if len(buffer.memory) == size:
                    return buffer
                # Only a replacement is given room for more, since a caller that keeps its batches would keep that too.
                new_size = max(size, *self._recent_sizes)
                if size < len(buffer.memory) <= _MOST_EXCESS * new_size:
                    return buffer
        except IndexError:
            memory = np.empty(new_size, np.uint8)
            start = memory.ctypes.data
            padding = (-start) % _ALIGNMENT
            return _Buffer(memory, start + padding)


class _Lease:
    """A buffer that is in use. When the lease is finalised, the buffer goes back to `spare`.

    The lease is the `base` of the array that NumPy makes from it, so each view or tensor of that array keeps it alive.
    """

    def __init__(self, buffer: _Buffer, spare: deque[_Buffer], shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._buffer = buffer
        self._memory = buffer.memory  # The tests tell by this whether a buffer has been reused.
        self._spare = spare
        is_read_only = False
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": dtype.str,
            "data": (buffer.address, is_read_only),
        }
        if dtype.names:
            self.__array_interface__["descr"] = dtype.descr

    def __del__(self) -> None:
        self._spare.append(self._buffer)
