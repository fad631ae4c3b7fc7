"""`betonlite preview` draws stored samples into an image file."""

from __future__ import annotations

import argparse
import os

import numpy as np

from .. import BetonError
from .._dataset.opening import open_dataset
from .._preview.tiles import draw_stored
from .._util import checks
from .._util.text import counted, printable
from .dataset_argument import add_version_argument

SUMMARY = "Draw samples of a .beton file in a grid, with their labels, masks, boxes and keypoints."
_MOST_SAMPLES = 1024
_OUTPUT_EXTENSIONS = (".png", ".jpg", ".jpeg", ".webp")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE")
    add("-o", "--output", default="preview.png", metavar="IMAGE", help="default: preview.png")
    add("--count", type=int, default=16, metavar="N", help="how many, spread evenly over the file (default: 16)")
    add("--samples", type=int, nargs="+", metavar="N", help="the samples to draw instead")
    add_version_argument(parser)


def run(options: argparse.Namespace) -> None:
    dataset = open_dataset(options.file, version=options.version)
    wanted_count = checks.integer("--count", options.count, 1, _MOST_SAMPLES)
    count = min(wanted_count, dataset.num_samples)
    if not count:
        raise BetonError(f"{dataset.path}: the file has no samples to draw.")
    evenly_spread = (np.arange(count) * dataset.num_samples) // count
    chosen = evenly_spread if options.samples is None else options.samples
    samples = checks.sample_ids(chosen, dataset.num_samples, "--samples").tolist()
    _, extension = os.path.splitext(options.output)
    if extension.lower() not in _OUTPUT_EXTENSIONS:
        raise ValueError(f"{options.output}: the output's name must end in .png, .jpg or .webp.")
    draw_stored(dataset, samples).save(options.output)
    print(f"{printable(options.output)}: {counted(len(samples), 'sample')} of {printable(dataset.path)}.")
