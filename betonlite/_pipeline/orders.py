"""An epoch is one order of samples, the same on every rank. Of R ranks, each takes every Rth position."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._kernels.keyed import fill_uniform, permute

Numbers = NDArray[np.int64]
IdsAt = Callable[[Numbers], Numbers]  # from positions in the order

_RUNS_IN_WINDOW, _SHORTEST_RUN = 1024, 1 << 17


def in_turn(ids: Numbers) -> IdsAt:
    return ids.__getitem__


def shuffled(indices: Numbers, key: int) -> IdsAt:
    permute.load()

    def ids_at(positions: Numbers) -> Numbers:
        places = positions.copy()
        permute(key, len(indices), places)
        return indices[places]

    return ids_at


def cut_into_windows(sizes: Numbers, window_bytes: int) -> Numbers:
    """Where to cut samples into parts of about equal size: at most `window_bytes`, unless one sample is huge."""
    ends = np.cumsum(sizes)
    total, slack = int(ends[-1]) if len(ends) else 0, int(sizes.max(initial=0))
    count = -(-total // max(window_bytes - slack, window_bytes // 2, 1))
    inner = np.searchsorted(ends, np.arange(1, count) * (total / max(count, 1)), "right")
    return np.unique([0, *inner, len(sizes)]).astype(np.int64)


def quasi_random(indices: Numbers, offsets: Numbers, sizes: Numbers, key: int, ranks: int, window_bytes: int) -> IdsAt:
    """A shuffle that gives each rank parts of the file to itself, and has `window_bytes` of them in use at a time.

    The file is cut into runs, which are shuffled and dealt to the ranks. Each rank shuffles a window of its runs after
    another. Many short runs mix a file that is sorted by class far better than a few pages would.
    """
    count, by_offset = len(indices), np.argsort(offsets, kind="stable")
    # Each rank needs many runs, however small the file.
    run_bytes = min(max(window_bytes // _RUNS_IN_WINDOW, _SHORTEST_RUN), int(sizes.sum()) // (256 * ranks) + 1)
    runs = offsets[by_offset] // run_bytes
    turns = np.cumsum(np.diff(runs, prepend=runs[:1]) != 0)
    if count:
        permute(key, int(turns[-1]) + 1, turns)
    slots, draws = by_offset[np.argsort(turns, kind="stable")], np.empty((count, 1))
    fill_uniform(key, slots, draws)

    order, first = np.empty(count, np.int64), 0
    for rank in range(ranks):
        own = slice(first, first := first + len(order[rank::ranks]))
        lengths = np.diff(cut_into_windows(sizes[slots[own]], window_bytes))
        times = np.arange(len(lengths)).repeat(lengths) + draws[own, 0]
        order[rank::ranks] = indices[slots[own][np.argsort(times, kind="stable")]]
    return in_turn(order)


@dataclass(frozen=True)
class Schedule:
    """One rank's batches, from position `start` of the order on."""

    ids_at: IdsAt
    length: int  # of the order
    batch_size: int
    drop_last: bool
    rank: int = 0
    ranks: int = 1
    start: int = 0
    pads: bool = True  # whether ranks take equal shares, for which the order's first few samples may come again

    @functools.cached_property
    def share(self) -> int:
        return max(-(-(self.length - self.start - (0 if self.pads else self.rank)) // self.ranks), 0)

    @functools.cached_property
    def samples(self) -> int:
        return self.share - self.share % self.batch_size if self.drop_last else self.share

    @functools.cached_property
    def batches(self) -> int:
        return -(-self.samples // self.batch_size)

    def batch(self, number: int) -> tuple[Numbers, Numbers]:
        """Its ids, and their positions."""
        return self.between(number * self.batch_size, min((number + 1) * self.batch_size, self.samples))

    def between(self, first: int, stop: int) -> tuple[Numbers, Numbers]:
        first, stop = self.start + self.rank + self.ranks * first, self.start + self.rank + self.ranks * stop
        positions = np.arange(first, stop, self.ranks, dtype=np.int64)
        return self.ids_at(positions if stop <= self.length else positions % max(self.length, 1)), positions

    def position_after(self, batches: int) -> int:
        """The first position that no rank has taken, once each has taken so many batches."""
        return self.start + batches * self.batch_size * self.ranks
