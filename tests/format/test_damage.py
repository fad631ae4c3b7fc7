"""Bad samples, damaged files and interrupted writers."""

import contextlib
import lzma
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from faulty_datasets import JPEGS, SAMPLES, Flawed
from helpers import ROOT, overwrite, stored_bytes, write

from betonlite import BetonError, DatasetWriter, FormatError, Loader, Reader, SampleError
from betonlite._cli import main
from betonlite._writing import atomic
from betonlite.decoders import CenterCropRGBImageDecoder
from betonlite.fields import BytesField, IntField, RGBImageField

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")
FIELDS = {"image": RGBImageField("jpg"), "label": IntField()}


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods()[:2])
def test_skipping_reports_every_bad_sample_and_keeps_the_rest(path, method):
    def written(workers, source, samples):
        writer = DatasetWriter(path, FIELDS, num_workers=workers, on_error="skip", progress=False, start_method=method)
        with pytest.warns(UserWarning, match=r"Skipped 214 samples, listed in writer.skipped. The first: .*sample 0"):
            getattr(writer, source)(samples)
        assert [error.sample for error in writer.skipped] == [0, 4, 5, 6, *range(90, 300)]
        assert [error.field for error in writer.skipped[:4]] == ["image", None, "label", None]
        assert [sample["label"] for sample in Reader(path)] == [1, 2, 3, *range(7, 90)]
        return path.read_bytes()

    assert written(1, "from_indexed_dataset", Flawed()) == written(3, "from_indexed_dataset", Flawed())
    written(2, "from_iterable", (() if n == 4 else Flawed()[n] for n in range(300)))


def test_skipping_everything_is_an_error(path):
    before = write(path, FIELDS, SAMPLES).read_bytes()
    with pytest.raises(BetonError, match="every sample is bad, so nothing was written"):
        write(path, FIELDS, [(b"", 0)], on_error="skip")
    assert path.read_bytes() == before


@pytest.fixture
def damaged(path):
    """Sample 2 has a changed byte that still decodes, and sample 7 a stretch of zeros."""
    data = write(path, FIELDS, SAMPLES, class_names=list("abcdefghij")).read_bytes()
    overwrite(path, data.index(JPEGS[2]) + JPEGS[2].index(b"\xff\xdb") + 5, b"\x40")
    overwrite(path, data.index(JPEGS[7]) + 900, bytes(200))
    return path


def test_verify_lists_the_bad_samples(damaged, capsys):
    assert main(["verify", str(damaged)]) == 1
    printed = capsys.readouterr()
    assert re.findall(r"sample (\d+): the stored bytes fail", printed.out) == ["2", "7"]
    assert "2 of 10 samples are damaged" in printed.err
    assert main(["verify", str(write(damaged.with_stem("sound"), FIELDS, SAMPLES))]) == 0
    assert "10 samples, none damaged" in capsys.readouterr().out


def test_a_loader_that_verifies_stops_at_the_first(damaged):
    batches = iter(Loader(damaged, 2, verify=True))
    assert next(batches)[1].tolist() == [[0], [1]]
    with pytest.raises(SampleError, match="sample 2: the stored bytes fail their checksum"):
        next(batches)
    assert len(list(Loader(damaged, 1, indices=[0, 1, 3, 8], verify=True))) == 4


def test_a_loader_that_does_not_verify_still_notices_a_broken_stream(damaged):
    assert len(list(Loader(damaged, 1, indices=[2]))) == 1
    with pytest.raises(SampleError, match="sample 7, field 'image'"):
        list(Loader(damaged, 1, indices=[6, 7]))


@pytest.mark.parametrize("damage", [b"\xff\0" * 20, b"\xff\xd9"], ids=["no such code", "early end"])
def test_pillow_may_not_paint_over_damage_in_ffcvs_files(path, capsys, damage):
    path.write_bytes(data := lzma.decompress((ROOT / "tests" / "golden" / "ffcv.beton.xz").read_bytes()))
    assert main(["verify", str(path)]) == 0
    jpeg = stored_bytes(Reader(path), 3, "jpg")
    overwrite(path, data.index(jpeg) + jpeg.index(b"\xff\xda") + 30, damage)
    pipelines = {**dict.fromkeys(Reader(path).field_names), "jpg": [CenterCropRGBImageDecoder(8, 1)]}
    for read in (lambda: Reader(path)[3], lambda: list(Loader(path, 4, pipelines=pipelines))):
        with pytest.raises(SampleError, match=r"sample 3, field 'jpg': .*corrupt, or ends early"):
            read()
    assert main(["verify", str(path)]) == 1
    assert "sample 3, field 'jpg'" in capsys.readouterr().out
    with pytest.raises(ValueError, match="no checksums to verify"):
        Loader(path, 1, verify=True)


def salvaged(path):
    new = path.with_name("new.beton")
    assert main(["convert", str(path), str(new)]) == 1
    assert not new.exists()
    assert main(["convert", str(path), str(new), "--on-error", "skip"]) == main(["verify", str(new)]) == 0
    reader = Reader(new)
    labels = [sample["label"] for sample in reader]
    assert [stored_bytes(reader, n) for n in range(len(reader))] == [JPEGS[label] for label in labels]
    return labels, reader.class_names


