"""The part of a loader that decides how its samples form batches: by a size, in buckets, or by a batch sampler."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from .._format.column import Column
from .._kernels.base.keyed import key_of
from .._util import checks
from .._util.text import counted
from ..order import OrderOption, TraversalOrder
from ..reader import Reader
from . import batching, mixing, process_group, samplers
from .batch_plan import BatchPlan
from .checkpoints import Checkpoint
from .schedules import Leg
from .shapes import BatchShapes

_FEWEST_KEPT = 0.9  # If `drop_last` keeps less of a rank's share than this, the loader warns.


class BatchSettings:
    """The base of Traversal, which checks the settings for batches, and regroups an epoch's order into buckets."""

    fname: str
    reader: Reader
    batch_size: int | None
    drop_last: bool
    exactly_once: bool
    _indices: NDArray[np.int64]
    _sampler: Iterable[int] | None
    _order: OrderOption | type[TraversalOrder]
    _custom_order: TraversalOrder | None = None
    # The pickles of earlier releases lack the rest, and get the defaults.
    _batch_sampler: Iterable[Iterable[int]] | None = None
    _buckets: BatchShapes | None = None
    _batch_shapes: BatchShapes | None = None
    _group_sizes: NDArray[np.int64] | None = None  # This caches `_count_indices_by_group`.
    _last_bucket_warning = ""

    @property
    def buckets(self) -> tuple[tuple[int, int], ...] | None:
        """The (height, width) of each bucket, or None. Assigning others takes effect at the next iter()."""
        return None if self._buckets is None else self._buckets.sizes

    @buckets.setter
    def buckets(self, buckets: Iterable[Sequence[int]] | None) -> None:
        self._buckets = None if buckets is None else BatchShapes.of_buckets(buckets)
        self._group_sizes = None

    @property
    def batch_shapes(self) -> tuple[tuple[int, int], ...] | None:
        """Each (height, width) that a batch may draw, or None. Assigning others takes effect at the next iter()."""
        return None if self._batch_shapes is None else self._batch_shapes.sizes

    @batch_shapes.setter
    def batch_shapes(self, batch_shapes: Iterable[int | Sequence[int]] | None) -> None:
        self._batch_shapes = None if batch_shapes is None else BatchShapes.of_sizes(batch_shapes)

    @property
    def _samplers(self) -> samplers.Layers:
        """The layers of the user's sampler or batch sampler. It is empty if there is neither."""
        if self._batch_sampler is not None:
            return samplers.layers_of(self._batch_sampler)
        return [] if self._sampler is None else [self._sampler]

    @property
    def _shapes(self) -> BatchShapes | None:
        return self._buckets or self._batch_shapes

    @property
    def _lists_batches(self) -> bool:
        """Whether batches are anything but plain slices of the order."""
        return self._buckets is not None or self._batch_sampler is not None

    @property
    def _visits_each_index(self) -> bool:
        """Whether every epoch is some order of `indices`."""
        return not (self._samplers or self._custom_order is not None or mixing.is_weighted(self.reader._dataset))

    @property
    def _knows_only_its_share(self) -> bool:
        """Whether a user's sampler or order divides the epoch among the ranks."""
        if self._samplers:
            return (samplers.count_shares(self._samplers) or 1) > 1
        return self._custom_order is not None and self._rank().world_size > 1

    def _rank(self) -> process_group.Rank:
        raise NotImplementedError

    def _resized_images(self, shapes: BatchShapes) -> Column:
        """Return the images that choose the buckets. Raise ValueError if no decoder would take the sizes."""
        raise NotImplementedError

    def _why_no_batch(self, plan: BatchPlan) -> str:
        if self._batch_sampler is not None:
            if plan.length:
                return f"batch_sampler has fewer batches than the {plan.ranks} ranks. Pass drop_last=False."
            return "batch_sampler yields no batch."
        count = plan.length if self._buckets else plan.share_size
        advice = " Lower batch_size, or pass drop_last=False." if count else ""
        if self._buckets and self._knows_only_its_share:
            advice += " Fewer are lost if distributed=True makes the shares."
        where = " in their buckets, for each rank" if self._buckets else ""
        return f"{count} samples make no batch of {self.batch_size}{where}.{advice}"

    def _warn_of_dropped_samples(self, buckets: BatchShapes, plan: BatchPlan) -> None:
        """Warn, once for each setting, if `drop_last` leaves out more than a user would expect."""
        counts = self._count_indices_by_group(buckets)
        small = np.flatnonzero((counts > 0) & (counts < self._checked_batch_size()))
        share = plan.length // plan.ranks
        if self._knows_only_its_share and not plan.start and plan.sample_count < _FEWEST_KEPT * share:
            message = (
                f"drop_last keeps only {plan.sample_count:,} of this rank's {share:,} samples, to match ranks whose "
                "shares it cannot see. Use distributed=True to make the shares, or pass drop_last=False."
            )
        elif len(small):
            message = (
                f"the buckets {[buckets.groups[group][0] for group in small]} have too few samples for a batch of "
                f"{self.batch_size}, so drop_last may leave their {counted(int(counts[small].sum()), 'sample')} out of "
                "every epoch. Remove those buckets, or pass drop_last=False."
            )
        else:
            return
        if message != self._last_bucket_warning:
            self._last_bucket_warning = message
            warnings.warn(f"{self.fname}: {message}", stacklevel=5)

    def _count_indices_by_group(self, buckets: BatchShapes) -> NDArray[np.int64]:
        """Return how many of `indices` fall to each aspect ratio of the loader's buckets."""
        if self._group_sizes is None:
            groups = buckets.groups_at(self._resized_images(buckets), lambda ids: ids, self._indices)
            self._group_sizes = np.bincount(groups, minlength=len(buckets.groups))
        return self._group_sizes

    def _checked_batch_size(self) -> int:
        """Return the batch size. A batch sampler has no use for it, and then it is 1."""
        if self._batch_sampler is not None:
            return 1
        if self.batch_size is None:
            raise TypeError("Loader needs a batch_size, unless it has a batch_sampler.")
        return checks.integer("batch_size", self.batch_size, 1)

    def _check_batching(self) -> None:
        """Refuse the settings that rule each other out. Each may be assigned, so this is done for every epoch."""
        self._checked_batch_size()
        if self._buckets and self._batch_shapes:
            raise ValueError(
                "Give buckets or batch_shapes, not both. For several scales in buckets, list several sizes of each "
                "aspect ratio in buckets."
            )
        if self._batch_sampler is not None and self._buckets:
            raise ValueError(
                "A batch_sampler forms the batches, so it takes no buckets. Give them a `sampler` instead."
            )
        has_an_order = self._sampler is not None or self._order is not OrderOption.SEQUENTIAL
        if self._batch_sampler is not None and has_an_order:
            raise ValueError("A batch_sampler takes the place of `sampler` and `order`, so leave those out.")

    def _leg(self, first_step: int = 0) -> Leg:
        drop_last = bool(self.drop_last and not self.exactly_once)
        return Leg(first_step, self._rank().world_size, self._checked_batch_size(), drop_last, bool(self.exactly_once))

    def _plan_in_buckets(self, order: BatchPlan, buckets: BatchShapes, start: Checkpoint, seed: int) -> BatchPlan:
        images = self._resized_images(buckets)
        is_sequential = self._order is OrderOption.SEQUENTIAL and not self._samplers
        key = None if is_sequential else key_of(seed, start.epoch_key, "buckets")
        leg = self._leg(start.position)
        groups_in_use = len(buckets.groups)
        if self._custom_order is None:  # Only a TraversalOrder may go beyond `indices`.
            groups_in_use = int(np.count_nonzero(self._count_indices_by_group(buckets)))
        if self._knows_only_its_share:
            return batching.share_in_buckets(order, buckets, images, key, groups_in_use, leg)

        def fixed_count(leg: Leg) -> int:
            return leg.count_for_any_buckets(order.length, groups_in_use)

        is_redrawn = mixing.is_weighted(self.reader._dataset) or samplers.draws_other_samples(self._samplers)
        return batching.in_buckets(order, buckets, images, key, start.legs, leg, fixed_count if is_redrawn else None)
