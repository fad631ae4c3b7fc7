"""Fix a pipeline's stages for one epoch, as steps that can be run."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from .._kernels.keyed import fill_uniform, key_of
from ..cuda._renderer import GpuRenderer, Workbench
from .buffers import BufferPool
from .meter import decoding
from .render import Render, can_lift, lift
from .routes import Route, Step, branch_off, copy_of
from .stage import Context, Decoder, Source, Spec, Transform


@dataclass(frozen=True)
class Branch:
    """Stands among a pipeline's stages, and makes another output from the batch as it is there."""

    name: str
    stages: Sequence[Transform | Branch]


class Chain:
    """A decoder and its stages, and the memory that they reuse from epoch to epoch."""

    def __init__(self, name: str, decoder: Decoder, stages: Sequence[Transform | Branch], most_spare: int) -> None:
        self.name, self._decoder, self._stages, self._most_spare = name, decoder, stages, most_spare
        self._pools: dict[Any, BufferPool] = {}
        self._workbench = Workbench()

    def __reduce__(self) -> tuple[Any, ...]:
        return Chain, (self.name, self._decoder, self._stages, self._most_spare)

    def plan(self, source: Source, batch_size: int, seed: int, epoch: int) -> Route:
        """Stages are copied, so that changing one takes effect at the next epoch and not before."""
        fill_uniform.load()
        decoder, renderer = copy.copy(self._decoder), None
        spec = decoder._plan(source)
        if decoder._gpu is not None and source.images is not None:
            renderer = GpuRenderer(decoder._gpu, source.images.locate(source.indices), batch_size, self._workbench)
        planner = _Planner(source, batch_size, (seed, epoch), self._pool)
        flow = _Flow(self.name, spec, Render(renderer) if decoder._yields_recipes else None, decoder._lends)
        first, flow = planner.step(decoder, functools.partial(_decode, decoder), flow)
        return planner.after(decoder, [first], _copies(self._stages), flow)

    def _pool(self, key: Any) -> BufferPool:
        return self._pools.get(key) or self._pools.setdefault(key, BufferPool(self._most_spare))


def _copies(stages: Sequence[Transform | Branch]) -> list[Transform | Branch]:
    return [Branch(s.name, _copies(s.stages)) if isinstance(s, Branch) else copy.copy(s) for s in stages]


@dataclass(frozen=True)
class _Flow:
    """What is known of a batch between two steps."""

    output: str
    spec: Spec
    render: Render | None  # if the batch is still a recipe
    is_lent: bool = False
    passed: tuple[str, ...] = ()  # the names of the steps so far


@dataclass(frozen=True)
class _Planner:
    source: Source
    batch_size: int
    seed_and_epoch: tuple[int, int]
    pool: Callable[[Any], BufferPool]

    def step(
        self, stage: Decoder | Transform, run: Callable[[Any, Context], Any], flow: _Flow, is_late: bool = False
    ) -> tuple[Step, _Flow]:
        # Keyed by class, so that adding or moving other stages does not change what this one draws.
        passed = (*flow.passed, stage._name)
        place = flow.output, stage._name, passed.count(stage._name)
        key = key_of(*self.seed_and_epoch, *((stage._shared_draws,) if stage._shared_draws else place))
        is_decoding = isinstance(stage, Decoder) or (isinstance(stage, Render) and not stage.serves)
        label = decoding(flow.output) if is_decoding else f"{flow.output}: {getattr(stage, 'serves', stage._name)}"
        step = Step(run, self.source, flow.spec, key, self.pool(place), self.batch_size, is_late, label)
        return step, replace(flow, passed=passed)

    def after(
        self, last: Decoder | Transform, steps: list[Step], rest: Sequence[Transform | Branch], flow: _Flow
    ) -> Route:
        """`steps`, then the rest. After a user's code, the rest is planned for the batch that really came."""
        if not (last._is_foreign and rest):
            return self.route(steps, rest, flow)
        planned = functools.cache(lambda spec: self.route([], _copies(rest), replace(flow, spec=spec)))
        if last._declares_output:
            planned(flow.spec)  # so that a mistake shows now
        return Route(steps, lambda value: planned(self._spec_of(value, flow.spec, last)))

    def route(self, steps: list[Step], stages: Sequence[Transform | Branch], flow: _Flow) -> Route:
        if not stages:
            return Route(self._rendered(steps, flow)[0], None)
        stage, *rest = stages
        if isinstance(stage, Branch):
            own = self.route([], stage.stages, _Flow(stage.name, flow.spec, flow.render))
            is_late = flow.render is None and flow.spec.device is not None
            run: Callable[[Any, Context], Any] = functools.partial(branch_off, stage.name, own)
            return self.route(
                [*steps, Step(run, self.source, flow.spec, 0, self.pool(0), 0, is_late, f"{stage.name}: branching")],
                rest,
                flow,
            )

        if flow.render and not stage._fuses(flow.spec):
            steps, flow = self._rendered(steps, flow)
        elif not flow.render and stage._prefers_fusing and can_lift(flow.spec) and stage._fuses(flow.spec):
            render = Render(None, stage._name)
            step, flow = self.step(render, lift, replace(flow, render=render))
            steps = [*steps, step]
        given, flow = flow.spec, replace(flow, spec=self._planned(stage, flow))
        if flow.render:
            step, flow = self.step(stage, stage._fuse, flow)
        else:
            stage._load(given)
            run = stage._run
            if flow.is_lent and stage._works_in_place:
                run, flow = functools.partial(_run_on_a_copy, stage), replace(flow, is_lent=False)
            # Only ToDevice's upload is ordered by events. Other work on a device joins the caller's stream.
            is_upload = stage._uploads and flow.spec.device is not None and flow.spec.device.type == "cuda"
            step, flow = self.step(stage, run, flow, bool(given.device or (flow.spec.device and not is_upload)))
        return self.after(stage, [*steps, step], rest, flow)

    def _rendered(self, steps: list[Step], flow: _Flow) -> tuple[list[Step], _Flow]:
        if flow.render is None:
            return steps, flow
        flow.render._plan(flow.spec)
        step, flow = self.step(flow.render, flow.render._run, flow)
        return [*steps, step], replace(flow, render=None, is_lent=False)

    def _planned(self, stage: Transform, flow: _Flow) -> Spec:
        try:
            stage._attach(self.source)
            return stage._plan(flow.spec)
        except (ValueError, TypeError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            cause = error if stage._is_foreign else None
            raise kind(f"{self.source.where}, {stage._name}: {str(error).rstrip('.')}.") from cause

    def _spec_of(self, value: Any, declared: Spec, maker: Decoder | Transform) -> Spec:
        if not isinstance(value, np.ndarray | torch.Tensor) or not value.ndim:
            raise TypeError(
                f"{self.source.where}, {maker._name}: it returned {type(value).__name__}, "
                "but the next stage needs a batch, as an array or a tensor."
            )
        device = value.device if isinstance(value, torch.Tensor) and value.device.type != "cpu" else None
        return replace(declared, shape=tuple(value.shape[1:]), dtype=value.dtype, device=device).laid_out_like(declared)


def _decode(decoder: Decoder, _: None, context: Context) -> Any:
    return decoder._run(context)


def _run_on_a_copy(stage: Transform, batch: Any, context: Context) -> Any:
    return stage._run(copy_of(batch), context)
