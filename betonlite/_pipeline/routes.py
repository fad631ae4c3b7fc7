"""Run planned steps on one batch: ahead of time as far as they may go, and the rest on delivery."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from ..cuda._transfer import InFlight
from .buffers import BufferPool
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


class Route(NamedTuple):
    steps: Sequence[Step]
    then: Callable[[Any], Route] | None  # plans what follows, given the last step's result


@dataclass
class _Progress:
    route: Route
    value: Any = None
    done: int = 0

    def advance(self, batch: Batch, is_delivery: bool) -> None:
        while True:
            if isinstance(self.value, InFlight):
                if not is_delivery:
                    return
                self.value = self.value.land()
            if self.done < len(self.route.steps):
                step = self.route.steps[self.done]
                if step.is_late and not is_delivery:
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
        return tuple(self._batch.outputs.pop(name).value for name in self._outputs)

    def _advance(self, is_delivery: bool) -> None:
        advanced, outputs = 0, self._batch.outputs
        while advanced < len(outputs):  # branches add to them on the way
            list(outputs.values())[advanced].advance(self._batch, is_delivery)
            advanced += 1


def branch_off(name: str, route: Route, value: Any, context: Context) -> Any:
    context.batch.outputs[name] = _Progress(route, copy_of(value))
    return value


def copy_of(value: Any) -> Any:
    """A recipe needs none."""
    return value.copy("K") if isinstance(value, np.ndarray) else value.clone() if torch.is_tensor(value) else value
