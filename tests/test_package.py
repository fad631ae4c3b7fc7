"""The wheel, and the manual's code run from it outside the checkout."""

import importlib
import inspect
import os
import re
import subprocess
import sys
import zipfile

import pytest
from helpers import ROOT, code_in

PUBLIC_MODULES = [
    "",
    ".compat",
    ".decoders",
    ".errors",
    ".external",
    ".fields",
    ".fields.decoders",
    ".loader",
    ".order",
    ".reader",
    ".stage",
    ".transforms",
    ".writer",
]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)  # by way of the sdist
    [built] = folder.glob("*.whl")
    return built


def test_the_wheel_is_pure_python(wheel):
    assert wheel.name.endswith("-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert [name for name in archive.namelist() if not re.search(r"\.(py|cu)$|\.dist-info/", name)] == [
            "betonlite/py.typed"
        ]
        assert sum(name.endswith(".cu") for name in archive.namelist()) == 2
        [metadata] = (archive.read(name).decode() for name in archive.namelist() if name.endswith("METADATA"))
    assert re.findall(r"^Requires-Dist: (\w+)[^;\n]*$", metadata, re.M) == ["numba", "numpy", "pillow", "torch", "tqdm"]


def test_the_manual_runs_from_the_wheel(wheel, tmp_path):
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    outside = {
        "cwd": tmp_path,
        "env": {**os.environ, "PYTHONPATH": str(site), "NUMBA_CACHE_DIR": str(tmp_path / "cache")},
    }
    run(sys.executable, ROOT / "scripts" / "generate_images.py", "photos", **outside)

    def run_page(page):
        return run(sys.executable, "-c", code_in(page) + "\nimport betonlite; print(betonlite.__file__)", **outside)

    cold, warm = run_page("README.md"), run_page("README.md")
    assert "torch.Size([128, 3, 224, 224]) torch.float16" in cold.stdout
    assert str(site) in cold.stdout
    assert "compiling the image decoder" in cold.stderr
    assert "compiling" not in warm.stderr
    for page in (
        "docs/writing.md",
        "docs/loading.md",
        "docs/transforms.md",
        "docs/targets.md",
        "docs/external.md",
        "docs/migrating.md",
        "docs/scaling.md",
    ):
        run_page(page)
    [command] = site.glob("*/betonlite*")
    assert "samples   256" in run(command, "info", "train.beton", **outside).stdout


def test_writing_and_reading_need_no_torch():
    run(
        sys.executable,
        "-c",
        "import sys, betonlite, betonlite.fields, betonlite._cli; sys.exit('torch' in sys.modules)",
    )


@pytest.mark.parametrize("name", PUBLIC_MODULES)
def test_every_public_name_and_argument_is_documented(name):
    module, reference = importlib.import_module("betonlite" + name), (ROOT / "docs" / "api.md").read_text("utf-8")
    assert module.__all__
    for public in module.__all__:
        assert re.search(rf"\b{public}\b", reference)
        value = getattr(module, public)
        initialiser = value if inspect.isfunction(value) else value.__init__
        if inspect.isfunction(initialiser) and public != "OrderOption":
            [documented] = re.findall(rf"[`.]{public}\(([^`]*)\)`", reference)
            names = re.findall(r"(?:^|, )\**([a-z_]\w*)", documented)
            assert names == [name for name in inspect.signature(initialiser).parameters if name != "self"]
