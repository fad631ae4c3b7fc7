#!/usr/bin/env python3
"""Measure betonlite beside whichever of its peers are installed. See docs/performance.md."""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from benchmarking import budget, converting, large, memory, probes, recipes, startup, threads, write_calls
from benchmarking.bucket.report import report as report_bucket
from benchmarking.contestants import WORKLOADS, build
from benchmarking.data import Setting, find_photos
from benchmarking.isolation import once
from benchmarking.peers import pixels as peer_pixels
from benchmarking.published import contestants as published
from benchmarking.racing import is_installed, race, verdict

MOST_WRITE_ROUNDS = 3  # A pass that writes takes ten times as long as one that loads.


class HugeCase(NamedTuple):
    """One JPEG of the part "huge". Its size is a width and a height. If it is stored, it lies in a .beton file."""

    name: str
    size: tuple[int, int]
    is_progressive: bool
    is_stored: bool


HUGE_CASES = (
    HugeCase("Loader, 16000x16000", (16000, 16000), is_progressive=False, is_stored=True),
    HugeCase("Loader, 8000x32000", (8000, 32000), is_progressive=False, is_stored=True),
    HugeCase("Pipeline, 16000x16000", (16000, 16000), is_progressive=False, is_stored=False),
    HugeCase("Pipeline, 16000x16000, progressive", (16000, 16000), is_progressive=True, is_stored=False),
)


def report_pixels(setting: Setting) -> None:
    print("pixels: levels from Pillow's; target mean under 0.6, 99% of images under 2.5")
    for form in ("jpeg", "raw", "originals"):
        distances = once(probes.pixel_errors, form, setting=setting)
        means = [distance.mean for distance in distances]
        mean = statistics.mean(means)
        tail = float(np.percentile(means, 99))
        worst = max(distance.largest for distance in distances)
        judged = verdict(mean < 0.6 and tail < 2.5)
        print(f"  {form:<12}mean {mean:.2f}, 99% under {tail:.2f}, worst value {worst:.0f}: {judged}")
    print("pixels of the JPEG distortion: levels from Pillow's round trip; target mean under 1.5")
    for quality, (mean, untouched) in once(probes.distortion_errors, setting=setting).items():
        print(f"  quality {quality:<4}mean {mean:.2f}, and {untouched:.2f} with no distortion: {verdict(mean < 1.5)}")


def report_peer_pixels(setting: Setting) -> None:
    print("peer-pixels: levels from Pillow's. Other filters are a few levels away, and a wrong picture is tens")
    for peer in filter(is_installed, peer_pixels.CHECKED):
        for form in ("jpeg", "originals"):
            means = once(peer_pixels.mean_distances, peer, form, setting=setting)
            print(f"  {peer:<25}{form:<12}mean {statistics.mean(means):.2f}, worst image {max(means):.2f}")


def report_memory(setting: Setting) -> None:
    print("memory: private peak over the imports, with a 6000x4000 image; target the batches plus 250 MB")
    if not memory.can_measure_memory():
        print("  measured on Linux only")
        return
    path = once(memory.with_huge_image, setting=setting)
    peak, batches = once(memory.private_memory, path, setting=setting)
    extra = (peak - batches) / 1e6
    judged = verdict(extra < 250)
    print(f"  betonlite   {peak / 1e6:.0f} MB: batches {batches / 1e6:.0f} MB, plus {extra:.0f} MB: {judged}")


def report_huge_images(setting: Setting) -> None:
    print("huge: private peak while one thread resizes one JPEG to 224; target under 300 MB, unless progressive")
    if not memory.can_measure_memory():
        print("  measured on Linux only")
        return
    for case in HUGE_CASES:
        path = once(memory.one_jpeg, case.size, case.is_progressive, case.is_stored, setting=setting)
        megabytes = once(memory.resizing_memory, path, setting=setting) / 1e6
        judged = "" if case.is_progressive else f": {verdict(megabytes < 300)}"
        print(f"  {case.name:<36}{megabytes:>6,.0f} MB{judged}")


