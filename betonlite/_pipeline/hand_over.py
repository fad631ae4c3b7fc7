"""Pass masks and boxes to a stage in their image's pipeline that `TakesTargets`, and back.

Right after its decoder, each target's pipeline leaves its batch in `Batch.shared` and waits. The stage waits until all
have done so, and leaves its results there. The targets' pipelines then go on from those.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from .._format.schema import Kind
from .abilities import FollowsImages, TakesTargets
from .context import Context
from .following import followed_output, position_of_target_taker
from .ragged import RaggedSpec
from .spec import Spec
from .stage import DatasetSource, Decoder, FieldPipeline, Placed, Source, Transform


class Target(NamedTuple):
    """An output that is handed over. If it is no mask, it holds objects: boxes, with whatever belongs to each."""

    output: str
    field: str
    is_mask: bool
    decoder: Decoder


@dataclass(frozen=True)
class HandOver:
    """The exchange between the stage `placed` and its targets. It keeps no state, so any thread may use it."""

    placed: Placed[Transform]
    targets: tuple[Target, ...]

    @property
    def given_key(self) -> tuple[str, str]:
        """The key that is in `Batch.shared` once every target has given its batch."""
        return "given targets", self.placed.output

    @property
    def returned_key(self) -> tuple[str, str]:
        """The key that is in `Batch.shared` once the stage has given them back."""
        return "returned targets", self.placed.output

    def returned_spec(self, output: str, given: Spec) -> Spec:
        """Describe what a target takes back. Objects keep their form, and a mask's size and dtype may be any."""
        if not any(target.is_mask for target in self.targets if target.output == output):
            return given
        kind = RaggedSpec if cast(TakesTargets, self.placed.stage).as_list else Spec
        return kind((-1, -1), given.dtype)

    def give(self, output: str, batch: Any, context: Context) -> None:
        shared = context.batch.shared
        given = shared.setdefault(("targets so far", self.placed.output), {})
        given[output] = batch
        if len(given) == len(self.targets):
            shared[self.given_key] = given

    def take(self, context: Context) -> dict[str, Any]:
        """Return each target's batch by its output's name, and let go of them, since the batch may wait a while."""
        given: dict[str, Any] = context.batch.shared[self.given_key]
        return {target.output: given.pop(target.output) for target in self.targets}

    def give_back(self, batches: dict[str, Any], context: Context) -> None:
        context.batch.shared[self.returned_key] = batches

    def take_back(self, output: str, _: None, context: Context) -> Any:
        return context.batch.shared[self.returned_key].pop(output)


def hand_over_of_target(source: Source) -> HandOver | None:
    """Return the hand-over that the pipeline of `source.output` gives its batch to, if there is one."""
    if not isinstance(source, DatasetSource):
        return None
    taker = _taker_of(source.pipelines[source.output], source)
    return None if taker is None else _hand_over_to(taker, source)


def hand_over_of_stage(stage: Transform, source: DatasetSource) -> HandOver:
    """Return the hand-over to a stage in one of the source's pipelines. It may have no targets."""
    all_placed = (placed for pipeline in source.pipelines.values() for placed in pipeline.transforms)
    return _hand_over_to(next(placed for placed in all_placed if placed.stage is stage), source)


def _hand_over_to(placed: Placed[Transform], source: DatasetSource) -> HandOver:
    targets = []
    for output, pipeline in source.pipelines.items():
        taker = _taker_of(pipeline, source)
        # A branch holds copies of the stages before it, so a stage is known by the output in whose list it stands.
        if taker is not None and taker.output == placed.output:
            is_mask = source.dataset.columns[pipeline.field].schema.kind == Kind.MASK
            targets.append(Target(output, pipeline.field, is_mask, pipeline.decoder.stage))
    return HandOver(placed, tuple(targets))


def _taker_of(pipeline: FieldPipeline, source: DatasetSource) -> Placed[Transform] | None:
    """Return the stage that takes over what this pipeline's decoder yields, if one does."""
    decoder = pipeline.decoder.stage
    if pipeline.branch_point is not None or not isinstance(decoder, FollowsImages):
        return None
    schema = source.dataset.columns[pipeline.field].schema
    output = followed_output(decoder.follows, schema, source.dataset, source.pipelines)
    if output is None:
        return None
    followed = source.pipelines[output]
    position = position_of_target_taker(followed)
    return None if position is None else followed.transforms[position]
