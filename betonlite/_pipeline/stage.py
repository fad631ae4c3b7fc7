"""Stages, the pipelines that they stand in, and what planning one returns."""

from __future__ import annotations

import abc
import contextlib
import copy
import dataclasses
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._dataset.dataset import Dataset
from .._format.column import Column
from .._format.schema import Kind
from .._kernels.base.keyed import key_of
from .._render.images import Images
from .._render.target import DeviceRenderers, RenderTarget
from .._util.reprs import call_repr
from .abilities import Fusion, RunsUserCode, Upload
from .context import Context
from .geometry import Size
from .spec import Spec


@dataclass(frozen=True)
class StagePlan:
    """What a stage will do to each batch of one epoch.

    Attributes:
        output: Describes the batch that `run` returns.
        run: Takes the batch and a context, and returns the new batch. A decoder is given None for the batch. Several
            threads may call it at once, each for a batch of its own, so it must keep no state.
        load: Functions that compile or import what `run` needs. They are called before the first batch, unless the
            stage fuses.
        works_in_place: Whether `run` may write to the batch that it is given.
        holds_gil: Whether `run` spends its time in Python, and not in kernels or torch. `explain()` shows it.
        needs: A key that another pipeline must put in `Batch.shared` before `run` may be called.
        is_output_known: Whether `output` is more than a guess, for a stage that runs a user's code.
        fusion: How the renderer can do this stage's work instead of `run`, if it can.
        upload: Given if `run` sends a host batch to a device on a stream of its own.
        render_target: For a decoder that returns a recipe, where that is to be rendered.
        takes_edits: For such a decoder, whether its recipes have `edits`.
        is_borrowed: For a decoder, whether its batch is memory that must not be written to.
    """

    output: Spec
    run: Callable[[Any, Context], Any]
    load: Sequence[Callable[[], object]] = ()
    works_in_place: bool = False
    holds_gil: bool = False
    needs: Hashable = None
    is_output_known: bool = True
    fusion: Fusion | None = None
    upload: Upload | None = None
    render_target: RenderTarget | None = None
    takes_edits: bool = False
    is_borrowed: bool = False


class _AnyStage:
    """A stage holds only its arguments. The user may assign those between epochs, so `_plan` checks them again."""

    # Stages that have the same text here draw the same numbers, in whatever pipeline they stand.
    _shared_draws: ClassVar[str] = ""

    def __repr__(self) -> str:
        bases = type(self).__mro__
        later_bases = bases[bases.index(_AnyStage) + 1 : -1]
        if any("__repr__" in vars(base) for base in later_bases):  # A user's Stage may be a torch module too.
            return super().__repr__()
        return call_repr(self)

    @property
    def _name(self) -> str:
        """The name in messages. It also keys the stage's draws, so renaming a class changes users' seeded batches."""
        return type(self).__name__


class Decoder(_AnyStage, abc.ABC):
    """The first stage of a pipeline, which reads a field."""

    _kinds: ClassVar[tuple[Kind, ...]]  # These are the kinds of field that it can read.

    @abc.abstractmethod
    def _plan(self, source: Any) -> StagePlan:
        """Plan for a `Source` of the kind that it reads. This is called at every iter(), and changes no stage."""


class RecipeDecoder(Decoder):
    """A decoder of images. It returns a `Recipe`, which is rendered once a later stage needs the pixels."""

    _keeps_whole_images: ClassVar[bool] = False  # If so, it neither crops nor resizes.

    @abc.abstractmethod
    def _output_size(self, source: Source) -> Size:
        """Return the (height, width) of its images."""

    @property
    def _may_pad(self) -> bool:
        """Whether its images may have padding."""
        return False

    @property
    @abc.abstractmethod
    def _decodes_on_a_gpu(self) -> bool: ...


class Transform(_AnyStage, abc.ABC):
    """A stage that changes whole batches."""

    @abc.abstractmethod
    def _plan(self, spec: Spec, source: Source) -> StagePlan:
        """Plan for the input that `spec` describes, or raise ValueError or TypeError with the reason.

        This is called at every iter(), and changes no stage.
        """


