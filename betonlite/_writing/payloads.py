"""Pass a chunk from a worker to the parent: first a `ChunkHeader`, and then the payload, unless that lies in a slot.

A connection's own `recv_bytes` would copy a payload three times on arrival, so it is read straight from the socket
instead. On Windows a connection is a pipe of messages and no socket, so there its own methods are used.
"""

from __future__ import annotations

import os
import sys
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from .._format.encoded_chunk import EncodedChunk, EncodingReason
from ..errors import SampleError


class ChunkHeader(NamedTuple):
    """All of an `EncodedChunk` but its payload."""

    table_bytes: bytes  # Pickling the sample table's dtype would take longer than encoding ten small samples.
    skipped: dict[int, SampleError]
    encoding_reasons: dict[EncodingReason, int]
    payload_size: int
    slot: int | None  # the number of the slot that holds the payload

    @classmethod
    def of(cls, chunk: EncodedChunk, slot: int | None) -> ChunkHeader:
        return cls(chunk.sample_table.tobytes(), chunk.skipped, dict(chunk.encoding_reasons), len(chunk.payload), slot)

    def to_chunk(self, entry_type: np.dtype[Any], payload: memoryview) -> EncodedChunk:
        """Put the chunk together again. Its sample table is read-only."""
        sample_table = np.frombuffer(self.table_bytes, entry_type)
        return EncodedChunk(sample_table, payload, self.skipped, Counter(self.encoding_reasons))


def send_payload(connection: Any, payload: bytes | memoryview) -> None:
    """Send all of `payload`. The receiver must know its size already."""
    if sys.platform == "win32":
        connection.send_bytes(payload)
        return
    unsent = memoryview(payload)
    while len(unsent):
        count = os.write(connection.fileno(), unsent)
        unsent = unsent[count:]


def receive_payload(connection: Any, size: int) -> memoryview:
    """Return the next `size` bytes in new memory. Raise EOFError if the sender goes away first."""
    if sys.platform == "win32":
        return memoryview(connection.recv_bytes())
    payload = np.empty(size, np.uint8).data
    unfilled = payload
    while len(unfilled):
        count = os.readv(connection.fileno(), [unfilled])
        if count == 0:
            raise EOFError
        unfilled = unfilled[count:]
    return payload
