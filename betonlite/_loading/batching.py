"""Make the BatchPlan of an epoch in buckets, or from a batch sampler, out of the plain plan of its order."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from .._format.column import Column
from . import schedules
from .batch_plan import BatchPlan, ListedBatchPlan
from .orders import Numbers
from .schedules import Batches, Leg, Mask
from .shapes import BatchShapes


def from_batch_sampler(order: BatchPlan, lengths: Numbers, legs: Sequence[Leg], leg: Leg) -> ListedBatchPlan:
    """Cut the order into batches of these lengths, which the ranks take in turn."""

    def form(is_left: Mask, leg: Leg) -> Batches:
        batches = schedules.as_given(lengths, is_left)
        batches = schedules.with_count(batches, leg.count_to_deal(len(batches.firsts)), order.length)
        return schedules.deal_in_turn(batches, leg.ranks)

    return _plan_for_rank(order, order.rank, form, legs, leg)


def in_buckets(
    order: BatchPlan,
    buckets: BatchShapes,
    images: Column,
    key: int | None,
    legs: Sequence[Leg],
    leg: Leg,
    fixed_count: Callable[[Leg], int] | None = None,
) -> ListedBatchPlan:
    """Form all ranks' batches from an order that every rank knows. `key` is as for `schedules.in_buckets`.

    If each epoch draws other samples, `fixed_count` gives a number of batches that any draw can make. Frameworks ask
    for a loader's length only once, and Lightning skips validation after a shorter epoch.
    """
    groups = buckets.groups_at(images, order.ids_at, np.arange(order.length))

    def form(is_left: Mask, leg: Leg) -> Batches:
        batches = schedules.in_buckets(np.flatnonzero(is_left), groups[is_left], leg, key)
        is_fixed = leg.first_step == 0 and not leg.exactly_once
        count = fixed_count(leg) if fixed_count and is_fixed else len(batches.firsts)
        batches = schedules.with_count(batches, leg.count_to_deal(count), order.length)
        return schedules.deal_to_owners(batches, leg.ranks)

    return _plan_for_rank(order, order.rank, form, legs, leg)


def share_in_buckets(
    order: BatchPlan, buckets: BatchShapes, images: Column, key: int | None, groups_in_use: int, leg: Leg
) -> ListedBatchPlan:
    """Form batches from a share that a user's sampler or order has made, so that the other ranks' are not known.

    For the ranks to take equally many steps, that number must follow from the length of a share alone.
    """
    positions = np.arange(order.rank, order.length, order.ranks)
    groups = buckets.groups_at(images, order.ids_at, positions)

    def form(_is_left: Mask, leg: Leg) -> Batches:
        batches = schedules.in_buckets(positions, groups, leg._replace(ranks=1), key)
        if leg.exactly_once:
            return batches
        return schedules.with_count(batches, leg.count_for_any_buckets(len(positions), groups_in_use), order.length)

    return _plan_for_rank(order, 0, form, [leg._replace(first_step=0)], leg)


def _plan_for_rank(
    order: BatchPlan, rank: int, form: Callable[[Mask, Leg], Batches], legs: Sequence[Leg], leg: Leg
) -> ListedBatchPlan:
    batches, legs = schedules.schedule(form, order.length, legs, leg)
    own = batches.select(batches.ranks == rank)
    plan = ListedBatchPlan(
        order.ids_at,
        order.length,
        batch_size=int(batches.lengths.max(initial=1)),
        drop_last=leg.drop_last,
        rank=order.rank,
        ranks=order.ranks,
        start=legs[-1].first_step,
        has_equal_shares=order.has_equal_shares,
        draw_offset=order.draw_offset,
        order_digest=order.order_digest,
        legs=legs,
        positions=own.joined_positions(),
        firsts=np.append(0, np.cumsum(own.lengths)),
        groups=own.groups,
        last_stop=legs[-1].first_step + int(np.bincount(batches.ranks).max(initial=0)),
    )
    return plan.after(leg.first_step - plan.start)
