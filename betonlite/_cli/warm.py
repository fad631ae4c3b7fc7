"""`betonlite warm` compiles every kernel into the cache, so that no later process has to."""

from __future__ import annotations

import argparse
import importlib
import re
import time
from pathlib import Path

import llvmlite.binding
import numba

from .. import BetonError
from .._kernels.base.disk_cache import cache_folders, chosen_folder
from .._kernels.base.jit import Kernel
from .._util.text import counted, printable

SUMMARY = "Compile all of betonlite's kernels into their cache, for a container image or before ranks start."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has no options, since later processes must find the cache by the same environment variables."""


def run(options: argparse.Namespace) -> None:
    started_at = time.perf_counter()
    kernels = find_kernels()
    print(f"Preparing {counted(len(kernels), 'kernel')} for {_target()}.", flush=True)
    folders = {_load_into_cache(kernel).parent for kernel in kernels}
    compiled = sum(kernel.was_compiled for kernel in kernels)
    seconds = time.perf_counter() - started_at
    print(f"Compiled {compiled} and found {len(kernels) - compiled} in the cache, in {seconds:.1f} s.")
    print(f"The cache is in {' and '.join(printable(str(folder)) for folder in sorted(folders))}")


def find_kernels() -> list[Kernel]:
    """Return all of the package's kernels. Only the modules that declare one are imported, since others need extras."""
    package = Path(__file__).parent.parent
    for source in sorted(package.rglob("*.py")):
        if re.search(rb"(kernel|subroutine)\(", source.read_bytes()):
            parts = source.relative_to(package.parent).with_suffix("").parts
            importlib.import_module(".".join(parts).removesuffix(".__init__"))
    return [kernel for kernel in Kernel.declared if kernel.__module__.startswith(f"{package.name}.")]


def _load_into_cache(kernel: Kernel) -> Path:
    """Return the file that holds a kernel, after compiling it if there is none."""
    kernel.load()
    # A loader would make do with the next folder, but whoever names one for an image means to have the kernels there.
    chosen = chosen_folder()
    if kernel.cache_file is None or chosen not in (None, kernel.cache_file.parent):
        tried = [chosen] if chosen else cache_folders()
        raise BetonError(
            f"the compile cache cannot be written to {' or '.join(map(str, tried))}. "
            "Set NUMBA_CACHE_DIR to a folder that this user may write to, on a disk that has room."
        )
    return kernel.cache_file


def _target() -> str:
    name, features = numba.config.CPU_NAME, numba.config.CPU_FEATURES
    model = f"the CPU model {name}" if name else f"this CPU's model, {llvmlite.binding.get_host_cpu_name()}"
    if features is None:
        return f"{model}, with this CPU's features"
    return f"{model}, with the features {features}" if features else f"{model}, with no further features"
