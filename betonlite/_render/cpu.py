"""Render a recipe on the CPU: in the kernels, or through Pillow for any image that they decline."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from .._kernels import store
from .._kernels.jpeg_state import new_jpeg_state
from .._kernels.render import DECLINED, DONE, render_jobs
from .._pillow import crop
from .recipe import ELEMENTS, INTERPOLATIONS, Recipe, Share


class _Workspace(threading.local):
    """One thread's scratch memory. It grows to suit the crops that it meets, and goes with its thread."""

    def __init__(self) -> None:
        self.state = new_jpeg_state()
        self.scratch = np.empty(1 << 21, np.uint8)

    def render(self, jobs: NDArray[Any], counter: NDArray[np.int64], output: NDArray[Any], retry: int = -1) -> int:
        """Render jobs until none is left, and return -1; or until one is declined, and return its number."""
        while True:
            retry, result = render_jobs(jobs, counter, retry, output, self.state, self.scratch)
            if result in (DONE, DECLINED):
                return int(retry)
            self.scratch = np.empty(result + result // 4, np.uint8)


workspace = _Workspace()


def render_on_cpu(recipe: Recipe, images: NDArray[Any], dtype: torch.dtype, share: Share) -> None:
    """Fill contiguous (B, H, W, 3) `images`, which hold `dtype` as ELEMENTS says. Only floats are normalised."""
    _, height, width, _ = images.shape
    output = np.zeros(1, store.OUTPUT)
    output[0] = images.ctypes.data, height, width, ELEMENTS[dtype][0], INTERPOLATIONS[recipe.interpolation], 0, 1
    if recipe.means is not None:
        output["means"].reshape(-1, 3)[:], output["scales"].reshape(-1, 3)[:] = recipe.means, recipe.scales
    jobs = recipe.jobs()

    def work(counter: NDArray[np.int64]) -> None:
        while (declined := workspace.render(jobs, counter, output)) >= 0:
            pixels = _through_pillow(recipe, declined, (width, height))
            whole = 0, 0, height, width
            jobs[declined] = pixels.ctypes.data, pixels.size, 0, False, height, width, *whole, recipe.flips[declined]
            workspace.render(jobs, np.array([len(jobs)], np.int64), output, retry=declined)

    share(work, images.nbytes + int(jobs["size"].sum()))


def _through_pillow(recipe: Recipe, number: int, size: tuple[int, int]) -> NDArray[np.uint8]:
    part = crop(recipe.images.decode(int(recipe.ids[number])), *recipe.boxes[number].tolist())
    return np.asarray(part.resize(size, Image.Resampling[recipe.interpolation.upper()]))
