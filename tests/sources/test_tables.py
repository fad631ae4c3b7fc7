"""Parquet and Arrow files, as the real `datasets` and pyarrow write them."""

import json
import os
import pickle
import re
import shlex
import sys

import pytest
from helpers import stored_bytes
from writing.test_huggingface import datasets  # noqa: F401

from betonlite import Reader
from betonlite._cli import main
from betonlite._sources.finding import list_source
from betonlite._sources.listing import Choices
from betonlite._sources.tables import files as table_files
from betonlite._sources.tables import samples as table_samples
from sources.photos import JPEGS, NAMES

pa = pytest.importorskip("pyarrow", reason="needs pyarrow")
pq = pytest.importorskip("pyarrow.parquet", reason="needs pyarrow")

IMAGES = [JPEGS[name] for name in NAMES]
CLASSES = ["zebra", "cat", "dog"]  # They are not in sorted order.
LABELS = [1, 1, 2, 0, 2]
WANTED = (list(zip(NAMES, LABELS, strict=True)), CLASSES)


@pytest.fixture
def make(datasets):  # noqa: F811
    def dataset(labels=LABELS, classes=CLASSES, images=IMAGES):
        features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=classes)})
        cells = [data and {"bytes": data, "path": name} for name, data in zip(NAMES, images, strict=True)]
        return datasets.Dataset.from_dict({"image": cells, "label": labels}, features)

    return dataset


