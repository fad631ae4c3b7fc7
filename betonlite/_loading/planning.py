"""Plan a loader's pipelines over its dataset, and the reading that feeds them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from .._dataset.composite.dataset import CompositeDataset
from .._dataset.dataset import Dataset
from .._format.column import Column
from .._format.schema import Kind
from .._pipeline.plan import PipelinePlan
from .._pipeline.planner import StepPools, plan_pipeline
from .._pipeline.stage import BatchShape, DatasetSource, FieldPipeline, RecipeDecoder
from .._render.images import StoredImages
from .._render.target import DeviceRenderers
from .._runtime.meter import Meter
from ..compat._crops import GeneratedCrops
from ..decoders._images import CropDecoder
from ..decoders._values import FieldlessDecoder
from ..reader import Reader
from .batch_plan import BatchPlan
from .orders import Numbers
from .read_ahead import PageCacheReadAhead, ReadAhead
from .remote_read_ahead import RemoteReadAhead
from .uncached import UncachedBytes
from .windows import WindowCache


def plan_pipelines(
    reader: Reader,
    pipelines: Mapping[str, FieldPipeline],
    pools: StepPools,
    *,
    indices: Numbers,
    seed: int,
    epoch: int,
    batch_size: int,
    threads: int,
    code: dict[Any, Any],
    device_renderers: DeviceRenderers,
    batch_shape: BatchShape | None,
) -> list[PipelinePlan]:
    """Return the plan of each pipeline that reads a field. The keywords are as `Source` describes them."""
    dataset = reader._dataset
    snapshots = {output: pipeline.snapshot() for output, pipeline in pipelines.items()}
    plans = []
    for output, pipeline in snapshots.items():
        if pipeline.branch_point is not None:
            continue
        column = dataset.columns[pipeline.field]
        source = DatasetSource(
            origin=dataset.path,
            field=pipeline.field,
            output=output,
            indices=indices,
            images=StoredImages(dataset, column) if column.schema.kind == Kind.IMAGE else None,
            pipelines=snapshots,
            seed=seed,
            epoch=epoch,
            batch_size=batch_size,
            threads=threads,
            code=code,
            device_renderers=device_renderers,
            batch_shape=batch_shape,
            dataset=dataset,
            column=column,
            handler=reader.handlers[pipeline.field],
        )
        plans.append(plan_pipeline(source, pools))
    return plans


def fields_read(pipelines: Mapping[str, FieldPipeline]) -> dict[str, str]:
    """Return the field whose values each pipeline reads, by its output's name."""
    return {
        output: pipeline.field
        for output, pipeline in pipelines.items()
        if pipeline.branch_point is None and not isinstance(pipeline.decoder.stage, FieldlessDecoder)
    }


def first_resized_field(pipelines: Mapping[str, FieldPipeline]) -> str | None:
    """Return the field of the first output whose decoder takes the size that a loader chooses, if there is one."""
    for pipeline in pipelines.values():
        if isinstance(pipeline.decoder.stage, CropDecoder | GeneratedCrops):
            return pipeline.field
    return None


def columns_decoded_on_a_gpu(dataset: Dataset, pipelines: Mapping[str, FieldPipeline]) -> list[Column]:
    columns = {}
    for pipeline in pipelines.values():
        decoder = pipeline.decoder.stage
        if isinstance(decoder, RecipeDecoder) and decoder._decodes_on_a_gpu:
            columns[pipeline.field] = dataset.columns[pipeline.field]
    return list(columns.values())


def choose_read_ahead(
    dataset: Dataset,
    fields: set[str],
    uncached: UncachedBytes,
    plan: BatchPlan,
    *,
    cache_bytes: int,
    os_cache: bool,
    batches_ahead: int,
    meter: Meter,
) -> Callable[[BatchPlan], ReadAhead]:
    """Return a function that starts to read `fields` ahead."""
    if isinstance(dataset, CompositeDataset) and dataset.is_remote:
        find_pieces = functools.partial(uncached.pieces_to_fetch, dataset, fields)
        return functools.partial(RemoteReadAhead, dataset, find_pieces, budget=cache_bytes, meter=meter)
    has_data_to_read = any(dataset.columns[name].schema.has_pointer for name in fields)
    if not os_cache and has_data_to_read:
        # Whole samples are read, so that neighbours join into one request.
        spans = functools.partial(uncached.spans, dataset.columns)
        return functools.partial(WindowCache, dataset.data, spans, budget=cache_bytes)
    sample_bytes = 0.0
    if plan.sample_count:
        _starts, sizes = dataset.spans(fields, plan.batch(0).ids)
        sample_bytes = float(sizes.mean())
    spans = functools.partial(uncached.spans, fields)
    return functools.partial(
        PageCacheReadAhead, dataset.data, spans, sample_bytes, ahead=batches_ahead + 1, meter=meter
    )
