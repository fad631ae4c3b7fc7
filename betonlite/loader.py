"""Load batches from a .beton file."""

from __future__ import annotations

import os
import secrets
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _arguments
from ._format.schema import FieldSchema, Kind
from ._pipeline.epoch import EpochIterator
from ._pipeline.planner import Chain, Plan
from ._pipeline.stage import Decoder, FileSource
from ._render.images import StoredImages
from .decoders import BytesDecoder, FloatDecoder, IntDecoder, NDArrayDecoder, SimpleRGBImageDecoder
from .order import OrderOption, _EpochOrder
from .reader import Reader
from .transforms import ToTensor

__all__ = ["Loader", "OrderOption"]

_DEFAULT_DECODERS = {
    kind: decoder
    for decoder in (IntDecoder, FloatDecoder, BytesDecoder, NDArrayDecoder, SimpleRGBImageDecoder)
    for kind in decoder._kinds
}


class Loader:
    """Yields batches as tuples, in the file's field order. Each iter() is a new epoch.

    A batch belongs to the caller: its memory is reused only after every array, tensor and view of it is gone.

    Args:
        num_workers: Threads that decode. Below 1, one for each core. Batches are the same for any number.
        seed: Fixes the order and every augmentation. If None, one is drawn, and kept as `loader.seed`.
        indices: The samples to visit; repeats are allowed. By default, all.
        pipelines: For a field's name, a list of a decoder and transforms, or None to drop the field. A list
            without a decoder gets the field's default. With no list or an empty one, ToTensor follows that.
        drop_last: Whether to leave out a last batch that is short.
        batches_ahead: How many batches to prepare beyond the last one taken.
        recompile: Has no effect, because stages are read again at every iter().
        os_cache, distributed, custom_fields, order_kwargs: FFCV's. Only their defaults are supported.
    """

    def __init__(
        self,
        fname: str | os.PathLike[str],
        batch_size: int,
        num_workers: int = -1,
        os_cache: bool = True,
        order: OrderOption = OrderOption.SEQUENTIAL,
        distributed: bool = False,
        seed: int | None = None,
        indices: Iterable[int] | None = None,
        pipelines: Mapping[str, Sequence[Any] | None] | None = None,
        custom_fields: Mapping[str, Any] | None = None,
        drop_last: bool = True,
        batches_ahead: int = 3,
        recompile: bool = False,
        order_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        if distributed:
            raise NotImplementedError("distributed=True is not supported. Give each rank its own `indices`.")
        if custom_fields or order_kwargs:
            raise NotImplementedError("FFCV's custom fields and custom orders are not supported.")
        if not os_cache:
            warnings.warn("os_cache=False has no effect: the file is memory-mapped.", stacklevel=2)
        self.fname = os.fspath(fname)
        self.batch_size = _arguments.integer("batch_size", batch_size, 1)
        self.num_workers = _arguments.worker_count(num_workers)
        self.seed = secrets.randbits(63) if seed is None else _arguments.integer("seed", seed)
        self.drop_last = drop_last
        self.batches_ahead = _arguments.integer("batches_ahead", batches_ahead, 0)
        self.next_epoch = 0
        self.reader = Reader(fname)
        self.order = order
        self._set_indices(indices)
        self._chains = self._build_chains(pipelines or {})
        self._plan_epoch()  # so that a mistake shows here, and not at the first batch

    @property
    def indices(self) -> NDArray[np.int64]:
        """The samples that an epoch visits, read-only. Assigning others takes effect at the next iter()."""
        view = self._indices.view()
        view.flags.writeable = False
        return view

    @indices.setter
    def indices(self, indices: Iterable[int] | None) -> None:
        self._set_indices(indices)

    def __len__(self) -> int:
        return -(-self._epoch_samples() // self.batch_size)

    def __iter__(self) -> EpochIterator:
        samples = self._epoch_samples()
        if samples == 0:
            advice = " Lower batch_size, or pass drop_last=False." if len(self._indices) else ""
            message = f"{self.fname}: {len(self._indices)} samples make no batch of {self.batch_size}.{advice}"
            warnings.warn(message, stacklevel=2)
        plans, order = self._plan_epoch()
        self.next_epoch += 1
        threads = _arguments.worker_count(self.num_workers)
        return EpochIterator(plans, order.ids_at, samples, self.batch_size, threads, self.batches_ahead)

    def _set_indices(self, indices: Iterable[int] | None) -> None:
        count = len(self.reader)
        self._indices = np.arange(count, dtype=np.int64) if indices is None else _arguments.sample_ids(indices, count)

    def _epoch_samples(self) -> int:
        left_over = len(self._indices) % _arguments.integer("batch_size", self.batch_size, 1)
        return len(self._indices) - (left_over if self.drop_last else 0)

    def _plan_epoch(self) -> tuple[list[Plan], _EpochOrder]:
        seed, epoch = _arguments.integer("seed", self.seed), _arguments.integer("next_epoch", self.next_epoch, 0)
        order = _EpochOrder(self.order, self._indices, seed, epoch)
        capacity = min(self.batch_size, len(self._indices))
        return [chain.plan(self._source(name), capacity, seed, epoch) for name, chain in self._chains.items()], order

    def _source(self, name: str) -> FileSource:
        file = self.reader._file
        column = file.columns[name]
        images = StoredImages(file, column) if column.schema.kind == Kind.IMAGE else None
        return FileSource(file.path, name, self._indices, images, file, column)

    def _build_chains(self, given: Mapping[str, Sequence[Any] | None]) -> dict[str, Chain]:
        columns = self.reader._file.columns
        if not isinstance(given, Mapping):
            raise TypeError(f"pipelines must be a dict by field name, such as {{{next(iter(columns))!r}: [...]}}.")
        for name in given:
            if name not in columns:
                raise ValueError(f"{self.fname}: pipelines names {name!r}, but the file's fields are {list(columns)}.")
        # Beyond those ahead, a loop holds one batch while it takes the next.
        most_spare = self.batches_ahead + 2
        return {
            name: self._chain(column.schema, stages, most_spare)
            for name, column in columns.items()
            if (stages := given.get(name, ())) is not None
        }

    def _chain(self, field: FieldSchema, given: Sequence[Any], most_spare: int) -> Chain:
        """A field's decoder and transforms, with defaults filled in. The caller's list is left as it is."""
        where = f"{self.fname}: field {field.name!r}"
        if not isinstance(given, Sequence):
            raise TypeError(f"{where}: a pipeline must be a list of stages or None, not {given!r}.")
        stages, default = list(given) or [ToTensor()], _DEFAULT_DECODERS[field.kind]
        for stage in stages:
            if hasattr(stage, "generate_code") or hasattr(stage, "get_crop_generator"):
                raise NotImplementedError(f"{where}: {type(stage).__name__}: custom FFCV operations are not supported.")
        decoder = stages.pop(0) if isinstance(stages[0], Decoder) else default()
        if field.kind not in decoder._kinds:
            raise TypeError(f"{where}: {type(decoder).__name__} cannot read this field. {default.__name__} can.")
        return Chain(where, decoder, stages, most_spare)
