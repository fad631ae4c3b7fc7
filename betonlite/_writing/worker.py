"""What a worker process of `pool` runs. Its main thread encodes, a second receives tasks, and a third sends chunks."""

from __future__ import annotations

import os
import pickle
import queue
import threading
from typing import Any

from ..errors import SampleError
from .encoder import Encoder, Progress, Task
from .payloads import ChunkHeader, send_payload
from .processes import Failure, become_worker, use_one_torch_thread
from .slots import PayloadSlots

_Reply = tuple[ChunkHeader, bytes | memoryview] | Failure


def serve(connection: Any, inherited_encoder: Encoder | None, progress: Progress, slots: PayloadSlots | None) -> None:
    """Answer each task that comes over `connection` with its chunks, until the parent ends this process.

    A process that did not inherit its encoder by a fork first receives it, pickled. An exception is answered with one
    `Failure`, and ends the process.
    """
    become_worker(is_forked=inherited_encoder is not None)
    replies: queue.Queue[_Reply] = queue.Queue(maxsize=1)
    sender = threading.Thread(target=_send_replies, args=(connection, replies), daemon=True)
    sender.start()
    try:
        encoder: Encoder = inherited_encoder or pickle.loads(connection.recv_bytes())
        use_one_torch_thread()
        tasks: queue.SimpleQueue[Task] = queue.SimpleQueue()
        threading.Thread(target=_receive_tasks, args=(connection, tasks), daemon=True).start()
        while True:
            for chunk in encoder.encode_task(tasks.get(), progress, slots.find_room if slots else None):
                slot = slots.claim(chunk.payload) if slots else None
                replies.put((ChunkHeader.of(chunk, slot), chunk.payload))
    except Exception as error:
        replies.put(Failure.of(error, sendable=(SampleError,)))
        sender.join()


def _send_replies(connection: Any, replies: queue.Queue[_Reply]) -> None:
    """Send each chunk, with its payload apart. End the process after a Failure, or if the parent has gone.

    A pipe holds far less than a chunk, so sending on the main thread would keep that thread from encoding.
    """
    try:
        while not isinstance(reply := replies.get(), Failure):
            header, payload = reply
            connection.send(header)
            if header.slot is None:
                send_payload(connection, payload)
        connection.send(reply)
    finally:
        os._exit(1)


def _receive_tasks(connection: Any, tasks: queue.SimpleQueue[Task]) -> None:
    """Queue each task as it comes, so that the parent never blocks on a busy worker. End the process with the pipe."""
    try:
        while True:
            tasks.put(connection.recv())
    finally:
        os._exit(1)
