"""Run plans on one batch: ahead of time as far as they may go, and the rest in `next()`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from .._render.target import PendingTensor
from .abilities import RunsUserCode
from .context import Batch, Context, MismatchedContext
from .plan import PipelinePlan
from .ragged import copy_of
from .rendering import Unrendered

_NOT_READY = (PendingTensor, Unrendered)  # These stand for a batch that no step can be given yet.


@dataclass(slots=True)
class _Run:
    """How far one output of one batch has come.

    Attributes:
        value: The result of the last step that ran.
        steps_done: How many of the plan's steps have run.
        waits_for: The key in `Batch.shared` for lack of which it has stopped.
        has_other_length: Whether a user's code has returned more or fewer items than the batch has samples.
    """

    plan: PipelinePlan
    value: Any = None
    steps_done: int = 0
    waits_for: Hashable = None
    has_other_length: bool = False

    def advance(self, batch: Batch, is_in_next: bool) -> bool:
        """Run as many steps as can be run now. Return whether the output is finished."""
        self.waits_for = None
        timed = batch.meter.timed
        while True:
            plan = self.plan
            source = plan.source
            for step in plan.steps[self.steps_done :]:
                if isinstance(self.value, _NOT_READY) and not self._make_ready(is_in_next):
                    return False
                if step.needs and step.needs not in batch.shared:
                    self.waits_for = step.needs
                    return False
                if step.runs_in_next and not is_in_next:
                    return False
                if step.run is not None:
                    is_mismatched = self.has_other_length and not isinstance(step.subject, RunsUserCode)
                    context = (MismatchedContext if is_mismatched else Context)(
                        source, step.output, batch, batch.ids, step.key, step.pool, source.batch_size, step.label
                    )
                    self.value = timed(step.label, step.run, self.value, context)
                self.steps_done += 1

            if isinstance(self.value, _NOT_READY) and not self._make_ready(is_in_next):
                return False
            if plan.plan_rest is None:
                return True
            self.plan = plan.plan_rest(self.value)
            self.steps_done = 0
            self.has_other_length = hasattr(self.value, "shape") and self.value.shape[:1] != batch.ids.shape

    def _make_ready(self, is_in_next: bool) -> bool:
        """Wait for a PendingTensor, if this thread may. Return whether the value is now a batch."""
        if isinstance(self.value, Unrendered) or not is_in_next:
            return False
        self.value = self.value.wait_on_current_stream()
        return True


class PendingBatch:
    """A batch that waits for the training loop. Making one runs every step that need not wait for `next()`.

    A loader thread makes it, and then hands it to the training loop's thread.

    Args:
        plans: The plan of each pipeline that reads a field.
        outputs: The names of all outputs, in the order of the batch's tuple.
    """

    def __init__(self, plans: Iterable[PipelinePlan], outputs: Sequence[str], batch: Batch) -> None:
        self.size = len(batch.ids)
        self._outputs = outputs
        self._batch = batch
        self._finished: dict[str, Any] = {}
        batch.unfinished += map(_Run, plans)
        self._advance(is_in_next=False)

    def deliver(self) -> tuple[Any, ...]:
        """Run the remaining steps, and return the outputs. Call it once."""
        if self._batch.unfinished:
            self._advance(is_in_next=True)
        for run in self._batch.unfinished:
            raise ValueError(f"{run.plan.source.where}: it waits for {run.waits_for}, which no other pipeline makes.")
        return tuple(map(self._finished.pop, self._outputs))

    def _advance(self, is_in_next: bool) -> None:
        """Advance the outputs in turn, until none can go further."""
        batch = self._batch
        while True:
            stopped = []
            for run in batch.unfinished:  # Branches are appended to this list during the loop.
                if run.advance(batch, is_in_next):
                    self._finished[run.plan.output] = run.value
                else:
                    stopped.append(run)
            batch.unfinished = stopped
            if not stopped:
                return
            has_rendered = self._render_waiting_views()
            if not (has_rendered or any(run.waits_for in batch.shared for run in stopped)):
                return

    def _render_waiting_views(self) -> bool:
        """Have each renderer decode a field once for all the outputs that wait. Return whether there were any."""
        waiting = defaultdict(list)
        for run in self._batch.unfinished:
            if isinstance(run.value, Unrendered):
                waiting[run.plan.source.field, run.value.renderer].append(run)
        for (_field, renderer), runs in waiting.items():
            context = runs[0].value.context
            views = [run.value.destination.view for run in runs]
            self._batch.meter.timed(context.label, renderer.render, views, context.parallel_for)
            for run in runs:
                run.value = run.value.destination.finish()
        return bool(waiting)


def start_branch(plan: PipelinePlan, value: Any, context: Context) -> Any:
    """Start another output from a copy of `value`, and return `value` itself."""
    context.batch.unfinished.append(_Run(plan, copy_of(value), has_other_length=isinstance(context, MismatchedContext)))
    return value
