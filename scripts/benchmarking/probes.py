"""The probes of speed and of pixels. Each probe is a generator, to be run by `Isolated`."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from .contestants import Builder, round_trip, small_photos
from .data import BATCH, QUALITIES, SIDE, Setting

_LEAST_PASS_SECONDS = 0.5


class Timing(NamedTuple):
    """The images a second of one timed pass, and how long it took."""

    rate: float
    seconds: float


def passes(build: Builder, library: str, workload: str, setting: Setting) -> Iterator[Timing | None]:
    """Yield None once the library is set up, None again once it has warmed up, and then the timing of each pass.

    A fast library does its workload several times in a pass, so that it meets as much of the machine's noise as a peer.
    """
    do_workload = build(library, workload, setting)
    yield None
    if not workload.startswith("write"):  # A write starts a new process each time, so there is nothing to keep warm.
        do_workload()
    yield None
    while True:
        images, seconds = 0, 0.0
        started = time.perf_counter()
        while seconds < _LEAST_PASS_SECONDS:
            images += do_workload()
            seconds = time.perf_counter() - started
        # A written file is removed, or it could still be flushing during the next contestant's pass.
        setting.written.unlink(missing_ok=True)
        yield Timing(images / seconds, seconds)


class Distance(NamedTuple):
    """How many levels an image is from Pillow's: on average, and at its worst value."""

    mean: float
    largest: float


def pixel_errors(form: str, setting: Setting) -> Iterator[list[Distance]]:
    """Yield the distance from Pillow's decode, crop and resize, for a random crop of each photo."""
    from betonlite import Loader, Reader
    from betonlite.decoders import RandomResizedCropRGBImageDecoder

    boxes: dict[int, list[int]] = {}

    class Recording(RandomResizedCropRGBImageDecoder):
        def _crop(self, batch_boxes: Any, context: Any) -> None:
            super()._crop(batch_boxes, context)
            boxes.update(zip(context.ids.tolist(), batch_boxes.tolist(), strict=True))

    path = setting.beton("betonlite", form)
    reader = Reader(path)  # A Reader decodes with Pillow.
    errors = []
    for images, samples in Loader(path, BATCH, seed=0, pipelines={"image": [Recording(SIDE)]}):
        for image, sample in zip(images, samples.ravel().tolist(), strict=True):
            top, left, height, width = boxes[sample]
            crop = Image.fromarray(reader[sample]["image"]).crop((left, top, left + width, top + height))
            wanted = np.asarray(crop.resize((SIDE, SIDE), Image.Resampling.BILINEAR), np.int16)
            distances = np.abs(image - wanted)
            errors.append(Distance(float(distances.mean()), float(distances.max())))
    yield errors


def distortion_errors(setting: Setting) -> Iterator[dict[int, list[float]]]:
    """Yield, by quality, the mean distances from Pillow's round trip of the distorted and the untouched photos."""
    from betonlite.transforms import jpeg_distortion

    images = small_photos(setting)
    errors = {}
    for quality in QUALITIES:
        wanted = np.stack([round_trip(image, quality) for image in images]).astype(np.int16)
        distorted = jpeg_distortion(images, quality)
        errors[quality] = [float(np.abs(got - wanted).mean()) for got in (distorted, images)]
    yield errors
