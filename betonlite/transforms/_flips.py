"""Transforms that mirror images, or turn them upside down."""

from __future__ import annotations

import abc
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from .._kernels.augment.edits import MIRROR, TURN_UPSIDE_DOWN
from .._kernels.augment.regions import turn_upside_down
from .._pipeline.abilities import Fusion, GeometryPlan, HasGeometry
from .._pipeline.context import Context
from .._pipeline.geometry import COLUMNS, ROWS, Geometry, Size, whole_windows
from .._pipeline.rendering import can_edit
from .._pipeline.spec import Spec
from .._pipeline.stage import Source, StagePlan, Transform
from .._render.recipe import Edit, Recipe
from .._util import checks
from ._batches import on_device_of, rows_of_bytes

# torch cannot index its wide unsigned types, so those are flipped as signed ones.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


class _Flip(Transform, HasGeometry):
    _axis: ClassVar[int]

    @property
    @abc.abstractmethod
    def _probability(self) -> float: ...

    def _choose(self, context: Context) -> NDArray[np.bool_]:
        """Return (B,) for whether each image is flipped."""
        return context.uniform(1)[:, 0] < self._probability

    def _plan_geometry(self, size: Size) -> GeometryPlan:
        def draw(context: Context) -> Geometry:
            flips = np.zeros((len(context.ids), 2), bool)
            flips[:, self._axis] = self._choose(context)
            return Geometry(whole_windows(size, len(flips)), size, flips)

        return GeometryPlan(size, draw, may_flip=self._probability > 0)

    def _flip_by_indexing(self, batch: Any, context: Context) -> Any:
        chosen = np.flatnonzero(self._choose(context))
        row_axis = 2 if context.spec.channels_first else 1
        axis = row_axis + self._axis
        if isinstance(batch, np.ndarray):
            batch[chosen] = np.flip(batch[chosen], axis)
        else:
            rows = on_device_of(batch, chosen)
            bits = batch.view(_SIGNED.get(batch.dtype, batch.dtype))
            bits[rows] = bits[rows].flip(axis)
        return batch


class RandomHorizontalFlip(_Flip):
    """Mirrors each image with a probability. Directly after an image decoder it costs nothing.

    Args:
        flip_prob: That probability.
        p: The same, under torchvision's name.
    """

    _axis = COLUMNS

    def __init__(self, flip_prob: float = 0.5, *, p: float | None = None) -> None:
        self.flip_prob = checks.number("flip_prob", flip_prob, 0, 1) if p is None else checks.number("p", p, 0, 1)

    @property
    def _probability(self) -> float:
        return self.flip_prob

    def _plan(self, spec: Spec, source: Source) -> StagePlan:
        size = spec.image_shape[:2]

        def add_to_recipe(recipe: Recipe, context: Context) -> Recipe:
            if recipe.edits is not None:
                return recipe.with_edits(Edit(MIRROR, size, self._choose(context)))
            return recipe._replace(flips=recipe.flips ^ self._choose(context))

        return StagePlan(spec, self._flip_by_indexing, works_in_place=True, fusion=Fusion(add_to_recipe))


class RandomVerticalFlip(_Flip):
    """Turns each image upside down with a probability.

    Args:
        p: That probability.
    """

    _axis = ROWS

    def __init__(self, p: float = 0.5) -> None:
        self.p = checks.number("p", p, 0, 1)

    @property
    def _probability(self) -> float:
        return self.p

    def _plan(self, spec: Spec, source: Source) -> StagePlan:
        size = spec.image_shape[:2]

        def add_to_recipe(recipe: Recipe, context: Context) -> Recipe:
            return recipe.with_edits(Edit(TURN_UPSIDE_DOWN, size, self._choose(context)))

        fusion = Fusion(add_to_recipe, is_edit=True) if can_edit(spec) else None
        return StagePlan(spec, self._run, load=[turn_upside_down.load], works_in_place=True, fusion=fusion)

    def _run(self, batch: Any, context: Context) -> Any:
        rows = rows_of_bytes(batch, context.spec)
        if rows is None:
            return self._flip_by_indexing(batch, context)
        is_chosen = self._choose(context)
        context.parallel_for(lambda counter: turn_upside_down(rows, is_chosen, counter), rows.nbytes // 2)
        return batch
