"""Render recipes on the CPU: in the kernels, or through Pillow for any image that the kernels decline.

The kernels take two tables. A JOB says where one image is, and which box and flip one view wants of it. An OUTPUT
describes one view's batch. For B images and V views there are B * V jobs, in which the V jobs of an image stand side by
side, and V outputs.
"""

from __future__ import annotations

import functools
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .._kernels.jpeg.state import new_jpeg_state
from .._kernels.render import store
from .._kernels.render.batch import render_jobs
from .._kernels.render.canvas import DECLINED, DONE, JOB
from .._runtime.parallel import ParallelFor
from .._util.pillow import crop
from .editing import copy_with_edits
from .huge import HUGE_PIXELS, resize_in_strips
from .jobs import locate_images, place_boxes, whole_boxes
from .placement import padded, resize_shown
from .recipe import ELEMENTS, INTERPOLATIONS
from .renderer import NONE_DECLINED, Numbers, Renderer, View

# The start of a batch of this many bytes is gone from the CPU's cache before its end is written. So such a batch is
# written past the cache.
_STREAMING_BYTES = 1 << 24
# The kernels decode all the rows that 16 rows of output span. If those take more than this, Pillow's strips take less.
_MOST_JPEG_SCRATCH = 1 << 27
_INITIAL_SCRATCH_BYTES = 1 << 21
_NO_IMAGE = -1  # `render_jobs` takes and returns this in place of an image's number.

# An OUTPUT record starts with its int64 fields, and ends with its means and scales.
_OUTPUT_INTEGER_COUNT = sum(store.OUTPUT[name] == np.int64 for name in store.OUTPUT.names or ())
_OUTPUT_INTEGERS = struct.Struct(f"={_OUTPUT_INTEGER_COUNT}q")


