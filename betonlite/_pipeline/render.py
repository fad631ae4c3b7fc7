"""The step that turns a recipe into pixels."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from .._kernels.render import render_jobs
from .._render.cpu import render_on_cpu
from .._render.images import HeldImages
from .._render.recipe import ELEMENTS, Recipe
from ..cuda._renderer import GpuRenderer
from ..cuda._transfer import InFlight, render_and_upload
from .stage import Context, Spec, Transform, torch_dtype


class Render(Transform):
    """The planner puts this where a pipeline first needs pixels. A batch for a GPU comes out as InFlight."""

    def __init__(self, renderer: GpuRenderer | None, serves: str = "") -> None:
        self._renderer = renderer
        self.serves = serves  # the stage for whose sake finished pixels became a recipe again

    def _plan(self, spec: Spec) -> Spec:
        render_jobs.load()
        return spec

    def _run(self, batch: Recipe, context: Context) -> Any:
        spec, dtype = context.spec, torch_dtype(context.spec.dtype)
        height, width, _ = spec.image_shape
        if spec.device is not None:
            if self._renderer is not None:
                sent = self._renderer.render(batch, (height, width), dtype, context.share)
            else:
                sent = render_and_upload(batch, (height, width), dtype, spec.device, context.share)
            return InFlight(_laid_out(sent.tensor, spec), sent.ready)
        images = context.buffer((height, width, 3), ELEMENTS[dtype][1])
        render_on_cpu(batch, images, dtype, context.share)
        return _laid_out(torch.from_numpy(images).view(dtype), spec) if isinstance(spec.dtype, torch.dtype) else images


def can_lift(spec: Spec) -> bool:
    is_rgb = len(spec.shape) == 3 and spec.shape[2] == 3 and min(spec.shape) > 0 and not spec.channels_first
    return is_rgb and spec.device is None and spec.dtype in (torch.uint8, np.dtype(np.uint8))


def lift(batch: Any, context: Context) -> Recipe:
    """The recipe that copies a batch of RGB bytes, so that stages can fuse once more."""
    pixels = np.ascontiguousarray(batch.numpy() if isinstance(batch, torch.Tensor) else batch)
    boxes = np.tile(np.array([0, 0, *pixels.shape[1:3]], np.int64), (len(pixels), 1))
    ids = np.arange(len(pixels), dtype=np.int64)
    return Recipe(HeldImages.of_batch(pixels), ids, boxes, "nearest", np.zeros(len(pixels), bool))


def _laid_out(images: torch.Tensor, spec: Spec) -> torch.Tensor:
    return images.permute(0, 3, 1, 2) if spec.channels_first else images
