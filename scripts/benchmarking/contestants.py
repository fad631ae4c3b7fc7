"""Each library's way to do each workload."""

from __future__ import annotations

import importlib
import io
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from . import writing
from .data import BATCH, CENTRE_RATIO, MEAN, PASS_IMAGES, QUALITIES, SAMPLES, SIDE, STD, Pass, Setting, open_rgb
from .peers import dali, opencv, spdl, torchvision

# `build(library, workload, setting)` does the setting up, which is not timed, and returns the Pass.
Builder = Callable[[str, str, Setting], Pass]

MODULES = {
    "betonlite": "betonlite",
    "FFCV": "ffcv",
    "DALI": "nvidia.dali",
    "torchvision": "torchvision",
    "Pillow": "PIL",
    "OpenCV": "cv2",
    "SPDL": "spdl",
    "timm": "timm",
}
# These are the peers of each workload, and the ratio to their rate that betonlite aims for, if any.
# FFCV comes first, so that it compiles while the others are set up.
WORKLOADS: dict[str, dict[str, float | None]] = {
    "train": {"FFCV": 6, "OpenCV": 8, "OpenCV, not antialiased": None, "SPDL": None, "DALI": 4, "torchvision": 4},
    "val": {"FFCV": 7.5, "OpenCV": None, "SPDL": None},
    "float": {"FFCV": 5},
    "raw": {"FFCV": 12},
    "originals": {"DALI": 8, "OpenCV": None, "SPDL": None},
    "ffcv-file": {"FFCV": 3.5},
    "verify": {"betonlite, unverified": 0.9},
    "tiny": {"FFCV": 8},
    "write-pillow": {"FFCV": 1.5},
    "write-files": {"FFCV": 6},
    "distortion": {"Pillow": 1},
}


def build(library: str, workload: str, setting: Setting) -> Pass:
    """Set up one library for one of WORKLOADS."""
    if workload == "verify":
        loader = beton_loader("betonlite", setting.beton("betonlite", "jpeg"), "train", setting.threads)
        loader.verify = library == "betonlite"
        return _epoch_of(loader)
    if workload.startswith("write"):
        return writing.build(MODULES[library], workload, setting)
    if workload == "distortion":
        return _distorting(library, setting)
    form = workload if workload in ("raw", "originals", "tiny") else "jpeg"
    if library == "DALI":
        return dali.build(setting.jpeg_files(form), setting.threads)
    if library == "torchvision":
        return torchvision.build(setting.jpeg_files(form), setting.threads)
    if library == "SPDL":
        return spdl.build(setting.jpeg_files(form), workload, setting.threads)
    if library.startswith("OpenCV"):
        return opencv.build(setting.jpeg_files(form), workload, setting.threads, is_antialiased=library == "OpenCV")
    package = MODULES[library]
    writing_package = "ffcv" if workload == "ffcv-file" else package
    path = setting.beton(writing_package, form)
    return _epoch_of(beton_loader(package, path, workload, setting.threads))


def beton_loader(package: str, path: str, workload: str, threads: int) -> Any:
    """Return a Loader for a workload. `package` is betonlite or ffcv, and both run this same code."""
    loaders = importlib.import_module(f"{package}.loader")
    decoders = importlib.import_module(f"{package}.fields.decoders")
    transforms = importlib.import_module(f"{package}.transforms")
    if workload == "tiny":
        stages = [decoders.SimpleRGBImageDecoder(), transforms.RandomHorizontalFlip()]
        stages += [transforms.RandomTranslate(2), transforms.Cutout(4)]
    elif workload == "val":
        stages = [decoders.CenterCropRGBImageDecoder((SIDE, SIDE), CENTRE_RATIO)]
    else:
        stages = [decoders.RandomResizedCropRGBImageDecoder((SIDE, SIDE)), transforms.RandomHorizontalFlip()]
    if workload == "float":
        stages.append(transforms.NormalizeImage(MEAN, STD, np.float32))
    return loaders.Loader(
        path,
        BATCH,
        threads,
        order=loaders.OrderOption.SEQUENTIAL if workload == "val" else loaders.OrderOption.RANDOM,
        seed=0,
        indices=None if workload == "tiny" else np.arange(PASS_IMAGES) % SAMPLES,
        pipelines={"image": [*stages, transforms.ToTensor(), transforms.ToTorchImage()]},
    )


def _epoch_of(loader: Any) -> Pass:
    return lambda: sum(len(images) for images, _ in loader)


def small_photos(setting: Setting) -> NDArray[np.uint8]:
    """Return one (BATCH, SIDE, SIDE, 3) batch of the photos."""
    return np.stack([np.asarray(open_rgb(path).resize((SIDE, SIDE))) for path in setting.originals()[:BATCH]])


def round_trip(image: NDArray[np.uint8], quality: int) -> NDArray[np.uint8]:
    """Return an image after Pillow has encoded it as a JPEG and decoded it again."""
    jpeg = io.BytesIO()
    Image.fromarray(image).save(jpeg, "JPEG", quality=quality)
    return np.asarray(Image.open(jpeg))


def _distorting(library: str, setting: Setting) -> Pass:
    """Return a pass that distorts one batch at each quality, on one thread."""
    from betonlite.transforms import jpeg_distortion

    images = small_photos(setting)

    def distort(quality: int) -> Any:
        if library == "Pillow":
            return [round_trip(image, quality) for image in images]
        return jpeg_distortion(images, quality)

    return lambda: sum(len(distort(quality)) for quality in QUALITIES)
