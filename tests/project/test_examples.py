import contextlib
import io
import re
import runpy
import sys
from unittest import mock

import numpy as np
import pytest
from helpers import ROOT, picture, write

from betonlite.fields import IntField, RGBImageField


def run(name, *arguments):
    """Run an example as __main__. A process of its own would spend longer on its imports than on the example."""
    printed = io.StringIO()
    with mock.patch.object(sys, "argv", [name, *map(str, arguments)]), contextlib.redirect_stdout(printed):
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return printed.getvalue()


def figures(name, output):
    return [float(figure) for figure in re.findall(rf"{name} ([\d.]+)", output)]


def tinted(path, mode, side):
    """Three classes, told apart by colour."""
    samples = [(picture(side, side, n) // 2 + np.eye(3, dtype=np.uint8)[n % 3] * 90, n % 3) for n in range(96)]
    return write(path, {"image": RGBImageField(mode), "label": IntField()}, samples)


def test_cifar_learns(path):
    output = run("cifar.py", tinted(path, "raw", 32), path, "--epochs", 4, "--batch-size", 16)
    assert figures("accuracy", output)[-1] > 0.9


def test_imagenet_grows_its_images(path):
    options = "--model", "resnet18", "--epochs", 4, "--batch-size", 16, "--sides", 32, 64
    output = run("imagenet.py", tinted(path, "jpg", 80), path, *options)
    assert figures("side", output) == [32, 32, 64, 64]
    assert len(figures("loss", output)) == 4  # and none is nan


def test_custom_stage(mixed_file):
    output = run("custom_stage.py", mixed_file)
    assert output.startswith("(16, 1, 64, 64)")
    assert figures("level", output) == [pytest.approx(128, abs=4)]


def test_two_views_learn_to_find_each_other(path):
    samples = [(picture(8, 8, n).repeat(6, 0).repeat(6, 1) // 2 + n * 40 % 128, 0) for n in range(32)]
    write(path, {"image": RGBImageField("jpg"), "label": IntField()}, samples)
    losses = figures("loss", run("self_supervised.py", path, "--epochs", 8, "--batch-size", 16, "--side", 32))
    assert min(losses[4:]) < 0.9 * np.log(31)  # which is chance


def test_segmentation_learns(tmp_path):
    assert figures("accuracy", run("segmentation.py", tmp_path))[-1] > 0.98
    assert (tmp_path / "preview.png").exists()
