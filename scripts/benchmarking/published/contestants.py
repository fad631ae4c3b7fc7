"""Set up betonlite, or a recipe's own loader, for one published recipe."""

from __future__ import annotations

import runpy
from pathlib import Path
from typing import Any

import numpy as np

from ..data import SAMPLES, Pass, Setting
from . import targets, timm_recipe

_EXAMPLES = Path(__file__).resolve().parents[3] / "examples"
_BACKENDS = ("torchvision, tensors", "torchvision, Pillow")
# These are the peers of each recipe, and the ratio to their rate that betonlite aims for.
TARGETS: dict[str, dict[str, Any]] = {
    "lsj": dict.fromkeys(_BACKENDS, 4),
    "multiscale": dict.fromkeys(_BACKENDS, 4),
    "segmentation": dict.fromkeys(_BACKENDS, 5),
    "letterbox": {"OpenCV": 4},
    "diffusion": {"torchvision, Pillow": 4},
    "timm": {"timm": 6},
}
_BATCH_SIZES = {"lsj": 4, "multiscale": 4, "segmentation": 8, "letterbox": 32, "diffusion": 4}
_IMAGES_IN_A_PASS = {"lsj": 200, "multiscale": 200, "segmentation": 600, "letterbox": 2000, "diffusion": 248}


def build(library: str, recipe: str, setting: Setting) -> Pass:
    if recipe == "timm":
        loader = (timm_recipe.betonlite_loader if library == "betonlite" else timm_recipe.original_loader)(setting)
    elif library == "betonlite":
        loader = _betonlite_loader(recipe, setting)
    else:
        loader = _original_loader(recipe, setting, as_tensors=library.endswith("tensors"))
    return lambda: sum(len(batch[0]) for batch in loader)


def _example(name: str) -> dict[str, Any]:
    return runpy.run_path(str(_EXAMPLES / f"{name}.py"))


def _betonlite_loader(recipe: str, setting: Setting) -> Any:
    indices = np.arange(_IMAGES_IN_A_PASS[recipe]) % SAMPLES
    options = {"batch_size": _BATCH_SIZES[recipe], "num_workers": setting.threads, "indices": indices}
    if recipe in ("lsj", "multiscale"):
        return _example("detection")["make_loader"](targets.beton(setting, "instances"), recipe, **options)
    example, kind = {
        "segmentation": ("semantic_segmentation", "masks"),
        "letterbox": ("letterbox", "instances"),
        "diffusion": ("diffusion", "captions"),
    }[recipe]
    return _example(example)["make_loader"](targets.beton(setting, kind), **options)


def _original_loader(recipe: str, setting: Setting, *, as_tensors: bool) -> Any:
    from . import originals  # This needs torchvision, which the rest of the benchmark can do without.

    arguments = _IMAGES_IN_A_PASS[recipe], _BATCH_SIZES[recipe], setting
    if recipe == "segmentation":
        return originals.segmentation(*arguments, as_tensors=as_tensors)
    if recipe == "letterbox":
        return originals.letterbox(*arguments)
    if recipe == "diffusion":
        return originals.diffusion(_example("diffusion")["make_buckets"](1024), *arguments)
    return originals.detection(recipe, *arguments, as_tensors=as_tensors)
