"""Render JPEGs with the pynvjpeg package, which decodes whole images, one at a time, to the host."""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..._render.images import InMemoryImages, describe_in_memory
from ..._render.renderer import Numbers, Renderer, View, select
from ..._runtime.parallel import ParallelFor
from .._devices import check_device, missing_library_error
from .._graphs import outside_captures
from .._raw import render_decoded
from .._resize import bounds_of
from .._slot_renderer import Resources
from .screening import screen

_lock = threading.Lock()  # All of pynvjpeg's decoders share one state, so only one thread may use it at a time.


def import_pynvjpeg() -> Any:
    """Return pynvjpeg's module, or raise an error that says how to install it."""
    try:
        import nvjpeg
    except ImportError as error:
        # Its build imports NumPy without declaring it, so the extra alone fails in pip's isolated environment.
        first_step = "Before that, run `pip install --no-build-isolation pynvjpeg`."
        raise RuntimeError(f"{missing_library_error('pynvjpeg', error, 'pynvjpeg')} {first_step}") from error
    return nvjpeg


@functools.cache
def _decoder() -> tuple[Any, torch.device]:
    """Return the decoder, and the GPU to which it is bound for good."""
    device = check_device("cuda")  # Without a GPU, the decoder's constructor would crash the process.
    return import_pynvjpeg().NvJpeg(), device


def _decode(jpeg: bytes, height: int, width: int, wanted_device: torch.device) -> NDArray[np.uint8] | None:
    """Return (height, width, 3) RGB pixels, or None if decoding fails. The first call decides which GPU decodes."""
    with _lock, outside_captures(wanted_device):
        decoder, device = _decoder()
        try:
            with torch.cuda.device(device):
                bgr = decoder.decode(jpeg)
        except ValueError:
            return None
    return bgr[..., ::-1] if np.shape(bgr) == (height, width, 3) else None


class PyNvJpegRenderer(Renderer):
    """The renderer that decodes each JPEG to the host, and sends back what the crops need. Its route is "whole"."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources

    def render(self, views: Sequence[View], parallel_for: ParallelFor) -> Numbers:
        safe = screen(views[0].recipe, parallel_for)
        bounds = bounds_of(views)
        is_done = np.zeros(len(bounds), bool)
        parts = []
        for number, job in zip(safe.numbers, safe.jobs, strict=True):
            jpeg = ctypes.string_at(int(job["address"]), int(job["size"]))
            image = _decode(jpeg, job["height"], job["width"], self._resources.options.device)
            if image is not None:
                top, left, height, width = bounds[number]
                part = np.ascontiguousarray(image[top : top + height, left : left + width])
                parts.append(describe_in_memory(part, height, width))
                is_done[number] = True
        if parts:
            images = InMemoryImages.of(parts)
            ids = np.arange(len(parts), dtype=np.int64)
            shifts = bounds[is_done] * (1, 1, 0, 0)  # A box's top and left now count from the corner of its part.
            views_of_parts = []
            for view in select(views, np.flatnonzero(is_done)):
                recipe = view.recipe._replace(images=images, ids=ids, boxes=view.recipe.boxes - shifts)
                views_of_parts.append(view._replace(recipe=recipe))
            render_decoded(self._resources, views_of_parts, parallel_for)
            self._resources.note_route("whole", len(parts))
        return np.flatnonzero(~is_done)
