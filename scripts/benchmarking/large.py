"""Measurements on a file that is eight times the loader's cache.

A `way` is a few words that say how the file is read: in random or quasi-random order, and mapped or through the cache.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .data import BATCH, SIDE, Files, Pass, Setting
from .memory import growth, watching_memory

_REPEATS = 12
TARGETS = {"betonlite, mapped": 0.8}
COLD = ("random, mapped", "random, mapped, without advice", "quasi-random, mapped", "quasi-random, cached")


def _large_file(setting: Setting) -> Path:
    """Return the file's path. The first call writes it."""
    path = setting.folder / "large.beton"
    if not path.exists():
        jpegs = list(map(Path, setting.jpeg_files("jpeg"))) * _REPEATS
        setting.write("betonlite", path, Files(jpegs, decode=False), "originals")
    return path


def _loader(way: str, setting: Setting) -> Any:
    from betonlite import Loader, OrderOption
    from betonlite.decoders import RandomResizedCropRGBImageDecoder
    from betonlite.transforms import RandomHorizontalFlip

    order = OrderOption.RANDOM if way.startswith("random") else OrderOption.QUASI_RANDOM
    pipelines = {"image": [RandomResizedCropRGBImageDecoder(SIDE), RandomHorizontalFlip()]}
    path = _large_file(setting)
    return Loader(
        path,
        BATCH,
        setting.threads,
        os_cache="mapped" in way,
        order=order,
        seed=0,
        pipelines=pipelines,
        cache_bytes=path.stat().st_size // 8,
    )


def build(library: str, workload: str, setting: Setting) -> Pass:
    loader = _loader(library, setting)
    return lambda: sum(len(images) for images, _ in loader)


def cache_memory(way: str, setting: Setting) -> Iterator[tuple[int, int]]:
    """Yield the growth of memory over an epoch, and `cache_bytes`. The epoch starts slowly, to fill every queue."""
    loader = _loader(way, setting)
    with watching_memory() as readings:
        for number, _ in enumerate(loader):
            time.sleep(0.2 if number < 8 else 0)
    yield growth(readings), loader.cache_bytes


def cold_rate(way: str, setting: Setting) -> Iterator[float]:
    """Yield the images a second of one epoch, with the file dropped from the page cache first."""
    from betonlite._storage.paging import call_for_ranges
    from betonlite._storage.storage import Storage

    call_for_ranges.load()
    if "without advice" in way:
        Storage.expect = lambda *_: None  # type: ignore[method-assign]
    loader = _loader(way, setting)
    if sys.platform == "linux":
        with open(_large_file(setting), "rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    started = time.perf_counter()
    count = sum(len(images) for images, _ in loader)
    yield count / (time.perf_counter() - started)


def classes_in_a_batch(ranks: int) -> tuple[float, float]:
    """Return the mean number of classes in a batch of one rank, in quasi-random and in random order.

    The dataset has the layout of ImageNet sorted by class, and the loader has the default `cache_bytes`.
    """
    from betonlite._loading import orders

    samples_in_a_class = 1281
    sample_bytes = 55_000
    batch_size = 256
    batch_count = 500
    cache_bytes = 1 << 29
    random_key = 1
    ids = np.arange(1000 * samples_in_a_class)
    first_ranks_positions = np.arange(0, batch_size * batch_count * ranks, ranks)

    def starts_and_sizes(some_ids: Any) -> tuple[Any, Any]:
        return some_ids * sample_bytes, np.full(len(some_ids), sample_bytes)

    def mean_classes(ids_at: Any) -> float:
        classes = ids_at(first_ranks_positions) // samples_in_a_class
        return float(np.mean([len(set(batch)) for batch in classes.reshape(batch_count, batch_size)]))

    quasi_random = orders.quasi_random(ids, starts_and_sizes, random_key, ranks, cache_bytes)
    return mean_classes(quasi_random), mean_classes(orders.shuffled(ids, random_key))