def test_salvage_of_damaged_samples(damaged, capsys):
    assert salvaged(damaged) == ([0, 1, 3, 4, 5, 6, 8, 9], list("abcdefghij"))
    assert re.findall(r"skipped .*sample (\d+)", capsys.readouterr().err) == ["2", "7"]
    assert main(["convert", str(damaged), str(damaged), "--on-error", "skip"]) == 1
    assert "Write to another file" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("part", "lost", "keeps_names"),
    [
        ("label", [3], True),
        ("pointer", [3], True),
        ("table", [], True),
        ("trailer", [], False),
        ("cut", [6, 7, 8, 9], False),
    ],
)
def test_salvage_of_a_file_that_does_not_open(path, part, lost, keeps_names):
    data = write(path, FIELDS, SAMPLES, class_names=list("abcdefghij")).read_bytes()
    row = 24 + 2 * 1041 + 3 * 24
    if part == "cut":
        path.write_bytes(data[: data.index(JPEGS[6]) + 1000])
    else:
        overwrite(
            path,
            {"label": row + 16, "pointer": row + 10, "table": len(data) - 9, "trailer": len(data) - 280}[part],
            b"\x77",
        )
    with pytest.raises(FormatError, match="--on-error skip` saves what it can"):
        Reader(path)
    assert salvaged(path) == ([n for n in range(10) if n not in lost], list("abcdefghij") if keeps_names else None)


def test_salvage_without_checksums_drops_a_jpeg_whose_end_is_gone(path):
    data = write(path, FIELDS, SAMPLES).read_bytes()
    overwrite(path, data.index(JPEGS[3]) - 300, bytes(1000))
    os.truncate(path, data.index(JPEGS[9]))
    assert salvaged(path)[0] == [0, 1, 4, 5, 6, 7, 8]


def test_a_damaged_header_is_not_salvaged(path, capsys):
    overwrite(write(path, FIELDS, SAMPLES), 24 + 1041, b"\0")  # the labels would become floats
    assert main(["convert", str(path), str(path.with_name("new.beton")), "--on-error", "skip"]) == 1
    assert "nothing in it can be trusted" in capsys.readouterr().err


STUCK_WRITER = """
import os, sys, time
from betonlite import DatasetWriter
from betonlite.fields import BytesField

class Stuck:
    def __len__(self):
        return 1000

    def __getitem__(self, n):
        if n == 500:
            print(os.getpid(), flush=True)
            time.sleep(1000)
        return bytes(10_000)

if __name__ == "__main__":
    writer = DatasetWriter(sys.argv[1], {"x": BytesField()}, num_workers=2, start_method=sys.argv[2])
    writer.from_indexed_dataset(Stuck())
"""


@posix_only
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_kill_9_leaves_the_old_file_no_dataset_and_no_worker(path, tmp_path, monkeypatch, method):
    before = write(path, FIELDS, SAMPLES).read_bytes()
    (script := tmp_path / "stuck.py").write_text(STUCK_WRITER)
    with subprocess.Popen(
        [sys.executable, script, path, method], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as writer:
        stuck = int(writer.stdout.readline())
        try:
            monkeypatch.setattr(atomic, "_ABANDONED_SECONDS", -1)
            write(path, FIELDS, SAMPLES)  # a second writer leaves the first one's file alone
            [leftover] = tmp_path.glob(".*.tmp")
            writer.kill()
            writer.communicate(timeout=30)  # the pipe closes only when every worker has gone
        except BaseException:
            with contextlib.suppress(OSError):
                os.kill(stuck, signal.SIGKILL)
            raise
    assert path.read_bytes() == before
    with pytest.raises(FormatError, match="unfinished"):
        Reader(leftover)
    deadline = time.monotonic() + 20  # a dying process may close its pipe before its lock
    while leftover.exists() and time.monotonic() < deadline:
        write(path, FIELDS, SAMPLES)
    assert not leftover.exists()


@posix_only
@pytest.mark.parametrize("room", [1000, 100_000, 205_000], ids=["header", "data", "tables"])
def test_a_full_disk_leaves_the_old_file(path, room):
    import resource

    before, limits = write(path, FIELDS, SAMPLES).read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match=r"data\.beton"):
            write(path, {"x": BytesField()}, [bytes(2000)] * 100, on_error="skip")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_two_writers_to_one_path_do_not_mix(path):
    halfway = threading.Barrier(2, timeout=60)

    def stream(value):
        yield from [bytes([value]) * 50_000] * 100
        halfway.wait()
        yield from [bytes([value]) * 50_000] * 100

    writers = [DatasetWriter(path, {"x": BytesField()}, 1 << 21, 1, progress=False, start_method="spawn") for _ in "ab"]
    threads = [threading.Thread(target=writer.from_iterable, args=[stream(n)]) for n, writer in enumerate(writers)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    values = [sample["x"] for sample in Reader(path)]
    assert (len(values), len(set(values)), list(path.parent.iterdir())) == (200, 1, [path])


@posix_only
def test_a_file_may_be_written_over_from_itself(path):
    old = Reader(write(path, {"image": RGBImageField(), "label": IntField()}, SAMPLES))
    write(path, {"label": IntField(), "image": RGBImageField()}, old, num_workers=2)
    assert all(np.array_equal(new["image"], was["image"]) for new, was in zip(Reader(path), old, strict=True))
    assert Reader(path).field_names == ["label", "image"]
