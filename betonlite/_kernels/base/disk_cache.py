"""Keep compiled kernels on disk. Numba's own files have no checksum, so it would run damaged machine code."""

from __future__ import annotations

import contextlib
import hashlib
import os
import pickle
import sys
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize

_DIGEST_BYTES = 32
# The process that compiles may have been suspended, so the others wait only for this long.
_LONGEST_WAIT_SECONDS = 180
_POLL_SECONDS = 0.05


class KernelCache(caching.FunctionCache):
    """The cache of one function's machine code, in the folder where Numba keeps its own.

    Creating one raises RuntimeError if no folder can be written. After a miss it holds a lock until `locks` closes, so
    that other processes wait for this one's result.
    """

    def __init__(self, function: Callable[..., Any], locks: contextlib.ExitStack) -> None:
        super().__init__(function)
        stem = os.path.join(self.cache_path, self._impl.filename_base)
        self._cache_file = _CheckedFiles(stem, self._impl.locator.get_source_stamp(), locks)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the compiled function from disk, or None.

        Numba's own method first imports all that its compiler knows, SciPy included, which takes half a second. Machine
        code that does not use Numba's runtime needs none of that, and the compiler imports it by itself after a miss.
        """
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # A full disk only means that the next process compiles too.
            super().save_overload(signature, compiled)


class _CheckedFiles:
    """Stands in for Numba's index and data files. A key names a signature and a CPU, and has one file.

    That file holds a digest and then a pickle. The digest also covers the file's name and the kernel's source, so
    neither another kernel's file nor an outdated one passes.
    """

    def __init__(self, stem: str, source_stamp: Any, locks: contextlib.ExitStack) -> None:
        self._stem = stem
        self._source_stamp = source_stamp
        self._locks = locks

    def load(self, key: Any) -> Any:
        """Return what was saved under `key`, or None if the caller must compile."""
        path = self._path(key)
        pickled = self._read(path)
        if pickled is None:
            with contextlib.suppress(OSError):  # Without a lock, processes only repeat each other's work.
                lock_file = self._locks.enter_context(path.with_suffix(".lock").open("ab"))
                _wait_for_lock(lock_file.fileno())
            pickled = self._read(path)  # The process that held the lock may have compiled it by now.
        return None if pickled is None else pickle.loads(pickled)

    def save(self, key: Any, compiled: Any) -> None:
        """Write the file under another name and then rename it, so that no reader sees half of it."""
        path = self._path(key)
        pickled = serialize.dumps(compiled)
        unfinished = path.with_suffix(f".{uuid.uuid4().hex[:16]}")
        try:
            unfinished.write_bytes(self._digest(path, pickled) + pickled)
            os.replace(unfinished, path)
        finally:
            unfinished.unlink(missing_ok=True)

    def _path(self, key: Any) -> Path:
        variant = hashlib.sha256(repr((numba.__version__, key)).encode()).hexdigest()[:12]
        return Path(f"{self._stem}.{variant}.nbc")

    def _digest(self, path: Path, pickled: bytes) -> bytes:
        return hashlib.sha256(repr((path.name, self._source_stamp)).encode() + pickled).digest()

    def _read(self, path: Path) -> bytes | None:
        """Return the pickle that the file holds, or None if the file is missing or damaged."""
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        digest = stored[:_DIGEST_BYTES]
        pickled = stored[_DIGEST_BYTES:]
        return pickled if digest == self._digest(path, pickled) else None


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
