"""How kernels are compiled and cached."""

from __future__ import annotations

import functools
import hashlib
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import llvmlite.binding
import numba
from numba.core import event

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Without Numba's runtime a kernel cannot allocate, and pays for no reference counts.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def internal(function: _Function) -> _Function:
    """Compile a function that only other kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inlined(function: _Function) -> _Function:
    """Like `internal`, and always merged into its caller."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def spliced(function: _Function) -> _Function:
    """For a function with one caller and large callees: Numba pastes its source into the caller.

    LLVM optimises all that a compiled function calls over again, so each level saved is seconds of compiling.
    """
    return numba.njit(inline="always", **_OPTIONS)(function)


class Kernel:
    """A function that Python calls. It has one signature, and is compiled or read from disk at first use."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...], nogil: bool, notice: str) -> None:
        self._function, self._arguments, self._nogil, self._notice = function, arguments, nogil, notice
        self._compiled: Callable[..., Any] | None = None
        self.__doc__ = function.__doc__

    def __call__(self, *arguments: Any) -> Any:
        return (self._compiled or self.load())(*arguments)

    def load(self) -> Callable[..., Any]:
        """Compile now: on the caller's thread, where Ctrl-C works, and before any fork."""
        if self._compiled is None:
            # Numba names cache files after the function, and notices edits to its own module only.
            self._function.__qualname__ = f"{self._function.__name__}_{_build_id()}"
            try:
                self._compiled = self._compile(cache=True)
            except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):  # the cache is read-only, full or damaged
                self._compiled = self._compile(cache=False)
        return self._compiled

    def _compile(self, cache: bool) -> Callable[..., Any]:
        dispatcher = numba.njit(cache=cache, nogil=self._nogil, **_OPTIONS)(self._function)
        with event.install_listener("numba:compile", _Announcer(dispatcher, self._notice, cache)):
            dispatcher.compile(self._arguments)
        dispatcher.disable_compile()
        return dispatcher


def kernel(*arguments: Any, nogil: bool = True, notice: str = "") -> Callable[[Callable[..., Any]], Kernel]:
    """Declare a `Kernel` by its Numba argument types.

    Kernels that take microseconds keep the GIL, since winning it back costs more than they do.
    `notice` names one that is slow enough to compile that the user should be told.
    """
    return lambda function: Kernel(function, arguments, nogil, notice)


class _Announcer(event.Listener):
    def __init__(self, dispatcher: Any, notice: str, is_cached: bool) -> None:
        self._dispatcher, self._notice = dispatcher, notice
        self._outlook = "later runs reuse it" if is_cached else "set NUMBA_CACHE_DIR to a writable folder to keep it"

    def on_start(self, started: Any) -> None:
        if self._notice and started.data["dispatcher"] is self._dispatcher:
            print(f"betonlite: compiling {self._notice} for this CPU; {self._outlook}.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


@functools.cache
def _build_id() -> str:
    """Changes with any kernel's source, and with the CPU, as machines may share one cache folder."""
    cpu = (llvmlite.binding.get_host_cpu_name(), numba.config.CPU_NAME, numba.config.CPU_FEATURES)
    digest = hashlib.sha256(repr(cpu).encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:12]
