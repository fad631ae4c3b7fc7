"""Appending, adding columns, deleting, compacting and pruning, against a list that is changed in the same way."""

import errno
import json
import os
import pickle
import random
import shutil
import tarfile
import time

import numpy as np
import pytest
import torch
from helpers import ROOT, encode, picture, write
from remote.fixtures import CLASSES, FIELDS, as_lists, batches, make_loader, samples, write_shards

import betonlite
from betonlite import (
    FormatError,
    OrderOption,
    Reader,
    SampleError,
    VersionError,
    add_column,
    append,
    compact,
    delete_samples,
    list_versions,
    prune,
)
from betonlite._dataset.versions import index as index_format
from betonlite.fields import BoxesField, FloatField, IntField, JSONField, MaskField, NDArrayField, RGBImageField
from changes.contents import QUIET, contents, files_of


def change_at_random(dataset, model, generator, step):
    """Make one change to the dataset, and return the list of samples that it should then have."""
    choice = generator.choice(["append", "append", "delete", "delete", "add", "relabel", "compact"])
    width = len(Reader(dataset).field_names)
    if choice == "append":
        new = [(*sample, *[step / 2] * (width - 3)) for sample in samples(generator.randint(1, 4), 100 + 4 * step)]
        append(dataset, new, **QUIET)
        return model + new
    if choice == "delete":
        gone = generator.sample(range(len(model)), min(generator.randint(1, 5), len(model)))
        delete_samples(dataset, gone)
        return [sample for number, sample in enumerate(model) if number not in gone]
    if choice == "add":
        scores = [generator.random() for _ in model]
        add_column(dataset, f"score {step}", FloatField(), np.array(scores), **QUIET)
        return [(*sample, score) for sample, score in zip(model, scores, strict=True)]
    if choice == "relabel":
        captions = [f"{step} " * generator.randrange(3) for _ in model]
        add_column(dataset, "caption", FIELDS["caption"], iter(captions), replace=True, **QUIET)
        return [(*sample[:2], caption, *sample[3:]) for sample, caption in zip(model, captions, strict=True)]
    compact(dataset, shard_bytes=generator.choice([1, 1 << 20]), **QUIET)
    return model


@pytest.mark.parametrize(("where", "seed"), [*(("folder", seed) for seed in range(5)), ("bucket", 5)])
def test_any_changes_in_any_order(request, folder, where, seed):
    dataset = folder if where == "folder" else request.getfixturevalue("bucket").upload(folder, "pets")
    generator = random.Random(seed)
    model = samples(12)
    by_version = {1: model}
    for step in range(14):
        before = files_of(folder)
        model = change_at_random(dataset, model, generator, step)
        assert contents(dataset) == model
        assert files_of(folder).items() >= before.items()
        by_version[Reader(dataset).version] = model
    assert [(v.number, v.num_samples) for v in list_versions(dataset)] == [(n, len(m)) for n, m in by_version.items()]
    for version, wanted in by_version.items():
        assert contents(dataset, version) == wanted

    plain = write(folder.parent / "plain.beton", {**Reader(dataset).handlers, "image": FIELDS["image"]}, model)
    for os_cache in (True, False):
        options = {"order": OrderOption.RANDOM, "drop_last": False, "verify": True, "os_cache": os_cache}
        assert batches(dataset, 3, **options) == batches(plain, 3, **options)
    assert sum(len(batch[1]) for batch in batches(dataset, 1, order=OrderOption.QUASI_RANDOM)) == len(model)

    prune(dataset, keep=2)
    *given_up, earlier, latest = by_version
    assert [contents(dataset, earlier), contents(dataset)] == [by_version[earlier], by_version[latest]]
    assert [version.number for version in list_versions(dataset)] == [earlier, latest]
    with pytest.raises(VersionError, match="was pruned"):
        Reader(dataset, version=given_up[-1])


