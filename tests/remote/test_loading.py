"""Loading from a bucket gives the batches of a local copy, with few requests and few bytes."""

import json
import lzma
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, encode, picture, write
from PIL import Image

from betonlite import DatasetWriter, Loader, OrderOption, Reader, add_column
from betonlite._cli import main
from betonlite.decoders import CenterCropRGBImageDecoder, MaskDecoder
from betonlite.fields import FloatField, IntField, MaskField, RGBImageField
from remote.fixtures import FIELDS, as_lists, batches, bytes_in, make_loader, samples, write_shards


@pytest.fixture
def url(bucket, shards):
    return bucket.upload(shards, "sets/my pets")


def data_requests(s3, shards):
    """Return the (shard, start, stop) of each request for samples."""
    files = {Path(file.path).name: file for file in Reader(shards)._dataset.files}
    asked = [(request.path.rpartition("/")[2], *request.range) for request in s3.requests if request.range]
    return [
        (name, start, stop) for name, start, stop in asked if files[name].data_start <= start < files[name].data_end
    ]


@pytest.mark.parametrize("order", OrderOption)
@pytest.mark.parametrize("ranks", [{}, {"rank": 1, "world_size": 3}])
def test_batches_equal_those_of_a_local_copy(url, shards, order, ranks):
    options = {"order": order, "cache_bytes": 1 << 20, "drop_last": False, **ranks}
    remote, local = make_loader(url, **options), make_loader(sorted(shards.glob("*.beton")), **options)
    for _ in range(2):
        assert as_lists(remote) == as_lists(local)


