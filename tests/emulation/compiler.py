import atexit
import functools
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
_folder = Path(tempfile.mkdtemp(prefix="betonlite-emulation"))
atexit.register(shutil.rmtree, _folder, ignore_errors=True)


@functools.cache
def build(source, *options):
    """Compile C++ text, and return the path of the result."""
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("needs g++ on Linux")
    out = Path(tempfile.mkdtemp(dir=_folder)) / "built"
    # Within one run of the tests, each text is compiled once. Every caller gets a copy, with globals of its own.
    key = hashlib.sha256(repr((source, options)).replace(str(_folder), "").encode()).hexdigest()
    shared = Path(os.environ.get("TEST_BUILDS", _folder), key)
    if shared.exists():
        return str(shutil.copy(shared, out))
    command = ["g++", "-std=c++17", "-O2", "-ffp-contract=off", f"-I{HERE}", *options, "-xc++", "-", "-o", out]
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    os.replace(shutil.copy(out, f"{shared}.{os.getpid()}"), shared)
    return str(out)


def nvjpeg_includes():
    """Options that find the wheel's nvjpeg.h, which needs just two types from CUDA's headers."""
    folder = pytest.importorskip("cuda.pathfinder").find_nvidia_header_directory("nvjpeg")
    if folder is None:
        pytest.skip("needs the nvidia-nvjpeg wheel")
    (_folder / "nvjpeg.h").write_bytes((Path(folder) / "nvjpeg.h").read_bytes())
    return f"-I{_folder}", f"-I{HERE / 'stubs'}"
