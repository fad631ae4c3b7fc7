"""Take uint8 images from any array library, in any layout, as (N, H, W, C) views."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..cuda._distortion import gpu_of
from ..cuda._launch import is_cupy_array

_LAYOUTS = ("NHWC", "HWC", "NCHW", "CHW")


def check_images(arrays: Sequence[Any], is_list: bool, layout: str | None) -> bool:
    """Raise unless all are images of one format. Returns whether their channels come first."""
    if layout is not None and layout not in _LAYOUTS:
        raise ValueError(f"layout must be one of {', '.join(_LAYOUTS)}, not {layout!r}.")
    for at, array in enumerate(arrays):
        name = f"images[{at}]" if is_list else "images"
        if not (isinstance(array, np.ndarray | torch.Tensor) or is_cupy_array(array)):
            raise TypeError(f"{name} must be a NumPy array, a tensor or a CuPy array, not {type(array).__name__}.")
        if array.dtype != (torch.uint8 if isinstance(array, torch.Tensor) else np.uint8):
            raise TypeError(f"{name} must be uint8, not {array.dtype}. Distort before normalising.")
        if isinstance(array, torch.Tensor) and array.device.type not in ("cpu", "cuda"):
            raise ValueError(f"{name} must be on the CPU or a CUDA device, not on {array.device}.")
        ranks = (3,) if is_list else (len(layout),) if layout else (3, 4)
        if array.ndim not in ranks:
            advice = " Give a grey image a channel axis of length 1." if array.ndim == 2 else ""
            axes = " or ".join(map(str, ranks))
            raise ValueError(f"{name} must have {axes} axes, but has shape {tuple(array.shape)}.{advice}")
        if (_library(array), gpu_of(array)) != (_library(arrays[0]), gpu_of(arrays[0])):
            raise ValueError(f"{name} differs from images[0] in its type or device. A list must be of one format.")

    def fits(axis: int) -> bool:
        return {array.shape[axis] for array in arrays} in ({1}, {3})

    first, last = (fits(axis) and (layout or name).endswith(name) for axis, name in ((-3, "CHW"), (-1, "HWC")))
    if arrays and first == last:
        shapes = ", ".join(list(dict.fromkeys(str(tuple(array.shape)) for array in arrays))[:4])
        if first:
            prefix = "N" * (arrays[0].ndim - 3)
            raise ValueError(f"The layout of {shapes} is ambiguous. Pass layout='{prefix}HWC' or layout='{prefix}CHW'.")
        where = f"in layout {layout}" if layout else "first or last"
        raise ValueError(f"Images need 1 or 3 channels, {where}, and all the same number. Got {shapes}.")
    return first


def _library(array: Any) -> Any:
    return torch if isinstance(array, torch.Tensor) else np if isinstance(array, np.ndarray) else sys.modules["cupy"]


def empty_like(array: Any) -> Any:
    if is_cupy_array(array):
        with array.device:
            return sys.modules["cupy"].empty_like(array)
    return _library(array).empty_like(array)


def channels_last_view(array: Any, channels_first: bool) -> Any:
    """(N, H, W, C), without a copy. A tensor on the host becomes an array."""
    if isinstance(array, torch.Tensor) and not array.is_cuda:
        array = array.numpy()
    batch = array if array.ndim == 4 else array[None]
    return batch.swapaxes(1, 2).swapaxes(2, 3) if channels_first else batch
