"""Work out how an image pipeline moves pixels, for the masks and boxes that follow it.

A stage's draws depend only on its key and on the samples' positions. So a mask asks each stage for its geometry again,
and need not wait for the pixels, wherever those are made.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from .._dataset.dataset import Dataset
from .._format.column import ImageShapes
from .._format.schema import ARRAY_KINDS, FieldSchema, Kind
from .._render.images import Images, StoredImages
from .abilities import FollowsImages, GeometryPlan, HasGeometry, RunsUserCode, TakesTargets, moves_pixels
from .context import Context
from .geometry import Geometry, Size
from .stage import DatasetSource, Decoder, FieldPipeline, RecipeDecoder, Transform, naming_errors


def geometry_key(decoder_key: int) -> tuple[str, int]:
    """Return the key in `Batch.shared` under which the image decoder with this random key leaves its `Geometry`."""
    return "crops", decoder_key


class FollowedStage(NamedTuple):
    """A transform that moves pixels, with the key of its draws."""

    name: str
    plan: GeometryPlan
    key: int


@dataclass(frozen=True)
class FollowedPipeline:
    """The geometry of an image pipeline, as it is planned for one epoch.

    Attributes:
        geometry_key: Where in `Batch.shared` its decoder leaves its `Geometry`.
        crop_size: The (height, width) of its decoder's output.
        stages: Its transforms that move pixels.
        decoder: Its decoder.
    """

    output: str
    images: Images
    geometry_key: tuple[str, int]
    crop_size: Size
    stages: tuple[FollowedStage, ...]
    decoder: RecipeDecoder

    @property
    def constant_padder(self) -> str | None:
        """The name of its first stage that may pad with a constant, if any does."""
        if self.decoder._may_pad:
            return self.decoder._name
        return next((stage.name for stage in self.stages if stage.plan.padding_mode == "constant"), None)

    @property
    def flipper(self) -> str | None:
        """The name of its first stage that may flip an image, if any does."""
        if getattr(self.decoder, "flip_prob", 0):
            return self.decoder._name
        return next((stage.name for stage in self.stages if stage.plan.may_flip), None)

    @property
    def size(self) -> Size:
        """The (height, width) of its images at the end."""
        return self.stages[-1].plan.size if self.stages else self.crop_size

    def stored_shapes(self, context: Context) -> ImageShapes:
        return self.images.shapes(context.ids)

    def geometries(self, context: Context) -> list[Geometry]:
        """Return what the decoder and then each stage does to this batch."""
        decoded: Geometry = context.batch.shared[self.geometry_key]
        return [decoded, *(stage.plan.draw(replace(context, key=stage.key)) for stage in self.stages)]


def followed_output(
    follows: str | bool, target: FieldSchema, dataset: Dataset, pipelines: Mapping[str, FieldPipeline]
) -> str | None:
    """Return the name of the image output that a field of masks or boxes follows, or None if it follows none.

    `follows` is that name; or True, for the only pipeline of the target's image, if there is one; or False.
    """
    where = f"{dataset.path}: field {target.name!r}"
    candidates = [
        output
        for output, pipeline in pipelines.items()
        if dataset.columns[pipeline.field].schema.kind == Kind.IMAGE
        and target.image in ("", pipeline.field)
        and isinstance(pipeline.decoder.stage, RecipeDecoder | RunsUserCode)
    ]
    if follows is False:
        return None
    if follows is True:
        if len(candidates) > 1:
            raise ValueError(
                f"{where}: its image has the pipelines {candidates}. Give its decoder the one to follow, "
                f"as follows={candidates[0]!r}."
            )
        return candidates[0] if candidates else None
    if follows not in candidates:
        choice = f"Name one of {candidates}" if candidates else "There is none. Pass follows=False"
        raise ValueError(f"{where}: it follows {follows!r}, which is no pipeline of its image. {choice}.")
    return follows


def position_of_target_taker(pipeline: FieldPipeline) -> int | None:
    """Return the position among a pipeline's transforms of the first that `TakesTargets`, if one does."""
    stages = (placed.stage for placed in pipeline.transforms)
    return next((position for position, stage in enumerate(stages) if isinstance(stage, TakesTargets)), None)


