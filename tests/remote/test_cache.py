"""The disk cache: bounded, shared, and never wrong."""

import contextlib
import errno
import os
import signal
import subprocess
import sys
import threading
import time

import pytest
from helpers import ROOT, overwrite

from betonlite import OrderOption, Reader, StorageError, append, delete_samples
from betonlite._storage.cache.directory import Reservation
from remote.fixtures import as_lists, batches, bytes_in, make_loader, samples, write_shards

QUASI = {"order": OrderOption.QUASI_RANDOM}


@pytest.fixture
def url(bucket, shards):
    return bucket.upload(shards, "pets")


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def sample_bytes_sent(s3):
    return sum(request.range[1] - request.range[0] for request in s3.requests if request.range)


@pytest.mark.parametrize("os_cache", [True, False])
def test_a_cached_epoch_makes_no_request(s3, url, shards, cache, os_cache):
    # Batches of 50 drop 40 samples from each epoch, and those differ from epoch to epoch.
    options = {"order": OrderOption.RANDOM, "os_cache": os_cache}
    remote, local = make_loader(url, 50, cache_dir=cache, **options), make_loader(shards, 50, **options)
    assert as_lists(remote) == as_lists(local)
    s3.forget()
    assert as_lists(remote) == as_lists(local)
    assert s3.requests == []


@pytest.mark.parametrize("name", ["pets", "pets/shard-00001-of-00004.beton", "changed"])
def test_a_later_run_needs_no_server(s3, bucket, url, shards, cache, name):
    if name == "changed":
        delete_samples(bucket.upload(shards, name), [3, 100])
    wanted = batches(f"{bucket.url}/{name}", cache_dir=cache, **QUASI)
    s3.stop()
    with pytest.warns(UserWarning, match="cannot be reached.*as cache_dir last saw it"):
        assert batches(f"{bucket.url}/{name}", cache_dir=cache, **QUASI) == wanted


def test_a_refusal_is_not_taken_for_a_server_that_is_gone(s3, url, cache):
    batches(url, cache_dir=cache)
    s3.fault = lambda request: 403
    with pytest.raises(StorageError):
        make_loader(url, cache_dir=cache)


def test_ranks_share_what_each_has_fetched(s3, url, shards, cache):
    ranks = [make_loader(url, 10, cache_dir=cache, rank=rank, world_size=3, **QUASI) for rank in range(3)]
    threads = [threading.Thread(target=list, args=[loader]) for loader in ranks]
    for method in ("start", "join"):
        for thread in threads:
            getattr(thread, method)()
    assert bytes_in(cache) < 1.1 * bytes_in(shards)
    s3.forget()
    local = make_loader(shards, 10, rank=1, world_size=3, **QUASI)
    local.set_epoch(1)
    assert as_lists(ranks[1]) == as_lists(local)
    assert s3.requests == []


