"""What a pipeline is made of."""

from __future__ import annotations

import abc
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray

from .._format.column import Column
from .._format.file import BetonFile
from .._format.schema import Kind
from .._kernels.keyed import fill_uniform
from .._render.images import Images
from .._render.recipe import Recipe, Work
from ..cuda._options import GpuOptions
from .buffers import BufferPool
from .executor import Executor


@dataclass(frozen=True)
class Spec:
    """A batch between two stages. A torch dtype means a tensor, and a NumPy dtype an array."""

    shape: tuple[int, ...]  # of one sample
    dtype: np.dtype[Any] | torch.dtype
    channels_first: bool = False
    device: torch.device | None = None  # None on the host

    def as_tensor(self) -> Spec:
        return replace(self, dtype=torch_dtype(self.dtype))

    def check_image(self) -> None:
        if len(self.shape) != 3:
            raise ValueError(f"it takes images, but each sample has shape {self.shape}")


@dataclass(frozen=True)
class Source:
    """What a pipeline reads, and the samples that it may ask for while one plan lasts."""

    origin: str  # for errors: a file's path
    name: str
    indices: NDArray[np.int64]
    images: Images | None

    @property
    def where(self) -> str:
        return f"{self.origin}: field {self.name!r}"


@dataclass(frozen=True)
class FileSource(Source):
    file: BetonFile
    column: Column


@dataclass(frozen=True)
class Context:
    """What one stage knows of one batch."""

    source: Any  # the kind of Source that the pipeline's decoder reads
    spec: Spec  # of this stage's output
    ids: NDArray[np.int64]
    positions: NDArray[np.int64]  # in the epoch's order
    key: int
    pool: BufferPool
    batch_size: int
    executor: Executor

    def uniform(self, count: int) -> NDArray[np.float64]:
        """(B, count) numbers in [0, 1), fixed by the seed, epoch, position, pipeline and stage."""
        draws = np.empty((len(self.ids), count))
        fill_uniform(self.key, self.positions, draws)
        return draws

    def buffer(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """An uninitialised (B, *shape) array. It belongs to whoever holds it."""
        return self.pool.take((len(self.ids), *shape), dtype, self.batch_size)

    def share(self, work: Work, size: int) -> None:
        """Run `work` on as many threads as its `size` in bytes is worth."""
        self.executor.share(work, size, len(self.ids))


class Decoder(abc.ABC):
    """The first stage of a pipeline. Like any stage it keeps no state: each epoch runs a copy, on many threads."""

    _kinds: ClassVar[tuple[Kind, ...]]
    _gpu: GpuOptions | None = None  # set by `_plan`, if a GPU is to render the recipe
    _lends = False  # whether its batches are memory that must not be written

    @abc.abstractmethod
    def _plan(self, source: Any) -> Spec:
        """Validate, and describe the output. Called at every iter()."""

    @abc.abstractmethod
    def _run(self, context: Context) -> Any:
        """A batch, or for images the recipe for one."""


class Stage(abc.ABC):
    """A transform of whole batches."""

    _works_in_place = False  # whether `_run` may write to the batch that it is given
    _prefers_fusing = False  # whether fusing is so much faster that it pays to make a recipe of finished pixels

    @abc.abstractmethod
    def _plan(self, spec: Spec) -> Spec:
        """Describe the output, or raise ValueError or TypeError with a reason. Called at every iter()."""

    @abc.abstractmethod
    def _run(self, batch: Any, context: Context) -> Any: ...

    def _load(self, spec: Spec) -> None:  # noqa: B027
        """Compile what `_run` needs for this input. Called after `_plan`, unless the stage fuses."""

    def _fuses(self, spec: Spec) -> bool:
        """Whether `_fuse` can stand in for `_run`, for images not yet rendered."""
        return False

    def _fuse(self, recipe: Recipe, context: Context) -> Recipe:
        """Fill in this stage's part of the recipe. The planned spec already carries its dtype and layout."""
        return recipe


def torch_dtype(dtype: DTypeLike | torch.dtype) -> torch.dtype:
    if isinstance(dtype, torch.dtype):
        return dtype
    return torch.from_numpy(np.empty(0, dtype)).dtype


def to_tensor(batch: Any) -> torch.Tensor:
    """Shares memory with an array."""
    return batch if isinstance(batch, torch.Tensor) else torch.from_numpy(batch)


def as_planned(tensor: torch.Tensor, spec: Spec) -> Any:
    """The tensor, or an array that shares its memory if that is what `spec` promises."""
    return tensor if isinstance(spec.dtype, torch.dtype) else tensor.numpy()
