"""Fix a pipeline for one epoch, and run it."""

from __future__ import annotations

import copy
import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._format.schema import Kind
from .._kernels.keyed import fill_uniform, key_of
from .buffers import BufferPool
from .executor import Executor
from .render import Render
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


class Pipeline:
    """One field's stages, and the buffers that they reuse from epoch to epoch."""

    def __init__(self, decoder: Decoder, stages: Sequence[Stage], most_spare: int) -> None:
        self._decoder, self._stages, self._most_spare = decoder, stages, most_spare
        self._pools = [BufferPool(most_spare) for _ in range(len(stages) + 2)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Pipeline, (self._decoder, self._stages, self._most_spare)

    def plan(self, source: Source, batch_size: int, seed: int, epoch: int) -> Plan:
        """Stages are copied, so that changing one takes effect at the next epoch and not before."""
        name = source.column.schema.name
        steps: list[_Step] = []
        seen: Counter[str] = Counter()
        render = Render()
        fill_uniform.load()

        def add(stage: Decoder | Stage, run: Callable[[Any, Context], Any], spec: Spec) -> None:
            # Keyed by class, so that adding or moving other stages does not change what this one draws.
            kind = type(stage).__name__
            seen[kind] += 1
            steps.append(_Step(run, spec, key_of(seed, epoch, name, kind, seen[kind]), self._pools[len(steps)]))

        decoder = copy.copy(self._decoder)
        spec = decoder._plan(source)
        add(decoder, functools.partial(_decode, decoder), spec)
        is_recipe = source.column.schema.kind == Kind.IMAGE
        for stage in map(copy.copy, self._stages):
            if is_recipe and not stage._fuses(spec):
                add(render, render._run, render._plan(spec))
                is_recipe = False
            try:
                spec = stage._plan(spec)
            except (ValueError, TypeError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(
                    f"{source.file.path}: field {name!r}, {type(stage).__name__}: {str(error).rstrip('.')}."
                ) from None
            add(stage, stage._fuse if is_recipe else stage._run, spec)
        if is_recipe:
            add(render, render._run, render._plan(spec))
        return Plan(source, steps, batch_size)


def _decode(decoder: Decoder, _: None, context: Context) -> Any:
    return decoder._run(context)


class Plan:
    def __init__(self, source: Source, steps: list[_Step], batch_size: int) -> None:
        self._source, self._batch_size = source, batch_size
        on_host = next((at for at, step in enumerate(steps) if step.spec.device is not None), len(steps))
        self._host_steps, self._device_steps = steps[:on_host], steps[on_host:]

    def prepare(self, batch: Batch) -> Any:
        """Run the steps on the host. A loader thread calls this."""
        return self._run(self._host_steps, None, batch)

    def deliver(self, value: Any, batch: Batch) -> Any:
        """Run the steps from ToDevice on. The training loop's thread calls this, so they join its stream."""
        return self._run(self._device_steps, value, batch)

    def _run(self, steps: list[_Step], value: Any, batch: Batch) -> Any:
        for run, spec, key, pool in steps:
            value = run(
                value,
                Context(self._source, spec, batch.ids, batch.positions, key, pool, self._batch_size, batch.executor),
            )
        return value
