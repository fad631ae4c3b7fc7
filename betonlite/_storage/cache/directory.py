"""The cache's folder, which any number of processes on one machine share."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import secrets
import shutil
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from ..folder import Listed, LocalFolder

PACK = ".pack"
_BLOB = ".blob"
_TEMPORARY = ".tmp"
_OWN_NAME = re.compile(r"[0-9a-f]{32}\.(pack|blob|tmp)")
_SUBFOLDER = "betonlite-cache-1"  # The number is the version of the cache's layout.
_DIGEST_BYTES = 32
_PAUSE_SECONDS = 10  # After a write has failed, nothing is cached for so long.


class Reservation:
    """A temporary file whose size claims room in the cache. It is locked until it is named or discarded.

    Attributes:
        file: The open file, unbuffered.
        size: How many bytes it may hold.
    """

    def __init__(self, folder: Path, size: int) -> None:
        self._path = folder / f"{secrets.token_hex(16)}{_TEMPORARY}"
        self.size = size
        self.file = open(self._path, "xb", buffering=0)  # noqa: SIM115
        try:
            _lock(self.file, waits=False)
            self.file.truncate(size)
        except OSError:
            self.discard()
            raise

    def write(self, data: bytes | memoryview) -> None:
        left = memoryview(data)
        while len(left):
            left = left[self.file.write(left) :]

    def finish(self, name: str) -> None:
        """Cut the file off where the writing has got to, and give it its name."""
        self.file.truncate()
        if sys.platform == "win32":  # Windows renames no open file. Elsewhere the lock must last until the rename.
            self.file.close()
        os.replace(self._path, self._path.with_name(name))
        self.file.close()

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self.file.close()
            self._path.unlink()


class CacheDirectory:
    """A subfolder of the user's `cache_dir`, whose files together stay within `most_bytes`.

    No method raises for a full or failing disk: it warns once, and caches less. Any thread may call any method.

    Args:
        cache_dir: The user's folder. Nothing else in it is touched.
        most_bytes: The bound. None means what the cache holds now, and half of the disk's free space.
    """

    def __init__(self, cache_dir: str, most_bytes: int | None) -> None:
        self.path = Path(cache_dir, _SUBFOLDER).expanduser().absolute()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OSError(error.errno, f"cache_dir cannot be used ({error.strerror})", cache_dir) from None
        if most_bytes is None:
            most_bytes = sum(file.size for file in self.files()) + shutil.disk_usage(self.path).free // 2
        self.most_bytes = most_bytes
        self._paused_until = 0.0
        self._has_warned = False
        self._unwritten_blobs: deque[tuple[str, bytes]] = deque()
        self._blob_lock = threading.Lock()
        with contextlib.suppress(OSError), self._locked():
            self._make_room(0, may_evict=lambda file: True)  # An earlier run may have had a larger bound.

    def files(self) -> list[Listed]:
        """Return the cache's files. Each was `changed` when it was last used."""
        return [file for file in LocalFolder(str(self.path)).list() if _OWN_NAME.fullmatch(file.name)]

    def pack_names(self) -> set[str]:
        with contextlib.suppress(OSError):
            return {name for name in os.listdir(self.path) if name.endswith(PACK) and _OWN_NAME.fullmatch(name)}
        return set()

    def mark_as_used(self, name: str) -> None:
        with contextlib.suppress(OSError):
            os.utime(self.path / name)

    def remove(self, name: str) -> bool:
        """Remove a file, and return whether it is gone. Windows keeps one that is in use."""
        with contextlib.suppress(OSError):
            (self.path / name).unlink(missing_ok=True)
            return True
        return False

    def reserve(self, wanted: int, least: int, may_evict: Callable[[Listed], bool]) -> Reservation | None:
        """Claim from `least` to `wanted` bytes, or return None. The files that go for it are those used longest ago."""
        if time.monotonic() < self._paused_until or least > self.most_bytes:
            return None
        try:
            self.path.mkdir(parents=True, exist_ok=True)  # A user may clear the cache at any time.
            with self._locked():
                room = self._make_room(wanted, may_evict)
                return Reservation(self.path, min(room, wanted)) if room >= least else None
        except OSError as error:
            self.report_failure(error)
            return None

    def report_failure(self, error: OSError) -> None:
        self._paused_until = time.monotonic() + _PAUSE_SECONDS
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{self.path.parent}: cannot write to cache_dir ({error.strerror}). Loading goes on, and fetches what "
                "is not cached. Free some space, or lower cache_dir_bytes.",
                stacklevel=1,
            )

    def read_blob(self, key: str) -> bytes | None:
        """Return what `write_blob` was given under this key, or None if that is gone or damaged."""
        try:
            stored = (self.path / _blob_name(key)).read_bytes()
        except OSError:
            return None
        data = stored[_DIGEST_BYTES:]
        if hashlib.sha256(data).digest() != stored[:_DIGEST_BYTES]:
            return None
        self.mark_as_used(_blob_name(key))
        return data

    def write_blob(self, key: str, data: bytes) -> None:
        """Keep some bytes. They may push out any pack, since no sample can be read without the tables and the index.

        Making room lists the whole folder, and a thousand shards bring a thousand blobs. So while one thread writes,
        the others leave their blobs to it, and it makes room for all of those at once.
        """
        self._unwritten_blobs.append((_blob_name(key), hashlib.sha256(data).digest() + data))
        while self._unwritten_blobs and self._blob_lock.acquire(blocking=False):
            try:
                self._write_blobs([self._unwritten_blobs.popleft() for _ in range(len(self._unwritten_blobs))])
            except OSError as error:
                self.report_failure(error)
            finally:
                self._blob_lock.release()

    def _write_blobs(self, blobs: list[tuple[str, bytes]]) -> None:
        blobs = [(name, data) for name, data in blobs if len(data) <= self.most_bytes]
        if time.monotonic() < self._paused_until or not blobs:
            return
        self.path.mkdir(parents=True, exist_ok=True)
        with self._locked():
            room = self._make_room(sum(len(data) for _, data in blobs), may_evict=lambda file: True)
            for name, data in blobs:
                if len(data) > room:
                    continue
                room -= len(data)
                reservation = Reservation(self.path, len(data))
                try:
                    reservation.write(data)
                    reservation.finish(name)
                except OSError:
                    reservation.discard()
                    raise

    def _make_room(self, wanted: int, may_evict: Callable[[Listed], bool]) -> int:
        """Remove files until `wanted` bytes are free, as far as that is allowed. Return how many are."""
        files = [file for file in self.files() if not self._remove_if_abandoned(file.name)]
        room = self.most_bytes - sum(file.size for file in files)
        for file in sorted(files, key=lambda file: (file.name.endswith(_BLOB), file.changed)):
            if room >= wanted:
                break
            if not file.name.endswith(_TEMPORARY) and may_evict(file) and self.remove(file.name):
                room += file.size
        return room

    def _remove_if_abandoned(self, name: str) -> bool:
        """Remove a temporary file if its process has died, and return whether it is gone."""
        if not name.endswith(_TEMPORARY):
            return False
        try:
            with open(self.path / name, "rb") as file:
                _lock(file, waits=False)
            (self.path / name).unlink()
        except OSError:  # It is locked, or has just been given its name.
            return False
        return True

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Keep other threads and processes from claiming room meanwhile."""
        with open(self.path / "lock", "ab") as file:
            _lock(file, waits=True)
            try:
                yield
            finally:
                _unlock(file)  # Closing would not do, if a process that was forked meanwhile has the file too.


def _blob_name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:32] + _BLOB


def _lock(file: IO[bytes], *, waits: bool) -> None:
    """Lock a file until it is closed or its process dies. Unless it `waits`, raise OSError if it is locked already."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
    elif waits:  # A temporary file needs no lock on Windows, since one that is open cannot be removed.
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_LOCK, 1)


def _unlock(file: IO[bytes]) -> None:
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_UN)
