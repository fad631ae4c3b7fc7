"""Render recipes on the CPU: in the kernels, or through Pillow for any image that they decline."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from .._kernels import store
from .._kernels.canvas import DECLINED, DONE
from .._kernels.jpeg_state import new_jpeg_state
from .._kernels.render import render_jobs
from .._pillow import crop
from .recipe import ELEMENTS, INTERPOLATIONS, Recipe, Share


class View(NamedTuple):
    """A recipe, and the contiguous (B, H, W, 3) array for it, which holds `dtype` as ELEMENTS says."""

    recipe: Recipe
    images: NDArray[Any]
    dtype: torch.dtype  # only floats are normalised


class _Workspace(threading.local):
    """One thread's scratch memory. It grows to suit the crops that it meets, and goes with its thread."""

    def __init__(self) -> None:
        self.state = new_jpeg_state()
        self.scratch = np.empty(1 << 21, np.uint8)

    def grow(self, size: int) -> None:
        self.scratch = np.empty(size + size // 4, np.uint8)

    def render(self, jobs: NDArray[Any], counter: NDArray[np.int64], outputs: NDArray[Any], retry: int = -1) -> int:
        """Render images until none is left, and return -1; or until one is declined, and return its number."""
        while True:
            retry, result = render_jobs(jobs, counter, retry, outputs, self.state, self.scratch)
            if result in (DONE, DECLINED):
                return int(retry)
            self.grow(result)


workspace = _Workspace()


def render_on_cpu(views: Sequence[View], share: Share) -> None:
    """Fill each view's array. All are of the same images in the same order, and each image is decoded once."""
    outputs = np.zeros(len(views), store.OUTPUT)
    for at, (recipe, images, dtype) in enumerate(views):
        kinds = ELEMENTS[dtype][0], INTERPOLATIONS[recipe.interpolation]
        outputs[at] = images.ctypes.data, *images.shape[1:3], *kinds, 0, 1
        if recipe.means is not None:
            outputs["means"][at].reshape(-1, 3)[:], outputs["scales"][at].reshape(-1, 3)[:] = (
                recipe.means,
                recipe.scales,
            )
    each = [view.recipe.jobs() for view in views]
    jobs = np.stack(each, 1).ravel() if len(each) > 1 else each[0]

    def work(counter: NDArray[np.int64]) -> None:
        while (declined := workspace.render(jobs, counter, outputs)) >= 0:
            decoded = functools.cache(
                functools.partial(views[0].recipe.images.decode, int(views[0].recipe.ids[declined]))
            )
            for at, view in enumerate(views):  # one by one, since the kernels may yet take some of them
                job, output = jobs[declined * len(views) + at, None].copy(), outputs[at, None].copy()
                output["address"] = view.images[declined].ctypes.data
                if len(views) == 1 or workspace.render(job, np.zeros(1, np.int64), output) >= 0:
                    pixels, size = _through_pillow(view, declined, decoded), view.images.shape[1:3]
                    job[0] = pixels.ctypes.data, pixels.size, 0, False, *size, 0, 0, *size, view.recipe.flips[declined]
                    workspace.render(job, np.zeros(1, np.int64), output)

    share(work, sum(view.images.nbytes for view in views) + int(each[0]["size"].sum()))


def _through_pillow(view: View, number: int, decoded: Callable[[], Image.Image]) -> NDArray[np.uint8]:
    part, (height, width) = crop(decoded(), *view.recipe.boxes[number].tolist()), view.images.shape[1:3]
    return np.asarray(part.resize((width, height), Image.Resampling[view.recipe.interpolation.upper()]))
