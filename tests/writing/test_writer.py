import multiprocessing
import multiprocessing.connection
import os
import random
import sys
import time
from collections import namedtuple

import numpy as np
import pytest
import torch
from faulty_datasets import Faulty
from helpers import picture, write

from betonlite import DatasetWriter, Loader, Reader, SampleError
from betonlite._writing import pool, writeback
from betonlite._writing.filling import load_kernels
from betonlite.fields import BytesField, FloatField, IntField, JSONField, NDArrayField, RGBImageField

START_METHODS = multiprocessing.get_all_start_methods()
PAGE = 1 << 21
Swapped = namedtuple("Swapped", "y x")


def writer(path, fields, **options):
    return DatasetWriter(path, fields, **{"num_workers": 2, "progress": False, **options})


def values(path, field="x"):
    return [sample[field] for sample in Reader(path)]


class Augmented:
    """Draws from every global generator, as datasets with transforms do."""

    def __len__(self):
        return 60

    def __getitem__(self, index):
        noise = random.random() + np.random.rand() + torch.rand(1).item()  # noqa: NPY002
        return picture(100 + index, 300, index), index, noise


def test_the_same_bytes_for_any_workers(path):
    def written(num_workers, chunksize=100, **options):
        fields = {"image": RGBImageField("proportion"), "x": IntField(), "noise": FloatField()}
        job = writer(path, fields, num_workers=num_workers, page_size=PAGE, **options)
        job.from_indexed_dataset(Augmented(), chunksize=chunksize, shuffle_indices=True)
        return path.read_bytes()

    first = written(1)
    assert len(first) > PAGE
    assert len(set(values(path, "noise"))) == 60
    assert written(3, chunksize=7) == first
    assert all(written(2, start_method=method) == first for method in START_METHODS)
    assert written(2, seed=1) != first


@pytest.mark.parametrize("method", START_METHODS)
def test_a_stream_gives_the_same_bytes_for_any_workers(path, method):
    def written(num_workers):
        job = writer(
            path, {"image": RGBImageField("proportion"), "x": IntField()}, num_workers=num_workers, start_method=method
        )
        job.from_iterable((torch.from_numpy(picture(20, 30, n)), n) for n in range(70))
        return path.read_bytes()

    assert written(1) == written(3)
    assert values(path) == list(range(70))


def test_indices_and_shuffling(path):
    indices = [9, 2, 2, *range(10, 30)]
    writer(path, {"x": IntField()}).from_indexed_dataset(range(100, 130), indices)
    assert values(path) == [100 + index for index in indices]
    writer(path, {"x": IntField()}).from_indexed_dataset(range(30), indices, shuffle_indices=True)
    assert sorted(values(path)) == sorted(indices)
    assert values(path) != indices == [9, 2, 2, *range(10, 30)]


@pytest.mark.parametrize("count", [0, 1, 7, 150_000])
def test_streams_of_any_length(path, count):
    """The longest has more rows than fit in a page."""
    writer(path, {"x": IntField(), "text": BytesField()}, page_size=PAGE).from_iterable(
        (n, b"%30d" % n) for n in range(count)
    )
    reader = Reader(path)
    assert len(reader) == count
    assert all(reader[n] == {"x": n, "text": b"%30d" % n} for n in range(0, count, 97))
    for numbers, texts in Loader(path, count) if count else ():
        assert numbers.ravel().tolist() == list(range(count))
        assert texts.numpy().tobytes() == b"".join(b"%30d" % n for n in range(count))


def test_a_stream_may_reuse_its_buffer(path):
    def stream():
        buffer = np.zeros(2, np.int64)
        for buffer[0] in range(50):
            yield buffer

    writer(path, {"x": NDArrayField("i8", (2,))}).from_iterable(stream())
    assert [value[0] for value in values(path)] == list(range(50))


def test_a_stream_is_not_read_far_ahead_of_a_slow_sample(path, monkeypatch):
    monkeypatch.setattr(pool, "_WAITING_BYTES", 1 << 22)

    def stream():
        yield Slow()
        for n in range(1, 300):
            written = sum(file.stat().st_size for file in path.parent.iterdir()) >> 20
            assert n - written < 40
            yield bytes(1 << 20)

    writer(path, {"x": BytesField()}).from_iterable(stream())
    assert len(Reader(path)) == 300


class Slow:
    def __array__(self, *_, **__):
        time.sleep(1.5)
        return np.zeros(1, np.uint8)


@pytest.mark.parametrize("source", ["from_indexed_dataset", "from_iterable"])
def test_samples_may_exceed_a_page(path, source):
    generator = np.random.default_rng(0)
    sizes = [(9 << 20, 1), (5, 0), (5 << 20, 5 << 20), (3, 3)]
    samples = [{"a": generator.bytes(a), "b": generator.bytes(b)} for a, b in sizes]
    getattr(writer(path, {"a": BytesField(), "b": BytesField()}), source)(samples)
    assert list(Reader(path)) == samples


