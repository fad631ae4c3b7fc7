"""Training recipes, for betonlite and for torchvision v2 in a DataLoader. Both libraries take the same arguments."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .data import MEAN, SAMPLES, SIDE, STD, Pass, Setting, open_rgb

# torchvision is faster on tensors for some steps, and on Pillow images for others, so it runs in both ways.
_PEERS = {"torchvision, tensors": 3, "torchvision, Pillow": 3}
# These are the peers of each recipe, and the ratio to their rate that betonlite aims for, if any.
TARGETS: dict[str, dict[str, Any]] = {
    "randaugment": _PEERS,
    "simclr": _PEERS,
    "dino": _PEERS,
    "per-sample": dict.fromkeys(_PEERS),
}
_BATCH = 50
_IMAGES_IN_A_PASS = {"randaugment": 3000, "per-sample": 3000, "simclr": 600, "dino": 400}
_NORMALISED_RECIPES = ("simclr", "dino")


class _View(NamedTuple):
    """One view of a recipe: the arguments of its random resized crop, and the stages that follow its flip."""

    side: int
    scale: tuple[float, float]
    interpolation: str
    stages: list[Any]


def _views(recipe: str, t: Any) -> list[_View]:
    """Return a recipe's views, with stages from the module `t`: betonlite's transforms, or torchvision's v2."""
    if recipe in ("randaugment", "per-sample"):
        return [_View(SIDE, (0.08, 1), "bilinear", [t.RandAugment()])]

    def blur(side: int, p: float) -> Any:
        kernel_size = 2 * (side // 20) + 1
        return t.RandomApply([t.GaussianBlur(kernel_size, sigma=(0.1, 2.0))], p)

    strengths = (0.8, 0.8, 0.8, 0.2) if recipe == "simclr" else (0.4, 0.4, 0.2, 0.1)
    colours = [t.RandomApply([t.ColorJitter(*strengths)], p=0.8), t.RandomGrayscale(p=0.2)]
    if recipe == "simclr":
        view = _View(SIDE, (0.08, 1), "bilinear", [*colours, blur(SIDE, p=0.5)])
        return [view, view]
    first_global = _View(SIDE, (0.4, 1), "bicubic", [*colours, blur(SIDE, p=1)])
    second_global = _View(SIDE, (0.4, 1), "bicubic", [*colours, blur(SIDE, p=0.1), t.RandomSolarize(128, p=0.2)])
    local = _View(96, (0.05, 0.4), "bicubic", [*colours, blur(96, p=0.5)])
    return [first_global, second_global] + [local] * 8


def build(library: str, recipe: str, setting: Setting) -> Pass:
    """Set up one library for one recipe."""
    if library == "betonlite":
        loader = _betonlite_loader(recipe, setting)
    else:
        loader = _torchvision_loader(recipe, setting, as_tensors=library.endswith("tensors"))
    return lambda: sum(len(batch[0]) for batch in loader)


def pipelines_for(recipe: str, device: str = "cpu") -> dict[str, Any]:
    """Return a betonlite loader's `pipelines` for a recipe, with an output for each view."""
    from betonlite import PipelineSpec
    from betonlite import transforms as t
    from betonlite.decoders import RandomResizedCropRGBImageDecoder

    pipelines: dict[str, Any] = {"image": None}
    for number, (side, scale, interpolation, stages) in enumerate(_views(recipe, t)):
        if recipe == "per-sample":
            v2 = importlib.import_module("torchvision.transforms.v2")
            stages = [t.PerSample(v2.RandAugment())]
        if recipe in _NORMALISED_RECIPES:
            stages = [*stages, t.NormalizeImage(MEAN, STD, np.float32)]
        decoder = RandomResizedCropRGBImageDecoder(side, scale, interpolation=interpolation, device=device)
        transforms = [t.RandomHorizontalFlip(), *stages, t.ToTorchImage()]
        pipelines[f"view{number}"] = PipelineSpec("image", decoder, transforms)
    return pipelines


def _betonlite_loader(recipe: str, setting: Setting) -> Any:
    from betonlite import Loader, OrderOption

    pipelines = pipelines_for(recipe)
    path = setting.beton("betonlite", "jpeg")
    indices = np.arange(_IMAGES_IN_A_PASS[recipe]) % SAMPLES
    return Loader(path, _BATCH, setting.threads, order=OrderOption.RANDOM, seed=0, indices=indices, pipelines=pipelines)


@dataclass(frozen=True)
class _MultiViewDataset:
    """A torch dataset whose sample is an index, followed by each view of one decoded file."""

    files: list[str]
    views: list[Any]
    length: int
    as_tensors: bool

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        from torchvision.io import ImageReadMode, decode_jpeg, read_file

        path: Any = self.files[index % len(self.files)]
        image = decode_jpeg(read_file(path), ImageReadMode.RGB) if self.as_tensors else open_rgb(path)
        return index, *(view(image) for view in self.views)


def _torchvision_loader(recipe: str, setting: Setting, as_tensors: bool) -> Any:
    import torch
    from torch.utils.data import DataLoader
    from torchvision.transforms import v2

    views = []
    for side, scale, interpolation, stages in _views(recipe, v2):
        crop = v2.RandomResizedCrop(side, scale, interpolation=v2.InterpolationMode(interpolation))
        steps = [crop, v2.RandomHorizontalFlip(), *stages]
        if not as_tensors:
            steps.append(v2.PILToTensor())
        if recipe in _NORMALISED_RECIPES:
            steps += [v2.ToDtype(torch.float32), v2.Normalize(MEAN.tolist(), STD.tolist(), inplace=True)]
        views.append(v2.Compose(steps))
    dataset: Any = _MultiViewDataset(setting.jpeg_files("jpeg"), views, _IMAGES_IN_A_PASS[recipe], as_tensors)
    return DataLoader(dataset, _BATCH, shuffle=True, num_workers=setting.threads, persistent_workers=True)
