"""Where an epoch's time goes."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

_Result = TypeVar("_Result")
READING = "reading"
_DECODING = "decoding"


@dataclass(frozen=True)
class Stats:
    """One epoch, so far. Its str() is a short report, with advice."""

    samples: int
    seconds: float
    waiting_seconds: float  # that the training loop spent in next()
    stage_seconds: dict[str, float]  # summed over the threads, as "field: stage", the slowest first
    blocked_seconds: float  # the part of those in which a thread had no core: it waited for a disk, or for its turn
    disk_bytes: int  # that this process read from storage, where the system tells

    @property
    def images_per_second(self) -> float:
        return self.samples / self.seconds if self.seconds else 0.0

    @property
    def waiting_share(self) -> float:
        return self.waiting_seconds / self.seconds if self.seconds else 0.0

    @property
    def advice(self) -> str:
        slowest, busy = next(iter(self.stage_seconds), ""), sum(self.stage_seconds.values())
        if not self.samples:
            return "No batch has been taken yet."
        if self.waiting_share < 0.05:
            return "The loader keeps up with the training loop."
        if slowest == READING or (self.disk_bytes and self.blocked_seconds > busy / 3):
            return (
                "Bound by disk. Use OrderOption.QUASI_RANDOM with os_cache=False, move the file to faster storage, "
                "or convert it with a lower --max-resolution."
            )
        if slowest.endswith(_DECODING):
            return (
                "Bound by decoding. Give it more cores, or convert with a lower --max-resolution or --write-mode raw. "
                "A file that FFCV wrote gains from `betonlite convert`."
            )
        return f"Bound by {slowest}. Give it more cores, or move that stage after ToDevice."

    def __str__(self) -> str:
        busy = sum(self.stage_seconds.values()) or 1
        lines = [f"{self.images_per_second:,.0f} images/s. The loop waited {self.waiting_share:.0%} of the time."]
        lines += [f"{took / busy:6.0%}  {name}" for name, took in self.stage_seconds.items() if took >= busy / 100]
        return "\n".join([*lines, self.advice])


def decoding(output: str) -> str:
    return f"{output}: {_DECODING}"


class Meter:
    def __init__(self) -> None:
        self._started = self._latest = time.perf_counter()
        self._disk_at_start = self._disk = _disk_bytes()
        self._samples, self._waiting = 0, 0.0
        self._totals: dict[tuple[str, int], list[float]] = {}  # seconds in all, and blocked

    def timed(self, name: str, work: Callable[..., _Result], *arguments: Any) -> _Result:
        started, worked = time.perf_counter(), time.thread_time()
        result = work(*arguments)
        took, worked = time.perf_counter() - started, time.thread_time() - worked
        # A row for each thread: a lock would have them queue for the GIL.
        totals = self._totals.setdefault((name, threading.get_ident()), [0.0, 0.0])
        totals[0] += took
        totals[1] += max(took - worked, 0)
        return result

    def delivered(self, samples: int, asked_at: float) -> None:
        self._latest, self._disk = time.perf_counter(), _disk_bytes()
        self._samples, self._waiting = self._samples + samples, self._waiting + self._latest - asked_at

    def stats(self) -> Stats:
        totals, by_stage = self._totals.copy(), defaultdict[str, float](float)
        for (name, _), row in totals.items():
            by_stage[name] += row[0]
        stages, blocked = (
            dict(sorted(by_stage.items(), key=lambda item: -item[1])),
            sum(row[1] for row in totals.values()),
        )
        seconds, disk_bytes = self._latest - self._started, self._disk - self._disk_at_start
        return Stats(self._samples, seconds, self._waiting, stages, blocked, disk_bytes)


def _disk_bytes() -> int:
    try:
        import resource
    except ImportError:
        return 0
    return 512 * resource.getrusage(resource.RUSAGE_SELF).ru_inblock
