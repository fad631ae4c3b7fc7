"""Which of a dataset's pieces are in the disk cache, and where."""

from __future__ import annotations

import os
import threading
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._kernels.base.checksum import xxh64_at
from ..._storage.cache.directory import CacheDirectory
from ..._storage.cache.packs import ENTRY, OVERHEAD, PackWriter, read_entries
from ..._storage.folder import Listed
from ..._storage.local import FileStorage
from ..._storage.storage import Fetched, Numbers
from ...errors import FormatError
from .file_set import FileSet, Pieces

_NOT_CACHED = 0
_PACKS_IN_A_CACHE = 64  # An unfinished pack claims its whole size, so none may be much of the cache.
_LARGEST_PACK = 1 << 28
_SECONDS_BETWEEN_TRIES = 2  # A full cache is asked for room only this often.
_SECONDS_TO_WAIT = 5


@dataclass
class _Pack:
    """A pack with pieces of this dataset. `is_used` says whether that has been recorded in this epoch."""

    name: str
    storage: FileStorage
    is_used: bool = False


class SampleCache:
    """One dataset's view of a cache that other processes and datasets share. Any thread may use it.

    An epoch reads every sample once. If the oldest samples made room for new ones, each would be gone before its next
    turn. So a dataset keeps what it has, and pushes out only other datasets, and packs that a whole epoch did not use.
    """

    def __init__(self, directory: CacheDirectory, files: FileSet, *, is_mapped: bool) -> None:
        self._directory = directory
        self._files = files
        self._is_mapped = is_mapped
        keys = np.array([file.cache_key or 0 for file in files.files], np.uint64)
        self._keys = keys
        # A list or a mixture may name one object twice, and so several files may have one key.
        self._files_by_key = np.argsort(keys, kind="stable")
        self._pack_numbers = np.zeros(files.num_pieces, np.int32)
        self._offsets = np.zeros(files.num_pieces, np.int64)
        self._checksums = np.zeros(files.num_pieces, np.uint64)
        self._is_checked = np.zeros(files.num_pieces, bool)
        self._packs: dict[int, _Pack] = {}
        self._numbers_by_name: dict[str, int] = {}  # This has every pack that was seen. One of others' pieces has 0.
        self._packs_seen = 0
        self._unused_before = 0.0
        self._start_in_this_process()

    def _start_in_this_process(self) -> None:
        self._process_id = os.getpid()
        self._lock = threading.RLock()
        self._write_lock = threading.Lock()
        self._writer: PackWriter | None = None
        self._unfinished: set[int] = set()  # These are the pieces that the writer has.
        self._next_try = 0.0

    def _leave_the_parents_work(self) -> None:
        """After a fork, the open pack is the parent's, and a thread that is gone may hold a lock."""
        if self._process_id != os.getpid():
            self._start_in_this_process()

    def begin_epoch(self) -> None:
        self._leave_the_parents_work()
        self._next_try = 0.0
        for pack in list(self._packs.values()):
            pack.is_used = False

    def note_whole_epoch(self, start_time: float) -> None:
        """Learn that an epoch ran from start to end, so that a pack which has not been used since then may go."""
        self._unused_before = start_time - 1  # A file's times come from a coarser clock.

    def holds(self, pieces: Pieces) -> NDArray[np.bool_]:
        is_held: NDArray[np.bool_] = self._pack_numbers[pieces] != _NOT_CACHED
        return is_held

    def refresh(self) -> None:
        """Learn of the packs that any process has finished or removed since the last time."""
        self._leave_the_parents_work()
        with self._lock:
            names = self._directory.pack_names()
            self._forget([self._numbers_by_name.pop(name) for name in self._numbers_by_name.keys() - names])
            for name in names - self._numbers_by_name.keys():
                self._numbers_by_name[name] = self._add_pack(name)

    def fetch(self, pieces: Pieces) -> Fetched:
        """Return where the pieces lie in memory. The address is 0 for one that is not cached, or is damaged there."""
        self._leave_the_parents_work()
        with self._lock:
            numbers = self._pack_numbers[pieces]
            offsets = self._offsets[pieces]
            checksums = self._checksums[pieces]
            is_unchecked = ~self._is_checked[pieces] if self._is_mapped else np.ones(len(pieces), bool)
            distinct, places = np.unique(numbers, return_inverse=True)
            packs = [self._packs.get(number) for number in distinct.tolist()]
        sizes = self._files.sizes[pieces]
        pack_sizes = np.array([len(pack.storage) if pack else 0 for pack in packs], np.int64)
        pack_addresses = np.array([pack.storage.address if pack else 0 for pack in packs], np.int64)
        is_inside = (numbers != _NOT_CACHED) & (offsets + sizes <= pack_sizes[places])
        addresses = np.where(is_inside & (pack_addresses[places] != 0), pack_addresses[places] + offsets, 0)
        owners: list[Any] = [packs]
        for place, pack in enumerate(packs):
            if pack and not pack.is_used:
                pack.is_used = True
                self._directory.mark_as_used(pack.name)
            if pack and not pack.storage.address:
                in_pack = is_inside & (places == place)
                try:
                    addresses[in_pack], owner = pack.storage.fetch(offsets[in_pack], sizes[in_pack])
                    owners.append(owner)
                except FormatError:  # Another process has removed it.
                    continue

        to_check = np.flatnonzero(is_unchecked & (addresses != 0))
        if len(to_check):
            addresses[to_check[~self._are_sound(pieces[to_check], addresses[to_check], checksums[to_check])]] = 0
        if (lost := numbers[(addresses == 0) & (numbers != _NOT_CACHED)]).size:
            self._remove(np.unique(lost).tolist())
        return Fetched(addresses, owners)

    def store(self, pieces: Pieces, addresses: Numbers, data: NDArray[np.uint8]) -> None:
        """Keep as many of these sound pieces as there is room for. They lie end to end in `data`, at `addresses`."""
        self._leave_the_parents_work()
        files = self._files
        file_numbers = files.file_numbers(pieces)
        sizes = files.sizes[pieces]
        entries = np.zeros(len(pieces), ENTRY)
        entries["object"] = self._keys[file_numbers]
        entries["row"] = pieces - files.first_pieces[file_numbers]
        entries["offset"] = addresses - data.ctypes.data
        has_checksums = files.has_checksums[file_numbers].all()
        entries["checksum"] = files.checksums[pieces] if has_checksums else xxh64_at(addresses, sizes)
        with self._write_lock:
            if self.holds(pieces).all() or self._unfinished.issuperset(pieces.tolist()):
                return
            try:
                count = self._write(entries, sizes, data)
                self._unfinished.update(pieces[len(pieces) - count :].tolist() if self._writer else ())
            except OSError as error:
                self._directory.report_failure(error)
                self._finish_pack()

    def finish_pack(self) -> None:
        """Make all that was stored known to every process."""
        self._leave_the_parents_work()
        # The garbage collector may call this, on a thread that holds the lock.
        if self._write_lock.acquire(timeout=_SECONDS_TO_WAIT):
            try:
                self._finish_pack()
            finally:
                self._write_lock.release()

    def _write(self, entries: NDArray[Any], sizes: Numbers, data: NDArray[np.uint8]) -> int:
        """Write pieces into as many packs as it takes. Return how many went into the last, if all were written."""
        count = 0
        while len(entries):
            start = int(entries["offset"][0])
            data_ends = np.maximum.accumulate(entries["offset"] + sizes) - start
            room_needed = data_ends + ENTRY.itemsize * np.arange(1, len(entries) + 1)
            if self._writer is None or self._writer.room < room_needed[0]:
                self._finish_pack()
                self._writer = self._new_writer(int(room_needed[0]))
                if self._writer is None:
                    return 0
            count = int(np.searchsorted(room_needed, self._writer.room, "right"))
            fitting = entries[:count].copy()
            fitting["offset"] -= start
            self._writer.add(fitting, data[start : start + data_ends[count - 1]])
            entries, sizes = entries[count:], sizes[count:]
        return count

    def _new_writer(self, least_room: int) -> PackWriter | None:
        if time.monotonic() < self._next_try:
            return None
        self.refresh()
        least = least_room + OVERHEAD
        usual = min(self._directory.most_bytes // _PACKS_IN_A_CACHE, len(self._files.data), _LARGEST_PACK)
        reservation = self._directory.reserve(max(usual, least), least, self._may_evict)
        if reservation is None:
            self._next_try = time.monotonic() + _SECONDS_BETWEEN_TRIES
            return None
        return PackWriter(reservation)

    def _may_evict(self, file: Listed) -> bool:
        # A file that has not been seen here is a blob, or a pack that another rank has only just finished.
        return self._numbers_by_name.get(file.name) == _NOT_CACHED or (
            file.name in self._numbers_by_name and file.changed < self._unused_before
        )

    def _finish_pack(self) -> None:
        writer, self._writer = self._writer, None
        self._unfinished.clear()
        if writer is not None:
            try:
                writer.finish()
            except OSError as error:
                self._directory.report_failure(error)

    def _add_pack(self, name: str) -> int:
        """Note where a pack has pieces of this dataset. Return the number given to it, or 0 if it has none."""
        entries = read_entries(self._directory.path / name)
        if entries is None:
            self._directory.remove(name)  # A pack is whole before it has its name, so this one is damaged.
            return _NOT_CACHED
        sorted_keys = self._keys[self._files_by_key]
        first_matches = np.searchsorted(sorted_keys, entries["object"], "left")
        match_counts = np.searchsorted(sorted_keys, entries["object"], "right") - first_matches
        if not match_counts.any():
            return _NOT_CACHED
        try:
            storage = FileStorage(str(self._directory.path / name), is_one_of_many=True, is_mapped=self._is_mapped)
        except OSError:
            return _NOT_CACHED
        storage.release_descriptor()
        self._packs_seen += 1
        self._packs[self._packs_seen] = _Pack(name, storage)
        for match in range(match_counts.max()):
            has_match = match_counts > match
            self._note_entries(entries[has_match], self._files_by_key[first_matches[has_match] + match])
        return self._packs_seen

    def _note_entries(self, entries: NDArray[Any], file_numbers: NDArray[np.intp]) -> None:
        pieces = self._files.first_pieces[file_numbers] + entries["row"]
        is_valid = (entries["row"] >= 0) & (pieces < self._files.first_pieces[file_numbers + 1])
        is_valid &= entries["offset"] >= 0
        pieces, entries = pieces[is_valid], entries[is_valid]
        self._offsets[pieces] = entries["offset"]
        self._checksums[pieces] = entries["checksum"]
        self._is_checked[pieces] = False
        self._pack_numbers[pieces] = self._packs_seen

    def _are_sound(self, pieces: Pieces, addresses: Numbers, checksums: NDArray[np.uint64]) -> NDArray[np.bool_]:
        """Check pieces against the pack's checksums, and those against the file's own."""
        files = self._files
        is_sound: NDArray[np.bool_] = xxh64_at(addresses, files.sizes[pieces]) == checksums
        is_sound &= (checksums == files.checksums[pieces]) | ~files.has_checksums[files.file_numbers(pieces)]
        self._is_checked[pieces[is_sound]] = True
        return is_sound

    def _remove(self, numbers: list[int]) -> None:
        with self._lock:
            for number in numbers:
                if pack := self._packs.get(number):
                    self._directory.remove(pack.name)
                    self._numbers_by_name[pack.name] = _NOT_CACHED
            self._forget(numbers)

    def _forget(self, numbers: list[int]) -> None:
        known = [number for number in numbers if self._packs.pop(number, None)]
        if known:
            self._pack_numbers[np.isin(self._pack_numbers, known)] = _NOT_CACHED
