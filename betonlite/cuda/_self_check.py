"""Before a decoder on a GPU renders anything that matters, it must agree with Pillow on a generated batch."""

from __future__ import annotations

import functools
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import PIL.features
import torch
from numpy.typing import NDArray
from PIL import Image

from .._render.images import InMemoryImages
from .._render.placement import place
from .._render.recipe import INTERPOLATIONS, Recipe
from .._render.renderer import Renderer, View
from .._runtime.parallel import run_serially
from ._fallback import resize_in_two_passes
from ._jpeg import JpegRenderer
from ._nvjpeg.pynvjpeg import PyNvJpegRenderer
from ._nvjpeg.renderer import NvJpegRenderer
from ._nvjpeg.session import nvjpeg_on
from ._options import GpuOptions
from ._raw import RawRenderer
from ._self_check_images import HEIGHT, JPEG_KINDS, PLAIN_JPEG_KINDS, WIDTH, generate_image
from ._slot_renderer import Resources
from ._slots import SlotPool
from ._tally import Tally
from ._transfer import allocate, side_stream, working_on

_OUTPUT_SIZE = (56, 72)  # This is a height and a width.
# Each box is a top, left, height and width. The first is shrunk, the second keeps its size, and the third is enlarged.
_BOXES = ((0, 0, HEIGHT, WIDTH), (37, 55, *_OUTPUT_SIZE), (90, 101, 41, 56))
# One more view resizes each image to this top, left, height and width, which overhang the output and leave padding.
_RECTANGLE = (-9, 11, 70, 50)
_FILL = (3, 140, 250)
_NVJPEG_REPEATS = 5  # The GPU-hybrid backend decodes batches of over 50 JPEGs in another way.
_ADVICE = "Update the NVIDIA driver{}, or decode with device='cpu'."
_checking = threading.Lock()


class Tolerance(NamedTuple):
    """How many uint8 levels any one image may be from Pillow's: on average, and at its worst value."""

    mean: float
    anywhere: int


_EQUAL = Tolerance(mean=0, anywhere=0)
# nvJPEG is not bit-equal to libjpeg. A shift by one pixel would give ten times these distances.
_NEAR = Tolerance(mean=1.5, anywhere=12)


class Report(NamedTuple):
    """The result of a check that has passed.

    Attributes:
        decoder: The name of what was checked.
        routes: How many images were rendered in each way, by the names that a `Tally` uses.
        mean: The mean distance from Pillow's levels, in the worst image.
        largest: The largest distance of any level.
    """

    decoder: str
    routes: Counter[str]
    mean: float
    largest: int


class _Trial(NamedTuple):
    """What a renderer made of the generated batch.

    Attributes:
        kinds: The kind of each image.
        distances: For each image, a row with the distance from Pillow's of every level of all its views.
        routes: How many images were rendered in each way, by the names that a `Tally` uses.
        declined: How many images the renderer declined. Their distances are 0.
    """

    kinds: list[str]
    distances: NDArray[np.int16]
    routes: Counter[str]
    declined: int


def check_once(options: GpuOptions) -> Report:
    """Check one backend: "betonlite", "nvjpeg" or "pynvjpeg"; or with None, the resize that all of them end with.

    Raises RuntimeError on a mismatch, each time that it is asked.
    """
    with _checking, working_on(side_stream(options.device, "check")):
        return _check(options._replace(size_hint=None))


@functools.cache
def _check(options: GpuOptions) -> Report:
    if options.backend in ("nvjpeg", "pynvjpeg"):
        return _check_nvjpeg(options)
    if options.backend is None:
        decoder = "betonlite's resize"
        trial = _run_trial(RawRenderer, options, kinds=["raw"], interpolations=list(INTERPOLATIONS))
    else:
        decoder = "betonlite's decoder"
        trial = _run_trial(JpegRenderer, options, kinds=list(JPEG_KINDS), interpolations=["bilinear"])
    advice = _ADVICE.format("") + " Please send us the report of scripts/check_gpu.py."
    if trial.declined:
        raise RuntimeError(f"On {options.device}, {decoder} could not decode a batch of plain JPEGs. {advice}")
    tolerance = _EQUAL if _is_usual_pillow() else _NEAR
    return _judge(trial, tolerance, options.device, decoder, advice)


def _is_usual_pillow() -> bool:
    """Return whether this is the Pillow whose rounding the kernels copy.

    Pillow-SIMD, and a Pillow built on another libjpeg, round in their own ways. No GPU should fail for that.
    """
    is_pillow_simd = ".post" in PIL.__version__
    return bool(PIL.features.check_feature("libjpeg_turbo")) and not is_pillow_simd


