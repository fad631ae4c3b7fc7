"""Describe plans as a table, for `Loader.explain()`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from .plan import PipelinePlan, Role, Step
from .ragged import RaggedSpec
from .stage import FieldPipeline


class _Row(NamedTuple):
    shape: str
    dtype: str
    device: str
    how: str
    stage: str


_HEADINGS = _Row("Shape", "Type", "Device", "How it runs", "Stage")
_UNKNOWN = "?"
_ROLES = {
    Role.RUNS: "own pass",
    Role.FUSES: "fused",
    Role.RENDERS: "one pass for the fused",
    Role.BRANCHES: "branch",
    Role.HANDS_OVER: "hand-over",
}


def explain(plans: Sequence[PipelinePlan]) -> str:
    """Return a table with a section for each output, and a row for each of its steps."""
    if not plans:
        return "There are no outputs."
    steps = defaultdict(list)
    for plan in plans:
        for output, step in _steps_of(plan):
            steps[output].append(step)

    source = plans[0].source  # Every plan's source lists the same pipelines.
    sections = {
        _title(pipeline): _rows(pipeline, steps[output], source.batch_size)
        for output, pipeline in source.pipelines.items()
    }
    all_rows = [_HEADINGS, *(row for rows in sections.values() for row in rows)]
    widths = [max(map(len, column)) for column in zip(*all_rows, strict=True)]

    def line(row: _Row) -> str:
        return "  " + "  ".join(map(str.ljust, row, widths)).rstrip()

    lines = [line(_HEADINGS)]
    for title, rows in sections.items():
        lines += [title, *map(line, rows)]
    return "\n".join(lines)


def _steps_of(plan: PipelinePlan) -> Iterator[tuple[str, Step]]:
    """Yield every step that is planned so far with its output's name, those of branches too."""
    for step in plan.steps:
        yield plan.output, step
        if step.branch is not None:
            yield from _steps_of(step.branch)
    if plan.expected_rest is not None:
        yield from _steps_of(plan.expected_rest)


def _title(pipeline: FieldPipeline) -> str:
    if pipeline.branch_point is None:
        return f"{pipeline.output!r}, from the field {pipeline.field!r}:"
    return f"{pipeline.output!r}, a branch of {pipeline.branch_point.output!r}:"


def _rows(pipeline: FieldPipeline, steps: Sequence[Step], batch_size: int) -> list[_Row]:
    rows = [_row(step, batch_size) for step in steps]
    planned = {id(step.subject) for step in steps}
    for placed in pipeline.transforms:
        if placed.output == pipeline.output and id(placed.stage) not in planned:
            rows.append(_Row(_UNKNOWN, _UNKNOWN, _UNKNOWN, "planned from the first batch", repr(placed.stage)))
    return rows


def _row(step: Step, batch_size: int) -> _Row:
    how = _ROLES[step.role]
    if step.holds_gil:
        how += ", holds the GIL"
    if step.runs_in_next:
        how += ", in next()"
    stage = f"[{step.subject}]" if isinstance(step.subject, str) else repr(step.subject)
    if not step.is_output_known:
        return _Row(_UNKNOWN, _UNKNOWN, _UNKNOWN, how, stage)

    spec = step.output
    sides = [str(batch_size), *("*" if side < 0 else str(side) for side in spec.shape)]
    shape = f"({', '.join(sides)})" if spec.shape else f"({batch_size},)"
    container = "tensor" if isinstance(spec.dtype, torch.dtype) else "array"
    dtype = f"{str(spec.dtype).removeprefix('torch.')} {'ragged' if isinstance(spec, RaggedSpec) else container}"
    return _Row(shape, dtype, str(spec.device or "cpu"), how, stage)
