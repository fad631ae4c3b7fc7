"""Turn a pipeline's stages into steps: decide what fuses, where to render, and what waits for `next()`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from .._kernels.augment.edits import edit_images
from .._kernels.base.keyed import fill_uniform
from .._render.target import HOST, RenderTarget
from .._runtime.buffers import BufferPool
from .._runtime.stats import decoding_label
from .abilities import RunsUserCode, TakesRagged
from .context import Context
from .hand_over import HandOver, hand_over_of_target
from .plan import PipelinePlan, Role, Step
from .ragged import RaggedSpec, copy_of
from .rendering import can_edit, can_make_recipe, make_recipe, plan_render
from .running import start_branch
from .spec import Spec
from .stage import (
    BranchPoint,
    Decoder,
    FieldPipeline,
    Placed,
    RecipeDecoder,
    Source,
    StagePlan,
    Transform,
    naming_errors,
)


class StepPools:
    """The buffer pool of each step, which lasts from epoch to epoch. A pickled one comes back empty.

    The plans for all shapes of batch share a step's pool.
    """

    def __init__(self, most_spare: int) -> None:
        self._most_spare = most_spare
        self._pools: dict[Hashable, BufferPool] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return StepPools, (self._most_spare,)

    def of(self, *step: Hashable) -> BufferPool:
        return self._pools.get(step) or self._pools.setdefault(step, BufferPool(self._most_spare))


def plan_pipeline(source: Source, pools: StepPools) -> PipelinePlan:
    """Plan the pipeline of `source.output`, with all that branch from it, and compile what they need."""
    fill_uniform.load()
    return _Planner(source, pools).plan()


@dataclass(frozen=True)
class _PlannedRender:
    """The render that a recipe is heading for. `label` is the name under which its time will be counted."""

    target: RenderTarget
    label: str
    takes_edits: bool
    waits_for_other_views: bool = False


@dataclass(frozen=True)
class _State:
    """What is known of a batch after `position` of its pipeline's transforms.

    Attributes:
        render: Given while the batch is still a recipe.
        is_borrowed: Whether the batch is memory that must not be written to.
    """

    pipeline: FieldPipeline
    position: int
    spec: Spec
    render: _PlannedRender | None
    is_borrowed: bool

    @property
    def branch_point(self) -> BranchPoint:
        return BranchPoint(self.pipeline.output, self.position)

    @property
    def has_more_transforms(self) -> bool:
        return self.position < len(self.pipeline.transforms)


@dataclass(frozen=True)
class _Planner:
    """Each `_add_` method appends steps to the list that it is given, and returns the state after them."""

    source: Source
    pools: StepPools

    def plan(self) -> PipelinePlan:
        pipeline = self.source.pipelines[self.source.output]
        steps: list[Step] = []
        state = self._add_decoder(steps, pipeline)
        hand_over = hand_over_of_target(self.source)
        if hand_over is None:
            return self._plan_after(pipeline.decoder.stage, steps, state)
        state = self._add_hand_over(steps, state, hand_over)
        if isinstance(state.spec, RaggedSpec):
            return self._plan_from(steps, state)
        return self._plan_after(hand_over.placed.stage, steps, state)

    def _plan_after(self, stage: Decoder | Transform, steps: list[Step], state: _State) -> PipelinePlan:
        """Plan what follows `stage`. After a user's code, that waits for the batch that really came."""
        has_more = state.has_more_transforms or self.source.branches_at(state.branch_point)
        if not (isinstance(stage, RunsUserCode) and has_more):
            return self._plan_from(steps, state)

        @functools.cache
        def plan_for(spec: Spec) -> PipelinePlan:
            return self._plan_from([], replace(state, spec=spec))

        def plan_rest(batch: Any) -> PipelinePlan:
            return plan_for(self._spec_of(batch, state.spec, stage))

        # Planning for the declared output makes a mistake show now, and not at the first batch.
        expected = plan_for(state.spec) if steps[-1].is_output_known else None
        return PipelinePlan(state.pipeline.output, self.source, tuple(steps), plan_rest, expected)

    def _plan_from(self, steps: list[Step], state: _State) -> PipelinePlan:
        for branch in self.source.branches_at(state.branch_point):
            self._add_branch(steps, state, branch)
        if not state.has_more_transforms:
            self._add_render(steps, state)
            return PipelinePlan(state.pipeline.output, self.source, tuple(steps))
        placed = state.pipeline.transforms[state.position]
        state = self._add_transform(steps, state, placed)
        return self._plan_after(placed.stage, steps, state)

    def _add_decoder(self, steps: list[Step], pipeline: FieldPipeline) -> _State:
        plan = pipeline.decoder.stage._plan(self.source)
        label = decoding_label(pipeline.output)
        _load(plan)
        render = None
        if plan.render_target is not None:
            # Views share a decode, and images that take edits are raw.
            waits = not plan.takes_edits and self._count_views() > 1
            render = _PlannedRender(plan.render_target, label, plan.takes_edits, waits_for_other_views=waits)
        steps.append(self._step(pipeline.decoder, plan, Role.FUSES if render else Role.RUNS, plan.run, label))
        return _State(pipeline, 0, plan.output, render, plan.is_borrowed)

    def _add_hand_over(self, steps: list[Step], state: _State, hand_over: HandOver) -> _State:
        """Give a target's batch to a stage of its image's pipeline, and wait for what that makes of it."""
        output = state.pipeline.output
        name = hand_over.placed.stage._name
        giving = Step(
            subject=f"hand to {name} in {hand_over.placed.output!r}",
            role=Role.HANDS_OVER,
            run=functools.partial(hand_over.give, output),
            output=state.spec,
            label=f"{output}: {name}",
            pool=self.pools.of("hand-over"),
        )
        returned = hand_over.returned_spec(output, state.spec)
        taking = replace(
            giving,
            subject=f"take back from {name}",
            run=functools.partial(hand_over.take_back, output),
            output=returned,
            is_output_known=isinstance(returned, RaggedSpec),
            needs=hand_over.returned_key,
        )
        steps += [giving, taking]
        return replace(state, spec=returned, is_borrowed=False)

    def _count_views(self) -> int:
        """Count the outputs that are rendered from this field's images."""
        pipelines = [pipeline for pipeline in self.source.pipelines.values() if pipeline.field == self.source.field]
        return sum(isinstance(pipeline.decoder.stage, RecipeDecoder) for pipeline in pipelines)

    def _add_transform(self, steps: list[Step], state: _State, placed: Placed[Transform]) -> _State:
        stage = placed.stage
        label = f"{placed.output}: {stage._name}"
        with naming_errors(self.source, stage):
            if isinstance(state.spec, RaggedSpec) and not isinstance(stage, TakesRagged):
                raise TypeError(
                    "samples of varying length take only ToTensor, ToDevice, PerSample and a Stage of your own"
                )
            plan = stage._plan(state.spec, self.source)

        takes_edits = state.render is not None and state.render.takes_edits
        if plan.fusion is None or (plan.fusion.is_edit and not takes_edits):
            state = self._add_render(steps, state)
        wants_a_recipe = plan.fusion is not None and plan.fusion.is_worth_a_new_recipe
        if state.render is None and wants_a_recipe and can_make_recipe(state.spec):
            state = self._add_new_recipe(steps, state, label)

        if plan.fusion is not None and state.render is not None:
            steps.append(self._step(placed, plan, Role.FUSES, plan.fusion.add_to_recipe, label))
            if plan.upload is not None:
                state = replace(state, render=replace(state.render, target=plan.upload.render_target))
        else:
            state = self._add_run(steps, state, placed, plan, label)
        return replace(state, position=state.position + 1, spec=plan.output)

    def _add_run(
        self, steps: list[Step], state: _State, placed: Placed[Transform], plan: StagePlan, label: str
    ) -> _State:
        _load(plan)
        run = plan.run
        if state.is_borrowed and plan.works_in_place:
            run = functools.partial(_run_on_a_copy, run)
            state = replace(state, is_borrowed=False)
        # Only an upload is ordered by events. Any other work on a device must join the caller's stream.
        uses_a_device = state.spec.device is not None or plan.output.device is not None
        runs_in_next = uses_a_device and plan.upload is None
        steps.append(self._step(placed, plan, Role.RUNS, run, label, runs_in_next))
        return state

    def _add_new_recipe(self, steps: list[Step], state: _State, label: str) -> _State:
        pool = self.pools.of("new recipe", state.branch_point)
        takes_edits = can_edit(state.spec)
        run = functools.partial(make_recipe, takes_edits=takes_edits)
        steps.append(Step("take the pixels as a new source", Role.FUSES, run, state.spec, label, pool))
        return replace(state, render=_PlannedRender(HOST, label, takes_edits))

    def _add_render(self, steps: list[Step], state: _State) -> _State:
        """Render the batch, if it is still a recipe."""
        if state.render is None:
            return state
        target = state.render.target
        if state.render.takes_edits:  # Such a render needs no image decoder, which is slow to compile.
            edit_images.load()
        else:
            target.load()
        run = plan_render(target, state.spec, state.render.waits_for_other_views)
        subject = target.description
        if state.render.waits_for_other_views:
            subject += ", with the field's other views"
        pool = self.pools.of("render", state.branch_point)
        steps.append(Step(subject, Role.RENDERS, run, state.spec, state.render.label, pool))
        return replace(state, render=None, is_borrowed=False)

    def _add_branch(self, steps: list[Step], state: _State, branch: FieldPipeline) -> None:
        # The branch starts from a copy, which is its own.
        plan = self._plan_from([], replace(state, pipeline=branch, is_borrowed=False))
        step = Step(
            subject=f"copy for {branch.output!r}",
            role=Role.BRANCHES,
            run=functools.partial(start_branch, plan),
            output=state.spec,
            label=f"{branch.output}: branching",
            pool=self.pools.of("branch"),
            runs_in_next=state.render is None and state.spec.device is not None,
            branch=plan,
        )
        steps.append(step)

    def _step(
        self,
        placed: Placed[Decoder] | Placed[Transform],
        plan: StagePlan,
        role: Role,
        run: Callable[[Any, Context], Any] | None,
        label: str,
        runs_in_next: bool = False,
    ) -> Step:
        return Step(
            subject=placed.stage,
            role=role,
            run=run,
            output=plan.output,
            label=label,
            pool=self.pools.of(placed.output, placed.stage._name, placed.occurrence),
            key=placed.key(self.source.seed, self.source.epoch),
            runs_in_next=runs_in_next,
            holds_gil=plan.holds_gil,
            is_output_known=plan.is_output_known,
            needs=plan.needs,
        )

    def _spec_of(self, batch: Any, declared: Spec, stage: Decoder | Transform) -> Spec:
        """Describe the batch that a user's code has returned."""
        if isinstance(batch, np.ndarray | torch.Tensor) and batch.ndim:
            is_on_a_device = isinstance(batch, torch.Tensor) and batch.device.type != "cpu"
            device: Any = batch.device if is_on_a_device else None
            kind = Spec if isinstance(declared, RaggedSpec) else type(declared)
            return kind(tuple(batch.shape[1:]), batch.dtype, device=device).laid_out_like(declared)
        if isinstance(declared, RaggedSpec):
            return declared
        raise TypeError(
            f"{self.source.where}, {stage._name}: it returned {type(batch).__name__}, "
            "but the next stage needs a batch, as an array or a tensor."
        )


def _load(plan: StagePlan) -> None:
    for load in plan.load:
        load()


def _run_on_a_copy(run: Callable[[Any, Context], Any], batch: Any, context: Context) -> Any:
    return run(copy_of(batch), context)