def place(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def parquet(path, **columns):
    pq.write_table(pa.table(columns), place(path), row_group_size=2)
    return path


def arrow(path, table, opener, **options):
    with opener(str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=2)
    return path


@pytest.mark.parametrize("form", ["parquet", "stream", "file", "compressed", "saved", "glob"])
def test_each_form_keeps_jpegs_and_class_order_and_can_be_shuffled(make, convert, tmp_path, form):
    source = tmp_path / ("a.parquet" if form == "parquet" else "a.arrow")
    if form == "parquet":
        make().to_parquet(source, batch_size=2)
    elif form in ("saved", "glob"):
        make().save_to_disk(tmp_path / "saved", num_shards=2)
        (tmp_path / "saved" / "cache-0123456789abcdef.arrow").write_bytes(b"not data")
        source = tmp_path / "saved" / ("*.arrow" if form == "glob" else "")
    else:
        opener = pa.ipc.new_stream if form == "stream" else pa.ipc.new_file
        arrow(source, make().data.table, opener, compression="zstd" if form == "compressed" else None)
    assert convert(source) == WANTED
    assert not convert.printed.err.count("warning")
    shuffled, _ = convert(source, "--shuffle")
    assert shuffled != WANTED[0]
    assert sorted(shuffled) == WANTED[0]


def test_a_saved_dataset_is_read_as_its_state_lists_it(make, convert, tmp_path):
    make().save_to_disk(saved := tmp_path / "saved", num_shards=5)
    state = json.loads((saved / "state.json").read_text())
    state["_data_files"].reverse()
    (saved / "state.json").write_text(json.dumps(state))
    make().to_parquet(saved / "export.parquet")
    assert convert(saved)[0] == WANTED[0][::-1]
    (saved / "data-00001-of-00005.arrow").unlink()
    assert "data-00001-of-00005.arrow is part of the dataset, but is missing" in convert(saved)


LAYOUTS = {
    "pushed": ["data/train-00000-of-00002", "data/train-00001-of-00002", "data/extra-00000-of-00001"],
    "converted": ["default/train/0000", "default/train/0001", "default/extra/0000"],
    "by hand": ["train_part2", "train_part10", "extra"],
    "saved": [],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_splits_are_never_mixed_unasked(datasets, make, convert, tmp_path, layout):  # noqa: F811
    source = tmp_path / "repo"
    if layout == "saved":
        datasets.DatasetDict(train=make().select(range(4)), extra=make().select([4])).save_to_disk(source)
    for name, rows in zip(LAYOUTS[layout], ([0, 1], [2, 3], [4]), strict=False):
        make().select(rows).to_parquet(place(source / f"{name}.parquet"))
    (source / "README.md").write_text("![](example.jpg)")
    (source / "example.jpg").write_bytes(IMAGES[0])
    assert re.search(r"splits \['extra', 'train'\].*--split=train`, then .*--split=extra`", convert(source))
    assert convert(source, "--split", "train") == (WANTED[0][:4], CLASSES)
    assert "1 in the split 'extra'" in convert.printed.out
    assert convert(source, "--split", "train+extra") == WANTED
    assert "no split 'test', only ['extra', 'train']" in convert(source, "--split", "test")


def test_the_printed_commands_give_splits_in_a_column_the_same_numbers(convert, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    splits = ["train", "val", "train", "train", "val"]
    source = parquet(tmp_path / "my pets.parquet", image=IMAGES, label=[*"abcbc"], split=splits)
    for command in re.findall(r"`betonlite (.*?)`", convert(source)):
        assert main([*shlex.split(command), "--num-workers", "1"]) == 0
    reader = Reader("my pets-val.beton")
    assert [(stored_bytes(reader, n), reader[n]["label"]) for n in range(2)] == [(IMAGES[1], 1), (IMAGES[4], 2)]
    assert sorted(convert(source, "--split", "validation", "--shuffle")[0]) == [(NAMES[1], 0), (NAMES[4], 1)]
    assert "pass --classes" in convert.printed.err
    assert len(convert(source, "--split", "all")[0]) == 5


def test_configs_and_incomplete_sets(convert, tmp_path):
    for config in ("small", "large"):
        parquet(tmp_path / "repo" / config / "train-00000-of-00002.parquet", image=IMAGES)
    assert "different configs of a dataset: ['large', 'small']" in convert(tmp_path / "repo")
    assert len(convert(tmp_path / "repo" / "*" / "*.parquet")[0]) == 10
    assert "may be different configs" in convert.printed.err
    assert "a set of 2 files, and only 1 are read" in convert.printed.err
    parquet(tmp_path / "repo" / "small" / "train-00000-of-00001.parquet", image=IMAGES)
    assert "two sets of files" in convert(tmp_path / "repo" / "small")


def test_images_as_paths_and_several_image_columns(convert, folder, tmp_path):
    unlabelled = ([(name,) for name in NAMES], None)
    assert convert(parquet(folder / "list.parquet", where=NAMES)) == unlabelled
    elsewhere = parquet(tmp_path / "list.parquet", image=[{"bytes": None, "path": name} for name in NAMES])
    assert re.search(r"list.parquet, row 0.*pass --root", convert(elsewhere, "--num-workers", "1"))
    assert convert(elsewhere, "--root", folder, "--keep-paths")[0][2] == (NAMES[2], str(folder / NAMES[2]))
    two = parquet(tmp_path / "two.parquet", mask=IMAGES[::-1], photo=IMAGES)
    assert "any of ['mask', 'photo'] could hold the images" in convert(two)
    assert convert(two, "--path-column", "photo", "--no-labels") == unlabelled
    assert "could hold the images" in convert(parquet(two, mask=IMAGES, file=NAMES))
    assert convert(parquet(two, image=IMAGES, file=NAMES[::-1])) == unlabelled
    assert "downloads nothing" in convert(parquet(two, image=["https://example.invalid/a.jpg"]))


def test_plain_labels_and_columns_that_are_none(convert, tmp_path):
    def labels(*options, **columns):
        result = convert(parquet(tmp_path / "a.parquet", image=IMAGES, **columns), *options)
        return result if isinstance(result, str) else ([sample[1:] for sample in result[0]], result[1])

    assert labels(label=[7, 0, 3, 3, 12]) == ([(7,), (0,), (3,), (3,), (12,)], None)
    assert labels(Class=pa.array([*"babca"]).dictionary_encode()) == ([(1,), (0,), (1,), (2,), (0,)], [*"abc"])
    assert labels("--label-type", "names", label=[7, 0, 3, 3, 12])[1] == ["0", "12", "3", "7"]
    assert labels(id=range(5), caption=[*"abcde"]) == ([()] * 5, None)
    assert "none of ['id', 'caption'] is named like a label" in convert.printed.err
    assert labels("--label-column", "id", id=range(5))[0][4] == (4,)
    assert "cannot tell which" in labels(fine_label=range(5), coarse_label=range(5))
    assert "Pass --no-labels --field=label" in labels(label=[[1]] * 5)
    assert labels("--no-labels", "--field=label", label=[[1]] * 5)[0][0] == ([1],)
    assert "If -1 is a real label" in labels(label=[1, -1, 1, 1, 1])
    assert labels("--label-type", "numbers", label=[1, -1, 1, 1, 1])[0][1] == (-1,)


def test_fields_take_their_types_from_the_schema(convert, tmp_path):
    columns = {"n": [3], "w": [0.5], "note": ["007"], "box": [{"x": [1]}], "ok": [True], "meta": ['{"a": 1}']}
    source = parquet(tmp_path / "a.parquet", image=IMAGES[:1], **columns, nothing=pa.array([None], pa.int8()))
    options = [f"--field={name}" for name in ("n", "w", "note", "box", "ok", "meta:json")]
    assert convert(source, *options)[0] == [(NAMES[0], 3, 0.5, "007", {"x": [1]}, True, {"a": 1})]
    assert convert(source, "--field=n:text", "--field=note:int")[0] == [(NAMES[0], "3", 7)]
    assert "row 0: column 'nothing' cannot be stored: it is null" in convert(source, "--field=nothing")
    assert "there is no column 'other'" in convert(source, "--field=other")


def test_files_that_differ(make, convert, tmp_path):
    make().to_parquet(place(tmp_path / "set" / "a.parquet"))
    make([0, 0, 1, 2, 1], ["cat", "dog", "emu"]).to_parquet(second := tmp_path / "set" / "b.parquet")
    samples, names = convert(tmp_path / "set")
    assert [names[label] for _, label in samples[5:]] == ["cat", "cat", "dog", "emu", "dog"]
    assert names == [*CLASSES, "emu"]
    assert "matched by name" in convert.printed.err
    parquet(second, image=IMAGES, label=LABELS)
    assert re.search("class names in .*a.parquet, but plain numbers in .*b.parquet", convert(tmp_path / "set"))
    parquet(second, image=IMAGES)
    assert "b.parquet has no labels" in convert(tmp_path / "set")


def test_classes_that_are_named_by_numbers(make, convert, tmp_path):
    make(classes=["1", "10", "2"]).to_parquet(source := tmp_path / "a.parquet")
    assert convert(source)[0] == WANTED[0]
    assert "the class named '1' has the label 0" in convert.printed.err
    assert [label for _, label in convert(source, "--label-type", "numbers")[0]] == [10, 10, 2, 1, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": [1, 1, 2, -1, 2]}, "column 'label' is -1"),
        ({"labels": [1, 1, 2, None, 2]}, "column 'label' is null"),
        ({"images": [*IMAGES[:3], None, IMAGES[4]]}, "the image in column 'image' is null"),
    ],
)
def test_a_bad_row_is_named_and_can_be_skipped(make, convert, tmp_path, change, message):
    make(**change).to_parquet(source := tmp_path / "a.parquet", batch_size=2)
    assert re.search(f"a.parquet, row 3: {message}.*--on-error skip", convert(source))
    assert convert(source, "--on-error", "skip")[0] == WANTED[0][:3] + WANTED[0][4:]


def test_a_split_whose_labels_are_withheld(make, convert, tmp_path):
    make([-1] * 5).to_parquet(source := tmp_path / "test.parquet")
    assert re.search("no row has a label.*Pass --no-labels", convert(source, "--on-error", "skip"))
    assert convert(source, "--no-labels") == ([(name,) for name in NAMES], None)


def test_files_that_are_not_whole(convert, tmp_path, monkeypatch):
    source = parquet(tmp_path / "a.parquet", image=IMAGES)
    stream = arrow(tmp_path / "a.arrow", pq.read_table(source), pa.ipc.new_stream)
    stream.write_bytes(stream.read_bytes()[:-8])  # pyarrow would read this without a word.
    assert "a.arrow: this Arrow file is truncated" in convert(stream)
    contents = {
        "is truncated": source.read_bytes()[:-100],
        "is damaged": source.read_bytes()[:100] + b"PAR1",
        "is empty": b"",
        "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n",
        "no Parquet or Arrow file": b"<!DOCTYPE html>",
    }
    for message, data in contents.items():
        source.write_bytes(data)
        assert re.search(f"a.parquet: .*{message}", convert(source))
    assert "no rows" in convert(parquet(source, image=pa.array([], pa.binary())))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "pip install pyarrow" in convert(source)


def test_a_damaged_row_group_costs_only_its_own_rows(convert, tmp_path):
    source = parquet(tmp_path / "a.parquet", image=IMAGES, label=LABELS)
    with open(source, "r+b") as file:
        file.seek(pq.read_metadata(source).row_group(1).column(0).data_page_offset)
        file.write(b"\xff" * 16)
    assert re.search(r"a\.parquet, row [23]: rows 2 to 3 are damaged", convert(source))  # Two workers race.
    assert convert(source, "--on-error", "skip")[0] == WANTED[0][:2] + WANTED[0][4:]


def test_shards_classes_paths_and_the_report(make, tmp_path, capsys):
    make().to_parquet(source := tmp_path / "a.parquet", batch_size=2)
    (classes := tmp_path / "classes.txt").write_text("cat\ndog\nzebra\n")
    command = ["convert", str(source), str(tmp_path / "out"), "--classes", str(classes), "--keep-paths", "--shards=2"]
    assert main([*command, "--dry-run"]) == 0
    printed = capsys.readouterr().out
    for text in ("1 Parquet file", "5, from the column 'image'", "2 = zebra: 1 image", "row 2 (dog/1.jpg) -> 1 = dog"):
        assert text in printed
    assert not os.path.exists(tmp_path / "out")
    assert main(command) == main(command) == 0
    reader = Reader(tmp_path / "out")
    assert [reader[n]["label"] for n in range(5)] == [0, 0, 1, 2, 1]
    assert reader[3]["path"] == f"{source}, row 3 (dog/10.jpg)"
    make(LABELS[::-1], images=IMAGES[::-1]).to_parquet(source)
    assert main(command) == 1


def test_memory_is_bounded_and_a_large_table_is_not_shuffled(convert, tmp_path, monkeypatch):
    monkeypatch.setattr(table_samples, "_MOST_KEPT_BYTES", 1 << 20)
    monkeypatch.setattr(table_files, "_BATCH_BYTES", 1 << 18)
    table = pa.table({"image": [os.urandom(10_000) for _ in range(2000)], "label": [0, 1] * 1000})
    pq.write_table(table, source := tmp_path / "a.parquet", row_group_size=100)
    samples = list_source([str(source)], Choices()).samples
    assert len(pickle.dumps(samples)) < 5000
    before = pa.total_allocated_bytes()
    assert max(pa.total_allocated_bytes() for _ in samples) - before < 6_000_000
    assert max(pa.total_allocated_bytes() for n in range(2000) if samples[n]) - before < 6_000_000
    assert samples[150][0].read_bytes() == table["image"][150].as_py()
    assert "Convert without it, and then shuffle the result" in convert(source, "--shuffle")
    assert list_source([str(arrow(tmp_path / "a.arrow", table, pa.ipc.new_stream))], Choices()).shuffle_obstacle is None