@pytest.mark.parametrize(
    ("field", "sample", "wanted"),
    [
        *((IntField(), sample, 5) for sample in (5, (5,), [5], {"x": 5}, {"x": 5, "unused": 6})),
        *((NDArrayField("i8", (2,)), sample, [1, 2]) for sample in (np.array([1, 2]), [1, 2], [np.array([1, 2])])),
        (NDArrayField("i8", (1, 2)), [[1, 2]], [[1, 2]]),
        *((JSONField(), value, value) for value in ([5], {"a": 1}, "text", None)),
        (JSONField(), ({"x": 1, "y": 2},), {"x": 1, "y": 2}),
        (BytesField(), [1], b"\1"),
        (NDArrayField("i8", (1, 2)), [np.array([1, 2])], [[1, 2]]),
        (JSONField(), {"x": [5]}, [5]),
    ],
)
def test_forms_of_a_sample_for_one_field(path, field, sample, wanted):
    np.testing.assert_equal(values(write(path, {"x": field}, [sample])), [wanted])


def test_forms_of_a_sample_for_several_fields(path):
    write(path, {"x": IntField(), "y": IntField()}, [(1, 2), [1, 2], {"y": 2, "x": 1}, Swapped(y=2, x=1)])
    assert list(Reader(path)) == [{"x": 1, "y": 2}] * 4


def test_an_ambiguous_dict_is_refused(path):
    with pytest.raises(SampleError, match="could be the value, or hold it"):
        write(path, {"x": JSONField()}, [{"x": 1, "y": 2}])


class Seeking:
    source = None  # A class attribute is inherited by a fork, and is not pickled with the dataset.

    def __getitem__(self, index):
        self.source.seek(index)
        time.sleep(0.005)  # the other worker seeks meanwhile
        return self.source.read(1)[0]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can reopen a descriptor")
@pytest.mark.parametrize("as_shards", [False, True])
def test_forked_workers_do_not_share_a_files_position(path, tmp_path, monkeypatch, as_shards):
    (tmp_path / "source").write_bytes(bytes(range(40)))
    job = writer(path, {"x": IntField()}, start_method="fork")
    with open(tmp_path / "source", "rb", buffering=0) as source:
        monkeypatch.setattr(Seeking, "source", source)
        if as_shards:
            job.write_shards(Seeking(), 2, indices=range(40))
        else:
            job.from_indexed_dataset(Seeking(), range(40))
        assert values(path) == list(range(40))
        assert source.tell() == 0


class Dice:
    def __getitem__(self, _):
        return np.random.randint(256), torch.randint(256, (1,))  # noqa: NPY002


def test_the_global_generators_draw_independently(path):
    writer(path, {"x": IntField(), "y": IntField()}).from_indexed_dataset(Dice(), range(100))
    assert sum(sample["x"] == sample["y"] for sample in Reader(path)) < 5


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_replaced_file_keeps_its_permissions(path):
    path.touch(0o600)
    assert write(path, {"x": IntField()}, [1]).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("dataset", "advice"), [("photos", "betonlite convert"), (iter([1]), "from_iterable")])
def test_what_is_no_indexed_dataset(path, dataset, advice):
    with pytest.raises(TypeError, match=advice):
        write(path, {"x": IntField()}, dataset)


@pytest.mark.parametrize(
    ("sample", "message"),
    [((1,), "got 1 values"), ((1, 2, 3), "got 3 values"), (np.array([1, 2]), "one ndarray"), ({"x": 1}, "field 'y'")],
)
def test_samples_of_the_wrong_length(path, sample, message):
    with pytest.raises(SampleError, match=f"sample 1.*{message}"):
        write(path, {"x": IntField(), "y": IntField()}, [(0, 0), sample])


@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(START_METHODS)))
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", r"sample 3: dataset\[3\] raised KeyError"),
        ("value", "sample 3, field 'y': expected numbers"),
        ("exit", "sample 3: the writer process exited with status 7"),
        ("signal", "sample 3, field 'y': the writer process (was killed by signal 15|exited)"),
    ],
)
def test_a_failure_is_prompt_and_leaves_the_old_file(path, method, fault, message):
    path.write_bytes(b"the old file")
    with pytest.raises(SampleError, match=f"data.beton: {message}"):
        writer(path, {"x": IntField(), "y": IntField()}, start_method=method).from_indexed_dataset(Faulty(fault))
    assert path.read_bytes() == b"the old file"
    assert list(path.parent.iterdir()) == [path]
    assert not multiprocessing.active_children()


def test_an_error_shows_the_workers_traceback(path):
    with pytest.raises(SampleError) as caught:
        write(path, {"x": IntField(), "y": IntField()}, Faulty("raise"))
    assert "in __getitem__" in str(caught.value.__cause__)


