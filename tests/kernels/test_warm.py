"""`betonlite warm`, and what becomes of its cache in a container image."""

import errno
import importlib.util
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import llvmlite.binding
import numba
import pytest

from betonlite._cli import main, warm
from betonlite._kernels.base import disk_cache
from betonlite._kernels.base.jit import Kernel

# It finds the kernels in a way of its own, and prints how many there are and how many of anything Numba compiled.
LOAD_EVERY_KERNEL = """
import gc, importlib, pkgutil, numba.core.event, betonlite
from betonlite._kernels.base.jit import Kernel
with numba.core.event.install_recorder("numba:compile") as recorder:
    for module in pkgutil.walk_packages(betonlite.__path__, "betonlite."):
        if module.name != "betonlite.__main__":
            importlib.import_module(module.name)
    kernels = [value.load() for value in gc.get_objects() if issubclass(type(value), Kernel)]
print(len(kernels), len(recorder.buffer))
"""
SOURCE = """
from numba import types
from betonlite._kernels.base.jit import kernel

@kernel(types.int64)
def add(number):
    return number + {}
"""


def test_no_process_compiles_after_it(capsys):
    """This uses the suite's own cache, so it compiles only what another test would have."""
    assert main(["warm"]) == 0
    printed = capsys.readouterr().out
    result = subprocess.run([sys.executable, "-c", LOAD_EVERY_KERNEL], capture_output=True, text=True, check=True)
    kernels, compiles = map(int, result.stdout.split())
    assert compiles == 0
    assert f"Preparing {kernels} kernels" in printed
    assert len(list(Path(printed.split("The cache is in ")[1].strip()).glob("*.nbc"))) >= kernels


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Gives a function that installs a package of one kernel in a folder, and loads it as a new process would."""
    monkeypatch.setattr(Kernel, "declared", [])
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(disk_cache, "cache_folders", lambda: [disk_cache.chosen_folder(), tmp_path / "fallback"])

    def install(folder="site", step=1):
        source = tmp_path / folder / "one_kernel.py"
        source.parent.mkdir(exist_ok=True)
        source.write_text(SOURCE.format(step))
        module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("one_kernel", source))
        monkeypatch.setitem(sys.modules, "one_kernel", module)
        module.__spec__.loader.exec_module(module)
        monkeypatch.setattr(warm, "find_kernels", lambda: [module.add])
        return module.add

    return install


def compiles(kernel, step=1):
    assert kernel(1) == 1 + step
    return kernel.was_compiled


def make_read_only(monkeypatch, folder):
    """Permissions would not stop root."""
    real = tempfile.TemporaryFile

    def refusing(dir):
        if Path(dir).is_relative_to(folder):
            raise OSError(errno.EROFS, "Read-only file system")
        return real(dir=dir)

    monkeypatch.setattr(tempfile, "TemporaryFile", refusing)


def test_a_cache_may_be_moved_and_made_read_only(install, tmp_path, monkeypatch):
    assert compiles(install())
    shutil.copytree(tmp_path / "cache", tmp_path / "copy", copy_function=shutil.copyfile)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "copy"))
    make_read_only(monkeypatch, tmp_path / "copy")
    assert not compiles(install("elsewhere"))
    assert main(["warm"]) == 0
    # What it lacks goes to the next folder.
    assert compiles(install("edited", step=2), step=2)
    assert not compiles(install("edited", step=2), step=2)
    assert len(list((tmp_path / "fallback").glob("*.nbc"))) == 1


def test_another_cpu_compiles_for_itself_unless_the_model_is_named(install, monkeypatch):
    monkeypatch.setattr(numba.config, "CPU_NAME", None)
    builder = llvmlite.binding.get_host_cpu_name()
    assert compiles(install())
    monkeypatch.setattr(llvmlite.binding, "get_host_cpu_name", lambda: "another")
    assert compiles(install())
    monkeypatch.setattr(numba.config, "CPU_NAME", builder)
    assert not compiles(install())


def test_it_fails_if_the_named_folder_cannot_be_written(install, tmp_path, capsys):
    (tmp_path / "cache").touch()
    install()
    assert main(["warm"]) == 1
    assert f"cannot be written to {tmp_path / 'cache'}" in capsys.readouterr().err


def test_nothing_is_saved_after_an_upgrade_in_mid_run(install, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(disk_cache, "BUILD_ID", "of the sources that were imported")
        assert compiles(install())
    assert compiles(install())
    assert not compiles(install())
