"""Fix a pipeline for one epoch, and run it."""

from __future__ import annotations

import copy
import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._kernels.keyed import fill_uniform, key_of
from ..cuda._renderer import GpuRenderer, Workbench
from ..cuda._transfer import InFlight
from .buffers import BufferPool
from .executor import Executor
from .render import Render, can_lift, lift
from .stage import Context, Decoder, Source, Spec, Stage


class Batch(NamedTuple):
    """Which samples to load, and who helps."""

    ids: NDArray[np.int64]
    positions: NDArray[np.int64]
    executor: Executor


class _Step(NamedTuple):
    run: Callable[[Any, Context], Any]
    spec: Spec
    key: int
    pool: BufferPool


class Chain:
    """One field's stages, and the memory that they reuse from epoch to epoch."""

    def __init__(self, where: str, decoder: Decoder, stages: Sequence[Any], most_spare: int) -> None:
        for stage in stages:
            if isinstance(stage, Decoder):
                raise TypeError(f"{where}: {type(stage).__name__} is a decoder, so it must come first.")
            if not isinstance(stage, Stage):
                raise TypeError(f"{where}: {stage!r} is not an instance of a class in betonlite.transforms.")
        self._where, self._decoder, self._stages, self._most_spare = where, decoder, stages, most_spare
        self._pools = [BufferPool(most_spare) for _ in range(3 * len(stages) + 2)]
        self._workbench = Workbench()

    def __reduce__(self) -> tuple[Any, ...]:
        return Chain, (self._where, self._decoder, self._stages, self._most_spare)

    def plan(self, source: Source, batch_size: int, seed: int, epoch: int) -> Plan:
        """Stages are copied, so that changing one takes effect at the next epoch and not before."""
        ahead: list[_Step] = []
        on_delivery: list[_Step] = []
        seen: Counter[str] = Counter()
        pools = iter(self._pools)
        fill_uniform.load()

        def add(stage: Decoder | Stage, run: Callable[[Any, Context], Any], spec: Spec, is_late: bool = False) -> None:
            # Keyed by class, so that adding or moving other stages does not change what this one draws.
            kind = type(stage).__name__
            seen[kind] += 1
            step = _Step(run, spec, key_of(seed, epoch, source.name, kind, seen[kind]), next(pools))
            (on_delivery if is_late or on_delivery else ahead).append(step)

        decoder = copy.copy(self._decoder)
        spec = decoder._plan(source)
        add(decoder, functools.partial(_decode, decoder), spec)
        is_recipe, is_lent, renderer = source.images is not None, decoder._lends, None
        if source.images is not None and decoder._gpu is not None:
            renderer = GpuRenderer(decoder._gpu, source.images.locate(source.indices), batch_size, self._workbench)
        render = Render(renderer)
        for stage in map(copy.copy, self._stages):
            if is_recipe and not stage._fuses(spec):
                add(render, render._run, render._plan(spec))
                is_recipe = False
            elif not is_recipe and stage._prefers_fusing and can_lift(spec) and stage._fuses(spec):
                render, is_recipe = Render(None), True
                add(render, lift, spec)
            given, spec = spec, _planned(stage, spec, source)
            if is_recipe:
                add(stage, stage._fuse, spec)
                continue
            stage._load(given)
            run = stage._run
            if is_lent and stage._works_in_place:
                run, is_lent = functools.partial(_run_on_a_copy, stage), False
            # Only an upload to a GPU can be ordered by events. Other work on a device joins the caller's stream.
            add(stage, run, spec, given.device is not None or (spec.device is not None and spec.device.type != "cuda"))
        if is_recipe:
            add(render, render._run, render._plan(spec))
        return Plan(source, ahead, on_delivery, batch_size)


def _planned(stage: Stage, spec: Spec, source: Source) -> Spec:
    try:
        return stage._plan(spec)
    except (ValueError, TypeError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{source.where}, {type(stage).__name__}: {str(error).rstrip('.')}.") from None


def _decode(decoder: Decoder, _: None, context: Context) -> Any:
    return decoder._run(context)


def _run_on_a_copy(stage: Stage, batch: Any, context: Context) -> Any:
    return stage._run(batch.copy("K") if isinstance(batch, np.ndarray) else batch.clone(), context)


class Plan:
    def __init__(self, source: Source, ahead: list[_Step], on_delivery: list[_Step], batch_size: int) -> None:
        self._source, self._ahead, self._on_delivery, self._batch_size = source, ahead, on_delivery, batch_size

    def prepare(self, batch: Batch) -> Any:
        """Run the steps up to the batch's arrival on a GPU. A loader thread calls this."""
        return self._run(self._ahead, None, batch)

    def deliver(self, value: Any, batch: Batch) -> Any:
        """Run the rest. The training loop's thread calls this, so they join its stream."""
        return self._run(self._on_delivery, value.land() if isinstance(value, InFlight) else value, batch)

    def _run(self, steps: list[_Step], value: Any, batch: Batch) -> Any:
        for run, spec, key, pool in steps:
            value = run(
                value,
                Context(self._source, spec, batch.ids, batch.positions, key, pool, self._batch_size, batch.executor),
            )
        return value
