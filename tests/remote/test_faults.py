"""What a network and a server do wrong is tried again, or gets an error that names the cause and holds no secret."""

import itertools
import json
import signal
import subprocess
import sys
import time
import traceback
from collections import Counter
from datetime import timedelta

import numpy as np
import pytest
from helpers import ROOT, write

from betonlite import FormatError, OrderOption, Reader, SampleError, StorageError, append
from betonlite._cli import main
from betonlite.fields import IntField, NDArrayField
from remote.fixtures import FIELDS, KEY_ID, SECRET, TOKEN, batches, make_loader, samples, write_shards

QUICK = {"retry_config": {"max_retries": 1}, "client_options": {"read_timeout": "300ms"}}
BRIEF = timedelta(milliseconds=5)
FIRST = "shard-00000-of-00004.beton"


@pytest.fixture
def url(bucket, shards):
    return bucket.upload(shards, "pets")


def at_first_try(fault):
    tries = Counter()

    def choose(request):
        tries[request.path, request.range] += 1
        needs_range = fault == "smaller range"
        is_listing = "list-type" in request.path and fault in ("flip", "short body")
        is_first = tries[request.path, request.range] == 1
        return fault if is_first and not is_listing and (request.range or not needs_range) else None

    return choose


@pytest.mark.parametrize("name", ["", f"/{FIRST}"])
@pytest.mark.parametrize("fault", [503, 500, 429, "drop", "cut", "short body", "smaller range", "flip", "stall"])
def test_every_request_may_fail_once(s3, url, shards, fault, name):
    s3.fault = at_first_try(fault)
    options = {"client_options": {"read_timeout": "300ms"}} if fault == "stall" else {}
    if fault == "cut":  # Each cut reply is continued after a pause that doubles.
        options["retry_config"] = {"backoff": {"init_backoff": BRIEF, "max_backoff": 2 * BRIEF, "base": 2}}
    assert batches(url + name, 30, storage_options=options) == batches(f"{shards}{name}", 30)


def whole_error(caught):
    """Return all that a traceback could show, and what is chained to the error without being shown."""
    text = "".join(traceback.format_exception(caught.value))
    error = caught.value
    while error := error.__cause__ or error.__context__:
        text += repr(error)
    return text


@pytest.mark.parametrize("when", ["opening", "loading"])
@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        (403, PermissionError, r"refused access \(HTTP 403 AccessDenied\).*AWS_ACCESS_KEY_ID"),
        (404, FileNotFoundError, "not found"),
        (503, ConnectionError, r"still failed \(HTTP 503 SlowDown\)"),
        (301, StorageError, "another region"),
        ("drop", ConnectionError, "cannot be reached: connections failed"),
        ("stall", ConnectionError, "cannot be reached: requests timed out"),
        ("ignore range", StorageError, "ignores range requests"),
    ],
)
def test_a_lasting_fault_is_named(s3, url, when, fault, kind, message):
    loader = make_loader(url, storage_options=QUICK)
    loader.reader.shapes()
    s3.fault = lambda request: fault if request.range or fault != "ignore range" else None
    with pytest.raises(kind, match=f"{FIRST}: .*{message}") as caught:
        next(iter(loader)) if when == "loading" else Reader(f"{url}/{FIRST}", storage_options=QUICK)
    assert isinstance(caught.value, StorageError)
    assert not any(secret in whole_error(caught) for secret in (KEY_ID, SECRET, TOKEN))


def test_a_refused_folder_is_not_called_missing(s3, url):
    s3.fault = lambda request: 403
    with pytest.raises(PermissionError, match="refused access"):
        Reader(url)


def test_credentials_that_may_not_list(s3, url, shards):
    keys = {"index/latest", "index/00000001.json", *(file.name for file in shards.glob("*.beton"))}
    s3.fault = lambda request: None if request.path.partition("/pets/")[2] in keys else 403
    assert batches(url) == batches(shards)


def test_what_is_missing_is_named(s3, bucket, url):
    for name, message in [
        (f"{bucket.url}/typo", "no .beton files under it"),
        (f"{bucket.url}/typo.beton", "no such object"),
        ("s3://no-such-bucket/a", "no such bucket"),
        (f"{s3.url}/{bucket.name}/typo", "neither a file nor a dataset's index"),
    ]:
        with pytest.raises(FileNotFoundError, match=message):
            Reader(name)
    bucket.request("PUT", "empty.beton")
    with pytest.raises(FormatError, match="the file is empty"):
        Reader(f"{bucket.url}/empty.beton")
    bucket.request("DELETE", f"pets/{FIRST}")
    with pytest.raises(FormatError, match="lacks 1 of 4 shards, number 0 first"):
        Reader(url)


@pytest.mark.parametrize("length", [4, 5])
@pytest.mark.parametrize("when", ["before its tables", "after its tables"])
def test_an_object_that_was_replaced(bucket, tmp_path, when, length):
    fields = {"values": NDArrayField(np.dtype("u1"), (100,)), "label": IntField()}
    old, new = ([(np.full(100, value, np.uint8), 0)] * count for value, count in ((1, 4), (2, length)))
    write(tmp_path / "a.beton", fields, old)
    assert main(["index", str(tmp_path)]) == 0
    reader = Reader(bucket.upload(tmp_path, "set"))
    if when == "after its tables":
        reader.column("label")
    bucket.upload(write(tmp_path / "a.beton", fields, new), "set/a.beton")
    with pytest.raises(FormatError, match=r"a\.beton: the file was replaced"):
        reader[0]


