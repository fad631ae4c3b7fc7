"""Feed the GPU's kernels mutated JPEGs and indexes. They are built for the CPU, under AddressSanitizer and UBSan.

Usage: gpu_fuzz.py ROUNDS [SEED]. A stray access kills the process. Prints how the rounds ended.

The product's own renderers size every buffer, but here each buffer is an allocation of its own, so that the sanitizer
sees its ends. No checksum stands in the kernels' way.
"""

import contextlib
import faulthandler
import functools
import json
import os
import random
import subprocess
import sys
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np
import torch
from emulation.cupy import load_kernels
from guarded_fuzz import mutated, random_box
from helpers import KINDS, decode, encode, in_two_passes, jpeg_of_kind, picture

from betonlite._format.jpeg import inspect_jpeg
from betonlite._kernels.augment import operations
from betonlite._kernels.render.canvas import JOB
from betonlite._kernels.render.store import OUTPUT
from betonlite._render.cpu import workspace
from betonlite._render.images import InMemoryImage, InMemoryImages
from betonlite._render.recipe import INTERPOLATIONS, Recipe
from betonlite._render.renderer import View
from betonlite._runtime.parallel import run_serially
from betonlite.cuda import _augmentations, _slots
from betonlite.cuda._jpeg import IndexingRenderer, JpegRenderer
from betonlite.cuda._launch import source_of
from betonlite.cuda._options import GpuOptions
from betonlite.cuda._slot_renderer import Resources

MUTANTS_IN_A_BATCH = 10
SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all", "-g1"


@functools.cache
def kernels_of(file):
    return load_kernels(source_of(file), *SANITIZERS)


def run_kernel(file, name, blocks, threads, *arguments):
    values = np.array(arguments, np.int64).tobytes()
    launch = kernels_of(file)[f"launch_{name}"]
    assert launch(blocks, threads, random.randrange(2), b"i8" * len(arguments), values) == 0


class SanitizedSlot:
    """Stands in for a pool and its slot. Scratch starts as `junk`."""

    def __init__(self, junk):
        self._junk, self._arrays, self._launches = junk, [], []

    def lend(self, capacity):
        return contextlib.nullcontext(self)

    def chunks(self, staging, scratch):
        return [slice(0, len(staging))]

    def _kept(self, array):
        self._arrays.append(array)
        return array.ctypes.data

    def take_scratch(self, sizes):
        addresses = [self._kept(np.full(size, self._junk, np.uint8)) for size in sizes.flat]
        return np.reshape(addresses, sizes.shape)

    def take_staging(self, sizes):
        return (self.take_scratch(sizes),) * 2

    def stage_table(self, table):
        return self._kept(table.copy())

    def take_results(self, count):
        results = np.full(count, -1, np.int32)
        return results, self._kept(results)

    def launch(self, *arguments):
        self._launches.append(arguments)

    def finish(self):
        for arguments in self._launches:
            run_kernel(*arguments)


class Sample(NamedTuple):
    target: str  # What was mutated, or "nothing".
    jpeg: bytes
    index: bytes
    shape: tuple[int, int]
    boxes: list[tuple[int, int, int, int]]  # One for each view.


def held(sample):
    data = np.frombuffer(sample.jpeg + sample.index, np.uint8).copy()
    return InMemoryImage(data, data.ctypes.data, len(sample.jpeg), *sample.shape, True, len(sample.index))


def render(kind, samples, outputs, junk):
    """For each sample, its views, or None if it was declined. `outputs` have a size and an interpolation."""
    images, ids = InMemoryImages.of(list(map(held, samples))), np.arange(len(samples))
    views = []
    for number, (size, interpolation) in enumerate(outputs):
        boxes = np.array([sample.boxes[number] for sample in samples])
        batch = torch.from_numpy(np.full((len(samples), *size, 3), junk, np.uint8))
        views.append(View(Recipe(images, ids, boxes, interpolation, np.zeros(len(ids), bool)), batch, torch.uint8))
    resources = Resources(GpuOptions(None), len(ids), SanitizedSlot(junk), None, lambda route, images: None)
    declined = kind(resources, images.locate(ids)).render(views, run_serially)
    return [None if number in declined else [view.images[number].numpy() for view in views] for number in ids]


def is_declined_by_the_cpu(sample):
    source, box = held(sample), sample.boxes[0]
    pixels = np.empty((*box[2:], 3), np.uint8)
    job = np.array([(source.address, source.size, source.index_size, True, *sample.shape, *box, False)], JOB)
    output = np.array([(pixels.ctypes.data, *box[2:], 0, 0, 0, 0, 0, 0, 1)], OUTPUT)
    return workspace.render(job, np.zeros(1, np.int64), output) >= 0


