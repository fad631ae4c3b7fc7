"""Form batches that are not plain slices of an epoch's order, and deal them to the ranks.

All of it is a pure function of the order, so every rank works out the same schedule for itself.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._kernels.base.keyed import fill_uniform
from .orders import Numbers
from .shapes import Groups

Mask = NDArray[np.bool_]


class Leg(NamedTuple):
    """The settings by which an epoch's batches are formed and dealt, from `first_step` on.

    An epoch has one leg, and another for each resume with other settings. A leg takes what the earlier ones have left.
    """

    first_step: int
    ranks: int
    batch_size: int
    drop_last: bool
    exactly_once: bool

    def has_settings_of(self, other: Leg) -> bool:
        return self._replace(first_step=other.first_step) == other

    def count_to_deal(self, batches: int) -> int:
        """Return how many batches the ranks take in all, if so many have been formed."""
        if self.exactly_once:
            return batches
        return batches - batches % self.ranks if self.drop_last else batches + (-batches) % self.ranks

    def count_steps(self, batches: int, rank: int) -> int:
        return len(range(rank, self.count_to_deal(batches), self.ranks))

    def count_batches(self, samples: Numbers) -> Numbers:
        """Return how many batches each of some buckets makes, given its number of samples."""
        return (samples if self.drop_last else samples + self.batch_size - 1) // self.batch_size

    def count_for_any_buckets(self, samples: int, buckets: int) -> int:
        """Return a number of batches that can be made of so many samples, however those fall into the buckets."""
        most_left_over = buckets * (self.batch_size - 1)
        if self.drop_last:
            return len(range(most_left_over, samples, self.batch_size))
        return min((samples + most_left_over) // self.batch_size, samples)


class Batches(NamedTuple):
    """Batches in the order in which they are due. Each array but `positions` has an entry for each batch.

    Attributes:
        positions: Positions in the epoch's order. Batch n holds `lengths[n]` of them, from `firsts[n]` on.
        groups: The group of sizes that each batch draws from.
        ranks: The rank that takes each batch. Until they are dealt, it is the one that would best take it.
    """

    positions: Numbers
    firsts: Numbers
    lengths: Numbers
    groups: Numbers
    ranks: Numbers

    def select(self, chosen: NDArray[Any] | slice) -> Batches:
        return Batches(self.positions, *(column[chosen] for column in self[1:]))

    def joined_positions(self) -> Numbers:
        """Return the positions of one batch after another."""
        return self.positions[_ranges(self.firsts, self.lengths)]


def schedule(
    form: Callable[[Mask, Leg], Batches], length: int, legs: Sequence[Leg], leg: Leg
) -> tuple[Batches, tuple[Leg, ...]]:
    """Return all ranks' batches for the last leg of an epoch, and the epoch's legs.

    Args:
        form: Forms and deals a leg's batches, given which of the order's `length` positions are left.
        legs: The legs so far, if the epoch is resumed.
        leg: Today's settings, and the step to go on from. It becomes the last leg, unless that has these settings.
    """
    all_legs = tuple(legs) if legs and leg.has_settings_of(legs[-1]) else (*legs, leg)
    is_left = np.ones(length, bool)
    for earlier, later in itertools.pairwise(all_legs):
        batches = form(is_left, earlier)
        taken = batches.select(_turns(batches.ranks) < later.first_step - earlier.first_step).joined_positions()
        is_left[taken[taken < length]] = False
    return form(is_left, all_legs[-1]), all_legs


def in_buckets(positions: Numbers, groups: Groups, leg: Leg, key: int | None) -> Batches:
    """Form batches of the samples at these rising positions, so that each batch is of one group.

    Each rank fills batches from its own positions, as they come. So a batch's samples are near each other in the order,
    and are the rank's own. What the ranks have left over of a group is pooled, which makes the number of batches the
    same for any order.

    A batch is due where one of its samples stands. That one is drawn by `key`, so that the batches of a rare group fall
    anywhere in the epoch. Without a key it is the first.
    """
    group_count = int(groups.max(initial=0)) + 1
    # NumPy sorts numbers of up to 16 bits in linear time.
    queues = groups.astype(np.min_scalar_type(group_count * leg.ranks))
    queues *= leg.ranks
    queues += (positions % leg.ranks).astype(queues.dtype)
    queue_lengths = np.bincount(queues, minlength=group_count * leg.ranks)
    queued = positions[np.argsort(queues, kind="stable")]
    queue_firsts = np.cumsum(queue_lengths) - queue_lengths
    queue_groups = np.arange(len(queue_lengths)) // leg.ranks
    full_counts, rests = np.divmod(queue_lengths, leg.batch_size)
    full_firsts = queue_firsts.repeat(full_counts) + _counting_within(full_counts) * leg.batch_size

    pooled = queued[_ranges(queue_firsts + queue_lengths - rests, rests)]
    pooled = pooled[np.lexsort((pooled, queue_groups.repeat(rests)))]
    pool_lengths = rests.reshape(group_count, leg.ranks).sum(axis=1)
    pool_stops = len(queued) + np.cumsum(pool_lengths)
    pooled_counts = leg.count_batches(pool_lengths)
    pooled_firsts = (pool_stops - pool_lengths).repeat(pooled_counts) + _counting_within(pooled_counts) * leg.batch_size
    pooled_lengths = np.minimum(pool_stops.repeat(pooled_counts) - pooled_firsts, leg.batch_size)

    positions = np.concatenate([queued, pooled])
    firsts = np.concatenate([full_firsts, pooled_firsts])
    lengths = np.concatenate([np.full(len(full_firsts), leg.batch_size), pooled_lengths])
    batch_groups = np.concatenate([queue_groups.repeat(full_counts), np.arange(group_count).repeat(pooled_counts)])
    draws = np.zeros((len(firsts), 1))
    if key is not None:
        fill_uniform(key, positions[firsts], draws)
    due_at = positions[firsts + (draws[:, 0] * lengths).astype(np.int64)]
    return Batches(positions, firsts, lengths, batch_groups, due_at % leg.ranks).select(np.argsort(due_at))


def as_given(lengths: Numbers, is_left: Mask) -> Batches:
    """Return a batch sampler's batches, which have these lengths, without the samples that have been taken."""
    left = np.add.reduceat(is_left, np.cumsum(lengths) - lengths, dtype=np.int64)
    left = left[left > 0]
    zeros = np.zeros(len(left), np.int64)
    return Batches(np.flatnonzero(is_left), np.cumsum(left) - left, left, groups=zeros, ranks=zeros)


