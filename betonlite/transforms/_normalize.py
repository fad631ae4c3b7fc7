from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._pipeline.spec import Spec, as_planned, to_tensor, torch_dtype
from .._pipeline.stage import Context, Transform
from .._render.recipe import ELEMENTS, Recipe
from ..cuda._transfer import normalise

_NUMPY_FLOATS = {torch.float16: np.float16, torch.float32: np.float32, torch.float64: np.float64}


class NormalizeImage(Transform):
    """Computes (level - mean) / std by channel, in float32, and rounds to `type`.

    `mean` and `std` are on the 0-255 scale: one number, or one for each channel. `type` is float32, float16,
    float64 or bfloat16, from NumPy or torch. bfloat16 always yields a tensor, since NumPy has no such dtype.
    """

    _prefers_fusing = True

    def __init__(self, mean: ArrayLike, std: ArrayLike, type: torch.dtype | DTypeLike) -> None:
        self.mean, self.std = _per_channel("mean", mean), _per_channel("std", std)
        if not self.std.all():
            raise ValueError(f"std must not be zero, and is {self.std.tolist()}.")
        self._dtype = torch.bfloat16 if str(type) == "bfloat16" else torch_dtype(type)
        if type is None or self._dtype not in (*_NUMPY_FLOATS, torch.bfloat16):
            raise TypeError(f"type must be float32, float16, bfloat16 or float64, not {type!r}.")

    def _plan(self, spec: Spec) -> Spec:
        self._means, self._scales = self.mean.astype(np.float32), (1 / self.std).astype(np.float32)
        channels = spec.image_shape[2]
        if not {len(self.mean), len(self.std)} <= {1, channels}:
            raise ValueError(
                f"the images have {channels} channels, but mean has {len(self.mean)} and std {len(self.std)}"
            )
        if torch_dtype(spec.dtype) == torch.uint8 and (self.mean > 0).all() and max(*self.mean, *self.std) < 1:
            warnings.warn("NormalizeImage takes mean and std on the 0-255 scale. Multiply yours by 255.", stacklevel=1)
        if isinstance(spec.dtype, torch.dtype) or self._dtype == torch.bfloat16:
            return replace(spec.as_tensor(), dtype=self._dtype)
        return replace(spec, dtype=np.dtype(_NUMPY_FLOATS[self._dtype]))

    def _fuses(self, spec: Spec) -> bool:
        return self._dtype in ELEMENTS and torch_dtype(spec.dtype) == torch.uint8

    def _fuse(self, recipe: Recipe, context: Context) -> Recipe:
        return recipe._replace(means=self._means, scales=self._scales)

    def _run(self, batch: Any, context: Context) -> Any:
        shape = (-1, 1, 1) if context.spec.channels_first else (-1,)
        means, scales = (values.reshape(shape) for values in (self._means, self._scales))
        return as_planned(normalise(to_tensor(batch), means, scales, self._dtype), context.spec)


def _per_channel(name: str, values: ArrayLike) -> NDArray[np.float64]:
    flat = np.asarray(values).astype(np.float64).ravel()
    if not flat.size or not np.isfinite(flat).all():
        raise ValueError(f"{name} must be a finite number, or one for each channel, not {values!r}.")
    return flat
