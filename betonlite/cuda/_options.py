from __future__ import annotations

from typing import NamedTuple

import torch

BACKENDS = ("nvjpeg", "pynvjpeg")


class GpuOptions(NamedTuple):
    """How an image decoder wants its recipes rendered on a GPU."""

    device: torch.device  # with its index
    backend: str | None = "nvjpeg"  # None if no JPEG can come
    roi: bool = True
    size_hint: tuple[int, int] | None = None  # (height, width) to make room for, for each image of a batch
