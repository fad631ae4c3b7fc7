"""An epoch is one order of samples, the same on every rank. Of R ranks, each takes every Rth position."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._kernels.keyed import fill_uniform, permute

Numbers = NDArray[np.int64]
IdsAt = Callable[[Numbers], Numbers]  # from positions in the order

WINDOW_BYTES = 1 << 29
_RUNS_IN_WINDOW = 512


def in_turn(ids: Numbers) -> IdsAt:
    return ids.__getitem__


def shuffled(indices: Numbers, key: int) -> IdsAt:
    permute.load()

    def ids_at(positions: Numbers) -> Numbers:
        places = positions.copy()
        permute(key, len(indices), places)
        return indices[places]

    return ids_at


def quasi_random(indices: Numbers, offsets: Numbers, key: int, ranks: int, window_bytes: int) -> IdsAt:
    """A shuffle that gives each rank parts of the file to itself, and has about `window_bytes` of them in use at once.

    The file is cut into runs, the runs are shuffled and dealt to the ranks, and each sample then comes a random while
    after its run's turn. Many short runs mix a file that is sorted by class far better than a few pages would.
    """
    count, by_offset = len(indices), np.argsort(offsets, kind="stable")
    runs = offsets[by_offset] // max(window_bytes // _RUNS_IN_WINDOW, 1)
    turns = np.cumsum(np.diff(runs, prepend=runs[:1]) != 0)
    if count:
        permute(key, int(turns[-1]) + 1, turns)
    by_turn = np.argsort(turns, kind="stable")
    slots, delays = by_offset[by_turn], np.empty((count, 1))
    fill_uniform(key, slots, delays)
    times = turns[by_turn] + _RUNS_IN_WINDOW * delays[:, 0]

    order, first = np.empty(count, np.int64), 0
    for rank in range(ranks):
        own = slice(first, first := first + len(order[rank::ranks]))
        order[rank::ranks] = indices[slots[own][np.argsort(times[own], kind="stable")]]
    return in_turn(order)


@dataclass(frozen=True)
class Schedule:
    """One rank's batches. Ranks take equal numbers of samples, so the order's first few may come again at its end."""

    ids_at: IdsAt
    length: int  # of the order
    batch_size: int
    drop_last: bool
    rank: int = 0
    ranks: int = 1

    @property
    def samples(self) -> int:
        share = -(-self.length // self.ranks)
        return share - share % self.batch_size if self.drop_last else share

    @property
    def batches(self) -> int:
        return -(-self.samples // self.batch_size)

    def batch(self, number: int) -> tuple[Numbers, Numbers]:
        """Its ids, and their positions."""
        return self.between(number * self.batch_size, min((number + 1) * self.batch_size, self.samples))

    def between(self, first: int, stop: int) -> tuple[Numbers, Numbers]:
        positions = np.arange(first, stop, dtype=np.int64) * self.ranks + self.rank
        return self.ids_at(positions % max(self.length, 1)), positions
