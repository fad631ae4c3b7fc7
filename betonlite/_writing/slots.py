"""Memory that a forked worker shares with the parent, so that a payload goes to the file from where it was packed."""

from __future__ import annotations

import mmap

_SLOTS = 4  # A worker is seldom more chunks ahead of the parent than this.
_SLOT_BYTES = 1 << 23  # Only the pages that have been written to take any memory.


class PayloadSlots:
    """A few buffers, each for the payload of one chunk at a time. Make them before the fork.

    The worker fills a free slot, claims it, and sends its number. The parent releases it once the payload is in the
    file. Neither waits for the other: a payload that finds no free slot, or outgrows one, goes through the pipe.
    """

    def __init__(self) -> None:
        self._slots = [memoryview(mmap.mmap(-1, _SLOT_BYTES)) for _ in range(_SLOTS)]
        self._is_claimed = mmap.mmap(-1, _SLOTS)  # It has a byte for each slot.

    def find_room(self) -> memoryview | None:
        """Return the first free slot, which is the likeliest to have its pages already, or None."""
        return next((slot for number, slot in enumerate(self._slots) if not self._is_claimed[number]), None)

    def claim(self, payload: bytes | memoryview) -> int | None:
        """Keep the slot that holds `payload` from being used again, and return its number. Return None if none does."""
        for number, slot in enumerate(self._slots):
            if isinstance(payload, memoryview) and payload.obj is slot.obj:
                self._is_claimed[number] = True
                return number
        return None

    def payload(self, number: int, size: int) -> memoryview:
        """Return the first `size` bytes of a claimed slot. They hold until it is released."""
        return self._slots[number][:size]

    def release(self, number: int) -> None:
        self._is_claimed[number] = False
