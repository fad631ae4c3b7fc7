"""The commands that change a dataset."""

import tarfile

import pytest
from helpers import overwrite
from remote.fixtures import samples
from sources.photos import folder_of

from betonlite import Reader, append
from betonlite._cli import main
from changes.contents import QUIET, contents

A, B, C, D = (jpeg for jpeg, _, _ in samples(4))


@pytest.fixture
def run(capsys):
    def printed(*arguments, status=0):
        workers = ["--num-workers=1"] if arguments[0] in ("convert", "append", "compact") else []
        assert main([*map(str, arguments), *workers]) == status
        output = capsys.readouterr()
        return output.out + output.err

    return printed


@pytest.fixture(params=["folder", "bucket"])
def pets(request, run, tmp_path):
    name = tmp_path / "pets" if request.param == "folder" else f"{request.getfixturevalue('bucket').url}/pets"
    run("convert", folder_of({"cat/a.jpg": A, "fox/b.jpg": B}, tmp_path / "first"), name, "--shards", 2)
    return name


def test_a_dataset_s_life(run, pets, tmp_path):
    more = folder_of({"dog/c.jpg": C, "fox/d.jpg": D}, tmp_path / "more")
    assert "2 = dog: 1 image" in run("append", more, pets, "--dry-run")
    assert "appended 2 samples, with 1 new class. Version 2 has 4 samples." in run("append", more, pets)
    assert (contents(pets), Reader(pets).class_names) == ([(A, 0), (B, 1), (C, 2), (D, 1)], ["cat", "fox", "dog"])
    assert "deleted 2 samples. Version 3 has 2 samples." in run("delete", pets, "--samples", "1-2")
    assert "samples   4\nversion   2" in run("info", pets, "--version", 2)
    assert "Version 4 has 1 shard." in run("compact", pets)
    assert [line.split()[3] for line in run("versions", pets).splitlines()[1:]] == ["2", "4", "2", "2"]
    assert "would remove 3 versions and 4 files" in run("prune", pets, "--dry-run")
    assert "removed 3 versions and 4 files" in run("prune", pets)
    assert "none damaged" in run("verify", pets)
    run("convert", pets, tmp_path / "one.beton")
    assert contents(tmp_path / "one.beton") == [(A, 0), (D, 1)]
    run("convert", folder_of({"dog/c.jpg": C}, tmp_path / "val"), tmp_path / "val.beton", "--classes", pets)
    assert contents(tmp_path / "val.beton") == [(C, 2)]


@pytest.mark.parametrize("form", ["manifest", "compressed tar", "beton", "python"])
def test_any_source(run, folder, tmp_path, form):
    more = folder_of({"elk/c.jpg": C, "fox/d.jpg": D}, tmp_path / "more")
    dataset = tmp_path / "pets"
    run("convert", folder_of({"cat/a.jpg": A, "fox/b.jpg": B}, tmp_path / "first"), dataset, "--shards", 1)
    (manifest := tmp_path / "list.csv").write_text("path,label\nmore/elk/c.jpg,elk\nmore/fox/d.jpg,fox")
    with tarfile.open(tmp_path / "more.tar.gz", "w:gz") as archive:
        archive.add(more, "more")
    run("convert", more, tmp_path / "more.beton")
    if form == "python":
        append(dataset, more, **QUIET)
    else:
        run("append", {"manifest": manifest, "beton": tmp_path / "more.beton"}.get(form, archive.name), dataset)
    assert contents(dataset)[2:] == [(C, 2), (D, 1)]


def test_further_fields_take_the_dataset_s_types(run, folder, tmp_path):
    more = folder_of({"fox/d.jpg": D}, tmp_path / "more")
    assert "New samples need a value for each of those" in run("append", more, folder, status=1)
    (more / "list.csv").write_text("path,caption,label\nfox/d.jpg,a fox,2")
    run("append", more / "list.csv", folder, "--field", "caption")
    assert contents(folder)[-1] == (D, 2, "a fox")
    (more / "list.csv").write_text("path,caption,label\nfox/d.jpg,a fox,3")
    assert "has the label 3" in run("append", more / "list.csv", folder, "--field", "caption", status=1)


def test_names_are_not_appended_to_labels_that_have_none(run, tmp_path):
    digits = folder_of({"3/a.jpg": A, "7/b.jpg": B}, tmp_path / "digits")
    run("convert", digits, tmp_path / "set", "--shards", 1, "--label-type", "numbers")
    assert "pass --label-type numbers" in run("append", digits, tmp_path / "set", status=1)
    run("append", digits, tmp_path / "set", "--label-type", "numbers")
    assert Reader(tmp_path / "set").column("label").tolist() == [3, 7, 3, 7]


def test_a_damaged_sample_can_be_deleted_and_compacted_away(run, folder):
    run("delete", folder, "--samples", 0)
    shard = folder / "shard-00001-of-00003.beton"
    overwrite(shard, shard.read_bytes().index(samples(1, 5)[0][0]) + 900, b"damage")
    printed = run("verify", folder, status=1)
    assert f"It is sample 4 of {folder}." in printed
    assert "--version 2 --samples N" in printed
    assert "fail their checksum" in run("compact", folder, status=1)
    run("delete", folder, "--version", 2, "--samples", 4)
    run("compact", folder)
    assert "10 samples, none damaged" in run("verify", folder)


def test_a_shell_s_star_gives_the_shards_and_warns_once_they_are_not_the_whole_dataset(run, folder, tmp_path):
    def star():
        return sorted(folder.iterdir())

    assert len(Reader(star())) == len(Reader(folder / "*")) == 12
    run("merge", *star(), tmp_path / "merged.beton")
    assert len(Reader(tmp_path / "merged.beton")) == 12
    run("delete", folder, "--samples", 3)
    for name in (star(), folder / "*.beton"):
        with pytest.warns(UserWarning, match="its shards are read as plain files.*Give the folder's own name"):
            assert len(Reader(name)) == 12
