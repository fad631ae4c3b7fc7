"""Which samples make each batch of an epoch, on one rank."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._kernels.base.keyed import fill_uniform
from .._pipeline.stage import BatchShape
from .orders import IdsAt, Numbers
from .schedules import Leg
from .shapes import BatchShapes


class Samples(NamedTuple):
    """Some samples of an epoch, as two int64 arrays of one length, which belong to the caller.

    Attributes:
        ids: Their numbers in the dataset.
        positions: Their positions in the epoch's order, which key their random draws.
    """

    ids: Numbers
    positions: Numbers


@dataclass(frozen=True)
class BatchPlan:
    """One rank's batches for one epoch, or for the rest of it. Nothing else works out where a batch begins or ends.

    An epoch is one order of samples, the same on every rank. Of R ranks, each takes every Rth position. What a rank
    takes is its share, and the samples of a share are counted from 0 too.

    A plan is frozen, and its methods are pure functions, so any thread may ask for any batch, in any order and again.
    It lasts as long as an iterator, and holds what `ids_at` does: nothing for a plain shuffle, else 8 bytes a sample.

    Attributes:
        ids_at: Returns the ids of the samples at some positions of the order.
        length: The number of positions in the order.
        start: The first position that has not been taken, when an epoch is resumed.
        has_equal_shares: Whether all ranks take equally many, for which the order's first few samples may come again.
        draw_offset: This is added to the positions that key a batch's random draws.
        order_digest: A checksum of the whole order, if it is not a function of the seed and the epoch alone.
        shapes: The sizes among which each batch gets one, if the loader chooses. `shape_key` fixes those draws.
        legs: What a state must hold to form the same batches again. Plain slices of the order need nothing.
    """

    ids_at: IdsAt
    length: int
    batch_size: int
    drop_last: bool
    rank: int = 0
    ranks: int = 1
    start: int = 0
    has_equal_shares: bool = True
    draw_offset: int = 0
    order_digest: int | None = None
    shapes: BatchShapes | None = None
    shape_key: int = 0
    legs: tuple[Leg, ...] = ()

    # These are not cached. Before Python 3.12, `cached_property` takes a lock, which Ctrl-C or a fork can leave held.
    @property
    def share_size(self) -> int:
        """How many samples fall to this rank, with those that `drop_last` leaves out."""
        # The first rank has the longest share, and with equal shares the others match it.
        first = self.start if self.has_equal_shares else self.start + self.rank
        return len(range(first, self.length, self.ranks))

    @property
    def sample_count(self) -> int:
        """How many samples this rank's batches hold."""
        share_size = self.share_size
        return share_size - share_size % self.batch_size if self.drop_last else share_size

    @property
    def batch_count(self) -> int:
        return len(range(0, self.sample_count, self.batch_size))

    @property
    def first_step(self) -> int:
        """Which step of the epoch the first batch is."""
        return self.start // (self.batch_size * self.ranks)

    def bounds(self, number: int) -> tuple[int, int]:
        """Return the first sample of the share that batch `number` holds, and the one after its last."""
        first = number * self.batch_size
        return first, min(first + self.batch_size, self.sample_count)

    def count_batches_within(self, firsts: Numbers, stops: Numbers) -> Numbers:
        """Return, for each of some ranges of the share, how many batches hold a sample of it."""
        stops = np.minimum(stops, self.sample_count)
        first_batches = firsts // self.batch_size
        last_batches = (stops - 1) // self.batch_size
        return np.where(firsts < stops, last_batches - first_batches + 1, 0)

    def batch_numbers(self, first: int, stop: int) -> Numbers:
        """Return the batch of each sample in a range of the share. One that `drop_last` leaves out gets the last."""
        return np.minimum(np.arange(first, stop) // self.batch_size, self.batch_count - 1)

    def batch(self, number: int) -> Samples:
        samples = self.between(*self.bounds(number))
        return Samples(samples.ids, samples.positions + self.draw_offset) if self.draw_offset else samples

    def shape(self, number: int) -> BatchShape | None:
        """Return the shape of a batch's images, if the loader chooses it. All ranks have the same draw in a step."""
        if self.shapes is None:
            return None
        draws = np.empty((1, 1))
        fill_uniform(self.shape_key, np.array([self.first_step + number], np.int64), draws)
        return self.shapes.choose(self._group(number), draws[0, 0])

    def between(self, first: int, stop: int) -> Samples:
        """Return the samples of the share from `first` up to `stop`."""
        own_start = self.start + self.rank
        stop_position = own_start + self.ranks * stop
        positions = np.arange(own_start + self.ranks * first, stop_position, self.ranks, dtype=np.int64)
        # A position past the order's end takes a sample from its start again.
        in_order = positions if stop_position <= self.length else positions % max(self.length, 1)
        return Samples(self.ids_at(in_order), positions)

    def position_after(self, batches: int) -> int:
        """Return the first position that no rank has taken, once each has taken so many batches."""
        return self.start + batches * self.batch_size * self.ranks

    def is_over_after(self, batches: int) -> bool:
        """Whether no rank has a sample left, once each has taken so many batches."""
        return self.position_after(batches) >= self.length

    def after(self, batches: int) -> BatchPlan:
        """Return the plan of the batches that follow so many."""
        return replace(self, start=self.position_after(batches))

    def _group(self, number: int) -> int:
        return 0


@dataclass(frozen=True, kw_only=True)
class ListedBatchPlan(BatchPlan):
    """A plan that lists its batches, which may have any lengths. It serves buckets and batch samplers.

    Its share is the samples of its batches, one batch after another, and takes 8 bytes for each. The samples that have
    been taken are no first part of the order, so `start` and `position_after` count steps. `batch_size` is the length
    of the longest batch.

    Attributes:
        positions: The position in the order of each sample of the share.
        firsts: Where each batch starts in the share, and at the end the share's size.
        groups: The group of `shapes` that each batch draws from.
        last_stop: The step before which every rank has ended.
    """

    positions: Numbers
    firsts: Numbers
    groups: Numbers
    last_stop: int

    @property
    def share_size(self) -> int:
        return len(self.positions)

    @property
    def sample_count(self) -> int:
        return len(self.positions)

    @property
    def batch_count(self) -> int:
        return len(self.groups)

    @property
    def first_step(self) -> int:
        return self.start

    def bounds(self, number: int) -> tuple[int, int]:
        return int(self.firsts[number]), int(self.firsts[number + 1])

    def count_batches_within(self, firsts: Numbers, stops: Numbers) -> Numbers:
        counts = self.firsts.searchsorted(stops - 1, "right") - self.firsts.searchsorted(firsts, "right") + 1
        return np.where(firsts < stops, counts, 0)

    def batch_numbers(self, first: int, stop: int) -> Numbers:
        return self.firsts.searchsorted(np.arange(first, stop), "right") - 1

    def between(self, first: int, stop: int) -> Samples:
        positions = self.positions[first:stop].copy()
        return Samples(self.ids_at(positions % max(self.length, 1)), positions)

    def position_after(self, batches: int) -> int:
        return self.start + batches

    def is_over_after(self, batches: int) -> bool:
        return self.start + batches >= self.last_stop

    def after(self, batches: int) -> ListedBatchPlan:
        taken = min(batches, self.batch_count)  # With unequal shares, this rank may have ended before the others.
        return replace(
            self,
            start=self.start + batches,
            positions=self.positions[self.firsts[taken] :],
            firsts=self.firsts[taken:] - self.firsts[taken],
            groups=self.groups[taken:],
        )

    def _group(self, number: int) -> int:
        return int(self.groups[number])
