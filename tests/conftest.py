import dataclasses
import gc
import os
import sys
from pathlib import Path

import filelock
import pytest
import torch
from emulation import emulating
from helpers import LOOPBACK, SHARED, picture, write

from betonlite._render import cpu
from betonlite._writing import filling
from betonlite.fields import IntField, RGBImageField

# Several tests run at once, and torch's threads would spin for each other's cores. The variable reaches scripts.
os.environ.setdefault("OMP_NUM_THREADS", "1")
torch.set_num_threads(1)
# These files take longest, so they start first, and no worker is left to finish one alone.
SLOWEST = ["test_manual", "test_kernels", "test_framework_examples", "test_safety", "test_examples", "test_writer"]
# The tests in these folders and files are about the writer and its processes.
WITH_WRITER_PROCESSES = {"writing", "compat", "test_damage", "test_format", "test_fields"}
# These files are about how sources are understood. Other files convert each kind of source on real workers.
WITHOUT_WRITER_PROCESSES = {
    "test_doubtful_trees",
    "test_manifest_readings",
    "test_report",
    "test_splits",
    "test_advice",
}


@pytest.hookimpl(wrapper=True)
def pytest_collection(session):
    """Let one worker import the frameworks before the others. In a new environment each would compile them all."""
    if hasattr(session.config, "workerinput"):  # A pytest that a test starts would inherit xdist's variables.
        shared = Path(session.config.option.basetemp).parent
        with filelock.FileLock(shared / "collecting.lock"):
            if not (shared / "collected").exists():
                (shared / "collected").touch()
                return (yield)
    return (yield)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: SLOWEST.index(item.path.stem) if item.path.stem in SLOWEST else len(SLOWEST))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Hide what earlier tests left alive from the garbage collector.

    Frameworks and compiled kernels leave millions of objects, so each collection would take a third of a second.
    """
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def builds_shared_by_workers(tmp_path_factory):
    own = tmp_path_factory.getbasetemp()
    os.environ["TEST_BUILDS"] = str(own.parent if "PYTEST_XDIST_WORKER" in os.environ else own)


@pytest.fixture(scope="module", autouse=True)
def writers_need_no_fork(request):
    """Forking a process of this size takes longer than most tests do, so a lone worker's job is done in place."""
    names = {request.path.parent.name, request.path.stem}
    encoded_chunks = filling.encoded_chunks

    def in_place(encoder, tasks, num_workers, start_method):
        if start_method is None and (num_workers == 1 or names & WITHOUT_WRITER_PROCESSES):
            encoder = dataclasses.replace(encoder, is_for_shard=True)
        return encoded_chunks(encoder, tasks, num_workers, start_method)

    with pytest.MonkeyPatch.context() as patch:
        if not names & WITH_WRITER_PROCESSES:
            patch.setattr(filling, "encoded_chunks", in_place)
        yield


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.beton"


@pytest.fixture(scope="session")
def mixed_file(tmp_path_factory):
    """50 images of many sizes, some raw and some JPEG, each labelled with its own number."""
    samples = [(picture(40 + 3 * number, 150 - number, number), number) for number in range(50)]
    fields = {"image": RGBImageField("proportion"), "label": IntField()}
    return write(tmp_path_factory.mktemp("mixed") / "mixed.beton", fields, samples)


@pytest.fixture(scope="session")
def jpegs(tmp_path_factory):
    """12 JPEGs that are 150 pixels tall, and from 100 to 111 wide."""
    samples = [picture(150, 100 + number, number) for number in range(12)]
    return write(tmp_path_factory.mktemp("jpegs") / "jpegs.beton", {"image": RGBImageField("jpg")}, samples)


@pytest.fixture
def kernels_only(monkeypatch):
    """Fails the test if an image goes through Pillow, which would match Pillow all too well."""

    def refuse(view, number, decoded):
        raise AssertionError(f"the kernels declined sample {view.recipe.ids[number]}")

    monkeypatch.setattr(cpu, "_through_pillow", refuse)


def shared_folder(name):
    if not (SHARED / name).is_dir():
        pytest.skip(f"needs the sample images in ../shared/{name}")
    return SHARED / name


@pytest.fixture
def photos():
    return shared_folder("photos")


@pytest.fixture
def odd_images():
    return shared_folder("odd-images")


@pytest.fixture
def recent_torchvision():
    if not hasattr(pytest.importorskip("torchvision.tv_tensors"), "KeyPoints"):
        pytest.skip("needs a torchvision that has keypoints, and that resizes masks as it is asked to")


@pytest.fixture
def emulated(monkeypatch):
    if sys.platform != "linux":
        pytest.skip("the GPU emulation needs Linux")
    with emulating(monkeypatch) as emulation:
        yield emulation


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    """Runs a test on the emulated GPUs, and again on a real one. Gives the emulation, or None."""
    if request.param == "emulated":
        return request.getfixturevalue("emulated")
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    return None


@pytest.fixture
def loopback(monkeypatch):
    """Keeps the process groups that a test starts on this machine's own interface."""
    if sys.platform != "linux":
        pytest.skip("knows the loopback interface's name on Linux only")
    for name, value in LOOPBACK.items():
        monkeypatch.setenv(name, value)
