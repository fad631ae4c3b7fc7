"""Load batches from a .beton file."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import os
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch.utils.data import default_collate

from ._dataset.advice import checksum_advice
from ._dataset.dataset import Dataset
from ._dataset.opening import Name
from ._format.column import Column
from ._kernels.base.checksum import checksum_ranges
from ._loading import planning, process_group, versions
from ._loading.assembly import build_pipelines, complete_specs
from ._loading.batch_plan import BatchPlan
from ._loading.checkpoints import Checkpoint, Progress
from ._loading.dataloader_views import LoaderDataset
from ._loading.epoch import EpochIterator, EpochPlan
from ._loading.shapes import BatchShapes
from ._loading.traversal import Traversal
from ._loading.uncached import UncachedBytes
from ._pipeline.context import Batch
from ._pipeline.explaining import explain
from ._pipeline.plan import PipelinePlan
from ._pipeline.planner import StepPools
from ._pipeline.ragged import samples_of
from ._pipeline.running import PendingBatch
from ._pipeline.stage import BatchShape
from ._preview.batches import draw_batches
from ._runtime.executor import Executor
from ._runtime.meter import Meter
from ._runtime.stats import Stats
from ._util import checks
from ._util.aliases import submodules_of as _submodules_of
from ._util.text import counted
from .cuda._renderer import GpuMemory, GpuRenderers
from .cuda._tally import Tally
from .decoders._images import CropDecoder
from .decoders._targets import FollowingDecoder
from .mixture import Mixture
from .order import OrderOption, TraversalOrder
from .reader import Reader
from .stage import PipelineSpec
from .transforms import CutMix

__all__ = ["Loader", "OrderOption"]
__path__: list[str] = []  # This lets FFCV's `loader.loader` be imported.
# Type checkers would stop noticing typos if they saw this module define `__getattr__`.
globals()["__getattr__"] = _submodules_of(__name__)

_OS_CACHE = os.environ.get("FFCV_DEFAULT_CACHE_PROCESS", "0") in ("", "0")


class Loader(Traversal):
    """Loads batches from a .beton file, as a DataLoader does from a Dataset. Each iter() is one epoch.

    A batch is a tuple: the file's fields in their order, and then any other outputs. It belongs to the caller, and its
    memory is reused only after every array, tensor and view of it is gone. `len(loader)` counts an epoch's batches.

    These attributes may be assigned between epochs: `batch_size`, `num_workers`, `seed`, `drop_last`, `batches_ahead`,
    `recompile`, `indices`, `order`, `traversal_order`, `sampler`, `batch_sampler`, `buckets`, `batch_shapes` and
    `next_epoch`.

    Args:
        fname: A file; or a list, folder or glob of files, as one dataset; or a `Mixture`. A name may be a URL that
            starts with s3://, gs://, az:// or https://.
        batch_size: The number of samples in a batch, on each rank. It is needed unless there is a `batch_sampler`.
        num_workers: The number of threads that decode. Below 1, it is one for each core. Batches are the same for any.
        os_cache: Whether to read through a memory map. If not, large reads fill a cache of `cache_bytes`.
        order: An OrderOption, or a subclass of TraversalOrder.
        distributed: Whether to take only this rank's share of each epoch, by torch.distributed. "auto" does so if
            there is a process group. If it is not given, the loader takes it all, and in a group it warns of that.
        seed: Fixes the order and every augmentation. If None, one is drawn from NumPy's global generator, and kept as
            `loader.seed`; or on several ranks it is 0, so that they agree.
        indices: The samples to visit, which may repeat. By default it is all of them.
        pipelines: For a field's name, a list of a decoder and transforms, or None to drop the field. A list
            without a decoder gets the field's default. With no list or an empty one, ToTensor follows that.
            For any name, a PipelineSpec.
        custom_fields: The class of each custom field, by name.
        drop_last: Whether to leave out a last batch that is short. With `buckets`, that is each bucket's last.
        batches_ahead: How many batches to prepare beyond the last one taken.
        recompile: Whether FFCV-style operations generate their code again at every iter().
        order_kwargs: The arguments with which a subclass of TraversalOrder is built.
        verify: Whether to check each sample's checksum as it is loaded.
        cache_bytes: The size of the cache without `os_cache`. It also bounds how much of the file quasi-random order
            has in use at a time, and how much of a dataset in an object store is held in memory.
        sampler: A torch sampler, instead of an order. Its number 3 means `indices[3]`. The seed fixes its randomness.
        batch_sampler: A torch batch sampler, or a list of lists, instead of `batch_size`, `order` and `sampler`. Its
            batches may have any lengths.
        buckets: A list of (height, width). Each image goes to the bucket with the nearest aspect ratio, and a batch
            comes from one bucket, whose size replaces the `output_size` of every image decoder. Among buckets of the
            same ratio, each batch draws one.
        batch_shapes: A list of (height, width) or of sides, for multi-scale training. Each step draws one, the same on
            every rank, which replaces the `output_size` of every image decoder.
        rank: This process's rank, to take its share without torch.distributed.
        world_size: The number of ranks, which goes with `rank`.
        exactly_once: Whether each sample comes once over all ranks, whose last steps may then differ.
        gpu_cache_bytes: How much of each GPU that decodes to fill with stored samples, still compressed. Those are not
            read or sent again. The first iter() allocates it, and the batches are the same with any size.
        version: The version of a folder that has been changed. None means the latest. The loader stays on it.
        cache_dir: A folder on a local disk, in which to keep what is fetched from an object store. A machine's ranks
            and later runs share it. Without one, every epoch fetches its samples again.
        cache_dir_bytes: The bound on that cache. By default it may take half of the disk's free space.
        storage_options: The settings of the object store, such as `{"region": "eu-west-1"}`. A pickle of the loader
            holds them, and a `state_dict()` does not.

    Attributes:
        fname: The dataset's path.
        reader: The Reader of the dataset.
        pipeline_specs: The PipelineSpec of each output, with its decoder and defaults filled in.
        code: What FFCV-style operations have generated. Set it to None to have them generate it again.
    """

    # Frameworks read these from a DataLoader. They say how to build one over `dataset`, and do nothing here.
    collate_fn = staticmethod(default_collate)
    generator = multiprocessing_context = prefetch_factor = worker_init_fn = None
    persistent_workers = pin_memory = False
    pin_memory_device = ""
    in_order = True
    timeout = 0

    def __init__(
        self,
        fname: Name | Iterable[Name] | Mixture,
        batch_size: int | None = None,
        num_workers: int = -1,
        os_cache: bool = _OS_CACHE,
        order: OrderOption | type[TraversalOrder] = OrderOption.SEQUENTIAL,
        distributed: bool | Literal["auto"] | None = None,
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
        cache_bytes: int = 1 << 30,
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[Iterable[int]] | None = None,
        buckets: Iterable[Sequence[int]] | None = None,
        batch_shapes: Iterable[int | Sequence[int]] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        exactly_once: bool = False,
        gpu_cache_bytes: int = 0,
        version: int | None = None,
        cache_dir: Name | None = None,
        cache_dir_bytes: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.os_cache = os_cache
        self.cache_bytes = checks.integer("cache_bytes", cache_bytes, 1 << 20)
        self._gpu_cache_bytes = checks.integer("gpu_cache_bytes", gpu_cache_bytes, 0)
        self._gpu_tally: Tally | None = None  # This counts for the latest epoch, if that had a cache.
        self.sampler = sampler
        self.batch_sampler = batch_sampler
        self.buckets = buckets
        self.batch_shapes = batch_shapes
        self.exactly_once = exactly_once
        self.batch_size = None if batch_size is None else checks.integer("batch_size", batch_size, 1)
        self.num_workers = checks.worker_count(num_workers)
        self._given_rank = process_group.given_rank(rank, world_size)
        self._distributed = process_group.checked_mode(distributed)
        self._seed = None if seed is None else checks.integer("seed", seed)
        if seed is None and not self.distributed:
            self._drawn_seed = int(np.random.randint(2**63, dtype=np.int64))  # noqa: NPY002
        self._latest_iterator: weakref.ref[EpochIterator] | None = None
        self.drop_last = drop_last
        self.recompile = recompile
        self.batches_ahead = checks.integer("batches_ahead", batches_ahead, 0)
        self._progress = Progress()
        self._meter = Meter()
        self.code: dict[Any, Any] | None = None
        if cache_dir_bytes is not None and cache_dir is None:
            raise ValueError("cache_dir_bytes bounds the cache in cache_dir, so give that folder too.")
        self.reader = Reader._for_loader(
            fname,
            custom_fields,
            version=version,
            is_mapped=os_cache,  # Without a mapping, a file that fails later raises an error, and never a signal.
            storage_options=storage_options,
            cache_dir=None if cache_dir is None else os.fspath(cache_dir),
            cache_dir_bytes=None if cache_dir_bytes is None else checks.integer("cache_dir_bytes", cache_dir_bytes, 0),
        )
        self._is_version_given = version is not None or (isinstance(fname, Mixture) and any(fname._spec.versions))
        self._given_pipelines = dict(pipelines) if isinstance(pipelines, Mapping) else {}
        self.fname = self.reader.file_name
        self.verify = verify
        if verify and not self.reader._dataset.has_checksums:
            raise ValueError(f"{self.fname} has no checksums to verify. {checksum_advice(self.reader._dataset)}")
        self._set_indices(indices)
        self._set_pipelines(pipelines or {})
        self._order_kwargs = dict(order_kwargs or {})
        self._set_order(order)
        self._check_batching()
        gpu_renderers = GpuRenderers(self._gpu_memory)
        # A mistake shows here, and not at the first batch.
        self._plan_each_shape(0, gpu_renderers, self._indices, self._checked_batch_size())
        if self._gpu_cache_bytes and len(self._indices) and not gpu_renderers.cacheable_fields:
            remedy = "backend='betonlite'" if gpu_renderers.caches else "device='cuda'"
            message = f"{self.fname}: gpu_cache_bytes has no effect until an image decoder is given {remedy}."
            warnings.warn(message, stacklevel=2)
        self._warn_if_ranks_repeat_each_other(stacklevel=3)

    def __getstate__(self) -> dict[str, Any]:
        left_out = dict.fromkeys(["code", "_meter", "_gpu_tally", "_latest_iterator"])
        return {**vars(self), **left_out, "_progress": copy.copy(self._progress)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _meter=Meter())

    def __iter__(self) -> EpochIterator:
        iterator = EpochIterator(self._plan_epoch())
        self._latest_iterator = weakref.ref(iterator)
        return iterator

    @property
    def dataset(self) -> LoaderDataset:
        """The samples in `indices`, as a torch Dataset whose items have been through the pipelines."""
        return LoaderDataset(self)

    @property
    def gpu_cache_bytes(self) -> int:
        """The size of the cache on each GPU, which cannot be changed."""
        return self._gpu_cache_bytes

    def stats(self) -> Stats:
        """Return how the latest epoch has gone so far: its rate, where the time went, and advice."""
        hit_rate = self._gpu_tally.hit_rate if self._gpu_tally else None
        return dataclasses.replace(self._meter.stats(), gpu_cache_hit_rate=hit_rate)

    def preview(self, count: int = 16) -> Image.Image:
        """Draw the first samples that the next iter() will yield, as a Pillow image, which a notebook displays.

        Normalisation is undone, masks and boxes are laid on the images that they follow, and labels are written
        below. The loader stays where it is.
        """
        count = checks.integer("count", count, 1, 1024)
        self._follow_the_samplers_epoch()  # The copy shares the sampler, and would take the news for itself.
        peek = copy.copy(self)
        peek.code = self.code
        peek.batches_ahead = 0
        peek.drop_last = self.drop_last and len(self) > 0
        with contextlib.closing(iter(peek)) as batches:
            return draw_batches(self.reader._dataset, self._pipelines, batches, count)

    def explain(self) -> None:
        """Print the plan of the next epoch. It loads no batch, and leaves the loader where it is.

        For each output there is a row for each step, with the shape, dtype and device after it. A row says whether its
        stage is fused into a render or makes a pass of its own, whether it holds the GIL for each sample, and whether
        it runs in `next()`, on the training loop's thread. With `buckets` or `batch_shapes`, the rows are for the first
        size, and all the sizes are listed below them.
        """
        self._check_batching()
        batch_size = self._checked_batch_size()
        length = str(batch_size)
        if self._batch_sampler is not None:
            batch_size = self._whole_coming_epoch().batch_size
            length = f"up to {batch_size}"
        plans = self._plan_each_shape(self.next_epoch, GpuRenderers(self._gpu_memory), self._indices, batch_size)
        threads = counted(checks.worker_count(self.num_workers), "thread")
        print(f"{self.fname}: batches of {length}, made on {threads}, up to {self.batches_ahead} ahead")
        print(explain(next(iter(plans.values()))))
        if self._buckets:
            print(f"Buckets of {self._resized_images(self._buckets).schema.name!r}, as (height, width):")
            for sizes, count in zip(self._buckets.groups, self._count_indices_by_group(self._buckets), strict=True):
                print(f"  {' or '.join(map(str, sizes))}: {counted(int(count), 'sample')}")
        if self._batch_shapes:
            print(f"Each step draws a (height, width) from {', '.join(map(str, self._batch_shapes.sizes))}.")

    def filter(self, field_name: str, condition: Callable[[Any], Any]) -> Loader:
        """Return a loader like this one, for those of its samples whose value meets `condition`.

        The value is one sample's part of what this loader yields under that name, or of the field's default pipeline.
        Masks, boxes and labels under CutMix are judged as they are stored. An image has its decoder's own
        `output_size` here, whatever `buckets` or `batch_shapes` say.
        """
        names = list(dict.fromkeys([*self.reader.field_names, *self.pipeline_specs]))
        if field_name not in names:
            raise ValueError(f"{self.fname}: cannot filter by {field_name!r}, only by one of {names}.")
        if self._samplers:
            name = "sampler" if self._batch_sampler is None else "batch_sampler"
            raise ValueError(f"A sampler's places would not fit the filtered samples. Filter first, then set `{name}`.")
        is_kept = np.array([bool(condition(value)) for value in self._values_of(field_name)], bool)

        filtered = copy.copy(self)
        filtered._custom_order = None
        filtered._progress = Progress()
        filtered._set_indices(self._indices[is_kept])
        filtered._set_pipelines({**dict.fromkeys(self.reader.field_names), **self.pipeline_specs})
        filtered._set_order(self._order)
        return filtered

    def _values_of(self, output: str) -> Iterator[Any]:
        """Yield one output's value for each of `indices` in turn, on whatever rank."""
        spec = self.pipeline_specs.get(output, PipelineSpec(output))
        is_mixed = any(isinstance(stage, CutMix) for stage in spec.transforms)
        if is_mixed or isinstance(spec.decoder, FollowingDecoder):
            spec = PipelineSpec(spec.source, spec.decoder if isinstance(spec.decoder, CropDecoder) else None)
        pipelines = {**dict.fromkeys(self.reader.field_names), output: spec}
        if not isinstance(spec.source, str):  # A branch needs the pipeline that it branches from.
            pipelines |= self.pipeline_specs

        scan = copy.copy(self)
        scan.buckets = scan.batch_shapes = None
        scan._set_pipelines(pipelines)
        scan._order = OrderOption.SEQUENTIAL
        scan._custom_order = None
        scan._progress = Progress()
        scan._seed = self.seed
        scan._given_rank = process_group.ALONE
        scan.drop_last = False
        scan._ignores_weights = True
        column = list(scan.pipeline_specs).index(output)
        for batch in scan if len(scan) else ():
            yield from samples_of(batch[column])

    def _go_back_to(self, dataset: Dataset, checkpoint: Checkpoint) -> None:
        """The work is done on a copy, so that a refusal leaves this loader as it was."""
        old_version = versions.described(dataset)
        remedy = f"Make the loader with {versions.argument_for(dataset)}, or use set_epoch() to go on here."
        problem = f"{self.fname}: the state was saved on {old_version}, and the loader has a different one"
        chooses_samples = not self._has_all_indices or self._samplers or self._custom_order is not None
        if self._is_version_given or chooses_samples:
            # A sample's number may have changed, so the user's own numbers could now mean other samples.
            raise ValueError(f"{problem}. {remedy}")
        earlier = copy.copy(self)
        earlier.reader = self.reader._of(dataset)
        earlier._set_indices(None)
        try:
            kept = {
                name: spec
                for name, spec in self._given_pipelines.items()
                if spec is not None or name in dataset.columns
            }
            earlier._set_pipelines(kept)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{problem}, whose pipelines do not fit that: {error} {remedy}") from None
        if list(earlier.pipeline_specs) != list(self.pipeline_specs):
            raise ValueError(f"{problem}, with other fields. {remedy}")
        if checkpoint.position:
            earlier._check_same_order(checkpoint)
        vars(self).update(vars(earlier))
        warnings.warn(f"{self.fname}: going on with {old_version}, on which the state was saved.", stacklevel=3)

    def _announce_epoch(self, epoch: int) -> None:
        """Lightning calls iter() before it announces a run's first epoch, so an unused iterator must follow too."""
        super()._announce_epoch(epoch)
        if self._latest_iterator and (iterator := self._latest_iterator()) is not None:
            iterator._start_over(self._plan_epoch)

    def _batches_under_way(self) -> BatchPlan | None:
        iterator = self._latest_iterator() if self._latest_iterator else None
        if iterator is None or not self._progress.follows_an_iterator:
            return None
        return iterator._batches_under_way()

    def _resized_images(self, shapes: BatchShapes) -> Column:
        field = planning.first_resized_field(self._pipelines)
        if field is None:
            raise ValueError(
                f"{self.fname}: {shapes.argument} give their size to the image decoders that have an output_size, but "
                "no pipeline has one. Start an image's pipeline with RandomResizedCropRGBImageDecoder, "
                "CenterCropRGBImageDecoder or ResizePadRGBImageDecoder, for example."
            )
        return self.reader._dataset.columns[field]

    def _set_pipelines(self, pipelines: Mapping[str, Any]) -> None:
        self.pipeline_specs = complete_specs(self.reader, pipelines)
        self._pipelines = build_pipelines(self.fname, self.pipeline_specs)
        # Beyond the batches ahead, a loop holds one while it takes the next.
        self._pools = StepPools(most_spare=self.batches_ahead + 2)
        self._gpu_memory = GpuMemory(self._gpu_cache_bytes)

    def _plan_epoch(self) -> EpochPlan:
        start, batches = self._coming_epoch()
        if self.recompile:
            self.code = None
        if self.verify:
            checksum_ranges.load()
        dataset = self.reader._dataset
        if self.distributed and not self._given_rank:
            versions.check_ranks_agree(dataset)
        visited = self._indices
        if self._custom_order or self._samplers:  # These may visit any samples, any number of times.
            visited = batches.between(0, batches.sample_count).ids

        gpu_columns = planning.columns_decoded_on_a_gpu(dataset, self._pipelines)
        find_cache = functools.partial(self._gpu_memory.cache, gpu_columns, self.fname)
        gpu_renderers = GpuRenderers(self._gpu_memory, find_cache)
        pipelines = self._plan_each_shape(start.epoch_key, gpu_renderers, visited, batches.batch_size)
        self._meter = Meter(self._meter)
        self._gpu_tally = gpu_renderers.tally if self._gpu_cache_bytes else None

        fields = planning.fields_read(self._pipelines)
        uncached = UncachedBytes(dataset, fields, gpu_renderers.caches, self.verify)
        start_reading = planning.choose_read_ahead(
            dataset,
            set(fields.values()),
            uncached,
            batches,
            cache_bytes=self.cache_bytes,
            os_cache=self.os_cache,
            batches_ahead=self.batches_ahead,
            meter=self._meter,
        )
        return EpochPlan(
            batches,
            pipelines,
            outputs=list(self._pipelines),
            start_reading=start_reading,
            verify=uncached.check_samples if self.verify else None,
            meter=self._meter,
            threads=checks.worker_count(self.num_workers),
            batches_ahead=self.batches_ahead,
            on_progress=self._progress.begin(start, batches),
        )

    def _plan_each_shape(
        self, epoch: int, gpu_renderers: GpuRenderers, visited: NDArray[np.int64], batch_size: int
    ) -> dict[BatchShape | None, list[PipelinePlan]]:
        """Plan the pipelines for each shape that a batch may have. The plans share their buffers and GPU renderers."""
        batch_size = min(batch_size, len(visited))
        if self._shapes is None:
            return {None: self._plan_pipelines(epoch, gpu_renderers, visited, batch_size, None)}
        self._resized_images(self._shapes)
        return {
            shape: self._plan_pipelines(epoch, gpu_renderers, visited, batch_size, shape)
            for shape in self._shapes.distinct()
        }

    def _plan_pipelines(
        self,
        epoch: int,
        gpu_renderers: GpuRenderers,
        visited: NDArray[np.int64],
        batch_size: int,
        shape: BatchShape | None,
    ) -> list[PipelinePlan]:
        if self.code is None:
            self.code = {}
        return planning.plan_pipelines(
            self.reader,
            self._pipelines,
            self._pools,
            indices=visited,
            seed=self.seed,
            epoch=epoch,
            batch_size=batch_size,
            threads=checks.worker_count(self.num_workers),
            code=self.code,
            device_renderers=gpu_renderers,
            batch_shape=shape,
        )

    def _load_samples(self, ids: NDArray[np.int64], positions: NDArray[np.int64]) -> list[tuple[Any, ...]]:
        """Return the outputs of each sample. Those of one bucket are made as one batch, as are all without buckets."""
        shapes = self._shapes
        if shapes is None:
            return list(zip(*map(samples_of, self._load(ids, positions, None)), strict=True))
        groups = shapes.groups_at(self._resized_images(shapes), lambda ids: ids, ids)
        samples: dict[int, tuple[Any, ...]] = {}
        for group in np.unique(groups).tolist():
            places = np.flatnonzero(groups == group)
            shape = shapes.choose(group, np.random.default_rng(positions[0]).random())
            batch = self._load(ids[places], positions[places], shape)
            samples.update(zip(places.tolist(), zip(*map(samples_of, batch), strict=True), strict=True))
        return [samples[place] for place in range(len(ids))]

    def _load(self, ids: NDArray[np.int64], positions: NDArray[np.int64], shape: BatchShape | None) -> tuple[Any, ...]:
        """Make one batch of these samples, on the caller's thread and outside any epoch. `positions` key its draws."""
        dataset = self.reader._dataset.holding(ids)
        if self.verify or dataset.is_remote:
            dataset.check_samples(ids)
        plans = self._plan_pipelines(0, GpuRenderers(self._gpu_memory), ids, len(ids), shape)
        no_threads = Executor(lambda number, executor: None, count=0, threads=0, ahead=0)
        batch = Batch(ids, positions, ids, no_threads, Meter(), dataset.data)
        return PendingBatch(plans, list(self._pipelines), batch).deliver()