def report_scale(setting: Setting) -> None:
    print("scale: 8x8 images; seconds and growth of private memory")
    if not memory.can_measure_memory():
        return
    for count in (100_000, 1_000_000):
        costs = once(memory.at_scale, count, setting=setting)
        figures = [f"{name} {cost.seconds:.2f} s, {cost.grown_bytes / 1e6:.0f} MB" for name, cost in costs.items()]
        print(f"  {count:<12,}" + "; ".join(figures))
        if count == 1_000_000:
            for step, most_seconds in (("write", 10), ("open", 0.5)):
                print(
                    f"  {step} a million: target under {most_seconds} s: {verdict(costs[step].seconds < most_seconds)}"
                )
            each = once(memory.ordering_memory, count, setting=setting)
            print(f"  quasi-random, not mapped: {each:.0f} bytes a sample; target under 40: {verdict(each < 40)}")


def report_larger_than_memory(setting: Setting) -> None:
    title = "large: quasi-random order, through a cache an eighth of the file"
    race(large.build, title, large.TARGETS, setting, rounds=3)
    for ranks in (1, 8):
        quasi_random, random = large.classes_in_a_batch(ranks)
        print(f"  classes in a batch of 256, {ranks} ranks: {quasi_random:.0f}, and {random:.0f} at random")
    if not memory.can_measure_memory():
        return
    cached, allowed = once(large.cache_memory, "cached", setting=setting)
    mapped, _ = once(large.cache_memory, "mapped", setting=setting)
    extra = cached - mapped
    print(f"  private memory {extra / 1e6:.0f} MB over the mapped loader's, of {allowed / 1e6:.0f} MB allowed")
    for way in large.COLD:
        rates = [once(large.cold_rate, way, setting=setting) for _ in range(3)]
        print(f"  cold: {way:<32}{statistics.median(rates):>8,.0f} images/s")


OTHER_PARTS = {
    "write-calls": write_calls.report,
    "threads": threads.report,
    "budget": budget.report,
    "pixels": report_pixels,
    "peer-pixels": report_peer_pixels,
    "startup": startup.report,
    "memory": report_memory,
    "huge": report_huge_images,
    "scale": report_scale,
    "large": report_larger_than_memory,
    "parquet": converting.report,
}


def main() -> None:
    # This import is not at the top, which every child process runs too. Some of those must choose Numba's cache before
    # Numba is imported.
    from betonlite._util.cores import usable_cores

    parts = [*WORKLOADS, *recipes.TARGETS, *published.TARGETS, *OTHER_PARTS, "bucket"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder with JPEG photos anywhere below it")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, metavar="PART", help=", ".join(parts))
    parser.add_argument("--rounds", type=int, default=5, help="each gives a peer one or two passes (default: 5)")
    parser.add_argument("--threads", type=int, default=usable_cores(), help="for each library (default: every core)")
    parser.add_argument(
        "--bucket-python", type=Path, metavar="PYTHON", help="the interpreter that scripts/install_bucket_peers made"
    )
    options = parser.parse_args()
    if options.bucket_python and not options.bucket_python.is_file():
        parser.error(f"there is no interpreter at {options.bucket_python}")
    photos = find_photos(options.photos)
    if not photos:
        parser.error(f"there are no JPEG files under {options.photos}")
    print(f"{len(photos)} photos, {options.threads} threads, {options.rounds} rounds")
    with tempfile.TemporaryDirectory() as folder:
        setting = Setting(photos, Path(folder), options.threads)
        for part in options.only:
            started = time.perf_counter()
            if part == "ffcv-file" and not is_installed("FFCV"):
                print(f"{part}\n  FFCV, which must write the file, is not installed")
            elif part in ("write-pillow", "write-files"):
                race(build, part, WORKLOADS[part], setting, min(options.rounds, MOST_WRITE_ROUNDS))
            elif part in WORKLOADS:
                race(build, part, WORKLOADS[part], setting, options.rounds)
            elif part in recipes.TARGETS:
                race(recipes.build, part, recipes.TARGETS[part], setting, options.rounds)
            elif part in published.TARGETS:
                race(published.build, part, published.TARGETS[part], setting, options.rounds)
            elif part == "bucket":
                report_bucket(setting, options.rounds, options.bucket_python)
            else:
                OTHER_PARTS[part](setting)
            sys.stdout.flush()
            print(f"({part} took {time.perf_counter() - started:.0f} s)", file=sys.stderr)


if __name__ == "__main__":
    main()
