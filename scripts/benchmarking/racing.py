"""Time libraries on one workload, in turns."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import statistics
import time
from collections.abc import Mapping

from . import probes
from .contestants import MODULES, Builder
from .data import Setting
from .isolation import Isolated


def is_installed(library: str) -> bool:
    try:
        return importlib.util.find_spec(MODULES[library.partition(",")[0]]) is not None
    except ModuleNotFoundError:
        return False


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def race(build: Builder, workload: str, targets: Mapping[str, float | None], setting: Setting, rounds: int) -> None:
    """Print betonlite's rate beside each peer's. `targets` has the ratio to each that betonlite aims for, if any."""
    libraries = ["betonlite", *filter(is_installed, targets)]
    rates: dict[str, list[float]] = {library: [] for library in libraries}
    with contextlib.ExitStack() as stack:
        processes = {}
        for library in libraries:
            process = Isolated(setting.folder / f"{library}.log", probes.rates, build, library, workload, setting)
            processes[library] = stack.enter_context(process)
            next(process)  # sets up, compiles and fills the page cache
        if hasattr(os, "sync"):
            os.sync()
        for turn in range(rounds):
            for library in libraries[turn % len(libraries) :] + libraries[: turn % len(libraries)]:
                time.sleep(0.7)  # lets the last one finish prefetching
                rates[library].append(next(processes[library]))
    print(workload)
    for library, measured in rates.items():
        median = statistics.median(measured)
        line = f"  {library:<22}{median:>8,.0f} images/s  ({min(measured):,.0f} to {max(measured):,.0f})"
        if library != "betonlite":
            ratio, target = statistics.median(rates["betonlite"]) / median, targets[library]
            line = f"{line:<64}{ratio:.2f}x" + (f", target {target}x: {verdict(ratio >= target)}" if target else "")
        print(line, flush=True)
    for library in targets.keys() - set(libraries):
        print(f"  {library:<20}not installed")
