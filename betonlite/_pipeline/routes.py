"""Run planned steps on one batch: ahead of time as far as they may go, and the rest on delivery."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._render.cpu import render_on_cpu
from ..cuda._transfer import InFlight
from .buffers import BufferPool
from .parts import map_parts
from .render import Unrendered
from .stage import Batch, Context, Source, Spec


class Step(NamedTuple):
    run: Callable[[Any, Context], Any]
    source: Source
    spec: Spec
    key: int
    pool: BufferPool
    batch_size: int
    is_late: bool  # it must run on the caller's thread, and so on the caller's stream
    label: str
    needs: Hashable = None  # what another pipeline must first put in `Batch.shared`


class Route(NamedTuple):
    steps: Sequence[Step]
    then: Callable[[Any], Route] | None  # plans what follows, given the last step's result


@dataclass
class _Progress:
    route: Route
    value: Any = None
    done: int = 0
    needs: Hashable = None

    def advance(self, batch: Batch, is_delivery: bool) -> None:
        self.needs = None
        while not isinstance(self.value, Unrendered):
            if isinstance(self.value, InFlight):
                if not is_delivery:
                    return
                self.value = self.value.land()
            if self.done < len(self.route.steps):
                step = self.route.steps[self.done]
                if step.needs and step.needs not in batch.shared:
                    self.needs = step.needs
                if self.needs or (step.is_late and not is_delivery):
                    return
                context = Context(step.source, step.spec, batch, step.key, step.pool, step.batch_size, step.label)
                self.value, self.done = batch.meter.timed(step.label, step.run, self.value, context), self.done + 1
            elif self.route.then:
                self.route, self.done = self.route.then(self.value), 0
            else:
                return


class Prepared:
    """A batch whose steps have run up to its arrival on a GPU. A loader thread makes it."""

    def __init__(self, routes: Mapping[str, Route], outputs: Sequence[str], batch: Batch) -> None:
        self._outputs, self._batch = outputs, batch
        batch.outputs.update({name: _Progress(route) for name, route in routes.items()})
        self._advance(is_delivery=False)

    def __len__(self) -> int:
        return len(self._batch.ids)

    def deliver(self) -> tuple[Any, ...]:
        """Run the rest, once. The training loop's thread calls this."""
        self._advance(is_delivery=True)
        for progress in self._batch.outputs.values():
            if progress.needs:
                where = progress.route.steps[progress.done].source.where
                raise ValueError(f"{where}: it waits for {progress.needs}, which no other pipeline makes.")
        return tuple(self._batch.outputs.pop(name).value for name in self._outputs)

    def _advance(self, is_delivery: bool) -> None:
        outputs, shared = self._batch.outputs, self._batch.shared
        while True:
            advanced = 0
            while advanced < len(outputs):  # branches add to them on the way
                list(outputs.values())[advanced].advance(self._batch, is_delivery)
                advanced += 1
            if not (self._render_views() or any(progress.needs in shared for progress in outputs.values())):
                return

    def _render_views(self) -> bool:
        """Decode each field once for all the pipelines that wait for it. Returns whether there were any."""
        by_field = defaultdict(list)
        for progress in self._batch.outputs.values():
            if isinstance(progress.value, Unrendered):
                by_field[progress.value.context.source.name].append(progress)
        for waiting in by_field.values():
            context, views = waiting[0].value.context, [progress.value.view for progress in waiting]
            self._batch.meter.timed(context.label, render_on_cpu, views, context.share)
            for progress in waiting:
                progress.value = progress.value.finish()
        return bool(by_field)


def branch_off(name: str, route: Route, value: Any, context: Context) -> Any:
    context.batch.outputs[name] = _Progress(route, copy_of(value))
    return value


def copy_of(value: Any) -> Any:
    """A recipe needs none."""
    return map_parts(lambda part: part.copy("K") if isinstance(part, np.ndarray) else part.clone(), value)