def check_against_pillow(sample, views, outputs):
    try:
        pixels = decode(sample.jpeg)
    except (OSError, SyntaxError):
        assert sample.target != "nothing"
        return  # Pillow is stricter about some markers than either of our decoders.
    for got, box, (size, interpolation) in zip(views, sample.boxes, outputs, strict=True):
        assert np.array_equal(got, in_two_passes(pixels, box, size, interpolation)), sample


def fuzz_a_batch(seeds, ends):
    is_indexed = random.random() < 0.75
    outputs = [
        ((random.randint(1, 40), random.randint(1, 40)), random.choice(list(INTERPOLATIONS)))
        for _ in range(random.choice([1, 1, 1, 3]))
    ]
    targets = random.choices(["jpeg", "index"] if is_indexed else ["jpeg without index"], k=MUTANTS_IN_A_BATCH)
    targets.insert(random.randrange(len(targets) + 1), "nothing")
    samples = []
    for target in targets:
        jpeg, index, shape = random.choice(seeds)
        if target.startswith("jpeg"):
            jpeg = mutated(jpeg, jpeg.index(b"\xff\xda") + 14)
        elif target == "index":
            index = mutated(index, 4)
        samples.append(Sample(target, jpeg, index * is_indexed, shape, [random_box(*shape) for _ in outputs]))

    kind = JpegRenderer if is_indexed else IndexingRenderer
    suspects = []
    for sample, views in zip(samples, render(kind, samples, outputs, junk=0), strict=True):
        ends[f"{sample.target} {'declined' if views is None else 'done'}"] += 1
        assert views is not None or sample.target != "nothing", "damage leaked into a neighbour"
        if views is not None and sample.target in ("nothing", "jpeg without index"):
            check_against_pillow(sample, views, outputs)
        elif views is not None:
            assert not is_declined_by_the_cpu(sample), sample
            suspects.append((sample, views))
    # Pillow cannot say what a stream should give beside a stale index. But it must owe nothing to what scratch held.
    if suspects:
        again = render(kind, [sample for sample, _ in suspects], outputs, junk=255)
        for (sample, views), other_views in zip(suspects, again, strict=True):
            assert all(map(np.array_equal, views, other_views)), sample


def augment():
    """Run an operation whose parameters are in range, on an image of an awkward size."""
    shape = random.randint(1, 40), random.randint(1, 70), random.choice([1, 3])
    levels = np.frombuffer(random.randbytes(int(np.prod(shape))), np.uint8).copy()
    plan = np.zeros((1, 1), operations.OPERATION)
    plan["code"], plan["amount"] = random.randint(0, operations.PILLOW_BICUBIC), random.choice([0.01, 0.5, 8])
    plan["amount"] = np.where(plan["code"] == operations.HUE, random.uniform(-0.5, 0.5), plan["amount"])
    plan["radii"], plan["has_fill"] = [random.randrange(side) for side in shape[1::-1]], random.randrange(2)
    plan["matrix"] = [random.choice([plain, random.uniform(-2, 2), random.randint(-99, 99)]) for plain in (1, 0, 0) * 2]
    scratch = np.empty(_augmentations.scratch_bytes_for(plan, shape), np.uint8)
    arguments = levels.ctypes.data, *shape, plan.ctypes.data, 1, scratch.ctypes.data, len(scratch)
    run_kernel("operations.cu", "apply_operations", 1, 64, *arguments)


def main(rounds, seed=0):
    random.seed(seed)
    warnings.simplefilter("ignore")  # Pillow warns of odd metadata.
    del os.environ["LD_PRELOAD"]  # The compiler is not under test.
    _slots._ALIGNMENT = 8  # The product's own padding would hide a small overrun.
    jpegs = [
        jpeg_of_kind(kind, *size, **options)
        for kind in KINDS
        for size in ((9, 11), (41, 150))
        for options in ({"quality": 100}, {"optimize": True}, {"restart_marker_blocks": 3})
    ]
    jpegs.append(encode(picture(33, 70), qtables=[[300] * 64] * 2))
    seeds = [(jpeg, inspect_jpeg(jpeg).seek_index, decode(jpeg).shape[:2]) for jpeg in jpegs]
    ends = Counter()
    for _ in range(0, rounds, MUTANTS_IN_A_BATCH):
        faulthandler.dump_traceback_later(240, exit=True)  # That would be a hang. The first round may compile.
        fuzz_a_batch(seeds, ends)
        augment()
    print(json.dumps(ends))


def restart_under_the_sanitizer():
    """Its library must be the first that a process loads. It wraps functions of the C++ library, so that comes too."""
    paths = [
        subprocess.run(["g++", f"-print-file-name={name}"], capture_output=True, text=True).stdout.strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    if not all(map(os.path.isabs, paths)):
        sys.exit("This needs g++ with AddressSanitizer.")
    settings = {"LD_PRELOAD": " ".join(paths), "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0"}
    os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | settings)


if __name__ == "__main__":
    if "libasan" not in os.environ.get("LD_PRELOAD", ""):
        restart_under_the_sanitizer()
    main(*map(int, sys.argv[1:]))
