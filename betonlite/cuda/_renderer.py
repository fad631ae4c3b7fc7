"""Render recipes on a GPU, in memory that is sized before the first batch."""

from __future__ import annotations

import contextlib
import math
import queue
import threading
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._kernels.checksum import checksum_ranges
from .._kernels.gather import pack_rectangles
from .._kernels.probe import probe_jpegs
from .._render.cpu import load_renderer
from .._render.recipe import Recipe, Share
from ._batch import BatchRender
from ._launch import import_cupy
from ._nvjpeg_api import load_library
from ._options import GpuOptions
from ._pynvjpeg import import_pynvjpeg
from ._self_check import check_once
from ._transfer import InFlight, take_off, working_on
from ._triage import triage
from ._waves import Room, Slot, aligned, room_for

_LARGEST_TYPICAL_SIDE = 1024  # nvJPEG multiplies it by the batch size
_SLOTS = 2  # one batch is staged while another decodes


class Workbench:
    """One pipeline's slots, kept from epoch to epoch. `routes` counts images as BatchRender does."""

    def __init__(self) -> None:
        self._idle: dict[torch.device, queue.SimpleQueue[Slot]] = {}
        self._lock = threading.Lock()
        self.routes: Counter[str] = Counter()

    @contextlib.contextmanager
    def slot(self, device: torch.device, room: Room) -> Iterator[Slot]:
        with self._lock:
            if device not in self._idle:
                idle: queue.SimpleQueue[Slot] = queue.SimpleQueue()
                for number in range(_SLOTS):
                    idle.put(_with_room(Slot(device, number), room))
                self._idle[device] = idle
        slot = self._idle[device].get()
        try:
            yield _with_room(slot, room)
        finally:
            self._idle[device].put(slot)

    def count(self, routes: Counter[str]) -> None:
        with self._lock:
            self.routes = self.routes + routes  # a new one, so that readers need no lock


def _with_room(slot: Slot, room: Room) -> Slot:
    with working_on(slot.stream):
        slot.reserve(room)
    return slot


def load_libraries(options: GpuOptions) -> None:
    """Raise at once if something is not installed, and compile on the caller's thread. Leaves the GPU alone."""
    import_cupy()
    if options.backend == "pynvjpeg":
        import_pynvjpeg()
    elif options.backend:
        load_library()
        triage.load()
    load_renderer()
    for kernel in (probe_jpegs, pack_rectangles, checksum_ranges):
        kernel.load()


class GpuRenderer:
    """Serves batches of at most `batch_size` of the images that `jobs` locate."""

    def __init__(self, options: GpuOptions, jobs: NDArray[Any], batch_size: int, workbench: Workbench) -> None:
        load_libraries(options)
        self._options, self._workbench = options, workbench
        # An image that only Pillow may read has size 0, and arrives at the output size.
        decoded = (3 * jobs["height"] * jobs["width"])[jobs["size"] > 0]
        stored = decoded if options.backend == "pynvjpeg" else jobs["size"]
        staging, scratch = room_for(stored, batch_size), room_for(decoded, batch_size)
        side = math.ceil(math.sqrt(np.median(decoded[:: len(decoded) // 4096 + 1]) / 3)) if len(decoded) else 1
        self._typical = options.size_hint or (min(side, _LARGEST_TYPICAL_SIDE),) * 2
        if options.size_hint:
            hinted = batch_size * aligned(3 * math.prod(options.size_hint))
            scratch = max(hinted, int(aligned(decoded.max(initial=0))))
        if options.backend is None:  # the pixels are on the GPU already
            staging = scratch = 0
        self._room = Room(batch_size, staging, scratch)

    def render(self, recipe: Recipe, size: tuple[int, int], dtype: torch.dtype, share: Share) -> InFlight:
        """A (B, *size, 3) tensor. The recipe's images have been read by the time that this returns."""
        check_once(self._options)
        # Room for what the CPU decodes: one image at the least, and else a few, to keep waves long.
        fallback = aligned(3 * math.prod(size)) * min(self._room.images, 8)
        room = Room(self._room.images, max(self._room.staging, fallback), max(self._room.scratch, fallback))
        with self._workbench.slot(self._options.device, room) as slot, working_on(slot.stream):
            batch = BatchRender(recipe, self._options, slot, share)
            images = take_off(batch.run(size, dtype, self._typical))
        self._workbench.count(batch.routes)
        if self._workbench.routes["cpu"] > max(self._workbench.routes.total() / 2, 256):
            warnings.warn(
                f"Most images are of a kind that {self._options.backend} does not take, so the CPU decodes them. "
                "Convert them to baseline JPEG, or use device='cpu'.",
                stacklevel=1,
            )
        return images
