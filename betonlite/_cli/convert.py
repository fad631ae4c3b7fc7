from __future__ import annotations

import argparse
import os
import time
import warnings

from .. import DatasetWriter
from .._format.file import BetonFile
from .._writing.copying import StoredSamples
from ..fields import Field, IntField, RGBImageField
from ..fields._image import WRITE_MODES
from .folders import list_folder
from .text import byte_size, counted, printable

SUMMARY = "Pack a folder of images into a .beton file, or add seek indexes and checksums to one that FFCV wrote."
_MODES_THAT_USE = {
    "smart_threshold": {"smart"},
    "compress_probability": {"proportion"},
    "jpeg_quality": set(WRITE_MODES) - {"raw"},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a folder of images, or of one folder for each class; or a .beton file")
    add("output", metavar="OUT.beton", help="replaced only once it is complete")
    add("--write-mode", choices=WRITE_MODES, help="how images are stored (default: jpg)")
    add("--max-resolution", type=resolution, metavar="SIDE|HxW", help="shrink larger images to fit")
    add(
        "--jpeg-quality",
        type=int,
        metavar="1-100",
        help="encode all at this (default: keep JPEGs as they are, else 90)",
    )
    add(
        "--compress-probability",
        type=float,
        metavar="0-1",
        help="share of JPEGs in proportion mode (default: 0.5)",
    )
    add("--smart-threshold", type=int, metavar="PIXELS", help="in smart mode, compress images of more pixels than this")
    add("--no-exif-orientation", action="store_true", help="do not turn images upright by their EXIF tag")
    add("--no-labels", action="store_true", help="take every image below SOURCE, and store no labels")
    add("--shuffle", action="store_true", help="store the samples in random order")
    add("--seed", type=int, default=0, help="for --shuffle and proportion mode (default: 0)")
    add("--num-workers", type=int, default=-1, metavar="N", help="processes (default: one for each core)")
    add("--quiet", action="store_true", help="print only warnings and errors")


def resolution(text: str) -> int | tuple[int, int]:
    height, separator, width = text.lower().replace(",", "x").partition("x")
    return (int(height), int(width)) if separator else int(height)


def run(options: argparse.Namespace) -> None:
    if os.path.isfile(options.output) and os.path.getsize(options.output) and not options.output.endswith(".beton"):
        raise ValueError(
            f"{options.output} exists, and by its name is not a .beton file. Remove it, or choose another."
        )
    if os.path.isfile(options.source):
        _copy(options)
    else:
        _pack(options)


def _copy(options: argparse.Namespace) -> None:
    for option in ("write_mode", "max_resolution", *_MODES_THAT_USE, "no_exif_orientation", "no_labels"):
        if getattr(options, option) is not None and getattr(options, option) is not False:
            raise ValueError(f"A .beton file is copied as it is, so --{option.replace('_', '-')} does not apply.")
    started, file = time.perf_counter(), BetonFile(options.source)
    samples = StoredSamples(file)
    writer = DatasetWriter(
        options.output,
        samples.fields(),
        file.page_size,
        options.num_workers,
        seed=options.seed,
        progress=not options.quiet,
    )
    if file.extension:
        writer._recorded = {key: value for key, value in file.extension.meta.items() if key != "field_names"}
    writer.from_indexed_dataset(samples, shuffle_indices=options.shuffle)
    _report(options, counted(len(samples), "sample"), started)


def _report(options: argparse.Namespace, what: str, started: float) -> None:
    size, seconds = byte_size(os.path.getsize(options.output)), time.perf_counter() - started
    if not options.quiet:
        print(f"Wrote {what} to {printable(options.output)}: {size} in {seconds:.1f} s.")


def _pack(options: argparse.Namespace) -> None:
    options.write_mode = options.write_mode or "jpg"
    image = RGBImageField(
        options.write_mode,
        options.max_resolution,
        options.smart_threshold,
        options.jpeg_quality,
        0.5 if options.compress_probability is None else options.compress_probability,
        exif_orientation=not options.no_exif_orientation,
    )
    for option, modes in _MODES_THAT_USE.items():
        if getattr(options, option) is not None and options.write_mode not in modes:
            flag = "--" + option.replace("_", "-")
            warnings.warn(f"{flag} has no effect with --write-mode {options.write_mode}", stacklevel=1)
    if not os.path.isdir(options.source):
        raise ValueError(f"{options.source} is not a folder. SOURCE comes first, and then the file to write.")
    started = time.perf_counter()
    listing = list_folder(options.source, with_labels=not options.no_labels)
    if listing.empty_classes:
        warnings.warn(
            f"these class folders hold no images, but keep their labels: {listing.empty_classes}", stacklevel=1
        )
    if listing.hidden_classes:
        warnings.warn(f"hidden folders get no label, unlike in ImageFolder: {listing.hidden_classes}", stacklevel=1)
    if listing.unlabelled:
        left_out = counted(listing.unlabelled, "image")
        warnings.warn(
            f"left out {left_out} beside the class folders, for want of a class. See --no-labels", stacklevel=1
        )
    fields: dict[str, Field] = {"image": image, "label": IntField()} if listing.class_names else {"image": image}
    DatasetWriter(
        options.output,
        fields,
        num_workers=options.num_workers,
        seed=options.seed,
        class_names=listing.class_names,
        progress=not options.quiet,
    ).from_indexed_dataset(listing.samples, shuffle_indices=options.shuffle)
    labels = f"in {counted(len(listing.class_names), 'class')}" if listing.class_names else "without labels"
    _report(options, f"{counted(len(listing.samples), 'image')} {labels}", started)
    if listing.passed_over and not options.quiet:
        print(f"Passed over {counted(listing.passed_over, 'hidden or non-image file')}.")
