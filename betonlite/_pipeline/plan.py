"""A pipeline as it is planned for one epoch: frozen data, which any number of threads may run."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from .._runtime.buffers import BufferPool
from .context import Context
from .spec import Spec
from .stage import Source


class Role(enum.Enum):
    """The part that a step plays."""

    RUNS = enum.auto()  # It makes or changes a batch.
    FUSES = enum.auto()  # It makes or changes a recipe, and the next render does the work.
    RENDERS = enum.auto()  # It turns a recipe into pixels.
    BRANCHES = enum.auto()  # It starts another output from the batch as it is.
    HANDS_OVER = enum.auto()  # It gives the batch to a stage of another pipeline, or takes it back.


@dataclass(frozen=True, slots=True)
class Step:
    """One call for each batch.

    Attributes:
        subject: The stage, or a text for a step that the planner added. `explain()` prints it.
        run: Takes the value so far and a context, and returns the next value. It is None if nothing is left to do.
        output: Describes the batch after this step.
        label: The name under which its time is counted.
        pool: Keeps its spare buffers.
        key: Fixes its random draws.
        runs_in_next: Whether it must wait for `next()`, to run on the caller's thread and CUDA stream.
        needs: A key that another pipeline must first put in `Batch.shared`.
        branch: The plan of the output that it starts.
    """

    subject: object
    role: Role
    run: Callable[[Any, Context], Any] | None
    output: Spec
    label: str
    pool: BufferPool
    key: int = 0
    runs_in_next: bool = False
    holds_gil: bool = False
    is_output_known: bool = True
    needs: Hashable = None
    branch: PipelinePlan | None = None


@dataclass(frozen=True, slots=True)
class PipelinePlan:
    """The steps that make one output. If the last runs a user's code, the rest is planned from its result.

    Attributes:
        plan_rest: Takes the last step's result, and returns the plan of what follows.
        expected_rest: That plan, if the user's code has declared its output.
    """

    output: str
    source: Source
    steps: tuple[Step, ...]
    plan_rest: Callable[[Any], PipelinePlan] | None = None
    expected_rest: PipelinePlan | None = None
