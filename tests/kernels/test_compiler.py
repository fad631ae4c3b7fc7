"""The parts of Numba that we replace, and compiling in a second process."""

import importlib
import itertools
import subprocess
import sys

import numba
import numpy as np
import pytest
from numba import types

from betonlite._kernels.base import second_process
from betonlite._kernels.base.jit import Kernel, kernel

SUBROUTINE = """
from numba import types
from betonlite._kernels.base.jit import inlined, kernel, subroutine

@subroutine(types.int64, types.int64)
def double(number):
    return 2 * number

@inlined
def double_twice(number):
    return double(double(number))

@kernel(types.int64)
def quadruple(number):
    return double_twice(number)
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(Kernel, "declared", [])
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))


def ranges_and_choices(start, stop, step, out):
    count = 0
    for value in range(start, stop, step):
        out[count] = value
        count += 1
    for value in range(start, stop):
        out[count] = value
        count += 1
    for value in range(np.uint8(step & 3)):
        out[count] = value - 1
        count += 1
    return count, min(start, stop), max(start, stop, step), min(start, 0.5), max(np.uint8(200), np.int8(step))


def test_range_min_and_max_mean_what_they_do_in_python():
    compiled = kernel(types.int64, types.int64, types.int64, types.int64[::1])(ranges_and_choices)
    for arguments in itertools.product((-7, 0, 4), (-9, 0, 4, 11), (-3, -1, 1, 2, 20)):
        got, wanted = np.zeros((2, 64), np.int64)
        assert compiled(*arguments, got) == ranges_and_choices(*arguments, wanted)
        assert np.array_equal(got, wanted)


@pytest.fixture
def module(tmp_path, monkeypatch):
    (tmp_path / "with_subroutine.py").write_text(SUBROUTINE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(second_process, "usable_cores", lambda: 2)
    yield importlib.import_module("with_subroutine")
    del sys.modules["with_subroutine"]


def test_a_subroutine_comes_from_the_second_process(module, monkeypatch):
    class Finished(subprocess.Popen):
        """This kernel is so small that the first process would otherwise win the race."""

        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.wait()

    monkeypatch.setattr(subprocess, "Popen", Finished)
    assert module.quadruple(5) == 20
    assert module.quadruple.was_compiled
    assert not module.double.was_compiled


@pytest.mark.parametrize("executable", ["no-such-python", "a-program-that-embeds-it", ""])
def test_without_a_second_process_the_first_compiles_it_all(module, monkeypatch, tmp_path, executable):
    monkeypatch.setattr(sys, "executable", executable and str(tmp_path / executable))
    assert module.quadruple(5) == 20
    assert module.double.was_compiled