def test_known_classes_keep_their_labels_and_new_ones_take_the_next(dataset):
    new = [(jpeg, label, caption) for (jpeg, _, caption), label in zip(samples(4), [0, 1, 2, -1], strict=True)]
    append(dataset, new, class_names=["ant", "fox", "cat"], **QUIET)
    reader = Reader(dataset)
    assert reader.class_names == [*CLASSES, "ant"]
    assert reader.column("label")[12:].tolist() == [3, 2, 0, -1]
    assert Reader(dataset, version=1).class_names == CLASSES


@pytest.mark.parametrize(
    ("new", "options", "error", "message"),
    [
        (samples(1), {"class_names": ["Cat"]}, FormatError, "'Cat', and .* has 'cat', which differs only in case"),
        (samples(1), {"class_names": ["fox", "fox"]}, FormatError, "several are named 'fox'"),
        ([(samples(1)[0][0], 3, "")], {}, SampleError, "the label is 3, but only 3 classes have names"),
        ([(samples(1)[0][0], 0)], {}, SampleError, "got 2 values for the fields"),
        (samples(1), {"fields": {"label": FloatField()}}, FormatError, r"label \(float\).* but .*label \(int\)"),
        ([], {}, ValueError, "nothing to append"),
        ([*samples(3), (b"no image", 0, "")], {"shards": 2}, SampleError, "sample 3, field 'image'"),
    ],
)
def test_an_append_that_is_refused_leaves_nothing_behind(folder, new, options, error, message):
    before = files_of(folder)
    with pytest.raises(error, match=message):
        append(folder, new, **options, **QUIET)
    assert (files_of(folder), len(list_versions(folder))) == (before, 1)


def test_an_append_reads_no_old_shard_and_keeps_the_image_settings(s3, bucket):
    url = write_shards(f"{bucket.url}/small", samples(6), 2, max_resolution=32)
    s3.forget()
    append(url, (sample for sample in samples(2)), **QUIET)
    delete_samples(url, [0])
    add_column(url, "score", FloatField(), torch.arange(7.0), **QUIET)
    assert not any("shard-" in request.path for request in s3.requests)
    assert Reader(url).shapes().max(axis=1).tolist() == [32] * 7


def test_append_makes_a_dataset_and_takes_another(tmp_path, twelve):
    fields = {"caption": FIELDS["caption"], "label": IntField(), "image": FIELDS["image"]}
    other = write(tmp_path / "other.beton", fields, [sample[::-1] for sample in samples(2)], class_names=["fox", "elk"])
    append(tmp_path / "new", twelve, **QUIET)
    append(tmp_path / "new", other, **QUIET)
    (a, _, _), (b, _, _) = samples(2)
    assert contents(tmp_path / "new") == [*samples(12), (a, 2, "0"), (b, 3, "1")]
    with pytest.raises(ValueError, match="To make one, give its `fields`"):
        append(tmp_path / "none", samples(1), **QUIET)
    with pytest.raises(FormatError, match="is one file, and a file never changes"):
        append(other, samples(1), **QUIET)


def test_a_hugging_face_dataset_is_matched_by_its_class_names(folder):
    datasets = pytest.importorskip("datasets", reason="needs datasets")
    features = {"label": datasets.ClassLabel(names=["fox", "elk"]), "image": datasets.Image()}
    (a, _, _), (b, _, _) = samples(2)
    columns = {"label": [0, 1], "image": [{"bytes": a}, {"bytes": b}], "caption": ["a", "b"]}
    features = datasets.Features({**features, "caption": datasets.Value("string")})
    append(folder, datasets.Dataset.from_dict(columns, features), **QUIET)
    assert contents(folder)[12:] == [(a, 2, "a"), (b, 3, "b")]


def test_a_column_costs_only_itself(folder):
    before = files_of(folder)
    embeddings = np.arange(12 * 8, dtype=np.float32).reshape(12, 8)
    add_column(folder, "embedding", NDArrayField(np.dtype("f4"), (8,)), embeddings, **QUIET)
    [added] = files_of(folder).keys() - before.keys()
    assert added.stat().st_size < 3000
    assert np.array_equal(Reader(folder).column("embedding"), embeddings)
    assert np.array_equal(np.concatenate([batch[3] for batch in batches(folder, 4)]), embeddings)


