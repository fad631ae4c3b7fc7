"""What a batch is like between two stages."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike


@dataclass(frozen=True)
class Spec:
    """A batch between two stages. A torch dtype means a tensor, and a NumPy dtype an array."""

    shape: tuple[int, ...]  # of one sample
    dtype: np.dtype[Any] | torch.dtype
    channels_first: bool = False
    device: torch.device | None = None  # None on the host

    def normalised(self) -> Spec:
        """With the loose types that user code gives made exact."""
        dtype = self.dtype if isinstance(self.dtype, torch.dtype) else np.dtype(self.dtype)
        device = None if self.device is None or torch.device(self.device).type == "cpu" else torch.device(self.device)
        return replace(self, shape=tuple(map(int, self.shape)), dtype=dtype, device=device)

    def laid_out_like(self, before: Spec) -> Spec:
        """For user code that does not say where the channels are: where they were, unless the shape shows otherwise."""
        first, last = (len(self.shape) == 3 and self.shape[axis] in (1, 3) for axis in (0, 2))
        is_plain = first != last and self.shape != before.shape
        return replace(self, channels_first=first if is_plain else before.channels_first)

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """(height, width, channels), whatever the layout."""
        self.check_image()
        first, second, third = self.shape
        return (second, third, first) if self.channels_first else (first, second, third)

    def as_tensor(self) -> Spec:
        return replace(self, dtype=torch_dtype(self.dtype))

    def check_image(self) -> None:
        if len(self.shape) != 3:
            raise ValueError(f"it takes images, but each sample has shape {self.shape}")


def torch_dtype(dtype: DTypeLike | torch.dtype) -> torch.dtype:
    return dtype if isinstance(dtype, torch.dtype) else _twin_of(np.dtype(dtype))


@functools.cache
def _twin_of(dtype: np.dtype[Any]) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype


def to_tensor(batch: Any) -> torch.Tensor:
    """Shares memory with an array."""
    return batch if isinstance(batch, torch.Tensor) else torch.from_numpy(batch)


def as_planned(tensor: torch.Tensor, spec: Spec) -> Any:
    """The tensor, or an array that shares its memory if that is what `spec` promises."""
    return tensor if isinstance(spec.dtype, torch.dtype) else tensor.numpy()
