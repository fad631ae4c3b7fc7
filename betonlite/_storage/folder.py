"""The `Folder` interface, for the small files of a dataset's index, and its implementation on a local disk."""

from __future__ import annotations

import abc
import contextlib
import errno
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)


class Listed(NamedTuple):
    """A file in a folder, with its size in bytes, and when it last changed in any way, in seconds since 1970.

    In an object store it has a `tag` too, which differs for other contents.
    """

    name: str
    size: int
    changed: float
    tag: str = ""


class Folder(abc.ABC):
    """A folder on a disk, or a prefix in a bucket. A file's name is its path from there, with forward slashes.

    Each write is one step: a reader finds all of the new file or none of it, even after a kill. Any number of threads
    and processes may use a folder at once. It holds nothing open, and can be pickled.

    Attributes:
        path: The name by which messages call it, which holds no secret.
        can_list: Whether `list` works. On a web server it does not.
    """

    path: str
    can_list = True

    @abc.abstractmethod
    def path_of(self, name: str) -> str:
        """Return the name by which messages call one of its files."""

    @abc.abstractmethod
    def list(self, subfolder: str = "") -> list[Listed]:
        """Return the files that lie directly in the folder, or in one subfolder, by name. That need not exist."""

    @abc.abstractmethod
    def read(self, name: str) -> bytes:
        """Return a whole file, or raise FileNotFoundError."""

    @abc.abstractmethod
    def write(self, name: str, data: bytes) -> None:
        """Make a file, or replace it."""

    @abc.abstractmethod
    def create(self, name: str, data: bytes) -> bool:
        """Make a file unless there is one, and return whether this did. Of several that race, exactly one does."""

    @abc.abstractmethod
    def remove(self, name: str) -> None:
        """Remove a file, if it is there."""

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Sequence[Result]:
        """Return `function(item)` for each item. In an object store, where it waits for requests, many run at once."""
        return [function(item) for item in items]


class LocalFolder(Folder):
    """A folder on a disk. `location` is its absolute path."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.location = os.path.abspath(path)

    def path_of(self, name: str) -> str:
        return os.path.join(self.path, *name.split("/"))

    def location_of(self, name: str) -> Path:
        return Path(self.location, name)

    def list(self, subfolder: str = "") -> list[Listed]:
        if not self.location_of(subfolder).is_dir():
            return []
        files = []
        for entry in os.scandir(self.location_of(subfolder)):
            with contextlib.suppress(FileNotFoundError):  # It may be another writer's temporary file.
                if entry.is_file():
                    status = entry.stat()
                    name = f"{subfolder}/{entry.name}" if subfolder else entry.name
                    files.append(Listed(name, status.st_size, max(status.st_mtime, status.st_ctime)))
        return sorted(files)

    def read(self, name: str) -> bytes:
        return self.location_of(name).read_bytes()

    def write(self, name: str, data: bytes) -> None:
        with self._temporary_file(name, data) as temporary:
            os.replace(temporary, self.location_of(name))

    def create(self, name: str, data: bytes) -> bool:
        with self._temporary_file(name, data) as temporary:
            try:
                os.link(temporary, self.location_of(name))  # Unlike a rename, this never replaces a file.
            except FileExistsError:
                return False
            except OSError as error:
                if error.errno in _NO_HARD_LINKS:
                    raise OSError(
                        error.errno,
                        "a version is committed by a hard link, which this filesystem refuses. Keep the dataset on "
                        "another one, or name a mounted bucket by its URL",
                        self.path,
                    ) from error
                raise
        return True

    def remove(self, name: str) -> None:
        self.location_of(name).unlink(missing_ok=True)

    @contextlib.contextmanager
    def _temporary_file(self, name: str, data: bytes) -> Iterator[Path]:
        """Yield a hidden file beside `name` that holds `data`. What the block then names survives a power cut."""
        folder = self.location_of(name).parent
        folder.mkdir(parents=True, exist_ok=True)
        temporary = folder / f".{secrets.token_hex(6)}.tmp"
        try:
            with open(temporary, "xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            sync_folder(self.location)  # This keeps any new subfolder, before an index names a file in it.
            yield temporary
        except OSError as error:
            error.filename = error.filename or self.path_of(name)
            raise
        finally:
            temporary.unlink(missing_ok=True)
        sync_folder(str(folder))


def sync_folder(folder: str) -> None:
    """Make a new name in `folder` survive a power cut."""
    with contextlib.suppress(OSError):  # Windows and some network filesystems cannot sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
