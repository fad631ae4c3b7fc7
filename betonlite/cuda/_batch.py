"""Render one batch on a GPU, in one slot.

JPEGs go through nvJPEG. Raw crops are uploaded. What nvJPEG leaves is resized on the CPU, and then goes as raw.
"""

from __future__ import annotations

import ctypes
import warnings
from collections import Counter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._kernels.gather import RECTANGLE, pack_rectangles
from .._render.cpu import View, render_on_cpu
from .._render.headers import read_headers
from .._render.recipe import ELEMENTS, INTERPOLATIONS, Recipe, Share
from ._nvjpeg import Session, nvjpeg_on
from ._nvjpeg_api import NvJpegError
from ._options import GpuOptions
from ._pynvjpeg import decode_with_pynvjpeg
from ._transfer import working_on
from ._triage import REFUSED, REGION, REQUEST
from ._waves import CROP, Slot, Target, aligned, offsets_of

Numbers = NDArray[np.intp]  # positions in the batch

# Chroma is interpolated from one sample beyond the crop, and nvJPEG before 13.2 gets a region's outer pixels wrong.
_MARGIN = 4
_SMALLEST_SIDE = 16  # NVIDIA states no minimum, and smaller images cost the CPU nothing


class BatchRender:
    """`routes` counts the images by how they were decoded: "region", "whole", "singly", "cpu" or "raw"."""

    def __init__(self, recipe: Recipe, options: GpuOptions, slot: Slot, share: Share, is_quiet: bool = False) -> None:
        self._recipe, self._options, self._slot, self._share, self._is_quiet = recipe, options, slot, share, is_quiet
        self._jobs = recipe.jobs()
        self._is_done = np.zeros(len(self._jobs), bool)
        self.routes: Counter[str] = Counter()

    def run(self, size: tuple[int, int], dtype: torch.dtype, typical: tuple[int, int]) -> torch.Tensor:
        """A finished (B, *size, 3) tensor. `typical` is the image size for which nvJPEG should allocate."""
        recipe, slot, is_jpeg = self._recipe, self._slot, self._jobs["is_jpeg"] != 0
        normalising = np.array([[0] * 3, [1] * 3], np.float32)
        if recipe.means is not None:
            normalising[0], normalising[1] = recipe.means, recipe.scales
        with working_on(slot.stream):
            images = torch.empty((len(is_jpeg), *size, 3), dtype=dtype, device=slot.device)
            self._target = Target(images, ELEMENTS[dtype][0], INTERPOLATIONS[recipe.interpolation], normalising.ravel())
            try:
                self._render_raw(np.flatnonzero(~is_jpeg))
                numbers, probes = self._screen(np.flatnonzero(is_jpeg))
                if len(numbers) and self._options.backend == "pynvjpeg":
                    self._through_pynvjpeg(numbers)
                elif len(numbers):
                    with nvjpeg_on(slot.device).session() as session:
                        session.reserve(len(is_jpeg), *typical)
                        self._through_nvjpeg(session, numbers, probes)
                self._through_cpu(np.flatnonzero(~self._is_done), size)
            finally:
                slot.wait()  # even after an error, the next batch must find the slot idle
        return images

    def _screen(self, numbers: Numbers) -> tuple[Numbers, NDArray[Any]]:
        """The JPEGs that are safe to show nvJPEG, which malformed input can crash, and their headers."""
        self._recipe.images.verify(self._recipe.ids[numbers])
        jobs = self._jobs[numbers]
        probes = read_headers(jobs["address"], jobs["size"], self._share)
        is_whole = (probes["has_ending"] != 0) | (jobs["index_size"] != 0)  # the writer decoded all that it indexed
        is_safe = is_whole & (probes["is_common"] != 0)
        for side in ("height", "width"):
            is_safe &= (probes[side] == jobs[side]) & (probes[side] >= _SMALLEST_SIDE)
        return numbers[is_safe], probes[is_safe]

    def _through_nvjpeg(self, session: Session, numbers: Numbers, probes: NDArray[Any]) -> None:
        jobs, requests = self._jobs[numbers], np.zeros(len(numbers), REQUEST)
        for name in ("address", "size", "height", "width"):
            requests[name] = jobs[name]
        for axis, (start, side) in enumerate((("top", "height"), ("left", "width"))):
            mcu = probes[f"mcu_{side}"]
            first = np.maximum(jobs[start] - _MARGIN, 0) // mcu * mcu
            stop = np.minimum(-(-(jobs[start] + jobs[f"box_{side}"] + _MARGIN) // mcu) * mcu, jobs[side])
            requests["region"][:, axis], requests["region"][:, axis + 2] = first, stop - first
        session.triage(requests, self._options.roi)
        numbers, requests = numbers[requests["verdict"] != REFUSED], requests[requests["verdict"] != REFUSED]

        failed: list[int] = []
        for wave in self._slot.waves(requests["size"], _region_bytes(requests)):
            try:
                filled = self._decode_wave(session, numbers[wave], requests[wave])
                regions = int((requests[wave]["verdict"][filled] == REGION).sum())
                self.routes += Counter(region=regions, whole=int(filled.sum()) - regions)
            except NvJpegError as error:
                failed += range(wave.start, wave.stop)
                if not self._is_quiet:
                    warnings.warn(f"{error}. That batch is decoded one image at a time, which is slow.", stacklevel=1)
        for at in failed:
            alone = slice(at, at + 1)
            session.triage(requests[alone], roi=False)
            try:
                if requests["verdict"][at] != REFUSED:
                    self.routes["singly"] += int(self._decode_wave(session, numbers[alone], requests[alone]).sum())
            except NvJpegError:
                pass  # the CPU decodes it, or names it

    def _decode_wave(self, session: Session, numbers: Numbers, requests: NDArray[Any]) -> NDArray[np.bool_]:
        """Decode and render. Returns which images nvJPEG really wrote."""
        slot, jobs, staged = self._slot, self._jobs[numbers], requests.copy()
        staged["address"] = self._stage(requests["address"], 0, 1, requests["size"])
        crops = self._crops(numbers)
        crops["region_bytes"], crops["pitch"] = _region_bytes(requests), 3 * requests["region"][:, 3]
        crops["region"] = slot.scratch.data_ptr() + offsets_of(crops["region_bytes"])
        top, left = jobs["top"] - requests["region"][:, 0], jobs["left"] - requests["region"][:, 1]
        crops["corner"] = crops["region"] + top * crops["pitch"] + 3 * left
        slot.send_crops(crops)
        slot.set_marks()
        slot.wait()  # the H100's decoder writes without waiting for its stream, so the host must
        try:
            session.decode(staged, crops["region"], crops["pitch"], slot.stream.cuda_stream)
            is_marked = slot.find_marks()
            slot.render(self._target)
        finally:
            slot.wait()
        self._is_done[numbers] = ~is_marked
        return ~is_marked

    def _through_pynvjpeg(self, numbers: Numbers) -> None:
        decoded: dict[int, NDArray[np.uint8]] = {}
        for number, job in zip(numbers.tolist(), self._jobs[numbers], strict=True):
            jpeg = ctypes.string_at(int(job["address"]), int(job["size"]))
            if (image := decode_with_pynvjpeg(jpeg, job["height"], job["width"])) is not None:
                top, left, height, width = self._recipe.boxes[number]
                decoded[number] = np.ascontiguousarray(image[top : top + height, left : left + width])
        crops = self._crops(np.array(list(decoded), np.intp))
        crops["corner"], crops["pitch"] = [pixels.ctypes.data for pixels in decoded.values()], 3 * crops["width"]
        self._upload_and_render(crops, "whole")

    def _through_cpu(self, numbers: Numbers, size: tuple[int, int]) -> None:
        if len(numbers):
            pixels, crops = np.empty((len(numbers), *size, 3), np.uint8), self._crops(numbers)
            render_on_cpu([View(self._recipe.resized_only(numbers), pixels, torch.uint8)], self._share)
            crops["corner"] = pixels.ctypes.data + np.arange(len(numbers)) * pixels[0].size
            crops["height"], crops["width"], crops["pitch"] = *size, 3 * size[1]
            self._upload_and_render(crops, "cpu")

    def _render_raw(self, numbers: Numbers) -> None:
        jobs, crops = self._jobs[numbers], self._crops(numbers)
        crops["pitch"] = 3 * jobs["width"]
        crops["corner"] = jobs["address"] + jobs["top"] * crops["pitch"] + 3 * jobs["left"]
        if self._recipe.images.ready is None:
            self._upload_and_render(crops, "raw")
        else:
            self._slot.stream.wait_event(self._recipe.images.ready)
            self._render(crops, "raw")

    def _upload_and_render(self, crops: NDArray[Any], route: str) -> None:
        """For crops in host memory."""
        slot, sizes = self._slot, 3 * crops["height"] * crops["width"]
        for wave in slot.waves(sizes, sizes):
            part = crops[wave].copy()
            self._stage(part["corner"], part["pitch"], part["height"], 3 * part["width"])
            slot.send_staging(int(aligned(sizes[wave]).sum()))
            part["corner"], part["pitch"] = slot.scratch.data_ptr() + offsets_of(sizes[wave]), 3 * part["width"]
            self._render(part, route)

    def _render(self, crops: NDArray[Any], route: str) -> None:
        self._slot.send_crops(crops)
        self._slot.render(self._target)
        self._slot.wait()
        self._is_done[crops["number"]] = True
        self.routes[route] += len(crops)

    def _stage(self, sources: NDArray[np.int64], pitches: Any, rows: Any, row_bytes: Any) -> NDArray[np.int64]:
        """Pack rectangles of host memory into the slot's pinned staging, and return their addresses there."""
        parts = np.empty(len(sources), RECTANGLE)
        parts["source"], parts["pitch"], parts["rows"], parts["row_bytes"] = sources, pitches, rows, row_bytes
        sizes = parts["rows"] * parts["row_bytes"]
        parts["destination"] = self._slot.staging.data_ptr() + offsets_of(sizes)
        self._share(lambda counter: pack_rectangles(parts, counter), int(sizes.sum()))
        return parts["destination"]

    def _crops(self, numbers: Numbers) -> NDArray[Any]:
        jobs, crops = self._jobs[numbers], np.zeros(len(numbers), CROP)
        crops["height"], crops["width"], crops["flip"] = jobs["box_height"], jobs["box_width"], jobs["flip"]
        crops["number"] = numbers
        return crops


def _region_bytes(requests: NDArray[Any]) -> NDArray[np.int64]:
    sizes: NDArray[np.int64] = 3 * requests["region"][:, 2:].prod(axis=1, dtype=np.int64)
    return sizes