def test_a_failing_stream_is_named(path):
    with pytest.raises(SampleError, match="sample 4: the iterable raised ZeroDivisionError"):
        writer(path, {"x": IntField()}).from_iterable(1 // (4 - n) for n in range(9))
    with pytest.raises(SampleError, match="sample 0, field 'x': the value cannot be sent"):
        writer(path, {"x": IntField()}).from_iterable([lambda: 0])
    assert not list(path.parent.iterdir())


def test_an_unpicklable_dataset_is_explained(path):
    with pytest.raises(TypeError, match="must be picklable"):
        write(path, {"x": IntField()}, [lambda: 0], start_method="spawn")


def test_the_whole_file_is_synced_before_the_rename(path, monkeypatch):
    events, replace = [], os.replace
    monkeypatch.setattr(os, "fsync", lambda descriptor: events.append(os.fstat(descriptor).st_size))
    monkeypatch.setattr(os, "replace", lambda *names: events.append(path.exists() or "renamed") or replace(*names))
    write(path, {"x": IntField()}, [1])
    assert events[events.index("renamed") - 1] == path.stat().st_size


def test_a_failed_early_sync_is_not_lost(path, monkeypatch):
    failures = [OSError("the disk failed")]

    def fail_once(descriptor):
        if failures:
            raise failures.pop()

    def stream():
        while True:  # The failure must end the write, and not wait for its end.
            yield 1

    monkeypatch.setattr(writeback, "_TICKS_THAT_SYNC", [1])
    monkeypatch.setattr(os, "fsync", fail_once)
    with pytest.raises(OSError, match="the disk failed"):
        writer(path, {"x": IntField()}).from_iterable(stream())
    assert not path.exists()


def test_a_write_of_a_second_syncs_a_handful_of_times(path, monkeypatch):
    syncs = []
    monkeypatch.setattr(os, "fsync", syncs.append)
    writer(path, {"x": IntField()}).from_iterable(time.sleep(0.1) or n for n in range(10))
    assert len(syncs) <= 5


def test_a_long_write_syncs_a_handful_of_times(path, monkeypatch):
    """The write lasts for 2,000 ticks, which take no time here."""
    syncs, writebacks = [], []

    def stream():
        while len(syncs) + len(writebacks) < 2000:
            time.sleep(0.001)
        yield from range(30)

    monkeypatch.setattr(writeback, "_TICK_SECONDS", 0)
    monkeypatch.setattr(writeback, "_start_writeback", writebacks.append)
    monkeypatch.setattr(os, "fsync", syncs.append)
    writer(path, {"x": IntField()}).from_iterable(stream())
    assert len(syncs) <= 5
    assert values(path) == list(range(30))


@pytest.mark.skipif("fork" not in START_METHODS, reason="only a fork takes the simulation along")
@pytest.mark.parametrize("as_shards", [False, True])
def test_more_workers_than_windows_can_wait_on(path, monkeypatch, as_shards):
    """With this platform, ProcessPoolExecutor applies its own limit of 61."""
    handles_seen, wait = set(), multiprocessing.connection.wait

    def wait_as_windows_does(handles, timeout=None):
        if len(handles) > 63:
            raise ValueError(f"need at most 63 handles, got a sequence of length {len(handles)}")
        handles_seen.add(len(handles))
        return wait(handles, timeout)

    job = writer(path, {"x": IntField()}, num_workers=62, start_method="fork")
    load_kernels(job.fields)
    with monkeypatch.context() as windows:
        windows.setattr(multiprocessing.connection, "wait", wait_as_windows_does)
        windows.setattr(sys, "platform", "win32")
        job.write_shards(range(200), 70) if as_shards else job.from_indexed_dataset(range(200))
    assert max(handles_seen) == 63
    assert values(path) == list(range(200))


def test_a_bad_destination_is_refused_by_name(tmp_path):
    for destination in (tmp_path, tmp_path / "missing" / "data.beton", f"{tmp_path}/new/"):
        with pytest.raises(OSError, match="output") as caught:
            write(destination, {"x": IntField()}, [1])
        assert caught.value.filename == str(destination)


def test_progress_bar(path, capsys):
    DatasetWriter(path, {"x": IntField()}).from_indexed_dataset(range(12))
    assert "12/12" in capsys.readouterr().err


def test_names_and_metadata(path):
    names = ["a_very_long_name_1", "a_very_long_name_2", "a_very_long_name", "étiquette"]
    write(path, dict.fromkeys(names, IntField()), [(0, 1, 2, 3)], class_names=["猫", "dog"], user_metadata={"v": [1]})
    reader = Reader(path)
    assert reader[0] == dict(zip(names, range(4), strict=True))
    assert (reader.class_names, reader.user_metadata) == (["猫", "dog"], {"v": [1]})


@pytest.mark.parametrize(
    "options",
    [
        {"page_size": 1 << 20},
        {"page_size": 3 << 20},
        {"fields": {}},
        {"jpeg_quality": 101},
        {"class_names": [1]},
        {"user_metadata": {"x": float("nan")}},
    ],
)
def test_bad_arguments_are_named(path, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        DatasetWriter(path, **{"fields": {"x": IntField()}, **options})
