"""Load batches from a .beton file."""

from __future__ import annotations

import copy
import dataclasses
import os
import secrets
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from . import _arguments
from ._aliases import submodules_of as _submodules_of
from ._assembly import build_chains, complete_specs
from ._format.schema import Kind
from ._kernels.checksum import checksum_ranges
from ._kernels.keyed import key_of
from ._pipeline import orders
from ._pipeline.epoch import EpochIterator, Plan
from ._pipeline.routes import Route
from ._pipeline.stage import FileSource
from ._render.images import StoredImages
from .order import OrderOption, QuasiRandom, Random, Sequential, TraversalOrder
from .reader import Reader
from .stage import PipelineSpec

__all__ = ["Loader", "OrderOption"]
__path__: list[str] = []  # lets FFCV's `loader.loader` be imported
globals()["__getattr__"] = _submodules_of(__name__)  # set so, for type checkers to go on noticing typos

_BUILT_IN_ORDERS = {kind._option: kind for kind in (Sequential, Random, QuasiRandom)}


class Loader:
    """Yields batches as tuples: the file's fields in their order, then any other outputs. Each iter() is an epoch.

    A batch belongs to the caller: its memory is reused only after every array, tensor and view of it is gone.

    Args:
        num_workers: Threads that decode. Below 1, one for each core. Batches are the same for any number.
        order: An OrderOption, or a subclass of TraversalOrder, which is built with `order_kwargs`.
        distributed: Whether to take only this rank's share of each epoch, by torch.distributed.
        seed: Fixes the order and every augmentation. If None, one is drawn, and kept as `loader.seed`; or with
            `distributed` it is 0, so that the ranks agree.
        indices: The samples to visit; repeats are allowed. By default, all.
        pipelines: For a field's name, a list of a decoder and transforms, or None to drop the field. A list
            without a decoder gets the field's default. With no list or an empty one, ToTensor follows that.
            For any name, a PipelineSpec.
        custom_fields: The class of each custom field, by name.
        drop_last: Whether to leave out a last batch that is short.
        batches_ahead: How many batches to prepare beyond the last one taken.
        recompile: Whether FFCV-style operations generate their code again at every iter().
        verify: Whether to check each sample's checksum as it is loaded.
        os_cache: FFCV's. The file is always memory-mapped.
    """

    def __init__(
        self,
        fname: str | os.PathLike[str],
        batch_size: int,
        num_workers: int = -1,
        os_cache: bool = True,
        order: OrderOption | type[TraversalOrder] = OrderOption.SEQUENTIAL,
        distributed: bool = False,
        seed: int | None = None,
        indices: Iterable[int] | None = None,
        pipelines: Mapping[str, Sequence[Any] | PipelineSpec | None] | None = None,
        custom_fields: Mapping[str, Any] | None = None,
        drop_last: bool = True,
        batches_ahead: int = 3,
        recompile: bool = False,
        order_kwargs: Mapping[str, Any] | None = None,
        *,
        verify: bool = False,
    ) -> None:
        if not os_cache:
            warnings.warn("os_cache=False has no effect: the file is memory-mapped.", stacklevel=2)
        self.fname = os.fspath(fname)
        self.batch_size = _arguments.integer("batch_size", batch_size, 1)
        self.num_workers = _arguments.worker_count(num_workers)
        self.distributed = bool(distributed)
        self._rank, self._ranks = _rank_and_ranks() if distributed else (0, 1)
        self.seed = _arguments.integer("seed", (0 if distributed else secrets.randbits(63)) if seed is None else seed)
        self.drop_last, self.recompile = drop_last, recompile
        self.batches_ahead = _arguments.integer("batches_ahead", batches_ahead, 0)
        self.next_epoch = 0
        self.code: dict[Any, Any] | None = None  # what FFCV-style operations have generated
        self.reader = Reader(fname, custom_fields)
        self.verify = verify
        if verify and self.reader._file.extension is None:
            raise ValueError(f"{self.fname} has no checksums to verify. `betonlite convert OLD NEW` adds them.")
        self._order: OrderOption | type[TraversalOrder]
        self._custom_order: TraversalOrder | None = None
        self._set_indices(indices)
        self._set_pipelines(pipelines or {})
        self._order_kwargs = dict(order_kwargs or {})
        self._set_order(order)
        self._plan()  # so that a mistake shows here, and not at the first batch

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "code": None}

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
        if self._custom_order is None:
            return self._schedule(orders.in_turn(self._indices), len(self._indices)).batches
        if self._custom_length is None:
            return self._next_schedule().batches
        return self._schedule(orders.in_turn(self._indices), self._custom_length).batches

    def __iter__(self) -> EpochIterator:
        schedule = self._next_schedule()
        if schedule.samples == 0:
            share = dataclasses.replace(schedule, drop_last=False).samples
            advice = " Lower batch_size, or pass drop_last=False." if share else ""
            warnings.warn(f"{self.fname}: {share} samples make no batch of {self.batch_size}.{advice}", stacklevel=2)
        if self.recompile:
            self.code = None
        routes = self._plan(schedule)
        self.next_epoch += 1
        threads = _arguments.worker_count(self.num_workers)
        check = self.reader._file.check_samples if self.verify else None
        if self.verify:
            checksum_ranges.load()
        return EpochIterator(Plan(routes, list(self.pipeline_specs), check), schedule, threads, self.batches_ahead)

    def next_traversal_order(self) -> Any:
        return self.traversal_order.sample_order(self.next_epoch)

    def filter(self, field_name: str, condition: Callable[[Any], Any]) -> Loader:
        """A loader like this one, for those of its samples whose value meets `condition`.

        The value is one sample's part of what this loader yields under that name, or of the field's default pipeline.
        """
        if field_name not in (names := [*dict.fromkeys([*self.reader.field_names, *self.pipeline_specs])]):
            raise ValueError(f"{self.fname}: cannot filter by {field_name!r}, only by one of {names}.")
        scan, spec = copy.copy(self), self.pipeline_specs.get(field_name, PipelineSpec(field_name))
        wanted = {**dict.fromkeys(self.reader.field_names), field_name: spec}
        scan._set_pipelines(wanted if isinstance(spec.source, str) else {**wanted, **self.pipeline_specs})
        scan._order, scan._custom_order, scan.drop_last = OrderOption.SEQUENTIAL, None, False
        scan._rank, scan._ranks, at = 0, 1, list(scan.pipeline_specs).index(field_name)
        verdicts = [bool(condition(value)) for batch in (scan if len(scan) else ()) for value in batch[at]]

        filtered = copy.copy(self)
        filtered._custom_order, filtered.next_epoch = None, 0
        filtered._set_indices(self._indices[np.array(verdicts, bool)])
        filtered._set_pipelines({**dict.fromkeys(self.reader.field_names), **self.pipeline_specs})
        filtered._set_order(self._order)
        return filtered

    def _set_indices(self, indices: Iterable[int] | None) -> None:
        count = len(self.reader)
        self._indices = np.arange(count, dtype=np.int64) if indices is None else _arguments.sample_ids(indices, count)
        if self._custom_order is not None:
            self._custom_order.indices, self._custom_length = self._indices.copy(), None

    def _set_pipelines(self, pipelines: Mapping[str, Any]) -> None:
        self.pipeline_specs = complete_specs(self.reader, pipelines)
        # Beyond those ahead, a loop holds one batch while it takes the next.
        self._chains = build_chains(self.fname, self.pipeline_specs, most_spare=self.batches_ahead + 2)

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

    def _schedule(self, ids_at: orders.IdsAt, length: int) -> orders.Schedule:
        batch_size = _arguments.integer("batch_size", self.batch_size, 1)
        return orders.Schedule(ids_at, length, batch_size, self.drop_last, self._rank, self._ranks)

    def _next_schedule(self) -> orders.Schedule:
        seed, epoch = _arguments.integer("seed", self.seed), _arguments.integer("next_epoch", self.next_epoch, 0)
        if self._custom_order is None:
            ids_at = self._ids_at(OrderOption(self._order), self._indices, seed, epoch)
            return self._schedule(ids_at, len(self._indices))
        name, ranks = f"{type(self._custom_order).__name__}.sample_order({epoch})", self._ranks
        ids = _arguments.sample_ids(self._custom_order.sample_order(epoch), len(self.reader), name)
        self._custom_length = len(ids) * ranks  # it has taken this rank's share already
        return self._schedule(lambda positions: ids[positions // ranks], self._custom_length)

    def _ids_at(self, option: OrderOption, indices: NDArray[np.int64], seed: int, epoch: int) -> orders.IdsAt:
        key = key_of(seed, epoch, "order")
        if option is OrderOption.QUASI_RANDOM:
            offsets = self.reader._file.sample_offsets(indices)
            return orders.quasi_random(indices, offsets, key, self._ranks, orders.WINDOW_BYTES)
        return orders.shuffled(indices, key) if option is OrderOption.RANDOM else orders.in_turn(indices)

    def _own_ids(self, option: OrderOption, indices: Iterable[int], seed: int, epoch: int) -> NDArray[np.int64]:
        ids = _arguments.sample_ids(indices, len(self.reader))
        schedule = orders.Schedule(self._ids_at(option, ids, seed, epoch), len(ids), 1, False, self._rank, self._ranks)
        return schedule.between(0, schedule.samples)[0]

    def _plan(self, schedule: orders.Schedule | None = None) -> dict[str, Route]:
        file, threads, visited = self.reader._file, _arguments.worker_count(self.num_workers), self._indices
        if schedule is not None and self._custom_order is not None:  # it need not keep to `indices`
            visited = schedule.between(0, schedule.samples)[0]
        self.code = {} if self.code is None else self.code
        routes = {}
        for name, chain in self._chains.items():
            field = self.pipeline_specs[name].source
            column, handler = file.columns[field], self.reader.handlers[field]
            images = StoredImages(file, column) if column.schema.kind == Kind.IMAGE else None
            source = FileSource(file.path, field, visited, images, threads, self.code, file, column, handler)
            routes[name] = chain.plan(source, min(self.batch_size, len(visited)), self.seed, self.next_epoch)
        return routes


def _rank_and_ranks() -> tuple[int, int]:
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        raise RuntimeError("distributed=True needs torch.distributed.init_process_group() to have been called first.")
    return torch.distributed.get_rank(), torch.distributed.get_world_size()
