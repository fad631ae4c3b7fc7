"""Every command that an error advises works. A real shell cuts each one into its arguments."""

import json
import lzma
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import ROOT, encode, overwrite, picture, write

from betonlite import DatasetWriter, FormatError, Reader
from betonlite._cli import main
from betonlite._util.text import path_argument
from betonlite.fields import IntField, RGBImageField

pytestmark = pytest.mark.skipif(os.name != "posix" or not shutil.which("bash"), reason="needs bash")
NAMES = ["my data", "-dash", 'it\'s "x" $HOME [1] {0..1}', "new\nline `x` \\"]
FIELDS = {"image": RGBImageField("jpg"), "a_label_with_a_long_name": IntField()}
JPEGS = [encode(picture(32, 48, n)) for n in range(12)]
SAMPLES = list(zip(JPEGS, range(12), strict=True))
CLASSES = list("abcdefghijkl")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def words_of(text):
    return os.fsdecode(subprocess.check_output(["bash", "-c", f"printf '%s\\0' {text}"])).split("\0")[:-1]


def follow(message):
    """Run the command in a message, and return its arguments."""
    arguments = words_of(re.findall(r"`betonlite ([^`]*)`", str(message))[-1])
    assert main(arguments) == 0
    return arguments


def error_of(capsys, *arguments):
    capsys.readouterr()
    assert main(list(arguments)) == 1
    return capsys.readouterr().err.splitlines()[-1]


def labels(name="NEW.beton"):
    return [list(sample.values())[1] for sample in Reader(name)]


def without(*lost):
    return [n for n in range(12) if n not in lost]


def write_set(folder):
    with ThreadPoolExecutor(1) as thread:
        DatasetWriter(folder, FIELDS, class_names=CLASSES, progress=False).write_shards(SAMPLES, 4, thread)
    return sorted(Path(folder).glob("*.beton"))


def damage(path, sample):
    overwrite(path, Path(path).read_bytes().index(JPEGS[sample]) + 700, b"\x55\xaa")


def cut(path, sample):
    os.truncate(path, Path(path).read_bytes().index(JPEGS[sample]) + 700)


@pytest.mark.parametrize("name", NAMES)
def test_for_a_damaged_file(name, capsys):
    file = write(f"{name}.beton", FIELDS, SAMPLES)
    damage(file, 4)
    follow(error_of(capsys, "verify", "--", file))
    cut(file, 9)
    with pytest.raises(FormatError) as caught:
        Reader(file)
    follow(caught.value)
    assert labels() == without(4)  # The second command did not write over what the first had saved.
    assert set(without(4, 9, 10, 11)) <= set(labels("NEW-2.beton")) <= set(without(9, 10, 11))


@pytest.mark.parametrize("name", NAMES)
def test_for_a_damaged_shard(name, capsys):
    shards = write_set(name)
    damage(shards[1], 4)
    follow(error_of(capsys, "verify", "--", name))
    assert labels() == without(4)
    assert main(["preview", "--samples", "0", f"--output={name}/preview.png", "--", name]) == 0
    follow(message := error_of(capsys, "verify", "--", name))
    assert labels("NEW-2.beton") == without(4)
    assert "remove the damaged ones and run its conversion again" in message
    shards[1].unlink()
    write_set(name)
    assert labels(name) == without()


def test_for_one_shard_a_glob_and_the_current_folder(capsys, monkeypatch):
    shards = write_set("set")
    damage(shards[1], 4)
    assert labels(follow(error_of(capsys, "verify", str(shards[1])))[2]) == [3, 5]
    assert labels(follow(error_of(capsys, "verify", "set/shard-*"))[2]) == without(4)
    monkeypatch.chdir("set")
    assert labels(follow(error_of(capsys, "verify", "."))[2]) == without(4)
    assert sorted(os.listdir()) == ["index", *(shard.name for shard in shards)]


@pytest.mark.parametrize("command", ["verify", "info"])
def test_for_shards_that_do_not_open(capsys, command):
    shards = write_set("my set")
    cut(shards[0], 2)
    shards[2].write_bytes(b"")
    follow(error_of(capsys, command, "my set"))
    warned = capsys.readouterr().err
    assert re.search(r"left out a whole file. .*00002-of-00004.beton: the file is empty", warned)
    assert "00000-of-00004.beton has no checksums left" in warned
    assert "lacks" not in warned
    assert labels() == without(2, 6, 7, 8)
    assert (Reader("NEW.beton").field_names, Reader("NEW.beton").class_names) == (list(FIELDS), CLASSES)
    shards[3].unlink()
    follow(error_of(capsys, command, "my set"))
    assert "lacks some of its 4 shards, number 3 first" in capsys.readouterr().err