def test_corrected_labels_may_bring_their_own_names_and_type(folder):
    add_column(folder, "label", IntField(), [1, 0] * 6, True, class_names=["wild", "tame"], **QUIET)
    add_column(folder, "caption", JSONField(), [{"n": n} for n in range(12)], replace=True, **QUIET)
    reader = Reader(folder)
    assert (reader.field_names, reader.class_names) == (list(FIELDS), ["wild", "tame"])
    assert (reader[4]["label"], reader[4]["caption"]) == (1, {"n": 4})


def test_values_go_by_position_whatever_a_series_is_indexed_by(folder):
    pandas = pytest.importorskip("pandas", reason="needs pandas")
    add_column(folder, "score", IntField(), pandas.Series(range(12), index=range(11, -1, -1)), **QUIET)
    assert Reader(folder).column("score").tolist() == list(range(12))


def test_masks_and_boxes_that_are_added_follow_their_image(folder):
    shapes = Reader(folder).shapes()
    add_column(folder, "mask", MaskField(), [np.ones(shape, np.uint8) for shape in shapes], **QUIET)
    add_column(folder, "boxes", BoxesField("XYWH"), [[[1, 2, 3, 4, 0]]] * 12, **QUIET)
    assert Reader(folder)[3]["boxes"]["boxes"].tolist() == [[1, 2, 4, 6]]
    assert next(iter(make_loader(folder, 4)))[3].shape == (4, 16, 16)
    with pytest.raises(SampleError, match=r"sample 0, field 'other': it is 5x5, but its image is 128x96"):
        add_column(folder, "other", MaskField(), np.ones((12, 5, 5), np.uint8), **QUIET)
    with pytest.raises(ValueError, match="'mask' lies on the pixels of 'image'"):
        add_column(folder, "image", RGBImageField(), [picture(4, 4)] * 12, replace=True, **QUIET)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("label", range(12), "has a field 'label' already. Pass replace=True"),
        ("n", range(11), "has 12 samples, but there are 11 values"),
        ("n", iter(range(11)), "has 12 samples, but there are 11 values"),
        ("n", iter(int, 1), "has 12 samples, but there are more values"),
    ],
)
def test_a_column_that_is_refused_leaves_nothing_behind(folder, name, values, message):
    before = files_of(folder)
    with pytest.raises(ValueError, match=message):
        add_column(folder, name, IntField(), values, **QUIET)
    assert (files_of(folder), len(list_versions(folder))) == (before, 1)


def test_numbers_of_an_earlier_version_keep_their_meaning(folder):
    for _ in range(2):
        delete_samples(folder, [0, 5], version=1)
    add_column(folder, "n", IntField(), range(12), version=1, **QUIET)
    assert [(int(caption), n) for _, _, caption, n in contents(folder)] == [
        (n, n) for n in range(12) if n not in (0, 5)
    ]
    compact(folder, **QUIET)
    with pytest.raises(VersionError, match="written anew since version 1"):
        delete_samples(folder, [1], version=1)


def test_deleting_writes_no_image_and_only_prune_removes_one(folder):
    before = files_of(folder)
    (folder / "notes.txt").touch()
    delete_samples(folder, [5])
    assert files_of(folder) == before
    compact(folder, shard_bytes=1, **QUIET)
    assert len(files_of(folder).items() - before.items()) == 1
    assert compact(folder, shard_bytes=1, **QUIET).number == 3
    assert "shard-00001-of-00003.beton" in prune(folder, dry_run=True)
    assert contents(folder, 1) == samples(12)
    prune(folder)
    assert not any(samples(12)[5][0] in data for data in files_of(folder).values())
    assert (folder / "notes.txt").exists()


