"""A change that is killed, or that races with another, loses nothing."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import ROOT
from remote.fixtures import CLASSES, FIELDS, samples

from betonlite import Reader, VersionError, add_column, append, compact, delete_samples, list_versions, prune
from betonlite._changes.transaction import Transaction
from betonlite._dataset.versions import history
from betonlite.fields import FloatField
from changes.contents import QUIET, contents, files_of


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork and SIGKILL")
@pytest.mark.parametrize(
    ("where", "change"),
    [
        *(("folder", change) for change in ("append", "add_column", "delete", "compact", "prune")),
        # The other two make the same requests as an append: they upload files, and then commit.
        *(("bucket", change) for change in ("append", "delete", "prune")),
    ],
)
def test_a_kill_at_any_step_leaves_the_old_version_or_the_new(request, folder, tmp_path, where, change):
    delete_samples(folder, [2, 9])
    if change == "prune":
        compact(folder, shard_bytes=1, **QUIET)
    place = tmp_path / "tries" if where == "folder" else request.getfixturevalue("bucket").url
    command = [sys.executable, "tests/changes/killing.py", change, folder, place]
    printed = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    *killed, whole = map(json.loads, printed.splitlines())
    old, new = killed[0]["before"], whole["after"]
    assert (whole["status"], len(killed) >= 5, old != new) == (0, True, True)
    assert [attempt["again"] for attempt in killed] == [new] * len(killed)
    for attempt in killed:
        if change == "prune":
            assert old.items() >= attempt["after"].items() >= new.items()
        else:
            assert attempt["after"] in (old, new)
    assert (killed[0]["after"], killed[-1]["after"]) == (old, new)


def score(dataset, name="score"):
    return add_column(dataset, name, FloatField(), range(len(Reader(dataset))), **QUIET)


CHANGES = {
    "append": lambda dataset: append(dataset, samples(1, 20), **QUIET),
    "append an elk": lambda dataset: append(dataset, samples(1, 21), class_names=["elk"], **QUIET),
    "append an ant": lambda dataset: append(dataset, samples(1, 24), class_names=["ant"], **QUIET),
    "delete 1": lambda dataset: delete_samples(dataset, [0]),
    "delete 3": lambda dataset: delete_samples(dataset, [2]),
    "score": score,
    "rate": lambda dataset: score(dataset, "rating"),
    "compact": lambda dataset: compact(dataset, **QUIET),
    "delete 1 and prune": lambda dataset: (delete_samples(dataset, [0]), delete_samples(dataset, [0]), prune(dataset)),
}
LEFT = list(range(1, 12))


@pytest.mark.parametrize(
    ("slow", "fast", "captions"),
    [
        ("append", "append an elk", [*LEFT, 21, 20]),
        ("append an elk", "append an elk", [*LEFT, 21, 21]),
        ("append an ant", "append an elk", None),
        ("append", "score", None),
        ("append", "compact", [*LEFT, 20]),
        ("append", "delete 1 and prune", [*LEFT[2:], 20]),
        ("delete 3", "delete 1", [2, *LEFT[3:]]),
        ("delete 1", "append", [*LEFT[1:], 20]),
        ("delete 3", "compact", None),
        ("score", "delete 1 and prune", LEFT[2:]),
        ("score", "rate", LEFT),
        ("score", "score", None),
        ("score", "append", None),
        ("compact", "append", [*LEFT, 20]),
        ("compact", "delete 3", None),
        ("compact", "score", None),
    ],
)
def test_of_two_racing_writers_one_tries_again_or_fails_clearly(folder, monkeypatch, slow, fast, captions):
    delete_samples(folder, [0])
    real_commit = history.commit
    after_fast = []

    def commit_late(*arguments, **options):
        monkeypatch.setattr(history, "commit", real_commit)
        CHANGES[fast](folder)
        after_fast.append((contents(folder), list_versions(folder)))
        return real_commit(*arguments, **options)

    monkeypatch.setattr(history, "commit", commit_late)
    if captions is None:
        with pytest.raises(VersionError, match="so this change was not made"):
            CHANGES[slow](folder)
        assert [(contents(folder), list_versions(folder))] == after_fast
        return
    CHANGES[slow](folder)
    prune(folder)
    held = contents(folder)
    assert [int(sample[2]) for sample in held] == captions
    assert [sample[-1] for sample in held] == [n - 1 for n in captions] or slow != "score"
    names = Reader(folder).class_names
    assert [names[sample[1]] for sample in held] == ["elk" if n == 21 else CLASSES[n % 3] for n in captions]


def test_many_writers_at_once(dataset):
    with ThreadPoolExecutor(8) as threads:
        versions = list(threads.map(lambda n: delete_samples(dataset, [n], version=1).number, range(8)))
    assert sorted(versions) == list(range(2, 10))
    assert contents(dataset) == samples(4, 8)


def test_two_writers_that_both_start_a_dataset(tmp_path, monkeypatch):
    real_commit = history.commit

    def commit_late(*arguments, **options):
        monkeypatch.setattr(history, "commit", real_commit)
        append(tmp_path, samples(1), FIELDS, **QUIET)
        return real_commit(*arguments, **options)

    monkeypatch.setattr(history, "commit", commit_late)
    append(tmp_path, samples(1, 1), FIELDS, **QUIET)
    assert contents(tmp_path) == samples(2)


def test_a_file_that_was_pruned_before_its_commit_is_not_committed(folder, monkeypatch):
    before = files_of(folder)
    real_commit = Transaction.commit

    def commit_without_files(self, *arguments):
        for file in files_of(folder).keys() - before.keys():
            file.unlink()
        return real_commit(self, *arguments)

    monkeypatch.setattr(Transaction, "commit", commit_without_files)
    with pytest.raises(VersionError, match="was removed before it was committed"):
        append(folder, samples(1), **QUIET)
    assert contents(folder) == samples(12)
