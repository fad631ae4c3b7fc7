"""The report on where an epoch's time went."""

from __future__ import annotations

from dataclasses import dataclass

READING = "reading"  # This is the name under which reading a batch's bytes is timed.
FETCHING = "fetching"  # This takes its place for a dataset in an object store.
_DECODING = "decoding"
_NEGLIGIBLE_WAITING_SHARE = 0.05


@dataclass(frozen=True)
class Stats:
    """Where the time of one epoch has gone so far, as `Loader.stats()` returns it.

    It is a snapshot, and does not change as the epoch goes on. `print(stats)` gives a short report, with advice.

    Attributes:
        samples: The number of samples that the training loop has received.
        seconds: The time from the start of the epoch to its latest batch.
        waiting_seconds: The part of `seconds` that the training loop spent waiting in `next()`.
        stage_seconds: The time of each step, with the slowest first. A key is `"field: stage"`, `"verifying"`,
            `"reading"`, or in an object store `"fetching"`. The times are summed over the threads, so they may add up
            to more than `seconds`.
        blocked_seconds: The part of `stage_seconds` in which a thread had no core, because it was waiting for a disk
            or for its turn.
        disk_bytes: The bytes that the whole process has read from storage in this epoch, or 0 where the system does
            not tell.
        gpu_cache_hit_rate: The share of the images, from 0 to 1, that the GPU's cache held. It is None for a loader
            without such a cache.
    """

    samples: int
    seconds: float
    waiting_seconds: float
    stage_seconds: dict[str, float]
    blocked_seconds: float
    disk_bytes: int
    gpu_cache_hit_rate: float | None = None

    @property
    def images_per_second(self) -> float:
        """The rate at which the training loop has received samples. It is 0 before the first batch."""
        return self.samples / self.seconds if self.seconds else 0.0

    @property
    def waiting_share(self) -> float:
        """The share of its time, from 0 to 1, that the training loop spent waiting in `next()`."""
        return self.waiting_seconds / self.seconds if self.seconds else 0.0

    @property
    def advice(self) -> str:
        """A few sentences on what limits the loader, which is the disk, decoding or a stage, and what to change."""
        if not self.samples:
            return "No batch has been taken yet."
        if self.waiting_share < _NEGLIGIBLE_WAITING_SHARE:
            return "The loader keeps up with the training loop."
        slowest = next(iter(self.stage_seconds), "")
        if slowest == FETCHING:
            return (
                "Bound by the object store. Use OrderOption.QUASI_RANDOM or RANK_LOCAL, give a cache_dir that has room "
                "for the data, or convert with a lower --max-resolution."
            )
        busy_seconds = sum(self.stage_seconds.values())
        # A mapped file is read by page faults within any stage, so there the disk shows as time without a core.
        is_blocked_by_disk = self.disk_bytes != 0 and self.blocked_seconds > busy_seconds / 3
        if slowest == READING or is_blocked_by_disk:
            return (
                "Bound by disk. Use OrderOption.QUASI_RANDOM with os_cache=False, move the file to faster storage, "
                "or convert it with a lower --max-resolution."
            )
        if slowest.endswith(_DECODING) and self.gpu_cache_hit_rate is not None:
            to_raise = "gpu_cache_bytes or batch_size" if 0 < self.gpu_cache_hit_rate < 1 else "batch_size"
            return f"Bound by decoding. Raise {to_raise}, or convert with a lower --max-resolution."
        if slowest.endswith(_DECODING):
            return (
                "Bound by decoding. Give it more cores, or convert with a lower --max-resolution or --write-mode raw. "
                "A file that FFCV wrote gains from `betonlite convert`."
            )
        return f"Bound by {slowest}. Give it more cores, or move that stage after ToDevice."

    def __str__(self) -> str:
        busy_seconds = sum(self.stage_seconds.values()) or 1
        lines = [f"{self.images_per_second:,.0f} images/s. The loop waited {self.waiting_share:.0%} of the time."]
        for name, seconds in self.stage_seconds.items():
            if seconds >= busy_seconds / 100:
                lines.append(f"{seconds / busy_seconds:6.0%}  {name}")
        if self.gpu_cache_hit_rate is not None:
            lines.append(f"The GPU cache's hit rate is {self.gpu_cache_hit_rate:.0%}.")
        return "\n".join([*lines, self.advice])


def decoding_label(output: str) -> str:
    """Return the name under which the decoding of an output is timed. `Stats.advice` recognises it."""
    return f"{output}: {_DECODING}"
