"""Keep compiled kernels on disk.

Numba's own cache would not do. Its files have no checksum, so it would run damaged machine code. And it would miss
most of what a container image holds, since it reads no folder that it cannot write to, and since it knows a function by
the path of its source, and in older releases by that file's time.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import pickle
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, serialize
from numba.core.compiler import CompileResult
from numba.misc.appdirs import AppDirs

_DIGEST_BYTES = 32
# The process that compiles may have been suspended, so the others wait only for this long.
_LONGEST_WAIT_SECONDS = 180
_POLL_SECONDS = 0.05


def _digest_of_sources() -> str:
    """Return a digest of all the kernels' source, as it is on the disk now."""
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:12]


BUILD_ID = _digest_of_sources()


def chosen_folder() -> Path | None:
    """Return the cache's folder within NUMBA_CACHE_DIR, if that is set."""
    return Path(numba.config.CACHE_DIR).absolute() / "betonlite" if numba.config.CACHE_DIR else None


def cache_folders() -> list[Path]:
    """Return the folders in which a kernel is sought, in turn. The search ends at the first that can be written."""
    beside_the_package = Path(__file__).absolute().parent.parent / "__pycache__"
    users_own = Path(AppDirs(appname="numba", appauthor=False).user_cache_dir) / "betonlite"
    return [folder for folder in (chosen_folder(), beside_the_package, users_own) if folder is not None]


class KernelCache(caching.NullCache):
    """The cache of one function's machine code, with the methods that a Numba dispatcher calls.

    There is one file for each source, signature, CPU and release of Python and the libraries. It holds a digest and
    then a pickle. The digest also covers the file's name, so another kernel's file does not pass.

    After a miss it calls `on_miss` with itself. It then holds a lock until `locks` closes, so that other processes wait
    for this one's result.

    Attributes:
        file: The file that was read or written, if one was.
        was_hit: Whether it was read.
        folder_to_write: After a miss, where the file is to go, or None if no folder can be written.
    """

    def __init__(
        self, function: Callable[..., Any], locks: contextlib.ExitStack, on_miss: Callable[[KernelCache], None]
    ) -> None:
        self._function = function
        self._locks = locks
        self._on_miss = on_miss
        self._name = ""
        self.file: Path | None = None
        self.was_hit = False
        self.folder_to_write: Path | None = None

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the compiled function, or None if the caller must compile it."""
        try:
            self._name = self._file_name(signature, target_context.codegen())
        except OSError:  # Without the source, nothing would tell an outdated file.
            pickled = None
        else:
            pickled = self._find()
        if pickled is None:
            self._on_miss(self)
            return None
        self.was_hit = True
        # Numba's own cache refreshes the context first, which imports all that a compile needs. That takes longer
        # than the rest of a warm start, and a kernel that does without Numba's runtime uses none of it.
        return CompileResult._rebuild(target_context, *pickle.loads(pickled))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Write the file under another name and then rename it, so that no reader sees half of it."""
        # Code that holds an address of this process would crash another.
        if self.folder_to_write is None or compiled.library.has_dynamic_globals:
            return
        # If the package was upgraded while this process ran, the file's name would not describe the code in it.
        if _digest_of_sources() != BUILD_ID:
            return
        path = self.folder_to_write / self._name
        pickled = serialize.dumps(compiled._reduce())
        unfinished = path.with_suffix(f".{uuid.uuid4().hex[:16]}")
        with contextlib.suppress(OSError):  # A full disk only means that the next process compiles too.
            try:
                unfinished.write_bytes(self._digest(pickled) + pickled)
                os.replace(unfinished, path)
                self.file = path
            finally:
                unfinished.unlink(missing_ok=True)

    def _file_name(self, signature: Any, codegen: Any) -> str:
        source = Path(self._function.__code__.co_filename).read_bytes()
        releases = [sys.implementation.cache_tag, *(package.__version__ for package in (numba, llvmlite, np))]
        cpu = codegen.magic_tuple()  # This is the system, the CPU's model, and each of its features.
        variant = hashlib.sha256(repr((self._function.__module__, signature, releases, cpu)).encode() + source)
        return f"{self._function.__qualname__}.{variant.hexdigest()[:16]}.nbc"

    def _find(self) -> bytes | None:
        for folder in cache_folders():
            path = folder / self._name
            if (pickled := self._read(path)) is not None:
                return pickled
            if _can_write_to(folder):
                self.folder_to_write = folder
                with contextlib.suppress(OSError):  # Without a lock, processes only repeat each other's work.
                    lock_file = self._locks.enter_context(path.with_suffix(".lock").open("ab"))
                    _wait_for_lock(lock_file.fileno())
                return self._read(path)  # The process that held the lock may have compiled it by now.
        return None

    def _read(self, path: Path) -> bytes | None:
        """Return the pickle that the file holds, or None if the file is missing or damaged."""
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        pickled = stored[_DIGEST_BYTES:]
        if stored[:_DIGEST_BYTES] != self._digest(pickled):
            return None
        self.file = path
        return pickled

    def _digest(self, pickled: bytes) -> bytes:
        return hashlib.sha256(self._name.encode() + pickled).digest()


def _can_write_to(folder: Path) -> bool:
    """Make the folder if need be, and try it, since its permissions do not tell of a read-only mount."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _wait_for_lock(descriptor: int) -> None:
    """Lock a file until it is closed, or its process ends. A forked child does not inherit this kind of lock."""
    if sys.platform == "win32":
        return
    import fcntl

    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError, PermissionError):  # POSIX allows either for a lock that is taken.
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(_POLL_SECONDS)
