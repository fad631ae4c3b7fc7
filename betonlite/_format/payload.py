"""Collect the data of a chunk's samples, end to end."""

from __future__ import annotations


class Payload:
    """A run of bytes that grows. It is kept in `room` for as long as it fits there, and otherwise in memory of its own.

    Attributes:
        size: The number of bytes so far.
    """

    def __init__(self, room: memoryview | None = None) -> None:
        self._room = room
        self._pieces: list[bytes | memoryview] = []
        self.size = 0

    def append(self, data: bytes) -> None:
        start = self.size
        self.size = stop = start + len(data)
        if self._room is None:
            self._pieces.append(data)
        elif stop <= len(self._room):
            self._room[start:stop] = data
        else:
            self._pieces = [self._room[:start], data]
            self._room = None

    def whole(self) -> bytes | memoryview:
        """Return all the bytes: as a view of the start of `room` if they are there, and otherwise as `bytes`."""
        if self._room is not None:
            return self._room[: self.size]
        joined = b"".join(self._pieces)
        self._pieces = [joined]  # This lets go of the pieces, which are as large again.
        return joined
