"""The files in .zip and .tar archives, read where they are."""

from __future__ import annotations

import contextlib
import functools
import gzip
import lzma
import os
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import IO, Any

from ..errors import BetonError
from ..fields._image_source import NamedFile

COMPRESSED_TARS = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
ARCHIVES = (".zip", ".tar", *COMPRESSED_TARS)
_UTF8_NAMES = 1 << 11  # a flag of a zip entry
_SMALL_FILE = 1 << 20


@dataclass(frozen=True)
class Member(NamedFile):
    archive: str
    name: str  # with forward slashes; a folder's ends in one
    place: int  # in a zip its number, and in a tar the offset of its bytes
    size: int
    data: bytes | None = None  # once it has been read from a compressed tar

    def __str__(self) -> str:
        return f"{self.archive}:{self.name}"

    def read_bytes(self) -> bytes:
        if self.data is not None:
            return self.data
        if self.archive.lower().endswith(".zip"):
            archive = _open_zip(self.archive, os.getpid())
            return archive.read(archive.infolist()[self.place])
        with open(self.archive, "rb") as file:
            file.seek(self.place)
            return file.read(self.size)


@functools.lru_cache(maxsize=8)
def _open_zip(path: str, process: int) -> zipfile.ZipFile:
    """One for each process, since a fork would share its position."""
    return zipfile.ZipFile(path)


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise BetonError(f"{path}: the archive is damaged or cut short ({reason}). Fetch it again.") from error


def list_members(path: str, sidecars: tuple[str, ...]) -> list[Member]:
    """A tar inside a plain tar counts as a folder, as in ImageNet's download. `sidecars` are wanted at once."""
    with reading(path):
        if path.lower().endswith(".zip"):
            _open_zip.cache_clear()
            entries = enumerate(_open_zip(path, os.getpid()).infolist())
            return [Member(path, _zip_name(entry), number, entry.file_size) for number, entry in entries]
        with open(path, "rb") as file:
            return list(_tar_members(path, file, "", sidecars))


def _zip_name(entry: zipfile.ZipInfo) -> str:
    name = entry.filename
    if not entry.flag_bits & _UTF8_NAMES:  # macOS writes UTF-8 without saying so
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return _tidy(name.replace("\\", "/"))


def _tidy(name: str) -> str:
    return "/".join(part for part in name.split("/") if part not in ("", ".")) + "/" * name.endswith("/")


def _tar_members(path: str, file: IO[bytes], prefix: str, sidecars: tuple[str, ...]) -> Iterator[Member]:
    is_compressed = path.lower().endswith(COMPRESSED_TARS)
    files: dict[str, Member] = {}
    found: list[Member] = []  # a name may come again
    links: dict[str, str] = {}
    with tarfile.open(fileobj=file, mode="r:*" if is_compressed else "r:") as tar:
        inner: Any = tar.fileobj
        for entry in tar:
            name = prefix + _tidy(entry.name)
            if entry.isdir():
                yield Member(path, _tidy(f"{name}/"), 0, 0)
            elif entry.islnk() or entry.issym():
                folder = posixpath.dirname(entry.name) if entry.issym() else ""
                links[name] = prefix + _tidy(posixpath.normpath(posixpath.join(folder, entry.linkname)))
            elif entry.issparse():
                raise BetonError(f"{path}: {name!r} is stored as a sparse file. Unpack the archive first.")
            elif entry.isfile() and name.lower().endswith(".tar") and not is_compressed:
                file.seek(entry.offset_data)
                yield from _tar_members(path, file, f"{name[:-4]}/", sidecars)
            elif entry.isfile():
                files[name] = Member(path, name, entry.offset_data, entry.size)
                if name.lower().endswith(sidecars) and entry.size < _SMALL_FILE:
                    inner.seek(entry.offset_data)
                    files[name] = replace(files[name], data=inner.read(entry.size))
                found.append(files[name])
        # tarfile stops without a word at a header that is damaged or missing.
        inner.seek(tar.offset)
        if inner.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError(f"it breaks off at byte {tar.offset:,}")
        while is_compressed and inner.read(_SMALL_FILE):
            pass  # the checksum is at the very end
    yield from found
    for name, target in links.items():
        if target not in files:
            raise BetonError(f"{path}: {name!r} links to {target!r}, which is no file in it. Pack it with tar -h.")
        yield replace(files[target], name=name)


def read_in_turn(samples: Iterable[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
    """The samples, with their images read. Fast only if those are in the order in which they lie."""
    with contextlib.ExitStack() as stack:
        path = tar = None
        for member, *rest in samples:
            with reading(member.archive):
                if member.archive != path and member.archive.lower().endswith(COMPRESSED_TARS):
                    stack.close()
                    path, tar = member.archive, stack.enter_context(tarfile.open(member.archive)).fileobj
                if member.archive == path and tar is not None:
                    tar.seek(member.place)
                    member = replace(member, data=tar.read(member.size))
            yield member, *rest