@pytest.mark.parametrize("case", ["cut copy", "cut merge", "cut original", "cut original beside a copy of another"])
def test_saving_never_repeats_the_samples_of_a_stray(capsys, case):
    shards, stray = write_set("set"), Path("set/stray.beton")
    if case == "cut merge":
        assert main(["merge", "set", "merged.beton", "--num-workers", "1"]) == 0
    shutil.copy("merged.beton" if case == "cut merge" else shards[2 if "another" in case else 1], stray)
    cut(shards[1] if "original" in case else stray, 5)
    to_move = shards[1] if case == "cut original" else stray
    for command in (["verify", "set"], ["convert", "set", "NEW.beton", "--on-error", "skip"]):
        message = error_of(capsys, *command)
        assert re.search(f"{to_move} (has lost its end|repeats samples).* Move ", message)
        assert "`betonlite" not in message
        assert "missing shards" not in message
    to_move.unlink()
    assert main(["convert", "set", "NEW.beton", "--on-error", "skip"]) == 0
    assert labels() == (without(5) if "another" in case else without())


def test_a_damaged_file_of_other_fields_is_not_saved_into_a_set(capsys):
    write_set("set")
    cut(write("set/z.beton", {"n": IntField(), "image": RGBImageField("jpg")}, [s[::-1] for s in SAMPLES]), 5)
    assert "z.beton has the fields" in error_of(capsys, "convert", "set", "NEW.beton", "--on-error", "skip")


@pytest.mark.parametrize("fault", ["header", "no data", "every sample"])
def test_no_command_is_advised_that_could_save_nothing(capsys, fault):
    file = write("data.beton", FIELDS, SAMPLES[:1])
    if fault == "header":
        overwrite(file, 24 + 1041, b"\0")
    elif fault == "no data":
        os.truncate(file, 24 + 2 * 1041 + 5)
    else:
        damage(file, 0)
    message = error_of(capsys, "verify", file)
    assert message.endswith("Restore the file from a copy, or write it again.")


@pytest.mark.parametrize("name", NAMES)
def test_for_a_folder_given_as_a_dataset(name):
    Path(name).mkdir()
    Path(name, "0.jpg").write_bytes(JPEGS[0])
    with pytest.raises(TypeError) as caught:
        write("data.beton", FIELDS, name)
    follow(caught.value)
    assert len(Reader("NEW.beton")) == 1


def test_for_a_folder_of_shards_and_images(capsys):
    write_set("my set")
    Path("my set", "preview.jpg").write_bytes(JPEGS[0])
    assert main(["convert", "my set", "images.beton"]) == 0
    follow(capsys.readouterr().err)
    assert labels() == without()


@pytest.mark.parametrize("column", ["Zip Code", "-it's"])
def test_for_a_column_that_could_be_read_in_two_ways(capsys, column):
    Path("0.jpg").write_bytes(JPEGS[0])
    Path("list.csv").write_text(f"path,{column}\n0.jpg,007\n")
    convert = ["convert", "list.csv", "NEW.beton", f"--field={column}"]
    [advised] = re.findall(r"pass (--field.*)\. Or name", error_of(capsys, *convert))
    assert main([*convert, *words_of(advised)]) == 0
    assert Reader("NEW.beton")[0][column] == "007"


def test_for_several_labels(capsys):
    Path("0.jpg").write_bytes(JPEGS[0])
    Path("list.jsonl").write_text(json.dumps({"path": "0.jpg", "My Tags": [1, 2]}))
    convert = ["convert", "list.jsonl", "NEW.beton"]
    message = error_of(capsys, *convert, "--label-column", "My Tags")
    [advised] = re.findall("Pass (.*), in place of any --label-column", message)
    assert main([*convert, *words_of(advised)]) == 0
    assert labels() == [[1, 2]]


def test_a_name_that_is_not_utf_8():
    assert words_of(path_argument(os.fsdecode(b"caf\xe9.beton"))) == [os.fsdecode(b"caf\xe9.beton")]


def test_quoting_for_windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    paths = [r"C:\data\a.beton", "R&D.beton", "my data\\"]
    assert list(map(path_argument, paths)) == [r"C:\data\a.beton", '"R&D.beton"', r'"my data\\"']


def test_for_a_file_without_images(capsys):
    write("-my data.beton", {"n": IntField()}, [1])
    follow(error_of(capsys, "preview", "--", "-my data.beton"))
    assert "field     n: int" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["-my set/a.beton", "-my set", "-my set/*", ["-my set/b.beton", "-my set/a.beton"]])
def test_for_ffcvs_files_without_checksums(name):
    from betonlite import Loader

    Path("-my set").mkdir()
    for file in "ab":
        Path(f"-my set/{file}.beton").write_bytes(lzma.decompress((ROOT / "tests/golden/ffcv.beton.xz").read_bytes()))
    with pytest.raises(ValueError, match="no checksums to verify") as caught:
        Loader(name, 1, verify=True)
    follow(caught.value)
    assert Reader("NEW.beton")._dataset.has_checksums
    assert len(Reader("NEW.beton")) == len(Reader(name))