def _check_nvjpeg(options: GpuOptions) -> Report:
    def make_renderer(resources: Resources, jobs: NDArray[Any]) -> Renderer:
        if options.backend == "pynvjpeg":
            return PyNvJpegRenderer(resources)
        return NvJpegRenderer(resources, jobs, warn=lambda message: None)

    kinds = list(PLAIN_JPEG_KINDS) * _NVJPEG_REPEATS
    trial = _run_trial(make_renderer, options, kinds, interpolations=["bilinear"])
    if options.backend == "nvjpeg":
        nvjpeg = nvjpeg_on(options.device)
        if options.roi and nvjpeg.takes_regions and trial.routes["singly"]:
            # nvJPEG accepted regions and then failed on them, so from now on it gets whole images.
            nvjpeg.takes_regions = False
            trial = _run_trial(make_renderer, options, kinds, interpolations=["bilinear"])
        backend = "hardware" if nvjpeg.is_hardware else "GPU-hybrid"
        decoder = f"nvJPEG {nvjpeg.library.version()}, {backend} backend"
    else:
        decoder = "pynvjpeg"

    advice = _ADVICE.format(" and nvJPEG, try backend='betonlite'")
    if not (trial.routes["region"] or trial.routes["whole"]):
        raise RuntimeError(f"On {options.device}, {decoder} could not decode a batch of plain JPEGs. {advice}")
    if trial.routes["region"]:
        advice = f"Try roi=False. {advice}"
    return _judge(trial, _NEAR, options.device, decoder, advice)


def _judge(trial: _Trial, tolerance: Tolerance, device: torch.device, decoder: str, advice: str) -> Report:
    """Return the report on a trial, or raise for the first image that is beyond the tolerance."""
    means = trial.distances.mean(axis=1)
    largest = trial.distances.max(axis=1)
    is_wrong = (means > tolerance.mean) | (largest > tolerance.anywhere)
    if is_wrong.any():
        first = int(is_wrong.argmax())
        raise RuntimeError(
            f"On {device}, with {decoder}, a {trial.kinds[first]} test image came out wrong: "
            f"{means[first]:.1f} levels from Pillow's on average, and {largest[first]} at most. {advice}"
        )
    return Report(decoder, trial.routes, float(means.max()), int(largest.max()))


def _run_trial(
    make_renderer: Callable[[Resources, NDArray[Any]], Renderer],
    options: GpuOptions,
    kinds: list[str],
    interpolations: list[str],
) -> _Trial:
    """Render each box of each kind of image, with a view for each interpolation."""
    generated = [generate_image(kind) for kind in kinds]
    images = InMemoryImages.of([image.stored for image in generated])
    ids = np.arange(len(kinds), dtype=np.int64).repeat(len(_BOXES))
    count = len(ids)
    boxes = np.array(_BOXES * len(kinds), np.int64)
    flips = (np.arange(count) % 2) == 1
    views = []
    for interpolation in interpolations:
        batch = allocate((count, *_OUTPUT_SIZE, 3), torch.uint8, options.device)
        views.append(View(Recipe(images, ids, boxes, interpolation, flips), batch, torch.uint8))

    is_padded_too = make_renderer is RawRenderer  # Every renderer ends with the same resize.
    if is_padded_too:
        views.append(_padded_view(Recipe(images, ids, boxes, "bilinear", flips), options.device))

    tally = Tally()
    resources = Resources(options, batch_size=count, slots=SlotPool(options.device), cache=None, note_route=tally.add)
    renderer = make_renderer(resources, images.locate(ids))
    declined = renderer.render(views, run_serially)

    def from_pillow(number: int, interpolation: str) -> NDArray[np.uint8]:
        image = generated[ids[number]].decoded
        pixels = resize_in_two_passes(image, boxes[number].tolist(), _OUTPUT_SIZE, interpolation)
        return pixels[:, ::-1] if flips[number] else pixels

    # Both of these have the shape (images, views, height, width, 3).
    expected = np.array([[from_pillow(number, name) for name in interpolations] for number in range(count)], np.int16)
    if is_padded_too:
        padded = [_padded_by_pillow(generated[ids[number]].decoded, flips[number]) for number in range(count)]
        expected = np.concatenate([expected, np.array(padded, np.int16)[:, None]], axis=1)
    rendered = np.stack([view.images.cpu().numpy() for view in views], axis=1)
    distances = np.abs(rendered - expected).reshape(count, -1)
    distances[declined] = 0
    return _Trial([kinds[sample] for sample in ids], distances, tally.routes, len(declined))


def _padded_view(recipe: Recipe, device: torch.device) -> View:
    count = len(recipe.ids)
    whole_boxes = np.tile(np.array([0, 0, HEIGHT, WIDTH], np.int64), (count, 1))
    rectangles = np.tile(np.array(_RECTANGLE, np.int64), (count, 1))
    boxes, placement = place(whole_boxes, rectangles, _OUTPUT_SIZE, INTERPOLATIONS[recipe.interpolation], _FILL)
    batch = allocate((count, *_OUTPUT_SIZE, 3), torch.uint8, device)
    return View(recipe._replace(boxes=boxes, placement=placement), batch, torch.uint8)


def _padded_by_pillow(image: Image.Image, is_flipped: bool) -> NDArray[np.uint8]:
    top, left, height, width = _RECTANGLE
    resized = resize_in_two_passes(image, (0, 0, HEIGHT, WIDTH), (height, width), "bilinear")
    output = Image.new("RGB", _OUTPUT_SIZE[::-1], _FILL)
    output.paste(Image.fromarray(resized), (left, top))
    return np.asarray(output)[:, ::-1] if is_flipped else np.asarray(output)
