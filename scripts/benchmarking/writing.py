"""The write workloads. A pass is a whole process, from the interpreter's start to its exit, as a user counts it.

That process runs this module, which therefore imports no more than a user's own script would.
"""

from __future__ import annotations

import importlib
import itertools
import pickle
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from .data import Files, Pass, Setting, open_rgb

WRITTEN_SAMPLES = 5000
_WARM_UP_SAMPLES = 100
_MOST_DECODED = 250  # Decoding is the dataset's work and not the writer's, so these are repeated.


def build(package: str, workload: str, setting: Setting) -> Pass:
    """Return a pass in which `package`, betonlite or ffcv, writes a file."""

    def one_pass() -> int:
        write_in_new_process(package, workload, WRITTEN_SAMPLES, setting)
        return WRITTEN_SAMPLES

    # This compiles, and brings the libraries into the page cache.
    write_in_new_process(package, workload, _WARM_UP_SAMPLES, setting)
    setting.written.unlink()
    return one_pass


def write_in_new_process(package: str, workload: str, count: int, setting: Setting) -> float:
    """Write `count` samples, and return the seconds that this took once the imports and the dataset were ready."""
    arguments = pickle.dumps((package, workload, count, setting))
    command = [sys.executable, "-m", __name__]
    return float(subprocess.check_output(command, input=arguments, cwd=Path(__file__).parents[1]))


def _write(package: str, workload: str, count: int, setting: Setting) -> float:
    dataset: Any
    if workload == "write-pillow":
        decoded = [open_rgb(path) for path in setting.photos[: min(count, _MOST_DECODED)]]
        dataset = [(image, 0) for image in itertools.islice(itertools.cycle(decoded), count)]
    else:
        paths = list(itertools.islice(itertools.cycle(setting.photos), count))
        dataset = Files(paths, decode=package == "ffcv")  # FFCV takes only pixels.
    importlib.import_module(f"{package}.writer")
    started = time.perf_counter()
    setting.write(package, setting.written, dataset, "jpeg" if workload == "write-pillow" else "originals")
    return time.perf_counter() - started


if __name__ == "__main__":
    print(_write(*pickle.load(sys.stdin.buffer)))
