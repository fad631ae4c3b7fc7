"""examples/timm_recipe.py, in this process."""

import re
import runpy
import sys

import numpy as np
import torch
from helpers import ROOT, picture, write

from betonlite.fields import IntField, RGBImageField


def test_a_timm_model_learns_from_the_recipe(path, monkeypatch, capsys):
    # The classes are stripes down and stripes across, which no change of colour can hide.
    stripes = (np.arange(48) // 4 % 2 * 120).astype(np.uint8)
    samples = [(picture(48, 48, n) // 2 + stripes.reshape((-1, 1, 1) if n % 2 else (-1, 1)), n % 2) for n in range(96)]
    write(path, {"image": RGBImageField("jpg"), "label": IntField()}, samples)
    options = "--model test_resnet --epochs 6 --batch-size 16 --side 32 --learning-rate 0.005 --device cpu"
    monkeypatch.setattr(sys, "argv", ["timm_recipe.py", str(path), *options.split()])
    with torch.random.fork_rng([]):
        runpy.run_path(str(ROOT / "examples" / "timm_recipe.py"), run_name="__main__")
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", capsys.readouterr().out)]
    assert len(losses) == 6
    assert np.mean(losses[-2:]) < 0.9 * np.log(2)  # Guessing would give log(2).
