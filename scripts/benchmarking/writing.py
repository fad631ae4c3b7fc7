"""The write workloads. A pass is a whole process, from the interpreter's start to its exit, as a user counts it.

That process runs this module, which therefore imports no more than a user's own script would.
"""

from __future__ import annotations

import itertools
import pickle
import subprocess
import sys
from pathlib import Path

from .data import Files, Pass, Setting, open_rgb

WRITTEN_SAMPLES = 5000
_WARM_UP_SAMPLES = 100
_MOST_DECODED = 250  # Decoding is the dataset's work and not the writer's, so these are repeated.


def build(package: str, workload: str, setting: Setting) -> Pass:
    """Return a pass in which `package`, betonlite or ffcv, writes a file."""

    def write_in_new_process(count: int) -> int:
        arguments = pickle.dumps((package, workload, count, setting))
        subprocess.run([sys.executable, "-m", __name__], input=arguments, cwd=Path(__file__).parents[1], check=True)
        return count

    write_in_new_process(_WARM_UP_SAMPLES)  # This compiles, and brings the libraries into the page cache.
    setting.written.unlink()
    return lambda: write_in_new_process(WRITTEN_SAMPLES)


def _write(package: str, workload: str, count: int, setting: Setting) -> None:
    if workload == "write-pillow":
        decoded = [open_rgb(path) for path in setting.photos[: min(count, _MOST_DECODED)]]
        images = itertools.islice(itertools.cycle(decoded), count)
        setting.write(package, setting.written, [(image, 0) for image in images], "jpeg")
    else:
        paths = list(itertools.islice(itertools.cycle(setting.photos), count))
        files = Files(paths, decode=package == "ffcv")  # FFCV takes only pixels.
        setting.write(package, setting.written, files, "originals")


if __name__ == "__main__":
    _write(*pickle.load(sys.stdin.buffer))
