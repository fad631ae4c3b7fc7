"""The half of a loader that decides which samples come, in what order, on which rank, and from where on."""

from __future__ import annotations

import dataclasses
import functools
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._dataset.dataset import Dataset
from .._kernels.base.keyed import key_of
from .._util import checks
from .._util.text import counted
from ..order import OrderOption, QuasiRandom, Random, RankLocal, Sequential, TraversalOrder
from . import batching, mixing, orders, process_group, samplers, versions
from .batch_plan import BatchPlan
from .batch_settings import BatchSettings
from .checkpoints import Checkpoint, Progress, parse_state
from .dataloader_views import LoaderBatchSampler, LoaderSampler, SequentialLoaderSampler

_BUILT_IN_ORDERS = {kind._option: kind for kind in (Sequential, Random, QuasiRandom, RankLocal)}
# Ranks whose sampler makes their shares all count positions from 0. This offset keeps their draws apart.
_POSITIONS_FOR_A_RANK = 1 << 40


class Traversal(BatchSettings):
    """The base of Loader, which makes each epoch's BatchPlan. It reads its attributes anew for each epoch."""

    cache_bytes: int
    _seed: int | None  # It is None unless one was given or loaded.
    _drawn_seed: int = 0
    _distributed: process_group.Distributed
    _given_rank: process_group.Rank | None
    _is_sampler_checked: bool
    _has_warned_of_ranks = False
    _ignores_weights = False  # `filter` sets this on its copy, which must visit every sample of a mixture once.
    _progress: Progress
    _order_kwargs: dict[str, Any]

    @property
    def distributed(self) -> bool:
        """Whether the loader takes one rank's share of each epoch. With "auto", that changes when a group is made."""
        if self._given_rank:
            return True
        if self._distributed == "auto":
            return process_group.group_size() > 1 and samplers.count_shares(self._samplers) is None
        return bool(self._distributed)

    @distributed.setter
    def distributed(self, distributed: process_group.Distributed) -> None:
        self._distributed = process_group.checked_mode(distributed)

    @property
    def seed(self) -> int:
        """The seed. Unless one was given, it is 0 on ranks that share an epoch, and else the one that was drawn."""
        if self._seed is not None:
            return self._seed
        is_shared = self.distributed or (samplers.count_shares(self._samplers) or 1) > 1
        return 0 if is_shared else self._drawn_seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self._seed = checks.integer("seed", seed)

    @property
    def sampler(self) -> Any:
        """The sampler that was given. Without one, it is a view of the loader's own order, which has `set_epoch`."""
        return self._view_of_order() if self._sampler is None else self._sampler

    @sampler.setter
    def sampler(self, sampler: Iterable[int] | None) -> None:
        if isinstance(sampler, Iterator):
            raise TypeError("sampler must give a new iterator for each epoch, so it cannot be one. Pass a list.")
        if isinstance(sampler, LoaderSampler) and sampler._loader is not self:
            warnings.warn(
                "sampler is another Loader's view of its own order, which counts as no sampler. To visit the same "
                "samples, pass that loader's `order`, `indices` and `seed`, or pass list(loader.sampler).",
                stacklevel=2,
            )
        self._sampler = None if isinstance(sampler, LoaderSampler) else sampler
        self._is_sampler_checked = False

    @property
    def batch_sampler(self) -> Any:
        """The batch sampler that was given. Without one, it is a view of the coming epoch's batches.

        Frameworks tell the loader each epoch through that view's `sampler`.
        """
        return LoaderBatchSampler(self, self._view_of_order()) if self._batch_sampler is None else self._batch_sampler

    @batch_sampler.setter
    def batch_sampler(self, batch_sampler: Iterable[Iterable[int]] | None) -> None:
        if isinstance(batch_sampler, LoaderBatchSampler) and batch_sampler._loader is self:
            batch_sampler = None
        if isinstance(batch_sampler, Iterator):
            raise TypeError("batch_sampler must give a new iterator for each epoch, so it cannot be one. Pass a list.")
        if not isinstance(batch_sampler, Iterable | None):
            raise TypeError(
                f"batch_sampler must yield a list of numbers for each batch, not be {batch_sampler!r:.100}."
            )
        if any(
            isinstance(layer, LoaderSampler) and layer._loader is self for layer in samplers.layers_of(batch_sampler)
        ):
            raise ValueError("batch_sampler cannot draw from this loader's own `sampler`. Give it a torch sampler.")
        self._batch_sampler = batch_sampler
        self._is_sampler_checked = False

    @property
    def next_epoch(self) -> int:
        """The epoch that the next iter() takes. Assign it to replay an epoch, skip to one, or undo a peek."""
        return self._progress.next_epoch

    @next_epoch.setter
    def next_epoch(self, epoch: int) -> None:
        samplers.take_new_epoch(self._samplers)  # This call is the later one, so it wins.
        self._progress.skip_to(epoch)

    @property
    def indices(self) -> NDArray[np.int64]:
        """The samples that an epoch visits, read-only. Assigning others takes effect at the next iter()."""
        view = self._indices.view()
        view.flags.writeable = False
        return view

    @indices.setter
    def indices(self, indices: Iterable[int] | None) -> None:
        self._set_indices(indices)

    @property
    def order(self) -> OrderOption | type[TraversalOrder]:
        """The order of each epoch. Assigning another takes effect at the next iter()."""
        return self._order

    @order.setter
    def order(self, order: OrderOption | type[TraversalOrder]) -> None:
        self._set_order(order)

    @property
    def traversal_order(self) -> TraversalOrder:
        """The order as an object, as in FFCV. Its `sample_order(epoch)` gives the ids that this rank visits."""
        return self._custom_order or _BUILT_IN_ORDERS[OrderOption(self._order)](self)

    @traversal_order.setter
    def traversal_order(self, order: TraversalOrder) -> None:
        self._order = type(order)
        self._custom_order = order
        self._custom_length: int | None = None

    def __len__(self) -> int:
        """Return the number of batches in a whole epoch, on this rank.

        If that varies from epoch to epoch, it is for the epoch under way, or else for the coming one.
        """
        if not self._lists_batches:
            return self._plan_for_length().batch_count
        self._check_batching()
        leg, rank = self._leg(), self._rank().rank
        if self._buckets and self._visits_each_index:
            return leg.count_steps(int(leg.count_batches(self._count_indices_by_group(self._buckets)).sum()), rank)
        if (count := samplers.count_batches(self._batch_sampler)) is not None:
            return leg.count_steps(count, rank)
        if (plan := self._batches_under_way()) is not None:
            return plan.first_step + plan.batch_count
        return self._whole_coming_epoch().batch_count

    def set_epoch(self, epoch: int) -> None:
        """Make this the epoch that comes next, however many iter() are made and dropped before its first batch.

        If a loaded state is about to resume that very epoch, it still does.
        """
        samplers.take_new_epoch(self._samplers)  # This call is the later one, so it wins.
        progress = self._progress
        pending = progress.checkpoint
        if progress.is_resuming and (pending.epoch, pending.order) == (epoch, self._order_name()):
            progress.resume_from(pending, is_from_state=progress.is_from_state)
        else:
            progress.resume_from(Checkpoint(checks.integer("epoch", epoch, 0)), is_from_state=False)

    def state_dict(self) -> dict[str, Any]:
        """Return where the next undelivered batch starts, as a small JSON object. It is the same on every rank."""
        dataset = self.reader._dataset
        return self._progress.state(dataset.identity, int(self.seed)) | versions.state_entries(dataset)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next iter() go on from a `state_dict()`, on any number of ranks. The loader takes over its seed.

        If the dataset has been changed since, the loader goes back to the version that the state was saved on. It
        raises ValueError instead if that has other fields, or if it was given a version, indices or a sampler.
        """
        saved = parse_state(state)
        if saved.dataset_identity != self.reader._dataset.identity:
            self._go_back_to(versions.dataset_of_state(self.reader._dataset, state), saved.checkpoint)
        if saved.checkpoint.position:
            self._check_same_order(saved.checkpoint)
        self._progress.resume_from(saved.checkpoint, is_from_state=True)
        samplers.take_new_epoch(self._samplers)  # This call is the later one, so it wins.
        self.seed = saved.seed
        if self._custom_order is not None:
            self._custom_order.seed = saved.seed

    def next_traversal_order(self) -> Any:
        """Return the ids of the samples that this rank visits in the epoch `next_epoch`."""
        if self._lists_batches:
            plan = self._whole_coming_epoch()
            return plan.between(0, plan.share_size).ids
        self._update_custom_order()
        return self.traversal_order.sample_order(self.next_epoch)

    def _batches_under_way(self) -> BatchPlan | None:
        """Return the plan of the iterator that a loop is going through, if there is one."""
        raise NotImplementedError

    def _go_back_to(self, dataset: Dataset, checkpoint: Checkpoint) -> None:
        """Load from another version of the dataset from now on."""
        raise NotImplementedError

    def _announce_epoch(self, epoch: int) -> None:
        """Take the epoch that a training loop has told the loader's view of its order, or its dataset.

        A loaded state stands unless the loop has gone past its epoch. Lightning, for one, announces an epoch again if
        its checkpoint was saved between that epoch's last batch and its end.
        """
        epoch = checks.integer("epoch", epoch, 0)
        progress = self._progress
        saved = progress.checkpoint
        saved_epoch = saved.epoch if saved.announced_epoch is None else saved.announced_epoch
        if not (progress.is_resuming and progress.is_from_state and saved_epoch >= epoch):
            samplers.take_new_epoch(self._samplers)  # This call is the later one, so it wins.
            progress.resume_from(Checkpoint(epoch, announced_epoch=epoch), is_from_state=False)

    def _follow_the_samplers_epoch(self) -> None:
        """Skip ahead if a script has told its own sampler a later epoch, as one that resumes does.

        An earlier epoch is not followed, since a script that goes through the loader twice would get repeats.
        """
        epoch = samplers.take_new_epoch(self._samplers)
        if epoch is not None and epoch > self.next_epoch:
            self.set_epoch(epoch)

    def _view_of_order(self) -> LoaderSampler:
        is_sequential = not self._samplers and self._order is OrderOption.SEQUENTIAL
        return SequentialLoaderSampler(self) if is_sequential else LoaderSampler(self)

    def _warn_if_ranks_repeat_each_other(self, stacklevel: int) -> None:
        is_settled = self._distributed is not None or self.distributed or self._has_warned_of_ranks
        if is_settled or samplers.count_shares(self._samplers) is not None or process_group.group_size() == 1:
            return
        self._has_warned_of_ranks = True
        warnings.warn(
            f"{self.fname}: this process is one of {process_group.group_size()} ranks, but the loader takes the whole "
            "of each epoch, so every rank loads the same samples. No framework can divide a Loader for you. Pass "
            "distributed='auto' or distributed=True to give each rank its share, "
            "or distributed=False if this is meant.",
            stacklevel=stacklevel,
        )

    def _set_indices(self, indices: Iterable[int] | None) -> None:
        count = len(self.reader)
        self._indices = np.arange(count, dtype=np.int64) if indices is None else checks.sample_ids(indices, count)
        self._has_all_indices = indices is None
        self._indices_digest: int | None = None
        self._group_sizes = None
        if self._custom_order is not None:
            self._custom_order.indices = self._indices.copy()
            self._custom_length = None

    def _set_order(self, order: Any) -> None:
        order = next((option for option, kind in _BUILT_IN_ORDERS.items() if kind is order), order)
        if isinstance(order, OrderOption):
            if self._order_kwargs:
                raise ValueError(f"order_kwargs are for a TraversalOrder of your own, and {order} takes none.")
            self._order = order
            self._custom_order = None
        elif isinstance(order, type) and issubclass(order, TraversalOrder):
            self.traversal_order = order(self, **self._order_kwargs)
        else:
            raise TypeError(f"order must be an OrderOption, or a subclass of TraversalOrder, not {order!r}.")

    def _update_custom_order(self) -> None:
        """An order copies `distributed` and the seed when it is made. With "auto", a group may have been made since."""
        order = self._custom_order
        if order is not None and self._distributed == "auto" and order.distributed != self.distributed:
            order.distributed = self.distributed
            order.seed = self.seed
            self._custom_length = None

    def _rank(self) -> process_group.Rank:
        """The rank is asked for late, so that a loader may be made before its group, or sent to other processes."""
        return self._given_rank or (process_group.rank_in_group() if self.distributed else process_group.ALONE)

    def _order_name(self) -> str:
        """Return the text by which a saved state recognises its order."""
        if self._indices_digest is None:
            self._indices_digest = zlib.crc32(self._indices.data)
        kind = getattr(self._order, "name", None) or getattr(self._order, "__name__", "")
        if self._sampler is not None:
            length = len(self._sampler) if isinstance(self._sampler, Sized) else "?"
            kind = f"{type(self._sampler).__name__} ({getattr(self._sampler, 'num_replicas', 1)} x {length} draws)"
        if self._batch_sampler is not None:
            kind = samplers.describe_batches(self._samplers)
        name = f"{kind} over {len(self._indices)} indices ({self._indices_digest:08x})"
        if self._buckets:
            field = self._resized_images(self._buckets).schema.name
            name += f" in {counted(len(self._buckets.sizes), 'bucket')} of {field!r} ({self._buckets.digest:08x})"
        return name

    def _check_same_order(self, checkpoint: Checkpoint) -> None:
        """A position within an epoch means something only in the same order."""
        if self._custom_order is not None and checkpoint.ranks != self._rank().world_size:
            problem = f"a TraversalOrder makes its own shares, and did so for {checkpoint.ranks} ranks"
        elif checkpoint.order != self._order_name():
            problem = f"it is within an epoch of {checkpoint.order}, not of {self._order_name()}"
        elif self._lists_batches and not checkpoint.legs:
            problem = "it has lost its entry 'legs'"
        elif self._buckets and self._knows_only_its_share and not self._leg().has_settings_of(checkpoint.legs[-1]):
            problem = (
                "with buckets and a sampler or order that makes its own shares, batch_size, drop_last and exactly_once "
                "must be as they were"
            )
        else:
            return
        raise ValueError(f"{self.fname}: cannot resume the state: {problem}. set_epoch() starts a whole epoch.")

    def _start_of_coming_epoch(self) -> Checkpoint:
        progress = self._progress
        return Checkpoint(
            epoch=progress.checkpoint.epoch if progress.is_resuming else self.next_epoch,
            order=self._order_name(),
            ranks=self._rank().world_size,
            window_bytes=self.cache_bytes // 2,
            announced_epoch=progress.checkpoint.announced_epoch,
        )

    def _coming_epoch(self) -> tuple[Checkpoint, BatchPlan]:
        """Return where the next iter() starts, and its batches."""
        self._warn_if_ranks_repeat_each_other(stacklevel=5)
        self._follow_the_samplers_epoch()
        start = self._start_of_coming_epoch()
        if self._progress.is_resuming and self._progress.checkpoint.position:
            start = self._progress.checkpoint
            self._check_same_order(start)
        plan = self._plan_batches(start)
        if not (plan.sample_count or plan.start or (self.exactly_once and plan.length)):
            warnings.warn(f"{self.fname}: {self._why_no_batch(plan)}", stacklevel=4)
        elif self._buckets and plan.drop_last:
            self._warn_of_dropped_samples(self._buckets, plan)
        return start, plan

    def _whole_coming_epoch(self) -> BatchPlan:
        self._follow_the_samplers_epoch()
        return self._plan_batches(self._start_of_coming_epoch())

    def _plan_for_length(self) -> BatchPlan:
        """Return a plan that is as long as a whole epoch's. It may have other samples, so that it costs no order."""
        if self._lists_batches:
            return self._whole_coming_epoch()
        length: int | None = len(self._indices)
        if not self._ignores_weights:
            length = mixing.epoch_length(self.reader._dataset, self._indices)
        if self._sampler is not None:
            length = len(self._sampler) if isinstance(self._sampler, Sized) else None
        elif self._custom_order is not None:
            self._update_custom_order()
            length = self._custom_length
        if length is None:
            length = self._whole_coming_epoch().length
        return self._batch_plan(orders.sequential(self._indices), length)

    def _batch_plan(self, ids_at: orders.IdsAt, length: int, start: int = 0) -> BatchPlan:
        rank, ranks = self._rank()
        return BatchPlan(
            ids_at,
            length,
            batch_size=self._checked_batch_size(),
            drop_last=self.drop_last and not self.exactly_once,
            rank=rank,
            ranks=ranks,
            start=start,
            has_equal_shares=not self.exactly_once,
        )

    def _plan_batches(self, start: Checkpoint) -> BatchPlan:
        self._check_batching()
        if self._samplers or self._custom_order is not None:
            mixing.refuse_own_order(self.reader._dataset)
        if self._samplers:
            plan = self._plan_from_sampler(self._samplers, start)
        elif self._custom_order is not None:
            plan = self._plan_from_custom_order(self._custom_order, start)
        else:
            plan = self._plan_from_built_in_order(OrderOption(self._order), self._indices, self.seed, start)
        if self._buckets:
            plan = self._plan_in_buckets(plan, self._buckets, start, self.seed)
        if self._shapes:
            plan = dataclasses.replace(plan, shapes=self._shapes, shape_key=key_of(self.seed, start.epoch_key, "shape"))
        return plan

    def _plan_from_sampler(self, layers: samplers.Layers, start: Checkpoint) -> BatchPlan:
        is_shared_by_loader = self._rank().world_size > 1
        is_shared_by_sampler = (samplers.count_shares(layers) or 1) > 1
        has_replicas = any(hasattr(layer, "num_replicas") for layer in layers)
        is_shared_twice = is_shared_by_loader and (is_shared_by_sampler or has_replicas)
        if self._order is not OrderOption.SEQUENTIAL or is_shared_twice:
            raise ValueError("A sampler takes the place of `order`, and a DistributedSampler of `distributed` too.")
        key = key_of(self.seed, start.epoch_key, "sampler")
        drawn = samplers.draw(layers, start.epoch, key, len(self._indices), as_batches=self._batch_sampler is not None)
        # A state is the same on every rank, so it can hold no digest of one rank's share.
        digest = None if is_shared_by_sampler else drawn.digest

        is_repeatable = start.order_digest in (None, digest)
        if not self._is_sampler_checked:
            self._is_sampler_checked = True
            is_repeatable &= samplers.can_draw_again(layers, drawn, start.epoch, key, len(self._indices))
            if is_shared_by_loader and digest is not None:
                subject = f"{self.reader._dataset.identity}/{start.order}/{key}"
                is_repeatable &= process_group.agrees_with_other_ranks(subject, digest)
        if not is_repeatable:
            warnings.warn(
                f"{self.fname}: the sampler {type(layers[0]).__name__} has state or randomness of its own, which the "
                "loader's seed does not fix. So ranks may disagree on the order, and a resume may repeat and miss "
                "samples. Have it make each epoch anew, from the global generator of torch, NumPy or random, or "
                "from the epoch that its set_epoch method is given.",
                stacklevel=6,
            )

        plan = self._batch_plan(orders.sequential(self._indices[drawn.slots]), len(drawn.slots), start.position)
        draw_offset = _POSITIONS_FOR_A_RANK * samplers.rank_of(layers)
        plan = dataclasses.replace(plan, draw_offset=draw_offset, order_digest=digest)
        if drawn.lengths is None:
            return plan
        return batching.from_batch_sampler(plan, drawn.lengths, start.legs, self._leg(start.position))

    def _plan_from_custom_order(self, order: TraversalOrder, start: Checkpoint) -> BatchPlan:
        self._update_custom_order()
        name = f"{type(order).__name__}.sample_order({start.epoch})"
        ids = checks.sample_ids(order.sample_order(start.epoch), len(self.reader), name)
        if start.position and not np.array_equal(ids, order.sample_order(start.epoch)):
            warnings.warn(
                f"{self.fname}: {name} differs from call to call, so the resumed epoch may repeat and miss samples. "
                "Have it draw from a generator that is seeded by its `seed` and the epoch.",
                stacklevel=6,
            )
        # The order has taken this rank's share already, so those ids stand at every rank's positions.
        ranks = self._rank().world_size
        self._custom_length = len(ids) * ranks
        return self._batch_plan(lambda positions: ids[positions // ranks], self._custom_length, start.position)

    def _plan_from_built_in_order(
        self, option: OrderOption, indices: NDArray[np.int64], seed: int, start: Checkpoint
    ) -> BatchPlan:
        dataset = self.reader._dataset
        key = key_of(seed, start.epoch_key, "order")

        def order_of(ids: orders.Numbers, spans: orders.Spans) -> orders.IdsAt:
            if option is OrderOption.SEQUENTIAL:
                return orders.sequential(ids)
            if option is OrderOption.RANDOM:
                return orders.shuffled(ids, key)
            keeps_shares = option is OrderOption.RANK_LOCAL
            return orders.quasi_random(ids, spans, key, start.ranks, start.window_bytes, keeps_shares=keeps_shares)

        spans = functools.partial(dataset.spans, dataset.columns)
        if not mixing.is_weighted(dataset) or self._ignores_weights:
            return self._batch_plan(order_of(indices, spans), len(indices), start.position)
        draws = mixing.Draws(dataset, indices, option, seed, start.epoch_key)
        ids_at = draws.as_ids(order_of(draws.numbers, draws.spans(spans)))
        return self._batch_plan(ids_at, len(draws.numbers), start.position)

    def _own_ids(self, option: OrderOption, indices: Iterable[int], seed: int, epoch: int) -> NDArray[np.int64]:
        """Return this rank's share of a built-in order, for the classes in `betonlite.order`."""
        ids = checks.sample_ids(indices, len(self.reader))
        start = self._start_of_coming_epoch()
        if epoch != start.epoch:
            start = dataclasses.replace(start, epoch=epoch, announced_epoch=None)
        plan = self._plan_from_built_in_order(option, ids, seed, start)
        return plan.between(0, plan.share_size).ids
