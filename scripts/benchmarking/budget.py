"""Where an image's time goes in the train workload, found by compiling the decoder with parts left out."""

from __future__ import annotations

import contextlib
import os
import statistics
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np

from .contestants import beton_loader
from .data import BATCH, SAMPLES, SIDE, Setting
from .isolation import Isolated, use_own_cache

# Each is left out with all before it. What remains is the header, the filter's weights and the loop.
PARTS = ("store", "resize", "IDCT", "entropy")
_ROUNDS = 120


def report(setting: Setting) -> None:
    print("budget: microseconds for an image of the train workload, in the kernel on one thread")
    with Isolated(setting.folder / "stderr.log", _work, setting) as process:
        blocks, symbols, crop_bytes = next(process)
    with contextlib.ExitStack() as stack:
        log, counts = setting.folder / "stderr.log", range(len(PARTS) + 1)
        processes = [stack.enter_context(Isolated(log, _seconds, count, setting)) for count in counts]
        rounds = [[next(process) for process in processes] for _ in range(_ROUNDS)]
    # The fastest rounds, since a neighbour on the machine slows some parts more than others.
    totals = np.percentile(np.reshape(rounds, (-1, SAMPLES // BATCH, len(counts))), 10, axis=0).mean(0) * 1e6 / BATCH
    for part, took in zip((*PARTS, "the rest", "in all"), (*-np.diff(totals), totals[-1], totals[0]), strict=True):
        print(f"  {part:<10}{took:6.0f}")
    print(f"  an image has {symbols:,.0f} symbols, {blocks:,.0f} blocks and {crop_bytes:,.0f} samples inside its crop")
    print(f"  filling a batch with one value takes {_fill_microseconds():.0f} for an image")


def _recorded_views(setting: Setting) -> list[Any]:
    from betonlite._render.cpu import CpuRenderer

    views: list[Any] = []
    loader = beton_loader("betonlite", setting.beton("betonlite", "jpeg"), "train", 1)
    loader.indices = np.arange(SAMPLES)
    with mock.patch.object(CpuRenderer, "render", lambda self, given, share: views.append(given)):
        list(loader)
    return views


def _replace(setting: Setting, tag: str, **functions: Any) -> None:
    """Replace kernel functions by name, in the modules that call them. Call this before anything is compiled."""
    use_own_cache(setting.folder / f"numba-{tag}")
    from betonlite._kernels.base import jit
    from betonlite._kernels.jpeg import planes
    from betonlite._kernels.render import canvas, from_jpeg

    for name, function in functions.items():
        callers = [module for module in (canvas, from_jpeg, planes) if hasattr(module, name)]
        if not callers:  # Otherwise a part that was renamed would seem to take no time.
            raise LookupError(f"no kernel module calls {name}")
        for module in callers:
            setattr(module, name, jit.inlined(function))
    # A second process would compile the decoder without the replacements.
    mock.patch.object(jit, "compiling_in_second_process", contextlib.nullcontext).start()


def _clear_pairs(state: Any, first: Any, gap: int, step: int, blocks: int, chroma: Any, out: Any, pitch: int) -> None:
    """Stand in for the IDCT. The next run must still find its coefficients zero."""
    for pair in range((blocks + 1) // 2):
        for at in range(64):
            first[pair * step + at] = 0
        for at in range(64):
            first[pair * step + gap + at] = 0


def _seconds(left_out: int, setting: Setting) -> Iterator[float]:
    stand_ins = (
        {"store_rows": lambda a, b, c, d, e: None, "columns_to_rows": lambda a, b, c, d: None},
        {"resize_down": lambda a, b, c, d, e, f: None, "resize_across": lambda a, b, c, d, e, f: None},
        {"_transform_pairs": _clear_pairs},
        {"decode_region": lambda a, b, c, d, e: True},
    )
    _replace(setting, str(left_out), **{name: code for part in stand_ins[:left_out] for name, code in part.items()})
    from betonlite._render.cpu import render_on_cpu
    from betonlite._runtime.parallel import run_serially

    batches = _recorded_views(setting)
    while True:
        for views in batches:
            started = time.thread_time()
            render_on_cpu(views, run_serially)
            yield time.thread_time() - started


def _work(setting: Setting) -> Iterator[tuple[float, float, float]]:
    """For an image: the blocks that are transformed, their Huffman symbols, and the crop's Y, Cb and Cr samples."""
    counts = np.zeros(2, np.int64)
    address = counts.ctypes.data

    def count(state: Any, first: Any, gap: int, step: int, blocks: int, is_chroma: Any, out: Any, pitch: int) -> None:
        totals = pointer(address, np.int64)
        totals[0] += blocks
        for number in range(blocks):
            block = first + (number // 2 * step + number % 2 * gap)
            totals[1] += 1 + (block[63] == 0)  # These are the DC symbol, and an end of block.
            block[0] = 0
            for at in range(1, 64):
                totals[1] += block[at] != 0
                block[at] = 0

    _replace(setting, f"count-{os.getpid()}", _transform_pairs=count)
    from betonlite._kernels.base.pointers import pointer
    from betonlite._render.cpu import render_on_cpu
    from betonlite._runtime.parallel import run_serially

    batches = _recorded_views(setting)
    for views in batches:
        render_on_cpu(views, run_serially)
    areas = np.concatenate([views[0].recipe.boxes[:, 2:].prod(1) for views in batches])
    yield counts[0] / SAMPLES, counts[1] / SAMPLES, 1.5 * areas.mean()


def _fill_microseconds() -> float:
    batches, times = np.ones((5, BATCH, SIDE * SIDE * 3), np.uint8), []
    for batch in [*batches] * 4:
        started = time.perf_counter()
        batch.fill(7)
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1e6 / BATCH
