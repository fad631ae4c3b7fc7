"""The vector operations that LLVM does not find the best instructions for by itself, in a file for each kind of CPU.

portable.py defines them all. The other files replace some with instructions that give the same bits.
"""

from __future__ import annotations

from typing import Any

from ..llvm_ir import cpu_has, is_arm64
from .neon import Neon
from .portable import Portable
from .x86 import Avx2, Sse2

__all__ = ["Portable", "instructions_for"]


def instructions_for(context: Any, builder: Any) -> Portable:
    """Return the operations for the CPU that is being compiled for. They emit their instructions through `builder`."""
    if is_arm64(context):
        return Neon(builder)
    if cpu_has(context, "avx2"):
        return Avx2(builder)
    if cpu_has(context, "sse2"):
        return Sse2(builder)
    return Portable(builder)