_Stage = TypeVar("_Stage", bound=_AnyStage, covariant=True)


@dataclass(frozen=True)
class Placed(Generic[_Stage]):
    """A stage, and where the user put it.

    Attributes:
        output: The output in whose list it stands.
        occurrence: Which stage of its class it is in that list, from 1.
    """

    stage: _Stage
    output: str
    occurrence: int = 1

    def key(self, seed: int, epoch: int) -> int:
        """Return the key of its random draws. Adding or removing a stage of another class does not change that."""
        if self.stage._shared_draws:
            return key_of(seed, epoch, self.stage._shared_draws)
        return key_of(seed, epoch, self.output, self.stage._name, self.occurrence)

    def snapshot(self) -> Placed[_Stage]:
        return Placed(copy.copy(self.stage), self.output, self.occurrence)


class BranchPoint(NamedTuple):
    """A place in the pipeline of `output`: after its decoder, and after `position` of its transforms."""

    output: str
    position: int


@dataclass(frozen=True)
class FieldPipeline:
    """All the stages that lead from a field to one output of a batch.

    A pipeline that branches from another lists that one's decoder and earlier transforms too. Those run only once, and
    `branch_point` says where its own transforms begin.
    """

    output: str
    field: str
    decoder: Placed[Decoder]
    transforms: tuple[Placed[Transform], ...]
    branch_point: BranchPoint | None = None

    def snapshot(self) -> FieldPipeline:
        """Return it with copies of its stages, so that assigning to a stage has no effect until the next epoch."""
        transforms = tuple(placed.snapshot() for placed in self.transforms)
        return replace(self, decoder=self.decoder.snapshot(), transforms=transforms)


class BatchShape(NamedTuple):
    """The size that a loader gives a batch's images, in place of each decoder's `output_size`.

    Attributes:
        size: The (height, width).
        is_bucket: Whether the images were chosen to have about its aspect ratio. Crops then take exactly that.
    """

    size: Size
    is_bucket: bool


@dataclass(frozen=True)
class Source:
    """What one pipeline reads, and the setting that it is planned in. It lasts as long as the plan.

    Attributes:
        origin: Names the data in errors, as a file's path does.
        field: The name of the field or input.
        output: The output whose pipeline holds the decoder.
        indices: All the samples that a batch may ask for.
        images: The field's images, if it holds images.
        pipelines: The pipeline of every output, for stages that depend on another pipeline.
        batch_size: The most samples in a batch.
        threads: How many threads will run the plan.
        code: Where stages keep what they compiled, from epoch to epoch.
        device_renderers: Makes the render target for a decoder on a device.
        batch_shape: The shape of the batches that this plan is for, if the loader chooses one for each batch.
    """

    origin: str
    field: str
    output: str
    indices: NDArray[np.int64]
    images: Images | None
    pipelines: Mapping[str, FieldPipeline]
    seed: int
    epoch: int
    batch_size: int
    threads: int
    code: dict[Any, Any]
    device_renderers: DeviceRenderers
    batch_shape: BatchShape | None = dataclasses.field(default=None, kw_only=True)

    @property
    def where(self) -> str:
        """The start of an error message."""
        return f"{self.origin}: field {self.field!r}"

    def branches_at(self, point: BranchPoint) -> list[FieldPipeline]:
        return [pipeline for pipeline in self.pipelines.values() if pipeline.branch_point == point]


@dataclass(frozen=True)
class DatasetSource(Source):
    """A column of a dataset. `handler` is its `Field`, which FFCV-style operations are given."""

    dataset: Dataset
    column: Column
    handler: Any


@contextlib.contextmanager
def naming_errors(source: Source, stage: Transform) -> Iterator[None]:
    """Put the file, field and stage before the reason that a stage gives for refusing its input."""
    try:
        yield
    except (ValueError, TypeError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        cause = error if isinstance(stage, RunsUserCode) else None
        raise kind(f"{source.where}, {stage._name}: {str(error).rstrip('.')}.") from cause