def test_prune_leaves_a_running_writer_s_files_and_takes_a_killed_one_s(folder, monkeypatch):
    append(folder, samples(1), **QUIET)
    for name in ("0123456789abcdef.beton", ".0123456789abcdef.beton.0123456789ab.tmp", "mine.beton"):
        (folder / "data" / name).touch()
    assert prune(folder) == []
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 25 * 3600)
    assert len(prune(folder)) == 2
    assert len(contents(folder)) == 13


def test_a_dataset_may_lose_every_sample(dataset):
    delete_samples(dataset, range(12))
    compact(dataset, **QUIET)
    prune(dataset)
    assert (len(Reader(dataset)), Reader(dataset).class_names) == (0, CLASSES)
    append(dataset, samples(2), **QUIET)
    assert contents(dataset) == samples(2)


@pytest.mark.parametrize("changes_before", [0, 1])
def test_a_running_loader_and_its_checkpoints_stay_on_their_version(dataset, changes_before):
    if changes_before:
        delete_samples(dataset, [0, 1])
    options = {"order": OrderOption.RANDOM}
    wanted = batches(dataset, 2, **options)
    loader = make_loader(dataset, 2, batches_ahead=0, **options)
    epoch = iter(loader)
    first = next(epoch)
    state, pickled = json.loads(json.dumps(loader.state_dict())), pickle.dumps(loader)
    append(dataset, samples(4, 50), **QUIET)
    delete_samples(dataset, [2])
    compact(dataset, **QUIET)
    assert as_lists([first, *epoch]) == wanted
    assert len(pickle.loads(pickled).reader) == 12 - 2 * changes_before

    resumed = make_loader(dataset, 2, **options)
    with pytest.warns(UserWarning, match=f"going on with version {1 + changes_before} of the dataset"):
        resumed.load_state_dict(state)
    assert as_lists(resumed) == wanted[1:]
    assert as_lists(resumed) == as_lists(loader)


def test_a_state_is_refused_where_going_back_would_change_what_was_asked_for(folder):
    state = make_loader(folder, 2).state_dict()
    delete_samples(folder, [0])
    for options in ({"indices": range(4)}, {"version": 2}):
        with pytest.raises(ValueError, match="Make the loader with version=1"):
            make_loader(folder, 2, **options).load_state_dict(state)
    add_column(folder, "score", FloatField(), range(11), **QUIET)
    loader = make_loader(folder, 2)
    with pytest.raises(ValueError, match=r"with other fields\. Make the loader with version=1"):
        loader.load_state_dict(state)
    assert loader.reader.version == 3
    prune(folder)
    with pytest.raises(ValueError, match="version 1 was pruned"):
        loader.load_state_dict(state)


def test_the_release_s_shard_folder_can_be_changed_and_its_states_resumed(tmp_path):
    with tarfile.open(ROOT / "tests/golden/shards.tar.xz") as archive:
        members = [member for member in archive if member.name.endswith(".beton")]
        for member in members:
            if os.path.dirname(member.name) == os.path.dirname(members[0].name):
                (tmp_path / os.path.basename(member.name)).write_bytes(archive.extractfile(member).read())
    reader = Reader(tmp_path)
    assert (reader.version, list_versions(tmp_path)) == (None, [])
    dropped = dict.fromkeys(reader.field_names[:-1])
    state = betonlite.Loader(tmp_path, 1, pipelines=dropped).state_dict()
    assert delete_samples(tmp_path, [0]).num_samples == len(reader) - 1
    loader = betonlite.Loader(tmp_path, 1, pipelines=dropped)
    with pytest.warns(UserWarning, match="going on with version 1"):
        loader.load_state_dict(state)
    assert len(loader) == len(reader)


