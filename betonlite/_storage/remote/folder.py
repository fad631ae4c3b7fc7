"""A folder in an object store. Every request is made here."""

from __future__ import annotations

import copy
import hashlib
import os
import time
from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import StorageError
from ..folder import Folder, Item, Listed, Result
from ..urls import Url
from .clients import FOR_CHECKING, FOR_READING, FOR_WRITING, Patience, StorageOptions, endpoint_of, make_client
from .failures import CutShortError, ExistsError, MissingError, cut_short, translated
from .threads import in_parallel

_ATTEMPTS = 8  # This is for the faults after which obstore does not try again by itself.
_FIRST_PAUSE_SECONDS = 0.02
_SMALLEST_PART = 1 << 23
_MOST_PARTS = 9_000  # S3 allows an upload 10,000.
_PROBE = ".probe"

# A forked child must never drop a client of its parent's, since that would close the parent's connections too.
_inherited_clients: list[Any] = []


class Reply(NamedTuple):
    """Some bytes of an object, read-only. `size` is that of the whole object, and `tag` changes when it is written."""

    data: NDArray[np.uint8]
    size: int
    tag: str


class _Clients(dict[tuple[int, Patience], Any]):
    """A folder's clients, by process and patience."""

    def __del__(self, process_id: Callable[[], int] = os.getpid) -> None:
        inherited = [client for (process, _), client in self.items() if process != process_id()]
        if inherited:
            _inherited_clients.extend(inherited)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Clients, ()


class RemoteFolder(Folder):
    """A prefix in a bucket, or a folder on a web server. A pickle of it holds its URL and `storage_options` in full."""

    def __init__(self, url: Url, storage_options: StorageOptions | None) -> None:
        self.url = url
        self.path = str(url)
        self.can_list = not url.is_web
        self.storage_options = dict(storage_options or {})
        self._patience = FOR_READING
        self._clients = _Clients()

    def at(self, url: Url) -> RemoteFolder:
        """Return another folder of the same bucket, which shares this one's connections."""
        other = copy.copy(self)
        other.url = url
        other.path = str(url)
        return other

    def impatient(self) -> RemoteFolder:
        """Return the same folder, with a client that gives up on a silent server within seconds."""
        other = copy.copy(self)
        other._patience = FOR_CHECKING
        return other

    def key_of(self, name: str) -> str:
        """Return a text that tells this file from those of any other folder or server, and holds no secret."""
        return hashlib.sha256(
            ascii((endpoint_of(self.url, self.storage_options), self.path_of(name))).encode()
        ).hexdigest()

    def path_of(self, name: str) -> str:
        return str(self.url.child(name))

    def list(self, subfolder: str = "") -> list[Listed]:
        found = self._request(subfolder, lambda client, key: client.list_with_delimiter(key or None)["objects"])
        prefix = f"{subfolder}/" if subfolder else ""
        own_key = self.url.child(subfolder).key  # Some tools make an empty object of the folder's own name.
        return sorted(_listed(prefix, entry) for entry in found if entry["path"] != own_key)

    def read(self, name: str) -> bytes:
        return self._request(name, lambda client, key: bytes(client.get(key).bytes()))

    def read_range(self, name: str, start: int, stop: int) -> Reply:
        """Return the bytes from `start` up to `stop`, or up to the object's end, in one request."""

        def get(client: Any, key: str) -> Reply:
            result = client.get(key, options={"range": (start, stop)})
            meta = result.meta
            data = np.frombuffer(result.bytes(), np.uint8)
            if len(data) != min(stop, meta["size"]) - start:
                raise cut_short(self.url.child(name))
            return Reply(data, meta["size"], _tag_of(meta))

        return self._request(name, get)

    def write(self, name: str, data: bytes) -> None:
        self._change(name, lambda client, key: client.put(key, data))

    def upload(self, name: str, file: IO[bytes]) -> None:
        """Make an object of a local file. It appears only once it is complete."""
        part_size = max(file.seek(0, os.SEEK_END) // _MOST_PARTS, _SMALLEST_PART)

        def put(client: Any, key: str) -> None:
            file.seek(0)
            client.put(key, file, chunk_size=part_size)

        self._change(name, put)

    def create(self, name: str, data: bytes) -> bool:
        self._check_conditional_puts(name)
        for attempt in range(_ATTEMPTS):
            if self._put_if_absent(name, data):
                return True
            try:
                # If the reply to a put is lost, obstore sends it again, and then finds its own object.
                return self.read(name) == data
            except MissingError:  # Another client was writing the object, and has not finished or has failed.
                time.sleep(_FIRST_PAUSE_SECONDS * 2**attempt)
        return False

    def remove(self, name: str) -> None:
        try:
            self._change(name, lambda client, key: client.delete(key))
        except MissingError:
            return

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Sequence[Result]:
        return in_parallel(function, items)

    def check_writable(self) -> None:
        if self.url.is_web:
            raise StorageError(f"{self.path}: a web server can only be read. Write to s3://, gs:// or az://.")

    def _check_conditional_puts(self, name: str) -> None:
        """Some servers that speak S3 ignore the condition. Of two racing writers, one would lose its work unawares."""
        probe = f"{name.rpartition('/')[0]}/{_PROBE}"
        if self._put_if_absent(probe, b"") and self._put_if_absent(probe, b""):
            raise StorageError(
                f"{self.path}: the server ignores conditional puts (If-None-Match), so a dataset cannot be changed "
                "safely there. Upgrade the server, or change a local copy and upload that."
            )

    def _put_if_absent(self, name: str, data: bytes) -> bool:
        try:
            self._change(name, lambda client, key: client.put(key, data, mode="create"))
        except ExistsError:
            return False
        return True

    def _change(self, name: str, send: Callable[[Any, str], Any]) -> None:
        self.check_writable()
        self._request(name, send, FOR_WRITING)

    def _request(self, name: str, send: Callable[[Any, str], Result], patience: Patience | None = None) -> Result:
        """Return what `send` makes of a client and the key of the file `name`. Ctrl-C interrupts the wait."""
        client = self._client(patience or self._patience)
        [result] = in_parallel(lambda url: _send_until_whole(send, client, url), [self.url.child(name)])
        return result

    def _client(self, patience: Patience) -> Any:
        key = (os.getpid(), patience)
        if key not in self._clients:
            self._clients.setdefault(key, make_client(self.url, self.storage_options, patience))
        return self._clients[key]


def _listed(prefix: str, meta: Any) -> Listed:
    name = prefix + meta["path"].rpartition("/")[2]
    return Listed(name, meta["size"], meta["last_modified"].timestamp(), _tag_of(meta))


def _tag_of(meta: Any) -> str:
    return str(meta["e_tag"] or meta["last_modified"].isoformat())


def _send_until_whole(send: Callable[[Any, str], Result], client: Any, url: Url) -> Result:
    attempt = 0
    while True:
        try:
            return send(client, url.key)
        except StorageError as error:
            failure = error
        except Exception as error:
            failure = translated(error, url)
        # The error is raised outside the handlers, so that obstore's own, with its secrets, is not attached to it.
        attempt += 1
        if not isinstance(failure, CutShortError) or attempt == _ATTEMPTS:
            raise failure
        time.sleep(_FIRST_PAUSE_SECONDS * 2**attempt)