def test_a_small_cache_keeps_its_bound_and_still_helps(s3, url, shards, cache):
    bound = bytes_in(shards) // 2
    (cache / "notes.pack").parent.mkdir()
    (cache / "notes.pack").touch()
    sizes = []

    def measure(request):
        with contextlib.suppress(FileNotFoundError):  # A file may be given its name meanwhile.
            sizes.append(bytes_in(cache))

    s3.fault = measure
    remote, local = make_loader(url, cache_dir=cache, cache_dir_bytes=bound, **QUASI), make_loader(shards, **QUASI)
    for _ in range(3):
        s3.forget()
        assert as_lists(remote) == as_lists(local)
        sizes.append(bytes_in(cache))
    assert 0.9 * bound < max(sizes) <= bound
    assert s3.bytes_sent < 0.55 * bytes_in(shards)
    make_loader(url, cache_dir=cache, cache_dir_bytes=bound // 4)
    assert bytes_in(cache) <= bound // 4
    assert (cache / "notes.pack").exists()


@pytest.mark.parametrize("bound", [0, 3000])
def test_a_cache_that_is_smaller_than_a_sample(url, shards, cache, bound):
    assert batches(url, cache_dir=cache, cache_dir_bytes=bound) == batches(shards)
    assert bytes_in(cache) <= bound


def test_rank_local_order_keeps_a_node_on_its_own_bytes(s3, url, shards, tmp_path):
    def second_epoch(order):
        options = {"order": order, "world_size": 4, "cache_dir_bytes": bytes_in(shards) // 3}
        nodes = [make_loader(url, 10, rank=n, cache_dir=tmp_path / f"{order}{n}", **options) for n in range(4)]
        first = [as_lists(node) for node in nodes]
        s3.forget()
        second = [as_lists(node) for node in nodes]
        assert sorted(int(caption) for share in second for batch in share for caption in batch[2]) == list(range(240))
        assert first[0][0][2] != second[0][0][2]
        return s3.bytes_sent

    assert second_epoch(OrderOption.RANK_LOCAL) == 0
    assert second_epoch(OrderOption.QUASI_RANDOM) > bytes_in(shards) / 2


def test_another_dataset_and_unused_samples_make_room(s3, bucket, url, shards, cache):
    options = {"cache_dir": cache, "cache_dir_bytes": int(0.6 * bytes_in(shards))}
    batches(bucket.upload(shards, "other"), **options)
    loader = make_loader(url, 10, indices=range(120), **options)
    list(loader)
    s3.forget()
    list(loader)
    assert s3.requests == []

    loader.indices = range(120, 240)
    time.sleep(1.1)  # A file's time tells when it was used.
    for _ in range(3):
        s3.forget()
        list(loader)
    assert s3.requests == []


def test_an_append_leaves_the_cache_valid_and_a_replacement_does_not(s3, bucket, url, cache, tmp_path):
    batches(url, cache_dir=cache)
    append(url, samples(16, 240), num_workers=1, progress=False)
    s3.forget()
    assert batches(url, cache_dir=cache)[-1][2][-1] == "255"
    assert not any("shard-" in request.path for request in s3.requests)

    name = "shard-00000-of-00001.beton"
    for first in (0, 3 * 5 * 7):  # These samples have the same sizes in pixels and the same labels.
        local = write_shards(tmp_path / str(first), samples(16, first), 1)
        assert batches(bucket.upload(local / name, "a.beton"), cache_dir=cache) == batches(local)


@pytest.mark.parametrize("damage", ["flip", "cut", "zero", "remove"])
def test_damage_to_the_cache_costs_only_requests(s3, url, shards, cache, damage):
    wanted = batches(url, cache_dir=cache, **QUASI)
    for file in cache.rglob("*.*"):
        size = file.stat().st_size
        if damage == "flip":
            overwrite(file, size // 2, bytes([file.read_bytes()[size // 2] ^ 1]))
        elif damage == "zero":  # After a power cut, a file may have its size and its end, but not its data.
            overwrite(file, 0, bytes(size // 2))
        elif damage == "cut":
            os.truncate(file, size // 2)
        else:
            file.unlink()
    assert batches(url, cache_dir=cache, **QUASI) == wanted
    assert batches(url, cache_dir=cache, **QUASI) == wanted
    s3.forget()
    assert batches(url, cache_dir=cache, **QUASI) == wanted
    assert sample_bytes_sent(s3) == 0
    assert bytes_in(cache) < 1.2 * bytes_in(shards)


@pytest.mark.parametrize("os_cache", [True, False])
def test_the_cache_may_be_cleared_under_a_loader(url, shards, cache, os_cache):
    remote, local = make_loader(url, cache_dir=cache, os_cache=os_cache), make_loader(shards)
    assert as_lists(remote) == as_lists(local)
    epoch = iter(remote)
    first = next(epoch)
    for file in cache.rglob("*.*"):
        file.unlink()
    assert as_lists([first, *epoch]) == as_lists(local)


@pytest.mark.parametrize("room", [0, 1000, 200_000])
def test_a_full_disk(url, shards, cache, monkeypatch, room):
    real_write = Reservation.write

    def write(self, data):
        nonlocal room
        real_write(self, memoryview(data)[: max(room, 0)])
        room -= len(data)
        if room < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patches, pytest.warns(UserWarning, match="cannot write to cache_dir .No space"):  # noqa: PT031
        patches.setattr(Reservation, "write", write)
        assert batches(url, cache_dir=cache) == batches(shards)
    assert not list(cache.rglob("*.tmp"))
    assert batches(url, cache_dir=cache) == batches(shards)


KILLED = """
import os, signal, sys
import numpy as np
from betonlite import Reader
from betonlite._storage.cache.directory import Reservation

url, cache, writes_left = sys.argv[1], sys.argv[2], int(sys.argv[3])
real_write = Reservation.write

def write(self, data):
    global writes_left
    writes_left -= 1
    real_write(self, data if writes_left else memoryview(data)[: len(data) // 2])
    if not writes_left:
        os.kill(os.getpid(), signal.SIGKILL)

Reservation.write = write
dataset = Reader._for_loader(url, None, cache_dir=cache, cache_dir_bytes=int(sys.argv[4]))._dataset
for ids in np.split(np.arange(240), 24):
    dataset.fetcher.download(dataset.pieces(["image"], ids)[0], is_for_cache=True)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_kills_leave_nothing_wrong_and_nothing_in_the_way(s3, url, shards, cache):
    bound = int(1.15 * bytes_in(shards))
    for writes in (1, 3, 4, 21):
        command = [sys.executable, "-c", KILLED, url, cache, writes, bound]
        assert subprocess.run(list(map(str, command)), cwd=ROOT).returncode == -signal.SIGKILL
        assert len(list(cache.rglob("*.tmp"))) == 1
    loader = make_loader(url, cache_dir=cache, cache_dir_bytes=bound)
    assert as_lists(loader) == batches(shards)
    s3.forget()
    list(loader)
    assert loader.reader[7]["caption"] == Reader(shards)[7]["caption"]
    assert (s3.requests, list(cache.rglob("*.tmp"))) == ([], [])