def test_batches_of_varying_length_equal_those_of_a_local_copy(url, shards, tmp_path):
    by_shape = {"buckets": [(8, 8), (8, 9), (9, 8), (8, 12)], "order": OrderOption.QUASI_RANDOM}
    listed = {"batch_sampler": [range(first, first + first // 20 + 1) for first in range(0, 220, 13)]}
    for options in (by_shape, {**listed, "cache_dir": tmp_path}):
        options |= {"cache_bytes": 1 << 20, "drop_last": False, "rank": 1, "world_size": 2}
        assert batches(url, **options) == batches(sorted(shards.glob("*.beton")), **options)


@pytest.mark.parametrize("form", ["file", "no index", "glob", "list", "web file", "web folder", "pathlib"])
def test_every_kind_of_name(s3, bucket, shards, url, form):
    files = sorted(shards.glob("*.beton"))
    web = f"{s3.url}/{bucket.name}/sets/my%20pets"
    if form == "no index":
        for key in bucket.names():
            if "/index/" in key:
                bucket.request("DELETE", key)
    remote, local = {
        "file": (f"{url}/{files[1].name}", files[1]),
        "glob": (f"{url}/*.beton", shards),
        "list": ([f"{url}/{files[2].name}", files[0]], [files[2], files[0]]),
        "web file": (f"{web}/{files[1].name}?signature=1", files[1]),
        "web folder": (f"{web}/?signature=1", shards),
        "pathlib": (Path(url), shards),
    }.get(form, (url, shards))
    assert batches(remote, order=OrderOption.QUASI_RANDOM) == batches(local, order=OrderOption.QUASI_RANDOM)
    reader, local_reader = pickle.loads(pickle.dumps(Reader(remote))), Reader(local)
    assert reader._dataset.identity == local_reader._dataset.identity
    assert reader.class_names == local_reader.class_names
    assert np.array_equal(reader[-1]["image"], local_reader[-1]["image"])
    assert np.array_equal(reader.metadata, local_reader.metadata)
    assert np.array_equal(reader.alloc_table, local_reader.alloc_table)
    if form.startswith("web"):
        assert all(request.path.endswith("?signature=1") for request in s3.requests)


def test_a_file_that_ffcv_wrote(bucket, tmp_path):
    local = tmp_path / "ffcv.beton"
    local.write_bytes(lzma.decompress((ROOT / "tests/golden/ffcv.beton.xz").read_bytes()))
    url = bucket.upload(local, "ffcv.beton")
    options = {"order": OrderOption.RANDOM, "drop_last": False, "cache_dir": tmp_path / "cache"}
    images = [name for name, field in Reader(local).handlers.items() if isinstance(field, RGBImageField)]
    options["pipelines"] = {name: [CenterCropRGBImageDecoder(8, 1)] for name in images}
    cold, cached, expected = (as_lists(Loader(name, 2, seed=1, **options)) for name in (url, url, local))
    assert cold == cached == expected
    assert Reader(url)._dataset.identity == Reader(local)._dataset.identity


@pytest.mark.parametrize("order", [OrderOption.SEQUENTIAL, OrderOption.QUASI_RANDOM])
def test_a_resume_is_exact_and_fetches_nothing_that_came_before(s3, url, shards, order):
    local = make_loader(shards, order=order)
    epoch = iter(local)
    before = [int(caption) for _ in range(9) for caption in next(epoch)[2]]
    state = json.loads(json.dumps(local.state_dict()))
    remote = make_loader(url, order=order)
    remote.load_state_dict(state)
    assert as_lists(remote) == as_lists(epoch)

    dataset = Reader(shards)._dataset
    _, sizes = dataset.spans(dataset.columns, np.setdiff1d(np.arange(240), before))
    assert sum(stop - start for _, start, stop in data_requests(s3, shards)) == sizes.sum()
    if order is OrderOption.SEQUENTIAL:
        assert not any("shard-00000" in request.path or "shard-00001" in request.path for request in s3.requests)


def test_ranks_together_fetch_the_dataset_about_once(s3, url, shards):
    seen = []
    for rank in range(4):
        loaded = batches(url, 10, order=OrderOption.QUASI_RANDOM, rank=rank, world_size=4)
        seen += [int(caption) for batch in loaded for caption in batch[2]]
    assert sorted(seen) == list(range(240))
    assert s3.bytes_sent < 1.1 * bytes_in(shards)


def test_neighbours_are_fetched_together(s3, url, shards):
    batches(url, 4, order=OrderOption.RANDOM)
    # The first batch's samples come alone, and cut the shards into a few runs.
    assert len(data_requests(s3, shards)) <= 4 + (4 + 4)


def test_requests_are_made_at_once(s3, url, shards):
    loader = make_loader(url, order=OrderOption.QUASI_RANDOM)
    loader.reader.shapes()
    s3.forget()
    s3.fault = lambda request: "stall" if len(s3.requests) < 8 else s3.is_released.set()
    assert len(list(loader)) == 15


def test_the_first_batch_waits_only_for_its_own_samples(s3, url, shards):
    _, sizes = Reader(shards)._dataset.spans(FIELDS, np.arange(4))
    s3.fault = lambda request: "stall" if request.range and np.diff(request.range) > sizes.sum() else None
    assert next(iter(make_loader(url, 4)))[2] == ["0", "1", "2", "3"]


def test_opening_reads_no_shard(s3, url):
    loader = make_loader(url, order=OrderOption.QUASI_RANDOM)
    assert (len(loader), loader.state_dict()["epoch"], loader.reader.class_names[0]) == (15, 0, "cat")
    assert len(s3.requests) <= 4  # Two listings, the index, and the number of the latest version
    assert not any(".beton" in request.path for request in s3.requests)


def test_labels_alone_need_no_sample(s3, url, shards):
    assert Reader(url).column("label").tolist() == [n % 3 for n in range(240)]
    assert len(batches(url, pipelines={"image": None, "caption": None})) == 15
    assert data_requests(s3, shards) == []


def test_repeats_verify_filter_and_the_dataset_view(url, shards):
    options = {"indices": [5, 5, 200, 7, 5] * 30, "verify": True, "cache_bytes": 1 << 20}
    remote, local = make_loader(url, **options), make_loader(shards, **options)
    assert as_lists(remote) == as_lists(local)
    assert remote.dataset[2][1:] == local.dataset[2][1:]
    assert set(remote.filter("label", lambda label: label == 1).indices) == {7}


def test_slow_path_images_masks_and_columns_need_no_further_request(s3, bucket, tmp_path):
    data = [(encode(picture(40, 50, n), mode="CMYK"), picture(40, 50, n)[..., 0]) for n in range(12)]
    fields = {"image": RGBImageField("jpg"), "mask": MaskField()}
    local = write_shards(tmp_path / "local", data, 2, fields, None)
    add_column(local, "copy", MaskField(), [mask for _, mask in data], num_workers=1, progress=False)
    url = bucket.upload(local, "masks")
    options = {"pipelines": {"copy": [MaskDecoder(follows=False)]}, "cache_dir": tmp_path / "cache"}
    loader = make_loader(url, 4, **options)
    first = list(loader)
    s3.forget()
    for loaded in (first, list(loader)):
        assert np.array_equal(np.concatenate([batch[2] for batch in loaded]), [mask for _, mask in data])
    assert s3.requests == []


def test_a_reader_works_in_forked_workers_and_then_in_their_parent(url):
    reader = Reader(url)
    assert reader[0]["caption"] == "0"
    context = "fork" if "fork" in torch.multiprocessing.get_all_start_methods() else None
    subset = torch.utils.data.Subset(reader, range(0, 240, 30))
    loader = torch.utils.data.DataLoader(subset, None, num_workers=2, multiprocessing_context=context, timeout=60)
    assert [sample["caption"] for sample in loader] == [str(n) for n in range(0, 240, 30)]
    assert reader[100]["caption"] == "100"


def test_threads_end_with_the_iterator(url):
    epoch = iter(make_loader(url))
    next(epoch)
    epoch.close()
    for thread in threading.enumerate():
        if thread.name.startswith("betonlite"):
            thread.join(10)
            assert not thread.is_alive()


def test_the_gpu_s_cache_spares_the_requests(emulated, s3, url, shards):
    def epochs(name):
        pipelines = {"image": [CenterCropRGBImageDecoder(16, 1, device="cuda")], "caption": None}
        loader = Loader(name, 8, indices=range(16), pipelines=pipelines, gpu_cache_bytes=1 << 20)
        first = [images.cpu().tolist() for images, _ in loader]
        s3.forget()
        return first, [images.cpu().tolist() for images, _ in loader]

    assert epochs(shards) == epochs(url)
    assert s3.requests == []


def test_the_commands_that_read(url, shards, capsys, tmp_path):
    def printed(*arguments):
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr().out.splitlines()

    assert printed("info", url)[1:] == printed("info", shards)[1:]
    assert printed("verify", url) == [f"{url}: 240 samples, none damaged."]
    printed("preview", url, "-o", tmp_path / "remote.png")
    printed("preview", shards, "-o", tmp_path / "local.png")
    assert Image.open(tmp_path / "remote.png") == Image.open(tmp_path / "local.png")
    printed("export", url, tmp_path / "out")
    assert {file.read_bytes() for file in (tmp_path / "out").rglob("*.jpg")} == {jpeg for jpeg, _, _ in samples(240)}


def test_the_writer_uploads_the_bytes_that_it_writes_locally(bucket, shards, tmp_path):
    write_shards(f"{bucket.url}/set", samples(240), 4, num_workers=2)
    for file in shards.glob("*.beton"):
        assert bucket.request("GET", f"set/{file.name}") == file.read_bytes()
    assert Reader(f"{bucket.url}/set").version == 1

    noise = [(np.random.default_rng(n).integers(0, 256, (1200, 1200, 3), np.uint8), n) for n in range(3)]
    fields = {"image": RGBImageField("raw"), "label": IntField()}
    write(f"{bucket.url}/in parts.beton", fields, noise)
    assert bucket.request("GET", "in parts.beton") == write(tmp_path / "a.beton", fields, noise).read_bytes()
    assert [key for key in bucket.names() if not key.startswith("set/")] == ["in parts.beton"]


def test_a_rerun_uploads_only_the_missing_shards(s3, bucket, url):
    bucket.request("DELETE", "sets/my pets/shard-00002-of-00004.beton")
    write_shards(url, samples(240), 4)
    uploads = [request.path for request in s3.requests if request.method == "PUT" and request.path.endswith(".beton")]
    assert [path.rpartition("/")[2] for path in uploads] == ["shard-00002-of-00004.beton"]
    assert len(Reader(url)) == 240


def test_a_set_that_is_written_anew_with_the_same_sizes(bucket):
    url = f"{bucket.url}/scores"
    write_shards(url, [1.0, 2.0], 2, {"score": FloatField()}, None)
    for key in bucket.names():
        if key.endswith(".beton"):
            bucket.request("DELETE", key)
    write_shards(url, [3.0, 4.0], 2, {"score": FloatField()}, None)
    assert Reader(url).column("score").tolist() == [3, 4]


def test_convert_split_and_subset_between_buckets(bucket, tmp_path, capsys):
    for jpeg, label, name in samples(12):
        (folder := tmp_path / "photos" / f"class {label}").mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.jpg").write_bytes(jpeg)
    one, many, train, val = (f"{bucket.url}/{name}" for name in ("one.beton", "many", "train.beton", "val.beton"))
    for command in (
        ["convert", tmp_path / "photos", one],
        ["convert", one, many, "--shards", "3"],
        ["split", many, f"{train}=0.75", f"{val}=0.25"],
    ):
        assert main([*map(str, command), "--num-workers", "2"]) == 0, capsys.readouterr().err
    parts = [Reader(train), Reader(val)]
    assert parts[1].column("label").tolist() == [0, 1, 2]
    assert {part.encoded(n) for part in parts for n in range(len(part))} == {jpeg for jpeg, _, _ in samples(12)}
    assert (
        main(["subset", many, val, "--samples", "1"])
        == main(["subset", many, f"{many}/a.beton", "--samples", "1"])
        == 1
    )
    with pytest.raises(OSError, match="a web server can only be read"):
        DatasetWriter("https://127.0.0.1/a.beton", FIELDS)