class _Workspace(threading.local):
    """The memory in which kernels work. Each thread sees a copy of its own, which is freed when that thread ends.

    Attributes:
        state: The JPEG decoder's tables and buffers.
        scratch: A flat uint8 array, which grows to suit the crops that the thread meets.
    """

    def __init__(self) -> None:
        self.state = new_jpeg_state()
        self.scratch = np.empty(_INITIAL_SCRATCH_BYTES, np.uint8)

    def grow(self, size: int) -> None:
        """Replace the scratch with at least `size` bytes. A quarter more is taken, so that it seldom grows again."""
        self.scratch = np.empty(size + size // 4, np.uint8)

    def render(self, jobs: NDArray[Any], counter: NDArray[np.int64], outputs: NDArray[Any]) -> int:
        """Claim images from `counter`, which threads share, and render them.

        Returns:
            -1 once no image is left. If the kernels decline an image, this stops early and returns its number.
        """
        number = _NO_IMAGE
        while True:
            number, result = render_jobs(jobs, counter, number, outputs, self.state, self.scratch)
            if result in (DONE, DECLINED):
                return int(number)
            # Any other result is the scratch that this image needs. The next call starts by trying it again.
            scratch_bytes = result
            if scratch_bytes > _MOST_JPEG_SCRATCH and jobs[number * len(outputs)]["is_jpeg"]:
                return int(number)
            self.grow(scratch_bytes)


workspace = _Workspace()


class CpuRenderer(Renderer):
    """The renderer that fills whole batches in host memory. It declines no image."""

    def render(self, views: Sequence[View], parallel_for: ParallelFor) -> Numbers:
        if views[0].recipe.edits is None:
            render_on_cpu(views, parallel_for)
        else:
            for view in views:
                copy_with_edits(view, _pack_output(view), parallel_for)
        return NONE_DECLINED


def load_renderer() -> None:
    """Compile the kernels that rendering needs, or read them from disk, now and on the caller's thread."""
    for kernel in (render_jobs, locate_images, whole_boxes, place_boxes):
        kernel.load()


def render_on_cpu(views: Sequence[View], parallel_for: ParallelFor) -> None:
    """Fill each view's (B, H, W, 3) array.

    All views must be of the same images in the same order. Each image is decoded once.
    """
    view_count = len(views)
    jobs = np.empty(view_count * len(views[0].images), JOB)
    work_bytes = 0
    for view_number, view in enumerate(views):
        recipe = view.recipe
        located = recipe.images.locate(recipe.ids)
        stored_bytes = place_boxes(located, recipe.boxes, recipe.flips, jobs, view_number)
        work_bytes += view.images.nbytes
    work_bytes += stored_bytes  # The views share their images, so those count once.
    packed_outputs = bytearray().join(map(_pack_output, views))
    outputs = np.frombuffer(packed_outputs, store.OUTPUT)

    def work(counter: NDArray[np.int64]) -> None:
        while (declined := workspace.render(jobs, counter, outputs)) != _NO_IMAGE:
            first_job = declined * view_count
            its_jobs = jobs[first_job : first_job + view_count]
            _render_declined(views, declined, its_jobs.copy(), outputs.copy())

    parallel_for(work, work_bytes)


def _pack_output(view: View) -> bytes:
    """Return the bytes of a view's OUTPUT record.

    They are packed by hand, because NumPy's code is no longer in the CPU's cache after a render, and so is slow.
    """
    recipe = view.recipe
    images = view.images
    _, height, width, _ = images.shape
    element, _ = ELEMENTS[view.dtype]
    interpolation = INTERPOLATIONS[recipe.interpolation]
    is_streamed = images.nbytes >= _STREAMING_BYTES
    placements = fill = 0
    if recipe.placement is not None:
        placements = recipe.placement.table.ctypes.data
        fill = int.from_bytes(recipe.placement.fill, "little")
    integers = _OUTPUT_INTEGERS.pack(
        images.ctypes.data, height, width, element, interpolation, is_streamed, placements, fill
    )
    if recipe.means is None or recipe.scales is None:
        return integers.ljust(store.OUTPUT.itemsize, b"\0")
    # The record repeats the channels' values, so that the kernels can load them as whole vectors.
    means = recipe.means.tobytes() * (store.PERIOD // len(recipe.means))
    scales = recipe.scales.tobytes() * (store.PERIOD // len(recipe.scales))
    return integers + means + scales


def _render_declined(views: Sequence[View], number: int, jobs: NDArray[Any], outputs: NDArray[Any]) -> None:
    """Fill in image `number` of each view, after the kernels have declined it.

    `jobs` and `outputs` have one record for each view, and this changes both.
    """
    # Each output becomes a batch of just this image.
    outputs["address"] = [view.images[number].ctypes.data for view in views]
    placements = [view.recipe.placement for view in views]
    outputs["placements"] = [
        0 if placement is None else placement.table[number].ctypes.data for placement in placements
    ]

    def render_in_kernels(view_number: int) -> bool:
        only = slice(view_number, view_number + 1)
        return workspace.render(jobs[only], np.zeros(1, np.int64), outputs[only]) == _NO_IMAGE

    if len(views) == 1:
        declined_views = [0]
    else:  # The kernels may have declined only some of the views, so each is tried alone.
        declined_views = [view_number for view_number in range(len(views)) if not render_in_kernels(view_number)]

    is_huge = jobs[0]["height"] * jobs[0]["width"] > HUGE_PIXELS
    if declined_views and is_huge:
        resized = resize_in_strips([views[view_number] for view_number in declined_views], number)
    else:
        recipe = views[0].recipe
        decode = functools.partial(recipe.images.decode, int(recipe.ids[number]))
        decode_once = functools.cache(decode)
        resized = [_through_pillow(views[view_number], number, decode_once) for view_number in declined_views]

    # The kernels still flip and normalise. They get Pillow's result as a raw image, with a box that covers all of it.
    for view_number, pixels in zip(declined_views, resized, strict=True):
        height, width, _ = pixels.shape
        job = jobs[view_number]
        job["address"] = pixels.ctypes.data
        job["size"] = pixels.size
        job["index_size"] = 0
        job["is_jpeg"] = False
        job["height"], job["width"] = height, width
        job["top"], job["left"] = 0, 0
        job["box_height"], job["box_width"] = height, width
        outputs[view_number]["placements"] = 0
        render_in_kernels(view_number)


def _through_pillow(view: View, number: int, decode: Callable[[], Image.Image]) -> NDArray[np.uint8]:
    """Return the (H, W, 3) pixels of image `number` of a view: cropped and resized by Pillow, and not yet flipped."""
    _, height, width, _ = view.images.shape
    recipe = view.recipe
    cropped = crop(decode(), *recipe.boxes[number].tolist())
    if recipe.placement is None:
        return np.asarray(cropped.resize((width, height), Image.Resampling[recipe.interpolation.upper()]))
    shown = resize_shown(cropped, recipe.placement.table[number], (height, width), recipe.interpolation)
    return padded(shown, recipe.placement, number, (height, width))
