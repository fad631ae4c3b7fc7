"""The decorators that compile our functions with Numba.

`kernel` marks a function that Python calls. `internal` and `inlined` mark functions that only compiled code calls.
Those two differ in speed and in compile time, and not in what the function does. Each becomes a part of every kernel
that calls it. A `subroutine` is also called only by compiled code, but is compiled once, apart from its callers.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import llvmlite.binding
import numba
from numba.core.compiler_lock import global_compiler_lock

from .compiler import LeanCompiler, make_callable_by_address, make_callable_from_kernels
from .disk_cache import BUILD_ID, KernelCache
from .second_process import compiling_in_second_process

_Function = TypeVar("_Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",  # Division does not check for zero.
    "_nrt": False,  # Without Numba's runtime a kernel cannot allocate, and pays for no reference counts.
    "no_cfunc_wrapper": True,  # Nothing calls a kernel from C, so that wrapper need not be compiled.
}


@contextlib.contextmanager
def _jit_enabled() -> Iterator[None]:
    """Ignore NUMBA_DISABLE_JIT within the block. Kernels cannot run as Python, so it applies only to users' code."""
    with global_compiler_lock:
        if "NUMBA_DISABLE_JIT" in os.environ:
            # If the variable was set after the import, the compiler would first read it within the block.
            numba.config.reload_config()
        was_disabled = numba.config.DISABLE_JIT
        numba.config.DISABLE_JIT = 0
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = was_disabled


@contextlib.contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """Compiling makes many objects that live on, so each collection would walk them, and all of torch's, in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def internal(function: _Function) -> _Function:
    """Mark a function that only compiled code calls, and that stays a function of its own."""
    make_callable_from_kernels(function, must_inline=False)
    return function


def inlined(function: _Function) -> _Function:
    """Mark a function that only compiled code calls, and that LLVM must merge into each caller."""
    make_callable_from_kernels(function, must_inline=True)
    return function


class Kernel:
    """A function that Python calls. It has one signature, and is compiled or read from disk at first use.

    Attributes:
        cache_file: Once it is loaded, the file that holds its machine code, or None if that could not be saved.
        was_compiled: Whether this process had to compile it.
    """

    declared: ClassVar[list[Kernel]] = []  # These are the kernels of all the modules that have been imported.

    def __init__(self, function: Callable[..., Any], signature: Any, notice: str, **options: bool) -> None:
        self._function = function
        self._signature = signature
        self._notice = notice
        self._options = {**_OPTIONS, **options}
        self._compiled: Callable[..., Any] | None = None
        self.cache_file: Path | None = None
        self.was_compiled = False
        self.__doc__ = function.__doc__
        self.__module__ = function.__module__
        self.declared.append(self)

    def __call__(self, *arguments: Any) -> Any:
        return (self._compiled or self.load())(*arguments)

    def load(self) -> Callable[..., Any]:
        """Return the compiled function, after compiling it or reading it from disk if need be.

        Call this ahead of time to have that happen on your own thread, where Ctrl-C works, and before any fork.
        """
        if self._compiled is None:
            # A cache file is named after the function. With the build's id in the name, an edit to any kernel leads
            # to a new file.
            self._function.__qualname__ = f"{self._function.__name__}_{BUILD_ID}"
            self._compiled = self._load_with_subroutines()
        return self._compiled

    def _load_with_subroutines(self) -> Any:
        missing = [callee for callee in _subroutines_of(self._function) if callee._compiled is None]
        with contextlib.ExitStack() as second_process:

            def on_compile(cache: KernelCache) -> None:
                is_kept = cache.folder_to_write is not None
                if self._notice:
                    advice = "later runs reuse it" if is_kept else "set NUMBA_CACHE_DIR to a writable folder to keep it"
                    print(f"betonlite: compiling {self._notice} for this CPU; {advice}.", file=sys.stderr)
                if missing and is_kept:
                    second_process.enter_context(compiling_in_second_process([callee._function for callee in missing]))

            dispatcher = self._compile(on_compile)
            # The second process works from the front, so this one takes what that has not reached.
            for callee in reversed(missing):
                callee.load()
        return dispatcher

    def _compile(self, on_compile: Callable[[KernelCache], None]) -> Any:
        """Return a Numba dispatcher that holds the machine code. `on_compile` is called first if none is on disk."""
        with _jit_enabled(), _garbage_collection_paused(), contextlib.ExitStack() as locks:
            dispatcher = numba.njit(pipeline_class=LeanCompiler, **self._options)(self._function)
            # Numba's `enable_caching` installs its own cache in the same way.
            dispatcher._cache = cache = KernelCache(self._function, locks, on_miss=on_compile)
            dispatcher.compile(self._signature)
        dispatcher.disable_compile()
        self.cache_file = cache.file
        self.was_compiled = not cache.was_hit
        return dispatcher


class Subroutine(Kernel):
    """A function that kernels call through a variable, which holds its address once it is loaded.

    Loading a kernel loads the subroutines that it calls.
    """

    def __init__(self, function: Callable[..., Any], signature: Any) -> None:
        super().__init__(function, signature, notice="", no_cpython_wrapper=True)
        self._address = ctypes.c_void_p()
        variable = f"{function.__module__}.{function.__name__}.address"
        llvmlite.binding.add_symbol(variable, ctypes.addressof(self._address))
        make_callable_by_address(self, signature, variable)

    def _load_with_subroutines(self) -> Any:
        dispatcher = super()._load_with_subroutines()
        (compiled,) = dispatcher.overloads.values()
        self._address.value = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
        return dispatcher


def kernel(*arguments: Any, nogil: bool = True, notice: str = "") -> Callable[[Callable[..., Any]], Kernel]:
    """Declare a `Kernel` by its Numba argument types.

    Pass `nogil=False` for a kernel that takes microseconds, since winning the GIL back would cost more than it does.
    For a kernel that is slow to compile, pass a name such as "the image decoder" as `notice`, and the user is told.
    """
    return lambda function: Kernel(function, arguments, notice, nogil=nogil)


def subroutine(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], Subroutine]:
    """Declare a `Subroutine` by the Numba types of its result and its arguments. Callers must import it by name."""
    return lambda function: Subroutine(function, result(*arguments))


def _subroutines_of(function: Callable[..., Any]) -> list[Subroutine]:
    """Return the subroutines that a function names, itself or through the functions that it names."""
    reached: list[Any] = [function]
    for caller in reached:  # The list grows during the loop, until no new function is found.
        if inspect.isfunction(caller):
            named = (caller.__globals__.get(name) for name in caller.__code__.co_names)
            reached += [f for f in named if (inspect.isfunction(f) or isinstance(f, Subroutine)) and f not in reached]
    return [callee for callee in reached if isinstance(callee, Subroutine)]
