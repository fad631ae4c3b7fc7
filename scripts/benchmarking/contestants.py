"""Each library's way to do each workload."""

from __future__ import annotations

import importlib
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .data import BATCH, MEAN, PASS_IMAGES, QUALITIES, SAMPLES, SIDE, STD, Files, Setting, open_rgb

# A Pass does a workload once, and returns how many images that was.
Pass = Callable[[], int]
# `build(library, workload, setting)` does the setting up, which is not timed, and returns the Pass.
Builder = Callable[[str, str, Setting], Pass]

MODULES = {
    "betonlite": "betonlite",
    "FFCV": "ffcv",
    "DALI": "nvidia.dali",
    "torchvision": "torchvision",
    "Pillow": "PIL",
    "OpenCV": "cv2",
    "timm": "timm",
}
# These are the peers of each workload, and the ratio to their rate that betonlite aims for.
WORKLOADS: dict[str, dict[str, float]] = {
    "train": {"FFCV": 6, "DALI": 4, "torchvision": 4},
    "val": {"FFCV": 5},
    "float": {"FFCV": 5},
    "raw": {"FFCV": 7},
    "originals": {"DALI": 4.5},
    "ffcv-file": {"FFCV": 3.5},
    "verify": {"betonlite, unverified": 0.9},
    "tiny": {"FFCV": 3},
    "write-pillow": {"FFCV": 1.2},
    "write-files": {"FFCV": 4},
    "distortion": {"Pillow": 1},
}


def build(library: str, workload: str, setting: Setting) -> Pass:
    """Set up one library for one of WORKLOADS."""
    if workload == "verify":
        loader = beton_loader("betonlite", setting.beton("betonlite", "jpeg"), "train", setting.threads)
        loader.verify = library == "betonlite"
        return _epoch_of(loader)
    if workload.startswith("write"):
        return _writing(MODULES[library], workload, setting)
    if workload == "distortion":
        return _distorting(library, setting)
    form = workload if workload in ("raw", "originals", "tiny") else "jpeg"
    if library == "DALI":
        return dali_pass(setting.jpeg_files(form), setting.threads)
    if library == "torchvision":
        return _epoch_of(_torchvision(setting.jpeg_files(form), setting.threads))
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
        stages = [decoders.CenterCropRGBImageDecoder((SIDE, SIDE), 224 / 256)]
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


def _writing(package: str, workload: str, setting: Setting) -> Pass:
    dataset: Any
    if workload == "write-pillow":
        decoded = {path: open_rgb(path) for path in set(setting.originals())}
        dataset = [(decoded[path], 0) for path in setting.originals()]
        form = "jpeg"
    else:
        dataset = Files(setting.originals(), decode=package == "ffcv")  # FFCV takes only pixels.
        form = "originals"

    def write() -> int:
        setting.write(package, setting.written, dataset, form)
        return len(dataset)

    return write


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


def dali_pass(files: list[str], threads: int, gpu: int | None = None) -> Pass:
    """Return DALI's pass of the train workload: on the CPU, or with its mixed decoder on GPU number `gpu`."""
    from nvidia.dali import Pipeline, fn

    pipeline = Pipeline(batch_size=BATCH, num_threads=threads, device_id=gpu, seed=0)
    with pipeline:
        jpegs, labels = fn.readers.file(files=files, labels=list(range(len(files))), random_shuffle=True)
        # This decoder, too, skips what it can of the image outside the crop.
        crops = fn.decoders.image_random_crop(
            jpegs, random_area=[0.08, 1.0], random_aspect_ratio=[0.75, 4 / 3], device="cpu" if gpu is None else "mixed"
        )
        images = fn.flip(fn.resize(crops, size=[SIDE, SIDE]), horizontal=fn.random.coin_flip())
        pipeline.set_outputs(images, labels)
    pipeline.build()
    # DALI starts a pass with batches prefetched, and ends it owing as many, which only flatters DALI.
    return lambda: sum(len(pipeline.run()[0]) for _ in range(PASS_IMAGES // BATCH))


@dataclass(frozen=True)
class _TorchvisionFiles:
    files: list[str]
    transform: Any

    def __len__(self) -> int:
        return PASS_IMAGES

    def __getitem__(self, index: int) -> tuple[Any, int]:
        from torchvision.io import ImageReadMode, decode_jpeg, read_file

        path = self.files[index % len(self.files)]
        image = decode_jpeg(read_file(path), ImageReadMode.RGB)
        return self.transform(image), index


def _torchvision(files: list[str], workers: int) -> Any:
    from torch.utils.data import DataLoader
    from torchvision.transforms import v2

    dataset: Any = _TorchvisionFiles(files, v2.Compose([v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip()]))
    return DataLoader(dataset, BATCH, shuffle=True, num_workers=workers, persistent_workers=True)
