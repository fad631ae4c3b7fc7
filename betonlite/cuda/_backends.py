"""What each `backend` of an image decoder means: which renderers are tried, in what order, and on which samples."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._kernels.base.checksum import checksum_ranges
from .._kernels.base.gather import pack_rectangles
from .._kernels.jpeg.indexer import index_jpeg
from .._kernels.jpeg.probe import probe_jpegs
from .._kernels.jpeg.seek_index import MAX_JPEG_BYTES
from .._kernels.render.indexing import copy_with_indexes
from .._render.renderer import Renderer
from ._fallback import PillowRenderer
from ._jpeg import MOST_PIXELS, IndexingRenderer, JpegRenderer
from ._launch import import_cupy
from ._nvjpeg.api import load_library
from ._nvjpeg.pynvjpeg import PyNvJpegRenderer, import_pynvjpeg
from ._nvjpeg.renderer import NvJpegRenderer
from ._nvjpeg.triage import triage
from ._options import GpuOptions
from ._raw import RawRenderer, ResidentRenderer
from ._self_check import check_once
from ._slot_renderer import Resources

Mask = NDArray[np.bool_]


class Choice(NamedTuple):
    """A renderer, and which JOBs it is offered if no earlier one has rendered them."""

    is_offered: Callable[[NDArray[Any]], Mask]
    renderer: Renderer


def choose_renderers(resources: Resources, jobs: NDArray[Any]) -> list[Choice]:
    """Return the renderers to try in turn, for batches of the images that `jobs` locate. The last one declines none."""

    def offer(is_offered: Callable[[NDArray[Any]], Mask], make_renderer: Callable[..., Renderer]) -> Choice:
        its_jobs = jobs[is_offered(jobs)]
        return Choice(is_offered, make_renderer(resources, its_jobs))

    options = resources.options
    if options.backend is None:
        return [offer(_is_any, ResidentRenderer)]
    if options.backend == "betonlite":
        for_jpegs = [offer(_is_indexed, JpegRenderer), offer(_is_unindexed, IndexingRenderer)]
    elif options.backend == "nvjpeg":
        for_jpegs = [offer(_is_jpeg, NvJpegRenderer)]
    elif options.backend == "pynvjpeg":
        for_jpegs = [Choice(_is_jpeg, PyNvJpegRenderer(resources))]
    else:  # The backend is "auto".
        has_nvjpeg = functools.partial(_has_nvjpeg, options)
        nvjpeg = functools.partial(NvJpegRenderer, is_ready=has_nvjpeg)
        for_jpegs = [offer(_is_indexed, JpegRenderer), offer(_is_unindexed, nvjpeg)]
    return [*for_jpegs, offer(_is_raw, RawRenderer), Choice(_is_any, PillowRenderer(resources))]


def is_cacheable(options: GpuOptions, jobs: NDArray[Any]) -> Mask:
    """Return which JOBs are offered first to a renderer that keeps them in the GPU's cache."""
    if options.backend == "auto":
        return _is_raw(jobs) | _is_indexed(jobs)
    if options.backend == "betonlite":
        return _is_raw(jobs) | _is_jpeg(jobs)
    return _is_raw(jobs)


def load_libraries(options: GpuOptions, jobs: NDArray[Any] | None = None) -> None:
    """Raise at once if something is not installed, and compile on the caller's thread what these images will need.

    It leaves the GPU alone.
    """
    import_cupy()
    if options.backend == "pynvjpeg":
        import_pynvjpeg()
    elif options.backend == "nvjpeg":
        load_library()

    kernels = [pack_rectangles]
    if options.backend:
        kernels += [checksum_ranges, index_jpeg]
    if options.backend in ("nvjpeg", "pynvjpeg"):
        kernels += [probe_jpegs, triage]
    elif jobs is not None and _is_unindexed(jobs).any():
        kernels += [copy_with_indexes] if options.backend == "betonlite" else [probe_jpegs, triage]
    for kernel in kernels:
        kernel.load()


def check_backend(options: GpuOptions) -> None:
    """Run the checks at first use. With "auto", nvJPEG's check waits until a JPEG needs it."""
    check_once(GpuOptions(options.device, backend=None))
    if options.backend in ("auto", "betonlite"):
        check_once(GpuOptions(options.device, backend="betonlite"))
    elif options.backend:
        check_once(options)


def _has_nvjpeg(options: GpuOptions) -> bool:
    """Return whether nvJPEG loads. If it does, it is checked at its first use, and if it does not, this warns."""
    try:
        load_library()
    except RuntimeError as error:
        remedy = f"{error} Or pass backend='betonlite', which needs no nvJPEG."
        warnings.warn(f"JPEGs without a seek index are decoded on the CPU, which is slow. {remedy}", stacklevel=1)
        return False
    check_once(options._replace(backend="nvjpeg"))
    return True


def _is_any(jobs: NDArray[Any]) -> Mask:
    return np.ones(len(jobs), bool)


def _is_raw(jobs: NDArray[Any]) -> Mask:
    is_raw: Mask = jobs["is_jpeg"] == 0
    return is_raw


def _is_jpeg(jobs: NDArray[Any]) -> Mask:
    """Return on which images a JPEG decoder on the GPU may be tried. One that only Pillow may read has a size of 0."""
    is_within_limits = (jobs["size"] <= MAX_JPEG_BYTES) & (jobs["height"] * jobs["width"] <= MOST_PIXELS)
    is_jpeg: Mask = (jobs["is_jpeg"] != 0) & (jobs["size"] > 0) & is_within_limits
    return is_jpeg


def _is_indexed(jobs: NDArray[Any]) -> Mask:
    is_indexed: Mask = _is_jpeg(jobs) & (jobs["index_size"] > 0)
    return is_indexed


def _is_unindexed(jobs: NDArray[Any]) -> Mask:
    is_unindexed: Mask = _is_jpeg(jobs) & (jobs["index_size"] == 0)
    return is_unindexed
