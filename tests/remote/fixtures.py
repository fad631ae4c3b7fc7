"""A real S3 server on loopback, moto's, behind the tests' own proxy."""

import http.client
import os
import re
import subprocess
import sys
import time
import urllib.parse
import uuid

import numpy as np
import pytest
from helpers import encode, picture

from betonlite import DatasetWriter
from betonlite.fields import IntField, RGBImageField, TextField
from remote.proxy import Proxy

KEY_ID, SECRET, TOKEN = "DUMMYKEYID", "dummy-secret-key", "dummy-session-token"
FIELDS = {"image": RGBImageField("jpg"), "label": IntField(), "caption": TextField()}
CLASSES = ["cat", "dog", "fox"]


def samples(count, first=0):
    """Each has its own number as its caption."""
    numbers = range(first, first + count)
    return [(encode(picture(96 + n % 7, 128 - n % 5, n), quality=90), n % 3, str(n)) for n in numbers]


def write_shards(name, data, count, fields=FIELDS, class_names=CLASSES, **options):
    options = {"num_workers": 1, "progress": False, "class_names": class_names, **options}
    DatasetWriter(name, fields, **options).write_shards(data, count)
    return name


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    pytest.importorskip("obstore", reason="needs obstore")
    pytest.importorskip("moto", reason="needs moto, an S3 server")
    log = tmp_path_factory.mktemp("moto") / "log"
    with open(log, "wb") as output:
        server = subprocess.Popen([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", "0"], stderr=output)
    try:
        while not (found := re.search(r"Running on http://127\.0\.0\.1:(\d+)", log.read_text())):
            assert server.poll() is None, log.read_text()
            time.sleep(0.1)
        yield int(found[1])
    finally:
        server.terminate()
        server.wait()


@pytest.fixture
def s3(s3_port, monkeypatch):
    """The proxy, to which the environment points every client."""
    proxy = Proxy(s3_port)
    for name in list(os.environ):
        if name.upper().startswith(("AWS_", "GOOGLE_", "AZURE_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    variables = {
        "AWS_ENDPOINT_URL": proxy.url,
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_SESSION_TOKEN": TOKEN,
        "AWS_METADATA_ENDPOINT": proxy.url,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    yield proxy
    proxy.stop()


class Bucket:
    """A new bucket. Its methods go straight to the server, and use nothing of betonlite's."""

    def __init__(self, port):
        self.name = uuid.uuid4().hex
        self.url = f"s3://{self.name}"
        self._port = port
        self.request("PUT", "")

    def request(self, method, key, body=b""):
        connection = http.client.HTTPConnection("127.0.0.1", self._port)
        key = key if key.startswith("?") else urllib.parse.quote(key)
        connection.request(
            method, f"/{self.name}/{key}", body, {"x-amz-acl": "public-read", "Authorization": "AWS a:b"}
        )
        reply = connection.getresponse()
        assert reply.status < 300, reply.read()
        return reply.read()

    def upload(self, path, key):
        """Copy a file or a folder, and return its URL."""
        for file in [path] if path.is_file() else filter(os.path.isfile, path.rglob("*")):
            self.request("PUT", "/".join([key, *file.relative_to(path).parts]), file.read_bytes())
        return f"{self.url}/{key}"

    def names(self):
        return re.findall(r"<Key>(.*?)</Key>", self.request("GET", "?list-type=2").decode())


@pytest.fixture
def bucket(s3, s3_port):
    return Bucket(s3_port)


@pytest.fixture(scope="session")
def shards(tmp_path_factory):
    """A local folder of 240 samples in 4 shards, which no test may change."""
    return write_shards(tmp_path_factory.mktemp("shards") / "shards", samples(240), 4)


def batches(name, batch_size=16, **options):
    return as_lists(make_loader(name, batch_size, **options))


def make_loader(name, batch_size=16, **options):
    from betonlite import Loader
    from betonlite.decoders import RandomResizedCropRGBImageDecoder

    pipelines = {"image": [RandomResizedCropRGBImageDecoder(16)], **options.pop("pipelines", {})}
    return Loader(name, batch_size, **{"num_workers": 2, "seed": 1, "pipelines": pipelines, **options})


def as_lists(batches):
    return [
        [list(part) if isinstance(part, list) else np.asarray(part).tolist() for part in batch] for batch in batches
    ]


def bytes_in(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
