"""Compile on a second core. Numba compiles on one thread at a time, so that takes a second process.

That process only fills the disk cache. If it fails, or cannot be started, its parent finds nothing there and compiles.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba

from ..._util.cores import usable_cores

# Its first argument names the kernels, and the rest are the folders from which the parent imports.
_PROGRAM = """
import sys
sys.path[:] = sys.argv[2:]
import pkgutil
for name in sys.argv[1].split():
    pkgutil.resolve_name(name).load()
"""


@contextlib.contextmanager
def compiling_in_second_process(functions: list[Callable[..., Any]]) -> Iterator[None]:
    """Have the kernels of these functions compiled in turn while the block runs. The process ends with the block."""
    process = None
    # In a program that embeds Python, the executable is that program, which must not be started again.
    is_python = "python" in Path(sys.executable or "").name.lower()
    if is_python and usable_cores() > 1:
        names = " ".join(f"{function.__module__}:{function.__name__}" for function in functions)
        command = [sys.executable, "-c", _PROGRAM, names, *map(str, sys.path)]
        environment = dict(os.environ)
        if numba.config.CACHE_DIR:
            environment["NUMBA_CACHE_DIR"] = str(numba.config.CACHE_DIR)
        silence = subprocess.DEVNULL
        with contextlib.suppress(OSError):
            process = subprocess.Popen(command, env=environment, stdin=silence, stdout=silence, stderr=silence)
    try:
        yield
    finally:
        if process is not None:
            process.kill()
            process.wait()
