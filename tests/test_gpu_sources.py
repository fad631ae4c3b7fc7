"""The CUDA source and the nvJPEG binding, against NVIDIA's own compiler, header and library."""

import ctypes
import subprocess

import numpy as np
import pytest
import torch
from emulation import compiler
from helpers import ROOT

from betonlite.cuda import _launch, _nvjpeg, _nvjpeg_api, _waves

SOURCES = sorted((ROOT / "betonlite" / "cuda").glob("*.cu"))
KERNELS = {"distortion.cu": ["distort"], "render.cu": ["render", "set_marks", "find_marks"]}


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.name)
def test_nvrtc_compiles(source, architecture):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(source.read_bytes(), source.name.encode(), 0, [], [])
    options = [option.encode() for option in (*_launch.OPTIONS, "-ftz=true", f"-arch={architecture}")]  # as CuPy does
    [status] = nvrtc.nvrtcCompileProgram(program, len(options), options)

    def fetch(what):
        text = bytearray(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{what}")(program, text)
        return text

    assert (status, fetch("ProgramLog")) == (0, b"\0")
    assert all(f".text.{name}\0".encode() in fetch("CUBIN") for name in KERNELS[source.name])


def evaluate(preamble, expressions, *options):
    """What a C++ program prints for each expression."""
    lines = "".join(f'std::cout << ({expression}) << "\\n";\n' for expression in expressions)
    program = compiler.build(f"#include <iostream>\n{preamble}\nint main() {{\n{lines}}}", *options)
    return subprocess.run([program], capture_output=True, text=True, check=True).stdout.split()


def test_signatures_match_the_header():
    preamble = """
        #include "nvjpeg.h"
        template <class T> std::string kind() {
            if (std::is_pointer_v<T>) return "pointer,";
            return (std::is_unsigned_v<T> ? "unsigned" : "int") + std::to_string(sizeof(T)) + ",";
        }
        template <class R, class... P> std::string describe(R (*)(P...)) { return (kind<R>() + ... + kind<P>()); }
    """
    names = {ctypes.c_void_p: "pointer", ctypes.c_int: "int4", ctypes.c_uint: "unsigned4", ctypes.c_size_t: "unsigned8"}
    ours = ["".join(f"{names[kind]}," for kind in (ctypes.c_int, *kinds)) for kinds in _nvjpeg_api.SIGNATURES.values()]
    asked = [f"describe((decltype(&nvjpeg{name})) nullptr)" for name in _nvjpeg_api.SIGNATURES]
    assert ours == evaluate(preamble, asked, *compiler.nvjpeg_includes())


def test_enums_and_structs_match_the_header():
    ours = {f"NVJPEG_STATUS_{name}": value for name, value in _nvjpeg_api.Status.__members__.items()}
    ours |= {f"NVJPEG_{name}": value for name, value in _nvjpeg_api.Constant.__members__.items()}
    ours |= {f"offsetof(nvjpegImage_t, {name})": offset for name, (_, offset) in _nvjpeg_api.IMAGE.fields.items()}
    ours["sizeof(nvjpegImage_t)"] = _nvjpeg_api.IMAGE.itemsize
    theirs = evaluate('#include "nvjpeg.h"', ours, *compiler.nvjpeg_includes())
    assert ours == dict(zip(ours, map(int, theirs), strict=True))


def test_the_crop_record_matches_its_struct():
    ours = {f"offsetof(Crop, {name})": offset for name, (_, offset) in _waves.CROP.fields.items()}
    ours["sizeof(Crop)"] = _waves.CROP.itemsize
    theirs = evaluate(f'#include "cuda_on_cpu.h"\n#include "{ROOT}/betonlite/cuda/render.cu"', ours)
    assert list(ours.values()) == list(map(int, theirs))


def test_the_real_library_loads_and_says_when_it_cannot_start():
    import torchvision  # noqa: F401 - it loads an nvJPEG of its own

    parts = [f"NVJPEG_VER_{part}" for part in ("MAJOR", "MINOR", "PATCH")]
    version = evaluate('#include "nvjpeg.h"', parts, *compiler.nvjpeg_includes())  # skips without the wheel
    assert _nvjpeg_api.load_library().version() == ".".join(version)
    if not torch.cuda.is_available():
        with pytest.raises(RuntimeError, match=r"did not start on cuda:0: nvjpegCreateEx failed .* Update the NVIDIA"):
            _nvjpeg.nvjpeg_on(torch.device("cuda:0"))


def test_the_real_cupy_takes_our_kernels_and_streams():
    cupy = pytest.importorskip("cupy")
    kernel = _launch._kernel("render.cu", "render")  # it compiles only when launched
    assert (type(kernel), kernel.name, kernel.options) == (cupy.RawKernel, "render", _launch.OPTIONS)
    assert _launch.as_cupy_stream(type("Stream", (), {"cuda_stream": 0})).ptr == 0
    assert not _launch.is_cupy_array(np.zeros(1))
