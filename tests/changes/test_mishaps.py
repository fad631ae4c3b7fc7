"""A dataset whose files are lost, damaged, refused or written over by hand never passes for what it was before."""

import shutil
import time
import urllib.parse
import warnings

import pytest
from helpers import write
from remote.fixtures import FIELDS, as_lists, batches, make_loader, samples, write_shards

from betonlite import (
    BetonError,
    DatasetWriter,
    FormatError,
    Reader,
    SampleError,
    StorageError,
    append,
    delete_samples,
    list_versions,
    prune,
    write_subset,
)
from betonlite._cli import main
from changes.contents import QUIET, contents, files_of

FIRST = "shard-00000-of-00003.beton"


@pytest.fixture
def changed(folder):
    """Version 2 lacks the first of the 12 samples, and version 3 has another at the end."""
    delete_samples(folder, [0])
    append(folder, samples(1, 12), **QUIET)
    return folder


def test_a_lost_index_is_refused_and_nothing_is_pruned(changed, bucket, monkeypatch):
    shutil.rmtree(changed / "index")
    before = files_of(changed)
    url = bucket.upload(changed, "pets")
    for name in (changed, url):
        with pytest.raises(FormatError, match="it has been changed, as its data/ shows, but its index/ is missing"):
            Reader(name)
    next_week = time.time() + 7 * 24 * 3600
    monkeypatch.setattr(time, "time", lambda: next_week)
    with pytest.raises(FormatError, match="its index/ is missing"):
        prune(changed)
    assert files_of(changed) == before


def test_a_lost_latest_version_is_warned_of(changed, bucket):
    (changed / "index/00000003.json").unlink()
    for name in (changed, bucket.upload(changed, "pets")):
        with pytest.warns(UserWarning, match="it has had a version 3, but index/00000003.json is missing"):
            assert Reader(name).version == 2


def test_a_refused_index_is_not_taken_for_none(changed, s3, bucket):
    url = bucket.upload(changed, "pets")
    s3.fault = lambda request: 403 if "pets/index" in urllib.parse.unquote(request.path) else None
    with pytest.raises(StorageError, match="pets/index: the server refused access"):
        Reader(url)


def test_a_glob_and_a_stray_file_in_a_bucket_are_warned_of(changed, bucket):
    url = bucket.upload(changed, "pets")
    with pytest.warns(UserWarning, match="its shards are read as plain files"):
        assert len(Reader(f"{url}/*.beton")) == 12
    bucket.upload(changed / FIRST, "pets/more.beton")
    with pytest.warns(UserWarning, match=r"its index does not name 1 \.beton file"):
        assert Reader(url).version == 3


def test_a_damaged_version_stops_neither_listing_nor_pruning_the_others(changed):
    (changed / "index/00000002.json").write_bytes(b"")
    with pytest.warns(UserWarning, match="00000002.json: the index is damaged"):
        assert [version.number for version in list_versions(changed)] == [1, 3]
    with pytest.raises(FormatError, match=r"00000002\.json: the index is damaged"):
        prune(changed, keep=2)
    with pytest.warns(UserWarning, match="00000002.json: the index is damaged"):
        prune(changed)
    assert contents(changed) == samples(12, 1)


def test_no_writer_replaces_a_committed_file(changed, bucket, capsys):
    url = bucket.upload(changed, "pets")
    for name in (changed / FIRST, *(changed / "data").glob("*.beton"), f"{url}/{FIRST}"):
        with pytest.raises(BetonError, match="belongs to a dataset with versions"):
            DatasetWriter(name, FIELDS, **QUIET).from_indexed_dataset(samples(1))
    assert main(["convert", url, url]) == 1
    assert "pets is a folder" in capsys.readouterr().err
    assert contents(changed) == contents(url) == samples(12, 1)


def test_a_failed_append_names_the_dataset_and_leaves_it_a_source(folder, tmp_path):
    with pytest.raises(SampleError, match=f"^{folder}: sample 0, field 'image'"):
        append(folder, [(b"junk", 0, "")], **QUIET)
    append(tmp_path / "copy", folder, **QUIET)
    assert contents(tmp_path / "copy") == samples(12)


def test_the_cache_does_not_serve_a_shard_that_was_replaced_by_one_of_its_size(folder, bucket, tmp_path):
    url = bucket.upload(folder, "pets")
    batches(url, 4, cache_dir=tmp_path / "cache")
    relabelled = [(image, (label + 1) % 3, caption) for image, label, caption in samples(12)]
    other = write_shards(tmp_path / "other", relabelled, 3)
    assert (other / FIRST).stat().st_size == (folder / FIRST).stat().st_size
    bucket.upload(other / FIRST, f"pets/{FIRST}")
    with pytest.raises(FormatError, match=f"{FIRST}: the file was replaced"):
        batches(url, 4, cache_dir=tmp_path / "cache")


def test_a_state_from_before_the_first_change_resumes_with_the_server_gone(folder, s3, bucket, tmp_path):
    url = bucket.upload(folder, "pets")
    options = {"cache_dir": tmp_path / "cache", "storage_options": {"retry_config": {"max_retries": 0}}}
    loader = make_loader(url, 4, **options)
    state, expected = loader.state_dict(), as_lists(loader)
    append(url, samples(1, 12), **QUIET)
    make_loader(url, 4, **options)
    s3.fault = lambda request: "drop"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        loader = make_loader(url, 4, **options)
        loader.load_state_dict(state)
    assert as_lists(loader) == expected


def test_a_list_of_folders_is_refused(folder, tmp_path):
    with pytest.raises(FormatError, match="my pets is a folder, and a list may only name files"):
        Reader([folder, write(tmp_path / "one.beton", FIELDS, samples(1))])


def test_an_output_s_signature_stays_out_of_errors(folder):
    with pytest.raises(ValueError, match="would be empty") as caught:
        write_subset(folder, "https://127.0.0.1:1/out.beton?signature=hush", [])
    assert "hush" not in str(caught.value)
