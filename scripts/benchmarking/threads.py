"""How the train workload shares the cores, and the GIL."""

from __future__ import annotations

import contextlib
import gc
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .contestants import beton_loader
from .data import BATCH, Pass, Setting
from .isolation import once
from .racing import describe_rates, describe_ratios, measure_in_turns, race, verdict

_ROUNDS = 5
_TARGET_SPEEDUPS = {2: 1.75}
_BESIDE_PYTHON = {"betonlite, alone": 0.8}
_MOST_GIL_MICROSECONDS = 2


def report(setting: Setting) -> None:
    _report_scaling(setting)
    race(_build_busy, "busy", _BESIDE_PYTHON, setting, _ROUNDS)
    print(f"gil: microseconds an image, at most; target under {_MOST_GIL_MICROSECONDS}")
    for count, batch_size in ((setting.threads, BATCH), (setting.threads, 512), (64, 512)):
        held = statistics.median(once(gil_microseconds, count, batch_size, setting=setting))
        print(f"  {count} threads, batches of {batch_size}: {held:.2f}: {verdict(held < _MOST_GIL_MICROSECONDS)}")
    for count in (1, 8, 64):
        seconds = once(seconds_without_rendering, count, setting=setting)
        print(f"  {count} threads, with the rendering left out: {seconds * 1e6:.2f} of wall time")


def _report_scaling(setting: Setting) -> None:
    """Print the rate on 1, 2, 4 and so on up to all the threads, as a multiple of the rate on one."""
    counts = sorted({setting.threads, *(1 << power for power in range(setting.threads.bit_length()))})
    names = {count: f"{count} threads" for count in counts if count > 1}
    rates, ratios = measure_in_turns(_build_scaling, "1 thread", list(names.values()), "train", setting, _ROUNDS)
    print("scaling: the train workload, as a multiple of the rate on one thread")
    print(describe_rates("1 thread", rates["1 thread"]))
    for count, name in names.items():
        speedups = [1 / ratio for ratio in ratios[name]]
        print(f"{describe_rates(name, rates[name]):<68}{describe_ratios(speedups, _TARGET_SPEEDUPS.get(count))}")


def _build_scaling(name: str, workload: str, setting: Setting) -> Pass:
    """Set up a loader with as many threads as the start of `name` says."""
    threads = int(name.split()[0])
    loader = beton_loader("betonlite", setting.beton("betonlite", "jpeg"), workload, threads)
    loader.indices = np.tile(loader.indices, threads)  # An epoch then lasts about as long on any number of threads.
    return lambda: sum(len(images) for images, _ in loader)


def _build_busy(library: str, workload: str, setting: Setting) -> Pass:
    """Set up a loader with one thread. Plain "betonlite" gets a busy thread beside it."""
    has_busy_neighbour = library == "betonlite"
    loader = beton_loader("betonlite", setting.beton("betonlite", "jpeg"), "train", 1)

    def one_pass() -> int:
        with _busy_thread() if has_busy_neighbour else contextlib.nullcontext():
            return sum(len(images) for images, _ in loader)

    return one_pass


@contextlib.contextmanager
def _busy_thread() -> Iterator[None]:
    """Run a thread of pure Python, which gives up the GIL only when Python makes it, after 5 ms."""

    def spin() -> None:
        while running:
            sum(number * number for number in range(100))

    running = True
    thread = threading.Thread(target=spin)
    thread.start()
    try:
        yield
    finally:
        running = False
        thread.join()


def seconds_without_rendering(threads: int, setting: Setting) -> Iterator[float]:
    """Yield the seconds for each image if rendering took no time.

    Batches then come as fast as the GIL lets them, as they would on many cores.
    """
    from betonlite._kernels.render.batch import render_jobs

    loader = beton_loader("betonlite", setting.beton("betonlite", "jpeg"), "train", threads)
    loader.indices = np.tile(loader.indices, 200)
    render = render_jobs.load()
    render_jobs._compiled = lambda jobs, *rest: render(jobs[:0], *rest)  # The kernel is called, but with no jobs.
    seconds = []
    for _ in range(6):
        started = time.perf_counter()
        count = sum(len(images) for images, _ in loader)
        seconds.append((time.perf_counter() - started) / count)
    yield statistics.median(seconds[1:])  # The first epoch only warms up.


def gil_microseconds(threads: int, batch_size: int, setting: Setting) -> Iterator[list[float]]:
    """Yield the microseconds for which the GIL is held for each image, in each of five epochs.

    That is the process's CPU time, less the CPU time in GIL-free kernels and in going to sleep.
    """
    from betonlite._kernels.base.jit import Kernel

    seconds_without_gil: list[float] = []

    def counted_as_without_gil(function: Callable[..., Any]) -> Any:
        def timed(*arguments: Any, **options: Any) -> Any:
            started = time.thread_time()
            result = function(*arguments, **options)
            seconds_without_gil.append(time.thread_time() - started)
            return result

        return timed

    loader = beton_loader("betonlite", setting.beton("betonlite", "jpeg"), "train", threads)
    loader.batch_size = batch_size
    loader.indices = np.tile(loader.indices, 8)  # Epochs are long, so that starting one counts little.
    for kernel in gc.get_objects():
        if type(kernel) is Kernel and kernel._options["nogil"] and kernel._compiled:
            kernel._compiled = counted_as_without_gil(kernel._compiled)
    threading.Condition.wait = counted_as_without_gil(threading.Condition.wait)  # type: ignore[method-assign]

    microseconds = []
    for _ in range(6):
        seconds_without_gil.clear()
        started = time.process_time()
        count = sum(len(images) for images, _ in loader)
        seconds_with_gil = time.process_time() - started - sum(seconds_without_gil)
        microseconds.append(1e6 * seconds_with_gil / count)
    yield microseconds[1:]  # The first epoch only warms up.
