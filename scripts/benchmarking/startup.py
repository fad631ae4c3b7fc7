"""The time from making a loader to its first batch, with Numba's cache empty and with it filled."""

from __future__ import annotations

import importlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from .contestants import beton_loader
from .data import Setting
from .isolation import once, use_own_cache
from .racing import is_installed, verdict

_ROUNDS = 3
_MOST_TORCH_IMPORTS = 5
_MOST_WARM_SECONDS = 1
_TIME_TORCH = "import time; started = time.perf_counter(); import torch; print(time.perf_counter() - started)"


def report(setting: Setting) -> None:
    print(f"startup: constructor to first batch, medians of {_ROUNDS} new processes")
    path = once(_prepared, "betonlite", setting=setting)
    imports, colds, warms = [_seconds_to_import_torch()], [], []
    for _ in range(_ROUNDS):
        cache = Path(tempfile.mkdtemp(dir=setting.folder))
        colds.append(once(_first_batch, "betonlite", path, cache, setting=setting))
        imports.append(_seconds_to_import_torch())
        warms.append(once(_first_batch, "betonlite", path, cache, setting=setting))
    # As in a race, each cold start is compared with the imports just before and after it.
    multiples = [cold / statistics.mean(imports[number : number + 2]) for number, cold in enumerate(colds)]
    multiple, warm = statistics.median(multiples), statistics.median(warms)
    print(f"  import torch  {statistics.median(imports):.2f} s")
    print(
        f"  cold          {statistics.median(colds):.1f} s, {multiple:.1f}x the import "
        f"({min(multiples):.1f} to {max(multiples):.1f}), "
        f"target under {_MOST_TORCH_IMPORTS}x: {verdict(multiple < _MOST_TORCH_IMPORTS)}"
    )
    print(
        f"  warm          {warm:.2f} s ({min(warms):.2f} to {max(warms):.2f}), "
        f"target under {_MOST_WARM_SECONDS} s: {verdict(warm < _MOST_WARM_SECONDS)}"
    )
    if is_installed("FFCV"):
        path = once(_prepared, "ffcv", setting=setting)
        seconds = once(_first_batch, "ffcv", path, None, setting=setting)
        print(f"  FFCV          {seconds:.1f} s in one process, with Numba's usual cache")


def _seconds_to_import_torch() -> float:
    return float(subprocess.check_output([sys.executable, "-c", _TIME_TORCH]))


def _prepared(package: str, setting: Setting) -> Iterator[str]:
    """Yield the path of the JPEG file as `package` writes it."""
    yield setting.beton(package, "jpeg")


def _first_batch(package: str, path: str, cache: Path | None, setting: Setting) -> Iterator[float]:
    """Yield the seconds from the constructor to the first batch. `cache` replaces Numba's usual folder."""
    if cache:
        use_own_cache(cache)
    importlib.import_module(f"{package}.loader")
    started = time.perf_counter()
    next(iter(beton_loader(package, path, "float", setting.threads)))
    yield time.perf_counter() - started
