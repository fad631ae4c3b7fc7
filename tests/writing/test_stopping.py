"""A writer that is killed, interrupted or fails leaves no process at work, and keeps its finished shards."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import encode, picture

from betonlite import DatasetWriter, Reader, SampleError
from betonlite._cli import main
from betonlite.fields import IntField

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and named pipes")
DEADLINE = 60  # seconds, against a hang

# It dies halfway through the second large message that it sends, when a worker is known to be running.
DYING_WRITER = """
import multiprocessing.connection, os, signal, sys, time
from betonlite import DatasetWriter
from betonlite.fields import BytesField

def send_half(connection, data, send=multiprocessing.connection.Connection._send, large=[]):
    large += [data] * (len(data) > 500_000)
    if len(large) < 2:
        return send(connection, data)
    send(connection, data[:400_000])
    if sys.argv[3] == "with another child" and not os.fork():
        os.close(1)
        time.sleep(600)
    print("dying", flush=True)
    os.kill(os.getpid(), signal.SIGKILL)

if __name__ == "__main__":
    multiprocessing.connection.Connection._send = send_half
    writer = DatasetWriter("out", {"x": BytesField()}, num_workers=1, progress=False, start_method=sys.argv[1])
    samples = [bytes([n]) * (1 << 20) for n in range(4)]
    writer.write_shards(samples, 4) if sys.argv[2] == "shards" else writer.from_iterable(samples)
"""


@contextlib.contextmanager
def started(*arguments, cwd):
    """A Python in a process group of its own, as a shell would start it. Whatever is left of the group is killed."""
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=cwd,
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits it ignored.
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@posix_only
@pytest.mark.parametrize(
    ("method", "output", "company"),
    [
        *((method, "file", "alone") for method in multiprocessing.get_all_start_methods()),
        ("fork", "file", "with another child"),
        ("fork", "shards", "alone"),
        ("forkserver", "shards", "alone"),
    ],
)
def test_workers_end_when_the_writer_dies_in_the_middle_of_a_message(tmp_path, method, output, company):
    (tmp_path / "dying.py").write_text(DYING_WRITER)
    with started("dying.py", method, output, company, cwd=tmp_path) as writer:
        printed, _ = writer.communicate(timeout=DEADLINE)  # The pipe closes only when every worker has gone.
    assert (printed, writer.returncode) == (b"dying\n", -signal.SIGKILL)


@posix_only
@pytest.mark.parametrize(("send", "number"), [("killpg", signal.SIGINT), ("kill", signal.SIGTERM)])
def test_an_interrupted_command_keeps_its_finished_shards_and_begins_no_other(tmp_path, monkeypatch, send, number):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "images").mkdir()
    files = [tmp_path / "images" / f"{n}.jpg" for n in range(4)]
    for n, file in enumerate(files):
        os.mkfifo(file) if n == 1 else file.write_bytes(encode(picture(16, 16, n)))
    convert = ["convert", "images", "set", "--shards", "4", "--num-workers", "1", "--quiet"]
    with started("-m", "betonlite", *convert, cwd=tmp_path) as command, open(files[1], "wb"):
        getattr(os, send)(command.pid, number)  # The worker is reading that file, and would never finish.
        command.communicate(timeout=DEADLINE)
    assert (command.returncode, os.listdir("set")) == (130, ["shard-00000-of-00004.beton"])
    files[1].unlink()
    files[1].write_bytes(files[0].read_bytes())
    assert main(convert) == 0
    assert len(Reader("set")) == 4


class Faulty:
    """Sample 1,500 causes the `fault`, and those after it are slow."""

    def __init__(self, fault):
        self.fault, self.writer = fault, os.getpid()

    def __len__(self):
        return 4000

    def __getitem__(self, n):
        if n == 1500 and self.fault == "bad sample":
            return "text"
        if n == 1500 and self.fault == "ctrl-c":
            os.kill(self.writer, signal.SIGINT)
        if n > 1500 and self.fault:
            time.sleep(0.05)
        return n


@pytest.fixture
def ctrl_c():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@posix_only
@pytest.mark.parametrize("workers", ["fork", "threads"])
@pytest.mark.parametrize(("fault", "raised"), [("ctrl-c", KeyboardInterrupt), ("bad sample", SampleError)])
def test_write_shards_stops_its_running_tasks(tmp_path, ctrl_c, workers, fault, raised):
    def write(dataset):
        writer = DatasetWriter(tmp_path, {"n": IntField()}, num_workers=1, progress=False, start_method="fork")
        with ThreadPoolExecutor(1) as thread:  # Leaving this block waits for any task that still runs.
            writer.write_shards(dataset, 4, thread if workers == "threads" else None)

    with pytest.raises(raised):
        write(Faulty(fault))
    assert not multiprocessing.active_children()
    assert [name for name in os.listdir(tmp_path) if not name.startswith(".stop-")] == ["shard-00000-of-00004.beton"]
    write(Faulty(None))
    assert sorted(os.listdir(tmp_path)) == ["index", *(f"shard-0000{n}-of-00004.beton" for n in range(4))]
    assert Reader(tmp_path).metadata["f0"].tolist() == list(range(4000))


class WithChildren:
    def __len__(self):
        return 2

    def __getitem__(self, n):
        child = multiprocessing.get_context("fork").Process(target=os._exit, args=[n])
        child.start()
        child.join()
        return child.exitcode


@posix_only
def test_a_dataset_may_start_processes_while_shards_are_written(tmp_path):
    DatasetWriter(tmp_path, {"n": IntField()}, progress=False, start_method="fork").write_shards(WithChildren(), 2)
    assert [sample["n"] for sample in Reader(tmp_path)] == [0, 1]
