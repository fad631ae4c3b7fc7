"""Save the assembly of the kernels that Numba compiles, with a file for each function that was not inlined."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from numba.core import event

_FUNCTION = re.compile(r"^(_ZN9betonlite\S+):.*?^\.Lfunc_end\d+:\n", re.M | re.S)
_UNWINDING_DIRECTIVE = re.compile(r"^\s*\.cfi_.*\n", re.M)


@contextlib.contextmanager
def saving_assembly(folder: Path | None) -> Iterator[None]:
    """After the block, write FOLDER/KERNEL/FUNCTION.s for each kernel that it compiled. With None, write nothing."""
    with event.install_recorder("numba:compile") as recorder:
        yield
    if folder is None:
        return
    dispatchers = {recorded.data["dispatcher"] for _, recorded in recorder.buffer}
    kernels = [each for each in dispatchers if each.py_func.__module__.startswith("betonlite._kernels.")]
    count = 0
    for kernel in kernels:
        (folder / kernel.__name__).mkdir(parents=True, exist_ok=True)
        for assembly in kernel.inspect_asm().values():
            for function in _FUNCTION.finditer(assembly):
                # A function that is compiled for several sets of argument types has them all in one file.
                with (folder / kernel.__name__ / f"{_plain_name(function[1])}.s").open("a") as file:
                    file.write(_UNWINDING_DIRECTIVE.sub("", function[0]))
                count += 1
    if not count:
        raise RuntimeError("No function of a kernel was found in the assembly.")
    print(f"The assembly of {count} functions is in {folder}.")


def _plain_name(symbol: str) -> str:
    """Return `module.function` for a mangled symbol, in which each part of the name follows its length."""
    parts = []
    rest = symbol.removeprefix("_ZN")
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length[0])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    return ".".join(parts[-2:])