def test_a_shard_is_read_when_it_is_needed(tmp_path):
    folder = write_shards(tmp_path / "set", samples(6), 3)
    append(folder, samples(1), **QUIET)
    first, second, third = sorted(folder.glob("*.beton"))
    second.unlink()
    shutil.copy(first, third)
    reader = Reader(folder)
    assert (len(reader), reader[1]["caption"], reader[6]["caption"]) == (7, "1", "0")
    with pytest.raises(FormatError, match=f"{second.name}: the dataset's index names this file, but it is missing"):
        reader[2]
    with pytest.raises(FormatError, match=f"{third.name}: the file was replaced"):
        reader[4]
    write_shards(folder, samples(6), 3)  # This mends them.
    assert contents(folder) == [*samples(6), *samples(1)]


def test_files_that_are_put_into_a_folder_by_hand(folder, tmp_path):
    extra = write(tmp_path / "z.beton", FIELDS, samples(1, 50), class_names=CLASSES)
    shutil.copy(extra, folder)
    assert len(Reader(folder)) == 13
    assert delete_samples(folder, [0]).num_samples == 12
    shutil.copy(extra, folder / "late.beton")
    with pytest.warns(UserWarning, match="does not name 1 .beton file in it"):
        assert len(Reader(folder)) == 12


def test_a_changed_dataset_is_never_written_over(folder):
    compact(folder, **QUIET)
    prune(folder)
    with pytest.raises(betonlite.BetonError, match="is a dataset with versions"):
        write_shards(folder, samples(3), 1)


def test_an_index_that_is_damaged_from_a_later_release_or_leads_outside(folder):
    delete_samples(folder, [0])
    path = folder / "index/00000002.json"
    text = path.read_text()
    path.write_text(text.replace('"fox"', '"fax"'))
    with pytest.raises(FormatError, match=r"00000002\.json: the index is damaged .it fails its checksum"):
        Reader(folder)
    assert len(Reader(folder, version=1)) == 12
    path.write_text(text.replace('"format": 1', '"format": 2'))
    with pytest.raises(FormatError, match="from a newer betonlite"):
        Reader(folder)
    path.write_text(text)
    for name in ("../a.beton", "/a.beton", "data/../../a.beton", "data/.."):
        (folder / "index/00000001.json").write_bytes(index_format.encode(index_format.Pruned(1, [name])))
        with pytest.warns(UserWarning, match="would lie outside the dataset"):
            assert prune(folder) == []


def test_columns_shapes_and_stored_bytes_decode_no_image(tmp_path, monkeypatch):
    pixels = picture(5, 7)
    fields = {
        "image": RGBImageField("smart", smart_threshold=100),
        "n": IntField(),
        "x": FloatField(),
        "j": JSONField(),
    }
    jpeg = encode(picture(20, 30))
    reader = Reader(write(tmp_path / "a.beton", fields, [(pixels, 1, 0.5, [1]), (jpeg, 2, 1.5, None)]))
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", None)
    assert reader.shapes("image").tolist() == [[5, 7], [20, 30]]
    assert (reader.encoded(0, "image"), reader.encoded(-1, "image")) == (pixels.tobytes(), jpeg)
    numbers = reader.column("n")
    numbers += 1
    assert (reader.column("n").tolist(), reader.column("x").tolist()) == ([1, 2], [0.5, 1.5])
    assert reader.column("j") == [[1], None]
    for call, message in [
        (lambda: reader.column("image"), "holds images"),
        (lambda: reader.shapes("n"), "is no image field"),
        (lambda: reader.encoded(0, "typo"), "has no field 'typo', only"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_dry_run_of_prune_writes_no_index(folder):
    shutil.rmtree(folder / "index")
    before = sorted(folder.iterdir())
    assert prune(folder, dry_run=True) == []
    assert sorted(folder.iterdir()) == before


def test_a_filesystem_without_hard_links_is_named_as_the_cause(folder, monkeypatch):
    def refuse(source, target):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    with pytest.raises(OSError, match=r"hard link, which this filesystem refuses.*my pets"):
        delete_samples(folder, [1])
    assert len(Reader(folder)) == 12
