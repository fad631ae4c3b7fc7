"""Pass a parcel's bytes from a worker to the parent. multiprocessing's own way copies them three times on arrival."""

from __future__ import annotations

import os
import sys
from typing import Any

import numpy as np


def send_payload(connection: Any, payload: bytes | memoryview) -> None:
    if sys.platform == "win32":  # where it is a pipe of messages, and no socket
        connection.send_bytes(payload)
        return
    rest = memoryview(payload)
    while len(rest):
        rest = rest[os.write(connection.fileno(), rest) :]


def receive_payload(connection: Any, size: int) -> memoryview:
    if sys.platform == "win32":
        return memoryview(connection.recv_bytes())
    rest = payload = np.empty(size, np.uint8).data
    while len(rest):
        if not (count := os.readv(connection.fileno(), [rest])):
            raise EOFError
        rest = rest[count:]
    return payload
