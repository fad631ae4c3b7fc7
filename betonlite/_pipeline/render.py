"""Render a recipe on the CPU: in the kernels, or through Pillow for any image that they decline."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from .._format.images import read_image
from .._kernels import store, taps
from .._kernels.jpeg_state import new_jpeg_state
from .._kernels.render import DECLINED, DONE, JOB, render_jobs
from .recipe import Recipe
from .stage import Context, Spec, Stage, torch_dtype

INTERPOLATIONS = {"bilinear": taps.BILINEAR, "bicubic": taps.BICUBIC, "nearest": taps.NEAREST}
# The kernel's name for each dtype, and the array that holds it. NumPy has no bfloat16.
ELEMENTS = {
    torch.uint8: (store.UINT8, np.uint8),
    torch.float32: (store.FLOAT32, np.float32),
    torch.float16: (store.FLOAT16, np.float16),
    torch.bfloat16: (store.BFLOAT16, np.int16),
}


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


_workspace = _Workspace()


class Render(Stage):
    """The planner puts this where a pipeline first needs pixels."""

    def _plan(self, spec: Spec) -> Spec:
        render_jobs.load()
        return spec

    def _run(self, batch: Recipe, context: Context) -> Any:
        spec = context.spec
        height, width = spec.shape[1:] if spec.channels_first else spec.shape[:2]
        element, holder = ELEMENTS[torch_dtype(spec.dtype)]
        images = context.buffer((height, width, 3), holder)
        output = np.zeros(1, store.OUTPUT)
        output[0] = images.ctypes.data, height, width, element, INTERPOLATIONS[batch.interpolation], 0, 1
        if batch.means is not None:
            output["means"].reshape(-1, 3)[:], output["scales"].reshape(-1, 3)[:] = batch.means, batch.scales
        jobs = _jobs(batch, context)

        def work(counter: NDArray[np.int64]) -> None:
            while (declined := _workspace.render(jobs, counter, output)) >= 0:
                pixels = _through_pillow(batch, declined, (width, height), context)
                jobs[declined] = (
                    pixels.ctypes.data,
                    pixels.size,
                    0,
                    False,
                    height,
                    width,
                    0,
                    0,
                    height,
                    width,
                    batch.flips[declined],
                )
                _workspace.render(jobs, np.array([len(jobs)], np.int64), output, retry=declined)

        context.share(work, images.nbytes + int(jobs["size"].sum()))
        if not isinstance(spec.dtype, torch.dtype):
            return images
        tensor = torch.from_numpy(images).view(spec.dtype)
        return tensor.permute(0, 3, 1, 2) if spec.channels_first else tensor


def _jobs(recipe: Recipe, context: Context) -> NDArray[Any]:
    column, jobs = context.source.column, np.empty(len(context.ids), JOB)
    offsets, jobs["size"], jobs["index_size"] = column.extents(context.ids)
    jobs["address"] = context.source.file.address + offsets
    jobs["height"], jobs["width"], jobs["is_jpeg"] = column.image_shapes(context.ids)
    jobs["top"], jobs["left"], jobs["box_height"], jobs["box_width"] = recipe.boxes.T
    jobs["flip"] = recipe.flips
    return jobs


def _through_pillow(recipe: Recipe, number: int, size: tuple[int, int], context: Context) -> NDArray[np.uint8]:
    file, column, sample = context.source.file, context.source.column, int(context.ids[number])
    file.check_sample(sample, column.schema.name)  # Pillow would paint over damage without a word
    top, left, height, width = recipe.boxes[number].tolist()
    crop = read_image(file, column, sample).crop((left, top, left + width, top + height))
    return np.asarray(crop.resize(size, Image.Resampling[recipe.interpolation.upper()]))
