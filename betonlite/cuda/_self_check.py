"""Before a GPU decodes anything that matters, it must agree with the CPU on a generated batch."""

from __future__ import annotations

import functools
import io
import threading
from collections import Counter
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from .._pillow import open_image, to_rgb
from .._render.cpu import View, render_on_cpu
from .._render.images import HeldImages, hold
from .._render.recipe import Recipe, alone
from ._batch import BatchRender
from ._nvjpeg import nvjpeg_on
from ._options import GpuOptions
from ._transfer import working_on
from ._waves import Room, Slot

_HEIGHT, _WIDTH, _SIZE = 131, 157, (56, 72)
_KINDS = ("4:2:0", "4:2:2", "4:4:4", "grey", "raw")
_BOXES = ((0, 0, _HEIGHT, _WIDTH), (37, 55, *_SIZE), (90, 101, 41, 56))
# In levels, for any one image. nvJPEG is not bit-equal to libjpeg; a shift by one pixel is ten times these.
_MOST_MEAN, _MOST_ANYWHERE = 1.5, 12
_REPEATS = 5  # the GPU-hybrid backend decodes batches of over 50 JPEGs in another way
_checking = threading.Lock()


class Report(NamedTuple):
    decoder: str
    routes: Counter[str]
    mean: float  # levels from the CPU, in the worst image
    largest: int


def check_once(options: GpuOptions) -> Report:
    """Raises RuntimeError on a mismatch, each time that it is asked."""
    with _checking:
        return _check(options._replace(size_hint=None))


@functools.cache
def _check(options: GpuOptions) -> Report:
    kinds = _KINDS if options.backend else ("raw",)
    recipe = _recipe(kinds)
    wanted = np.empty((len(recipe.ids), *_SIZE, 3), np.uint8)
    render_on_cpu([View(recipe, wanted, torch.uint8)], alone)
    got, routes = _on_gpu(recipe, options)
    decoder = options.backend or "no JPEG decoder"
    if options.backend == "nvjpeg":
        with torch.cuda.device(options.device):
            nvjpeg = nvjpeg_on(options.device)
        if options.roi and nvjpeg.takes_regions and routes["singly"]:  # it accepted regions, and then failed on them
            nvjpeg.takes_regions = False
            got, routes = _on_gpu(recipe, options)
        decoder = f"nvJPEG {nvjpeg.library.version()}, {'hardware' if nvjpeg.is_hardware else 'GPU-hybrid'} backend"

    advice = "Update the NVIDIA driver and nvJPEG, or decode with device='cpu'."
    if options.backend and not routes["region"] + routes["whole"]:
        raise RuntimeError(f"On {options.device}, {decoder} could not decode a batch of plain JPEGs. {advice}")
    distances = np.abs(got.astype(np.int16) - wanted).reshape(len(got), -1)
    means, largest = distances.mean(axis=1), distances.max(axis=1)
    if (is_wrong := (means > _MOST_MEAN) | (largest > _MOST_ANYWHERE)).any():
        at = int(is_wrong.argmax())
        raise RuntimeError(
            f"On {options.device}, with {decoder}, a {kinds[recipe.ids[at]]} test image came out wrong: "
            f"{means[at]:.1f} levels from the CPU's on average, and {largest[at]} at most. "
            + ("Try roi=False. " if routes["region"] else "")
            + advice
        )
    return Report(decoder, +routes, float(means.max()), int(largest.max()))


def _on_gpu(recipe: Recipe, options: GpuOptions) -> tuple[NDArray[np.uint8], Counter[str]]:
    slot, room = Slot(options.device, 0), len(recipe.ids) << 16
    render = BatchRender(recipe, options, slot, alone, is_quiet=True)
    with working_on(slot.stream):
        slot.reserve(Room(len(recipe.ids), room, room))
        return render.run(_SIZE, torch.uint8, (1, 1)).cpu().numpy(), render.routes


def _recipe(kinds: tuple[str, ...]) -> Recipe:
    """Sharp luma shows any shift. Colour is smooth, since decoders may upsample it differently."""
    y, x = np.indices((_HEIGHT, _WIDTH))
    luma = 128 + 25 * (x // 3 % 2 - y // 5 % 2) + 20 * np.sin(x * y / 150)
    pixels = np.stack([luma + 50 - x / 2, luma, luma + y / 2 - 55], axis=2).astype(np.uint8)
    stored = [pixels if kind == "raw" else np.frombuffer(_encoded(pixels, kind), np.uint8) for kind in kinds]
    held = [hold(data, _HEIGHT, _WIDTH) for data in stored]
    images = HeldImages.of(held, lambda at: to_rgb(open_image(stored[at].tobytes())))
    ids = np.arange(len(kinds), dtype=np.int64).repeat(len(_BOXES) * _REPEATS)
    return Recipe(
        images, ids, np.array(_BOXES * _REPEATS * len(kinds), np.int64), "bilinear", np.arange(len(ids)) % 2 == 1
    )


def _encoded(pixels: NDArray[np.uint8], kind: str) -> bytes:
    out, image = io.BytesIO(), Image.fromarray(pixels)
    if kind == "grey":
        image.convert("L").save(out, "JPEG", quality=90)
    else:
        image.save(out, "JPEG", quality=90, subsampling=kind)
    return out.getvalue()
