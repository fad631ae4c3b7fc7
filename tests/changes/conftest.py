import shutil

import pytest
from remote.fixtures import bucket, s3, s3_port, samples, write_shards  # noqa: F401


@pytest.fixture(scope="session")
def twelve(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("twelve") / "twelve", samples(12), 3)


@pytest.fixture
def folder(twelve, tmp_path):
    """A local dataset of 12 samples in 3 shards."""
    return shutil.copytree(twelve, tmp_path / "my pets")


@pytest.fixture(params=["folder", "bucket"])
def dataset(request, folder):
    """The same, on a disk and in a bucket."""
    return folder if request.param == "folder" else request.getfixturevalue("bucket").upload(folder, "my pets")
