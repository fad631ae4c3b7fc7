"""Turn what a user wrote as `pipelines` into FieldPipelines. The user's own lists and specs are left as they are."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from .._pipeline.stage import BranchPoint, Decoder, FieldPipeline, Placed, Transform
from ..compat._adapters import as_decoder, as_transform, is_operation
from ..decoders._values import FieldlessDecoder
from ..reader import Reader
from ..stage import PipelineSpec
from ..transforms import ModuleWrapper, ToTensor


def complete_specs(reader: Reader, given: Mapping[str, Any]) -> dict[str, PipelineSpec]:
    """Return a spec for each output, in the order of a batch, with decoders and defaults filled in."""
    path = reader.file_name
    fields = reader.field_names
    if not isinstance(given, Mapping):
        raise TypeError(f"pipelines must be a dict by field name, such as {{{fields[0]!r}: [...]}}.")
    specs = {}
    for name in dict.fromkeys([*fields, *given]):
        where = f"{path}: field {name!r}"
        spec = given.get(name, ())
        if isinstance(spec, Sequence):
            # The pipeline of a decoder that reads nothing may have any name, and any field serves as its source.
            reads_nothing = bool(spec) and isinstance(spec[0], FieldlessDecoder)
            spec = PipelineSpec(fields[0] if reads_nothing else name, None, spec)
        elif not (spec is None or isinstance(spec, PipelineSpec)):
            raise TypeError(f"{where}: a pipeline must be a list of stages or None, not {spec!r}.")
        source = name if spec is None else spec.source
        if isinstance(source, str) and source not in fields:
            raise ValueError(f"{path}: pipelines names {source!r}, but the file's fields are {fields}.")
        if spec is not None:
            specs[name] = _with_decoder(spec, reader, where)
    return specs


def _with_decoder(spec: PipelineSpec, reader: Reader, where: str) -> PipelineSpec:
    stages = list(spec.transforms)
    decoder = spec.decoder
    if not isinstance(spec.source, str):
        if decoder is not None:
            raise ValueError(f"{where}: a pipeline that branches from a stage takes no decoder.")
        return PipelineSpec(spec.source, None, stages)

    default = reader.handlers[spec.source].get_decoder_class()
    if decoder is None and stages and isinstance(stages[0], Decoder | default):
        decoder = stages.pop(0)
    elif decoder is None:
        try:
            decoder = default()
        except TypeError as error:
            raise ValueError(f"{where}: start its pipeline with a {default.__name__}, as {error}.") from error
        stages = stages or [ToTensor()]

    kind = reader._dataset.columns[spec.source].schema.kind
    if not is_operation(decoder) and kind not in getattr(decoder, "_kinds", ()):
        is_default = isinstance(decoder, default)
        advice = "Its metadata_type is not the built-in one" if is_default else f"{default.__name__} can"
        raise TypeError(f"{where}: {type(decoder).__name__} cannot read this field. {advice}.")
    return PipelineSpec(spec.source, decoder, stages)


def build_pipelines(origin: str, specs: Mapping[str, PipelineSpec]) -> dict[str, FieldPipeline]:
    """Return the pipeline of each output, in the order of `specs`. `origin` names the data in errors."""
    branch_specs = {name: spec for name, spec in specs.items() if not isinstance(spec.source, str)}
    _check_branch_sources(origin, branch_specs, specs.values())
    pipelines: dict[str, FieldPipeline] = {}
    for output, spec in specs.items():
        if output not in branch_specs:
            root = FieldPipeline(output, spec.source, Placed(as_decoder(spec.decoder), output), transforms=())
            pipelines |= _with_its_branches(origin, root, specs)
    if left_over := [output for output in specs if output not in pipelines]:
        raise ValueError(f"{origin}: the pipelines {left_over} branch from one another, and none reads a field.")
    return {output: pipelines[output] for output in specs}


def _with_its_branches(
    origin: str, start: FieldPipeline, specs: Mapping[str, PipelineSpec]
) -> dict[str, FieldPipeline]:
    """Add its own transforms to the `start` of a pipeline. Return it, and all those that branch from it."""
    spec = specs[start.output]
    transforms = (*start.transforms, *_place(origin, start.output, spec.transforms, start.decoder))
    pipelines = {start.output: replace(start, transforms=transforms)}
    # The decoder is at position 0. A branch has None for a decoder, from which nothing branches.
    for position, stage in enumerate([spec.decoder, *spec.transforms], len(start.transforms)):
        for output, other in specs.items():
            if other.source is stage:
                point = BranchPoint(start.output, position)
                branch = FieldPipeline(output, start.field, start.decoder, transforms[:position], point)
                pipelines |= _with_its_branches(origin, branch, specs)
    return pipelines


def _check_branch_sources(origin: str, branches: Mapping[str, PipelineSpec], specs: Iterable[PipelineSpec]) -> None:
    stages = [stage for spec in specs for stage in (spec.decoder, *spec.transforms) if stage is not None]
    for name, branch in branches.items():
        count = sum(stage is branch.source for stage in stages)
        if count != 1:
            raise ValueError(
                f"{origin}: {name!r} branches from a {type(branch.source).__name__} that stands {count} times in the "
                "pipelines. Its source must be a field's name, or a stage that stands there once."
            )


def _place(origin: str, output: str, stages: Sequence[Any], decoder: Placed[Decoder]) -> list[Placed[Transform]]:
    """Make a transform of each stage in one output's list, and number those of each class."""
    counts = Counter([decoder.stage._name] if decoder.output == output else [])
    placed = []
    for stage in stages:
        transform = _as_transform(stage, f"{origin}: field {output!r}")
        counts[transform._name] += 1
        placed.append(Placed(transform, output, counts[transform._name]))
    return placed


def _as_transform(stage: Any, where: str) -> Transform:
    if isinstance(stage, Decoder):
        raise TypeError(f"{where}: {type(stage).__name__} is a decoder, so it must come first.")
    if is_operation(stage):
        return as_transform(stage)
    if isinstance(stage, Transform):
        return stage
    if isinstance(stage, torch.nn.Module):
        return ModuleWrapper(stage)
    advice = " PerSample(...) calls it on each sample." if callable(stage) and not isinstance(stage, type) else ""
    raise TypeError(
        f"{where}: {stage!r} is not an instance of a class in betonlite.transforms, a Stage or a torch module.{advice}"
    )