def with_count(batches: Batches, count: int, length: int) -> Batches:
    """Return exactly `count` batches. The last are left out, or else the longest are split.

    If there are too few samples even then, the first come again, at positions past the order's `length`.
    """
    if count <= len(batches.firsts):
        return batches.select(slice(count))
    parts = _count_parts(batches.lengths, count - len(batches.firsts))
    split = batches.select(np.arange(len(parts)).repeat(parts))
    numbers = _counting_within(parts)
    starts = split.lengths * numbers // parts.repeat(parts)
    stops = split.lengths * (numbers + 1) // parts.repeat(parts)
    split = split._replace(firsts=split.firsts + starts, lengths=stops - starts)
    if len(split.firsts) == count:
        return split
    # Every batch has one sample by now.
    passes, chosen = np.divmod(np.arange(count), len(split.firsts))
    repeated = split.select(chosen)
    return repeated._replace(positions=repeated.joined_positions() + passes * length, firsts=np.arange(count))


def deal_in_turn(batches: Batches, ranks: int) -> Batches:
    return batches._replace(ranks=np.arange(len(batches.ranks)) % ranks)


def deal_to_owners(batches: Batches, ranks: int) -> Batches:
    """Leave each batch with its rank, unless that has its share already. Those go to the ranks that lack some."""
    shares = (len(batches.ranks) - np.arange(ranks) + ranks - 1) // ranks
    is_extra = _turns(batches.ranks) >= shares[batches.ranks]
    lacking = shares - np.bincount(batches.ranks[~is_extra], minlength=ranks)
    dealt = batches.ranks.copy()
    dealt[is_extra] = np.arange(ranks).repeat(lacking)
    return batches._replace(ranks=dealt)


def _count_parts(lengths: Numbers, more: int) -> Numbers:
    """Return how many parts to split each batch into, for up to `more` further batches that are as long as can be."""
    parts = np.ones(len(lengths), np.int64)
    longest = np.argsort(lengths, kind="stable")[-more:].tolist()
    # The heap yields the batch whose parts would be longest after one more split, and among equals the last.
    heap = [(-lengths[batch] / 2, -batch) for batch in longest]
    heapq.heapify(heap)
    for _ in range(min(more, int(lengths.sum()) - len(lengths))):
        batch = -heap[0][1]
        parts[batch] += 1
        heapq.heapreplace(heap, (-lengths[batch] / (parts[batch] + 1), -batch))
    return parts


def _turns(ranks: Numbers) -> Numbers:
    """Return, for each batch, how many earlier ones its rank has."""
    turns = np.empty(len(ranks), np.int64)
    turns[np.argsort(ranks, kind="stable")] = _counting_within(np.bincount(ranks))
    return turns


def _ranges(firsts: Numbers, lengths: Numbers) -> Numbers:
    """Return the numbers of one range after another."""
    numbers: Numbers = (firsts - (np.cumsum(lengths) - lengths)).repeat(lengths)
    numbers += np.arange(len(numbers))
    return numbers


def _counting_within(lengths: Numbers) -> Numbers:
    """Count from 0 up to each length in turn, so that [2, 3] gives [0, 1, 0, 1, 2]."""
    return _ranges(np.zeros(len(lengths), np.int64), lengths)
