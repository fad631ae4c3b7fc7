"""The probes of memory use, which work on Linux only. Each probe is a generator, to be run by `Isolated`.

They measure anonymous memory, which leaves out the pages of a mapped file.
"""

from __future__ import annotations

import contextlib
import importlib
import itertools
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .contestants import beton_loader
from .data import BATCH, SIDE, Files, Setting, open_rgb

_STATUS = Path("/proc/self/status")


def can_measure_memory() -> bool:
    return _STATUS.exists()


def _anonymous_bytes() -> int:
    _, _, after_name = _STATUS.read_text().partition("RssAnon:")
    kilobytes = int(after_name.split()[0])
    return 1024 * kilobytes


@contextlib.contextmanager
def watching_memory() -> Iterator[list[int]]:
    """Collect readings of this process's anonymous memory, in bytes, from the start of the block to its end."""
    readings = [_anonymous_bytes()]
    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(0.01):
            readings.append(_anonymous_bytes())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield readings
    finally:
        finished.set()
        watcher.join()


def growth(readings: list[int]) -> int:
    """Return the bytes by which the highest reading exceeds the first."""
    return max(readings) - readings[0]


def with_huge_image(setting: Setting) -> Iterator[str]:
    """Write the photos with a 6000x4000 image in place of the first, and yield the file's path."""
    jpeg = setting.folder / "huge.jpg"
    open_rgb(setting.photos[0]).resize((6000, 4000)).save(jpeg, quality=95, subsampling=0)
    path = setting.folder / "huge.beton"
    setting.write("betonlite", path, Files([jpeg, *setting.originals()[1:]], decode=False), "originals")
    # This compiles the kernels, which the process that measures must not do.
    next(iter(beton_loader("betonlite", str(path), "train", setting.threads)))
    yield str(path)


def private_memory(path: str, setting: Setting) -> Iterator[tuple[int, int]]:
    """Yield the growth of memory after the imports, over three epochs, and the bytes of the batches in flight."""
    importlib.import_module("betonlite.loader")

    with watching_memory() as readings:
        loader = beton_loader("betonlite", path, "train", setting.threads)
        for _ in itertools.chain(loader, loader, loader):
            time.sleep(0.15)  # The consumer is slow, so that the queue fills.
    # Besides the batches ahead, there are the one in hand and the one that the loop is about to let go of.
    batches_in_flight = loader.batches_ahead + 2
    yield growth(readings), batches_in_flight * BATCH * SIDE * SIDE * 3


def one_jpeg(size: tuple[int, int], is_progressive: bool, is_stored: bool, setting: Setting) -> Iterator[Path]:
    """Write a JPEG of this (width, height), in a .beton file if it `is_stored` and otherwise loose. Yield its path."""
    jpeg = setting.folder / "one.jpg"
    open_rgb(setting.photos[0]).resize(size).save(jpeg, quality=90, progressive=is_progressive)
    if is_stored:
        stored = setting.folder / "one.beton"
        setting.write("betonlite", stored, Files([jpeg], decode=False), "originals")
        yield stored
    else:
        yield jpeg


def resizing_memory(path: Path, setting: Setting) -> Iterator[int]:
    """Yield the growth of memory, in bytes, while one thread resizes the image that `one_jpeg` made."""
    from betonlite import ExternalSource, Loader, Pipeline
    from betonlite.decoders import ResizeRGBImageDecoder

    with Pipeline({"image": [ExternalSource(), ResizeRGBImageDecoder(SIDE)]}, num_workers=1) as pipeline:
        pipeline.run(image=setting.photos[:1])  # This compiles, which is not to be counted.
        with watching_memory() as readings:
            if path.suffix == ".beton":
                list(Loader(path, batch_size=1, num_workers=1, pipelines={"image": [ResizeRGBImageDecoder(SIDE)]}))
            else:
                pipeline.run(image=[path])
    yield growth(readings)


class _TinyImages:
    """A dataset of `count` black images of 8x8 pixels."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._pixels = np.zeros((8, 8, 3), np.uint8)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self._pixels, index


class Cost(NamedTuple):
    """The time that a step took, and the growth of memory within it."""

    seconds: float
    grown_bytes: int


def at_scale(count: int, setting: Setting) -> Iterator[dict[str, Cost]]:
    """Yield the costs of writing `count` tiny samples, of opening that file, and of an epoch over it."""
    from betonlite import Loader, OrderOption, Reader

    def write(samples: int = count) -> None:
        setting.write("betonlite", setting.written, _TinyImages(samples), "tiny")

    def open_file() -> None:
        Reader(setting.written)

    def run_epoch() -> None:
        for _ in Loader(setting.written, BATCH, setting.threads, order=OrderOption.RANDOM):
            pass

    # A small file comes first, so that compiling is not counted.
    write(samples=1000)
    open_file()
    run_epoch()

    costs = {}
    for name, step in (("write", write), ("open", open_file), ("epoch", run_epoch)):
        with watching_memory() as readings:
            started = time.perf_counter()
            step()
            costs[name] = Cost(time.perf_counter() - started, growth(readings))
    yield costs


def ordering_memory(count: int, setting: Setting) -> Iterator[float]:
    """Yield the bytes for each sample, beyond `cache_bytes`, that starting a quasi-random epoch takes.

    It reads the file that `at_scale` wrote.
    """
    from betonlite import Loader, OrderOption

    options: dict[str, Any] = {"order": OrderOption.QUASI_RANDOM, "os_cache": False, "cache_bytes": 1 << 20}
    # A short loader comes first, so that compiling is not counted.
    next(iter(Loader(setting.written, BATCH, setting.threads, indices=range(1000), **options)))
    loader = Loader(setting.written, BATCH, setting.threads, **options)
    with watching_memory() as readings:
        for _ in itertools.islice(loader, 100):
            pass
    yield (growth(readings) - loader.cache_bytes) / count
