"""The half of a loader that decides which samples come, in what order, on which rank, and from where on."""

from __future__ import annotations

import dataclasses
import warnings
import zlib
from collections.abc import Iterable, Mapping, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _arguments, _sampling
from ._kernels.keyed import key_of
from ._pipeline import orders
from ._resuming import Place, Progress, parse_state
from .order import OrderOption, QuasiRandom, Random, Sequential, TraversalOrder
from .reader import Reader

_BUILT_IN_ORDERS = {kind._option: kind for kind in (Sequential, Random, QuasiRandom)}


class Traversal:
    """Loader's base. It reads these attributes anew at each epoch, since a script may assign them."""

    fname: str
    reader: Reader
    batch_size: int
    seed: int
    drop_last: bool
    exactly_once: bool
    distributed: bool
    cache_bytes: int
    sampler: Iterable[int] | None
    _given_rank: tuple[int, int] | None
    _progress: Progress
    _order: OrderOption | type[TraversalOrder]
    _order_kwargs: dict[str, Any]
    _custom_order: TraversalOrder | None = None

    @property
    def next_epoch(self) -> int:
        return self._progress.next_epoch

    @next_epoch.setter
    def next_epoch(self, epoch: int) -> None:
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
        return self._order

    @order.setter
    def order(self, order: OrderOption | type[TraversalOrder]) -> None:
        self._set_order(order)

    @property
    def traversal_order(self) -> TraversalOrder:
        """Its `sample_order(epoch)` gives the ids that this rank visits."""
        return self._custom_order or _BUILT_IN_ORDERS[OrderOption(self._order)](self)

    @traversal_order.setter
    def traversal_order(self, order: TraversalOrder) -> None:
        self._order, self._custom_order = type(order), order
        self._custom_length: int | None = None

    def __len__(self) -> int:
        """The batches in a whole epoch, on this rank."""
        length: int | None = len(self._indices)
        if self.sampler is not None:
            length = len(self.sampler) if isinstance(self.sampler, Sized) else None
        elif self._custom_order is not None:
            length = self._custom_length
        if length is None:
            length = self._next_schedule(self._fresh_place()).length
        return self._schedule(orders.in_turn(self._indices), length).batches

    def set_epoch(self, epoch: int) -> None:
        """Make this the epoch that comes next, however many iter() are made and dropped before its first batch.

        If it is about to be resumed, and can be, it still is.
        """
        pending = self._progress.place
        is_kept = self._progress.is_resuming and (pending.epoch, pending.order) == (epoch, self._order_name())
        self._progress.load(pending if is_kept else Place(_arguments.integer("epoch", epoch, 0)))

    def state_dict(self) -> dict[str, Any]:
        """Where the next undelivered batch starts, as a small JSON object. At one step, all ranks give the same."""
        return self._progress.saved(self.reader._file.identity, int(self.seed))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next iter() go on from a `state_dict()`, on any number of ranks. Takes over its seed."""
        dataset, seed, place = parse_state(state)
        if dataset != self.reader._file.identity:
            raise ValueError(f"{self.fname}: the state was saved with another dataset. Use set_epoch() to go on here.")
        self._progress.load(self._checked(place) if place.position else place)
        self.seed = seed
        if self._custom_order is not None:
            self._custom_order.seed = seed

    def next_traversal_order(self) -> Any:
        return self.traversal_order.sample_order(self.next_epoch)

    def _coming_epoch(self) -> tuple[Place, orders.Schedule]:
        """Where the next iter() starts, and its batches."""
        place = self._fresh_place()
        if self._progress.is_resuming:
            saved = self._progress.place
            place = self._checked(saved) if saved.position else dataclasses.replace(place, epoch=saved.epoch)
        schedule = self._next_schedule(place)
        if not (schedule.samples or schedule.start or (self.exactly_once and schedule.length)):
            advice = " Lower batch_size, or pass drop_last=False." if schedule.share else ""
            message = f"{self.fname}: {schedule.share} samples make no batch of {self.batch_size}.{advice}"
            warnings.warn(message, stacklevel=3)
        return place, schedule

    def _set_indices(self, indices: Iterable[int] | None) -> None:
        count = len(self.reader)
        self._indices = np.arange(count, dtype=np.int64) if indices is None else _arguments.sample_ids(indices, count)
        self._indices_digest: int | None = None
        if self._custom_order is not None:
            self._custom_order.indices, self._custom_length = self._indices.copy(), None

    def _set_order(self, order: Any) -> None:
        order = next((option for option, kind in _BUILT_IN_ORDERS.items() if kind is order), order)
        if isinstance(order, OrderOption):
            if self._order_kwargs:
                raise ValueError(f"order_kwargs are for a TraversalOrder of your own, and {order} takes none.")
            self._order, self._custom_order = order, None
        elif isinstance(order, type) and issubclass(order, TraversalOrder):
            self.traversal_order = order(self, **self._order_kwargs)
        else:
            raise TypeError(f"order must be an OrderOption, or a subclass of TraversalOrder, not {order!r}.")

    def _rank_and_ranks(self) -> tuple[int, int]:
        """Asked for late, so that a loader may be made before its process group, or sent to other processes."""
        return self._given_rank or (_sampling.torchs_rank() if self.distributed else (0, 1))

    def _order_name(self) -> str:
        if self._indices_digest is None:
            self._indices_digest = zlib.crc32(self._indices.data)
        kind = getattr(self._order, "name", None) or getattr(self._order, "__name__", "")
        if self.sampler is not None:
            length = len(self.sampler) if isinstance(self.sampler, Sized) else "?"
            kind = f"{type(self.sampler).__name__} ({getattr(self.sampler, 'num_replicas', 1)} x {length} draws)"
        return f"{kind} over {len(self._indices)} indices ({self._indices_digest:08x})"

    def _fresh_place(self) -> Place:
        return Place(self.next_epoch, 0, self._order_name(), self._rank_and_ranks()[1], self.cache_bytes // 2)

    def _checked(self, place: Place) -> Place:
        """A place within an epoch means something only in the same order."""
        if self._custom_order is not None and place.ranks != self._rank_and_ranks()[1]:
            problem = f"a TraversalOrder makes its own shares, and did so for {place.ranks} ranks"
        elif place.order != (order := self._order_name()):
            problem = f"it is within an epoch of {place.order}, not of {order}"
        else:
            return place
        raise ValueError(f"{self.fname}: cannot resume the state: {problem}. set_epoch() starts a whole epoch.")

    def _schedule(self, ids_at: orders.IdsAt, length: int, start: int = 0) -> orders.Schedule:
        batch_size, pads = _arguments.integer("batch_size", self.batch_size, 1), not self.exactly_once
        return orders.Schedule(
            ids_at, length, batch_size, self.drop_last and pads, *self._rank_and_ranks(), start, pads
        )

    def _next_schedule(self, place: Place) -> orders.Schedule:
        seed, ranks = _arguments.integer("seed", self.seed), self._rank_and_ranks()[1]
        if self.sampler is not None:
            if self._order is not OrderOption.SEQUENTIAL or (ranks > 1 and hasattr(self.sampler, "num_replicas")):
                raise ValueError("A sampler takes the place of `order`, and a DistributedSampler of `distributed` too.")
            places = _sampling.draw(self.sampler, place.epoch, key_of(seed, place.epoch, "sampler"), len(self._indices))
            return self._schedule(orders.in_turn(self._indices[places]), len(places), place.position)
        if self._custom_order is None:
            ids_at = self._ids_at(OrderOption(self._order), self._indices, seed, place)
            return self._schedule(ids_at, len(self._indices), place.position)
        name = f"{type(self._custom_order).__name__}.sample_order({place.epoch})"
        ids = _arguments.sample_ids(self._custom_order.sample_order(place.epoch), len(self.reader), name)
        self._custom_length = len(ids) * ranks  # it has taken this rank's share already
        return self._schedule(lambda positions: ids[positions // ranks], self._custom_length, place.position)

    def _ids_at(self, option: OrderOption, indices: NDArray[np.int64], seed: int, place: Place) -> orders.IdsAt:
        key, file = key_of(seed, place.epoch, "order"), self.reader._file
        if option is OrderOption.QUASI_RANDOM and (spans := file.spans(file.columns, indices))[1].any():
            return orders.quasi_random(indices, *spans, key, place.ranks, place.window_bytes)
        return orders.in_turn(indices) if option is OrderOption.SEQUENTIAL else orders.shuffled(indices, key)

    def _own_ids(self, option: OrderOption, indices: Iterable[int], seed: int, epoch: int) -> NDArray[np.int64]:
        ids = _arguments.sample_ids(indices, len(self.reader))
        place = dataclasses.replace(self._fresh_place(), epoch=epoch)
        schedule = self._schedule(self._ids_at(option, ids, seed, place), len(ids))
        return schedule.between(0, schedule.share)[0]
