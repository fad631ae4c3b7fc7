"""The write workloads. A pass is a whole process, from the interpreter's start to its exit, as a user counts it.

That process runs this module, which therefore imports no more than a user's own script would.
"""

from __future__ import annotations

import itertools
import pickle
import subprocess
import sys
from pathlib import Path

from .data import Files, Pass, Setting

WRITTEN_SAMPLES = 5000
_WARM_UP_SAMPLES = 100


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
    paths = list(itertools.islice(itertools.cycle(setting.photos), count))
    if workload == "write-pillow":
        setting.write(package, setting.written, Files(paths, decode=True), "jpeg")
    else:
        setting.write(
            package, setting.written, Files(paths, decode=package == "ffcv"), "originals"
        )  # FFCV takes pixels.


if __name__ == "__main__":
    _write(*pickle.load(sys.stdin.buffer))
