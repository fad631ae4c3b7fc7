"""The write workloads without the imports, which take FFCV seconds, and beside the time that the disk itself needs."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Iterator

from .data import Setting
from .isolation import once
from .racing import describe_ratios, is_installed
from .writing import WRITTEN_SAMPLES, write_in_new_process

_ROUNDS = 3
_PIECE_BYTES = 1 << 21


def report(setting: Setting) -> None:
    print(f"write-calls: seconds from the writer's constructor to the finished file, medians of {_ROUNDS}")
    for workload in ("write-pillow", "write-files"):
        once(_seconds_of_call, "betonlite", workload, setting=setting)  # This compiles.
        own, plain, peers = [], [], []
        for _ in range(_ROUNDS):
            own.append(once(_seconds_of_call, "betonlite", workload, setting=setting))
            plain.append(_seconds_of_plain_write(setting.written.stat().st_size, setting))
            if is_installed("FFCV"):
                peers.append(once(_seconds_of_call, "ffcv", workload, setting=setting))
        print(f"  {workload}")
        print(f"    betonlite               {statistics.median(own):.2f}")
        print(f"    a plain write and sync  {statistics.median(plain):.2f} ({min(plain):.2f} to {max(plain):.2f})")
        if peers:
            ratios = describe_ratios([theirs / ours for theirs, ours in zip(peers, own, strict=True)], None)
            print(f"    FFCV, without a sync    {statistics.median(peers):.2f}, {ratios}")


def _seconds_of_call(package: str, workload: str, setting: Setting) -> Iterator[float]:
    _clear_disk(setting)
    yield write_in_new_process(package, workload, WRITTEN_SAMPLES, setting)


def _seconds_of_plain_write(size: int, setting: Setting) -> float:
    _clear_disk(setting)
    piece = os.urandom(_PIECE_BYTES)
    started = time.perf_counter()
    with open(setting.written, "wb", buffering=0) as file:
        for _ in range(0, size, _PIECE_BYTES):
            file.write(piece)
        os.fsync(file.fileno())
    return time.perf_counter() - started


def _clear_disk(setting: Setting) -> None:
    """Leave the disk nothing to do for the write before."""
    setting.written.unlink(missing_ok=True)
    if hasattr(os, "sync"):
        os.sync()