def follow_as_target(output: str, follower: DatasetSource) -> FollowedPipeline | None:
    """Plan the geometry that a target's decoder must apply. That ends where a stage of `output` takes the target over.

    Return None if that stage is given whole images, and so takes the target as it is stored.
    """
    pipeline = follower.pipelines[output]
    position = position_of_target_taker(pipeline)
    if position is None:
        return follow(output, follower)
    taker, *later_stages = (placed.stage for placed in pipeline.transforms[position:])
    for stage in filter(moves_pixels, later_stages):
        remedy = f"Do that before {taker._name}, or within its function"
        if isinstance(stage, RunsUserCode) and not isinstance(stage, TakesTargets):
            remedy += ". If it moves none, set its moves_pixels to False"
        raise ValueError(
            f"{follower.where}: it cannot follow {output!r}, where {stage._name} moves pixels after {taker._name}. "
            f"{remedy}."
        )
    decoder = pipeline.decoder.stage
    if position == 0 and isinstance(decoder, RecipeDecoder) and decoder._keeps_whole_images:
        return None
    return follow(output, follower, stop=position)


def follow(output: str, follower: DatasetSource, stop: int | None = None) -> FollowedPipeline:
    """Plan the geometry of the image pipeline `output`, or of its decoder and its first `stop` transforms.

    Raise ValueError if one of those cannot be followed.
    """
    pipeline = follower.pipelines[output]
    decoder = pipeline.decoder.stage
    if not isinstance(decoder, RecipeDecoder):
        raise _cannot_follow(follower, output, decoder, "Decode the image with one of betonlite.decoders")
    column = follower.dataset.columns[pipeline.field]
    images = StoredImages(follower.dataset, column)
    source = replace(follower, field=pipeline.field, output=pipeline.decoder.output, column=column, images=images)

    # A stage that cannot be followed is refused first, since it may be why the images have no one size.
    moving = []
    for placed in pipeline.transforms[:stop]:
        if isinstance(placed.stage, HasGeometry) and moves_pixels(placed.stage):
            moving.append((placed, placed.stage))
        elif moves_pixels(placed.stage):
            raise _cannot_follow(follower, output, placed.stage, _remedy_for(placed.stage, follower))

    size = crop_size = decoder._output_size(source)
    stages = []
    for placed, stage in moving:
        with naming_errors(source, stage):
            plan = stage._plan_geometry(size)
        stages.append(FollowedStage(stage._name, plan, placed.key(source.seed, source.epoch)))
        size = plan.size
    shared_key = geometry_key(pipeline.decoder.key(source.seed, source.epoch))
    return FollowedPipeline(output, images, shared_key, crop_size, tuple(stages), decoder)


def check_no_other_image_moves(follower: DatasetSource) -> None:
    """Check for a target that follows nothing. Its image may be stored as an array or bytes, which it cannot follow.

    A stage of ours that moves such an image is an error. A user's stage may move nothing, so it gets a warning.
    """
    for output, pipeline in follower.pipelines.items():
        if not _may_hold_images(follower.dataset.columns[pipeline.field].schema):
            continue
        moving: list[Decoder | Transform] = [each.stage for each in pipeline.transforms if moves_pixels(each.stage)]
        if isinstance(pipeline.decoder.stage, RunsUserCode):
            moving.append(pipeline.decoder.stage)
        # Our own stages come first, so that no warning precedes an error.
        for stage in sorted(moving, key=lambda stage: isinstance(stage, RunsUserCode)):
            is_users = isinstance(stage, RunsUserCode)
            message = (
                f"{follower.where}: it cannot follow {output!r}, where {stage._name} "
                f"{'may move' if is_users else 'moves'} pixels, since {pipeline.field!r} is no RGBImageField. "
                "Store the image in one, with write_mode='raw' to keep it exact. If this field does not lie on those "
                "pixels, give its decoder follows=False."
            )
            if not is_users:
                raise ValueError(message)
            warnings.warn(message, stacklevel=1)


def _may_hold_images(schema: FieldSchema) -> bool:
    if schema.kind in ARRAY_KINDS:
        return len(schema.shape) >= 2
    return schema.kind in (Kind.BYTES, Kind.CUSTOM)


def _remedy_for(stage: Transform, follower: DatasetSource) -> str:
    if isinstance(stage, TakesTargets) or not isinstance(stage, RunsUserCode):
        return "Leave it out"
    remedy = "If it moves none, set its moves_pixels to False"
    if isinstance(follower.pipelines[follower.output].decoder.stage, FollowsImages):
        remedy += ". If it does, use WithTargets(fn), which gives fn the image and its targets together"
    return remedy


def _cannot_follow(follower: DatasetSource, output: str, stage: Decoder | Transform, remedy: str) -> ValueError:
    return ValueError(
        f"{follower.where}: it cannot follow {output!r}, where {stage._name} moves pixels in a way of its own. "
        f"{remedy}, or drop this field with a pipeline of None."
    )
