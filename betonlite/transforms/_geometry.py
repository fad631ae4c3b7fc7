"""Transforms that move pixels."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .. import _arguments
from .._pipeline.stage import Context, Spec, Transform
from .._render.recipe import Recipe
from ..cuda._transfer import send

# torch cannot index its wide unsigned types.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


class RandomHorizontalFlip(Transform):
    """Mirrors each image with probability `flip_prob`. A sample is (H, W, C) until ToTorchImage."""

    _works_in_place = True

    def __init__(self, flip_prob: float = 0.5) -> None:
        self.flip_prob = _arguments.number("flip_prob", flip_prob, 0, 1)

    def _plan(self, spec: Spec) -> Spec:
        spec.check_image()
        return spec

    def _fuses(self, spec: Spec) -> bool:
        return True

    def _fuse(self, recipe: Recipe, context: Context) -> Recipe:
        return replace(recipe, flips=recipe.flips ^ self._chosen(context))

    def _run(self, batch: Any, context: Context) -> Any:
        chosen, width_axis = np.flatnonzero(self._chosen(context)), 3 if context.spec.channels_first else 2
        if isinstance(batch, np.ndarray):
            batch[chosen] = np.flip(batch[chosen], width_axis)
        else:
            rows = send(chosen, batch.device)
            bits = batch.view(_SIGNED.get(batch.dtype, batch.dtype))
            bits[rows] = bits[rows].flip(width_axis)
        return batch

    def _chosen(self, context: Context) -> NDArray[np.bool_]:
        return context.uniform(1)[:, 0] < self.flip_prob
