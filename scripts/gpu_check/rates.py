"""Time each library's way to have random resized crops, flipped, on a GPU, until the GPU has finished."""

from __future__ import annotations

import itertools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from benchmarking.data import BATCH, SIDE, Setting
from benchmarking.peers import dali
from benchmarking.racing import is_installed

from betonlite import Loader

from . import targets
from .workloads import cache_bytes_for_all, check_routes, endlessly, make_loader, simclr_pipelines, train_pipelines

Work = Callable[[], int]  # Each call does a little more of a workload, and returns how many samples that was.

ROUNDS = 5
ROUND_SECONDS = 0.5


def time_one_round(work: Work, seconds: float) -> float:
    """Repeat `work` for at least `seconds`, and return the samples a second."""
    torch.cuda.synchronize()
    started = time.perf_counter()
    samples = work()
    while time.perf_counter() - started < seconds:
        samples += work()
    torch.cuda.synchronize()
    return samples / (time.perf_counter() - started)


def record(setting: Setting, name: str, rates: list[float]) -> None:
    """Print the rates of some rounds, and save their median for the table of targets."""
    median = statistics.median(rates)
    print(f"{name:<44}{median:>10,.0f} a second  ({min(rates):,.0f} to {max(rates):,.0f})")
    targets.save_figure(setting.folder, name, median)


def _measure(work: Work) -> list[float]:
    """Return the samples a second of each round."""
    work()
    # A first round, which is not counted, warms up and uses up whatever was prefetched.
    time_one_round(work, ROUND_SECONDS)
    return [time_one_round(work, ROUND_SECONDS) for _ in range(ROUNDS)]


def _time_loader(setting: Setting, name: str, loader: Loader, *routes: str) -> None:
    batches = endlessly(loader)
    rates = _measure(lambda: len(next(batches)[0]))
    check_routes(loader, *routes)
    hit_rate = loader.stats().gpu_cache_hit_rate
    if loader.gpu_cache_bytes and hit_rate != 1:
        raise RuntimeError(f"This was to time the cache, but its hit rate was {hit_rate}.")
    record(setting, name, rates)


def time_betonlite(setting: Setting) -> None:
    def run(name: str, pipelines: dict[str, Any], **options: Any) -> None:
        _time_loader(setting, name, make_loader(setting, pipelines, **options), "indexed")

    cache_bytes = cache_bytes_for_all(setting)
    run(targets.TRAIN, train_pipelines())
    run(targets.CACHED, train_pipelines(), gpu_cache_bytes=cache_bytes)
    # If larger batches are much faster, then it is the host's work for each batch that sets the pace.
    large = 4 * BATCH
    run(f"  in batches of {large:,}", train_pipelines(), gpu_cache_bytes=cache_bytes, batch_size=large)
    run(targets.SIMCLR, simclr_pipelines())


def time_nvjpeg(setting: Setting) -> None:
    for name, roi in ((targets.NVJPEG, True), (targets.NVJPEG_WHOLE, False)):
        loader = make_loader(setting, train_pipelines(backend="nvjpeg", roi=roi))
        _time_loader(setting, name, loader, "region", "whole")


def time_cpu(setting: Setting) -> None:
    _time_loader(setting, "betonlite on the CPU, then ToDevice", make_loader(setting, train_pipelines(device="cpu")))


def time_dali(setting: Setting) -> None:
    if is_installed("DALI"):
        pipeline = dali.make_pipeline(setting.jpeg_files("jpeg"), setting.threads, gpu=0)
        record(setting, targets.DALI, _measure(lambda: len(pipeline.run()[0])))
    else:
        print("DALI is not installed.")


def time_torchvision(setting: Setting, device: str = "cuda") -> None:
    """Time torchvision's batched decode from memory, then a crop and a resize for each image, as their sizes differ."""
    from torchvision.io import ImageReadMode, decode_jpeg
    from torchvision.transforms import v2

    files = map(Path, setting.jpeg_files("jpeg"))
    jpegs = itertools.cycle(torch.frombuffer(bytearray(file.read_bytes()), dtype=torch.uint8) for file in files)
    transform = v2.Compose([v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip()])

    def batch() -> int:
        images = decode_jpeg(list(itertools.islice(jpegs, BATCH)), ImageReadMode.RGB, device)
        return len(torch.stack([transform(image) for image in images]))

    record(setting, targets.TORCHVISION, _measure(batch))
