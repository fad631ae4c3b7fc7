"""scripts/check_gpu.py, as far as it goes without a GPU."""

import os
import subprocess
import sys

import pytest
from helpers import ROOT, encode, picture


def test_it_fails_without_a_gpu(tmp_path):
    command = [sys.executable, ROOT / "scripts" / "check_gpu.py"]
    result = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 1
    assert "Cannot use cuda" in result.stdout


@pytest.mark.parametrize("library", ["betonlite", "betonlite, no ROI", "betonlite, CPU", "torchvision"])
def test_its_contestants_finish_a_pass(emulated, monkeypatch, tmp_path, library):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from benchmarking import data, on_gpu

    for name, value in {"SAMPLES": 6, "PASS_IMAGES": 8, "BATCH": 4, "SIDE": 16}.items():
        for module in (data, on_gpu):
            monkeypatch.setattr(module, name, value)
    (tmp_path / "photo.jpg").write_bytes(encode(picture(90, 120)))
    setting = data.Setting([tmp_path / "photo.jpg"], tmp_path, 1)
    if library == "torchvision":  # its own CUDA code is not emulated
        assert on_gpu.torchvision_pass(setting.jpeg_files("jpeg"), "cpu")() == 8
    else:
        assert on_gpu.build(library, "train", setting)() == 8
        uses_regions = [has_regions for count, has_regions, _ in emulated.nvjpeg.noted("decode") if count == 4]
        assert uses_regions == {"betonlite": [1, 1], "betonlite, no ROI": [0, 0], "betonlite, CPU": []}[library]
