"""The steps that turn a recipe into pixels, and pixels into a recipe."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from .._render.images import InMemoryImages
from .._render.recipe import Recipe, is_small_enough_to_edit
from .._render.renderer import Renderer
from .._render.target import BatchFormat, Destination, RenderTarget
from .context import Context
from .geometry import whole_windows
from .spec import Spec, torch_dtype


class Unrendered(NamedTuple):
    """Stands for a batch until `renderer` has filled its destination, together with other views of the same images."""

    renderer: Renderer
    destination: Destination
    context: Context


def plan_render(target: RenderTarget, spec: Spec, waits_for_other_views: bool) -> Callable[[Recipe, Context], Any]:
    """Return the step that renders a recipe as `spec` describes. If it waits, it returns `Unrendered` instead."""
    is_tensor = isinstance(spec.dtype, torch.dtype)
    batch_format = BatchFormat(spec.image_shape, torch_dtype(spec.dtype), is_tensor, spec.channels_first)

    def render(recipe: Recipe, context: Context) -> Any:
        destination = target.allocate(recipe, batch_format, context.buffer)
        if waits_for_other_views:
            return Unrendered(target.renderer, destination, context)
        target.renderer.render([destination.view], context.parallel_for)
        return destination.finish()

    return render


def can_make_recipe(spec: Spec) -> bool:
    """Whether a batch is (B, H, W, 3) uint8 on the host, as `make_recipe` needs."""
    is_rgb = len(spec.shape) == 3 and spec.shape[2] == 3 and min(spec.shape) > 0 and not spec.channels_first
    return is_rgb and spec.device is None and spec.dtype in (torch.uint8, np.dtype(np.uint8))


def can_edit(spec: Spec) -> bool:
    """Whether a batch is small RGB images of uint8 on the host, in either layout, to which an `Edit` can be made."""
    height, width, channels = spec.image_shape
    is_rgb_bytes = channels == 3 and spec.dtype in (torch.uint8, np.dtype(np.uint8))
    return is_rgb_bytes and spec.device is None and is_small_enough_to_edit(height, width)


def make_recipe(batch: Any, context: Context, takes_edits: bool = False) -> Recipe:
    """Return the recipe that copies a batch of (B, H, W, 3) uint8, so that stages can fuse once more."""
    pixels = np.ascontiguousarray(batch.numpy() if isinstance(batch, torch.Tensor) else batch)
    count, height, width, _channels = pixels.shape
    return Recipe(
        images=InMemoryImages.of_batch(pixels),
        ids=np.arange(count, dtype=np.int64),
        boxes=whole_windows((height, width), count),
        interpolation="nearest",
        flips=np.zeros(count, bool),
        edits=() if takes_edits else None,
    )
