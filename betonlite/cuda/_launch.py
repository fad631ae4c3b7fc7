"""Compile this folder's .cu files with CuPy, and launch their kernels."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ._devices import missing

# The source says where to fuse a multiply and an add, so that results equal the CPU's.
OPTIONS = ("--fmad=false",)


def import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise missing("CuPy", error) from error
    if not hasattr(cupy.cuda.Stream, "from_external"):
        raise missing("CuPy 14 or later", ImportError(f"found {cupy.__version__}"))
    return cupy


def is_cupy_array(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


class _Foreign:
    """CUDA's stream protocol, which torch speaks only from 2.10 on."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._stream.cuda_stream


@contextlib.contextmanager
def following_torch(device: torch.device) -> Iterator[Any]:
    """Make torch's current stream on `device` CuPy's too, and yield it."""
    cupy = import_cupy()
    # torch switches first: CuPy, switching back, would create a context on the thread's previous GPU.
    with torch.cuda.device(device), cupy.cuda.Device(device.index):
        stream = cupy.cuda.Stream.from_external(_Foreign(torch.cuda.current_stream(device)))
        with stream:
            yield stream


@functools.cache
def _kernel(file: str, name: str) -> Any:
    return import_cupy().RawKernel((Path(__file__).parent / file).read_text("ascii"), name, options=OPTIONS)


def launch(file: str, name: str, blocks: int, threads: int, *arguments: int | np.float32) -> None:
    """Queue a kernel on CuPy's current stream. Every integer is passed as 64 bits, as pointers are."""
    typed = tuple(value if isinstance(value, np.float32) else np.int64(value) for value in arguments)
    _kernel(file, name)((blocks,), (threads,), typed)