def test_a_damaged_sample_fails_its_own_batch_and_is_not_cached(bucket, url, shards, tmp_path, capsys):
    data = bytearray((shards / FIRST).read_bytes())
    data[data.index(samples(1, 40)[0][0]) + 900] ^= 1
    bucket.request("PUT", f"pets/{FIRST}", bytes(data))
    for _ in range(2):
        epoch = iter(make_loader(url, cache_dir=tmp_path))
        assert len(list(itertools.islice(epoch, 2))) == 2
        with pytest.raises(SampleError, match=f"{FIRST}: sample 40: the stored bytes fail their checksum"):
            next(epoch)
    with pytest.raises(SampleError, match="sample 40"):
        Reader(url).encoded(40)
    assert main(["verify", url]) == 1
    assert "1 of 240 samples are damaged" in capsys.readouterr().err


def test_no_secret_reaches_a_name_a_state_the_cache_or_a_command_s_output(s3, bucket, url, tmp_path, capsys):
    web = s3.url.replace("//", f"//user:{SECRET}@") + f"/{bucket.name}/pets?X-Signature={TOKEN}"
    shown = []
    for name, options in [(web, None), (url, {"secret": SECRET, "key": KEY_ID, "token": TOKEN})]:
        loader = make_loader(name, cache_dir=tmp_path, storage_options=options, order=OrderOption.RANDOM)
        list(loader)
        loader.explain()
        shown += [loader.fname, repr(loader.reader), json.dumps(loader.state_dict())]
    assert s3.requests[0].headers["authorization"].startswith("Basic ")
    for command in (["info", web], ["versions", web], ["convert", web, "--dry-run"], ["prune", web]):
        main(command)
    s3.fault = lambda request: 403
    assert main(["verify", web]) == 1
    with pytest.raises(StorageError, match="'sekret' is not valid") as caught:
        Reader(url, storage_options={"sekret": SECRET})
    shown += [*capsys.readouterr(), whole_error(caught)]
    shown += [f"{file} {file.read_bytes()}" for file in tmp_path.rglob("*") if file.is_file()]
    assert not [secret for secret in (KEY_ID, SECRET, TOKEN) if secret in "".join(shown)]


def test_options_win_over_variables_and_a_profile_is_read(s3, url, monkeypatch, tmp_path):
    def key_used(**options):
        s3.forget()
        assert len(Reader(url, storage_options=options)) == 240
        return s3.requests[0].headers.get("authorization", "")

    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:1")
    assert "OTHERKEY" in key_used(key="OTHERKEY", secret="x", client_kwargs={"endpoint_url": s3.url})
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", s3.url)
    assert key_used(anon=True) == ""
    (tmp_path / "credentials").write_text("[work]\naws_access_key_id=PROFILEKEY\naws_secret_access_key=x\n")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert "PROFILEKEY" in key_used()


def test_a_refused_output_shows_before_anything_is_encoded(s3, bucket):
    s3.fault = lambda request: 403
    with pytest.raises(PermissionError, match="refused access"):
        write(f"{bucket.url}/a.beton", FIELDS, [("no such image.jpg", 0, "")])


def test_a_commit_whose_reply_is_lost_is_made_once(s3, url):
    lost = []
    s3.fault = lambda request: (
        lost.append(1) or "lose reply" if request.method == "PUT" and ".json" in request.path and not lost else None
    )
    assert append(url, samples(1), num_workers=1, progress=False).number == 2
    assert (lost, len(Reader(url))) == ([1], 241)


def test_a_server_that_ignores_conditions_is_not_trusted_with_changes(s3, bucket, url):
    s3.fault = lambda request: "ignore conditions"
    with pytest.raises(StorageError, match="ignores conditional puts"):
        append(url, samples(1), num_workers=1, progress=False)
    with pytest.warns(UserWarning, match="complete, but have no index"):
        write_shards(f"{bucket.url}/new", samples(4), 2)
    assert (len(Reader(url)), len(Reader(f"{bucket.url}/new"))) == (240, 4)


STALLED = {
    "opening": "Reader(url)",
    "reading": "Reader(url)[0]",
    "loading": "from remote.fixtures import batches; batches(url, cache_dir=sys.argv[2])",
}


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
@pytest.mark.parametrize("step", STALLED)
def test_ctrl_c_ends_a_stalled_process(s3, url, tmp_path, step):
    def is_stalled(request):
        return step == "opening" or (request.range and request.range[0] in range(1, 9000))

    s3.fault = lambda request: "stall" if is_stalled(request) else None
    code = f"""
import signal, sys
from betonlite import Reader
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.path.append("tests")
url = sys.argv[1]
{STALLED[step]}
"""
    with subprocess.Popen([sys.executable, "-c", code, url, tmp_path], cwd=ROOT, stderr=subprocess.PIPE) as process:
        try:
            while not any(map(is_stalled, s3.requests)):
                assert process.poll() is None
                time.sleep(0.02)
            process.send_signal(signal.SIGINT)
            _, printed = process.communicate(timeout=9)  # No request has timed out by then.
        finally:
            process.kill()
    assert printed.decode().splitlines()[-1] == "KeyboardInterrupt"


def test_an_epoch_can_be_resumed_after_an_outage(s3, url, shards):
    loader = make_loader(url, storage_options=QUICK)
    s3.fault = lambda request: 503 if "shard-00003" in request.path and request.range[0] in range(1, 9000) else None
    loaded = []
    with pytest.raises(ConnectionError):
        loaded.extend(loader)
    s3.fault = lambda request: None
    loader.load_state_dict(loader.state_dict())
    assert [int(caption) for batch in [*loaded, *loader] for caption in batch[2]] == list(range(240))
