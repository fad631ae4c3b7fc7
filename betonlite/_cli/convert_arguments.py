"""The arguments of `betonlite convert`."""

from __future__ import annotations

import argparse
import codecs

from .._sources.columns import FIELD_TYPES
from .._sources.masks.mask_files import MASK_DTYPES
from ..fields._image import WRITE_MODES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", nargs="+", metavar="SOURCE", help="a folder, archives, a manifest, COCO JSON, Parquet or .beton")
    output = add("output", metavar="OUT.beton", help="replaced only once it is complete")
    # --dry-run needs no output. With nargs="?", argparse would refuse an option between the source and the output.
    output.required = False
    add("--shards", type=int, metavar="N", help="write N files into the folder OUT; a rerun does only those missing")
    add("--dask", metavar="ADDRESS", help="write the shards on the Dask cluster with this scheduler")
    add_source_arguments(parser, default_images="jpg")


def add_source_arguments(parser: argparse.ArgumentParser, default_images: str) -> None:
    """Add the options that `append` has too. `default_images` is how images are stored unless those say otherwise."""
    add = parser.add_argument
    add("--dry-run", action="store_true", help="print how the source is understood, and write nothing")
    add("--on-error", choices=("raise", "skip"), default="raise", help="stop at a bad sample (default), or report it")
    add("--shuffle", action="store_true", help="store the samples in random order")
    add("--seed", type=int, default=0, help="for --shuffle and proportion mode (default: 0)")
    add("--num-workers", type=int, default=-1, metavar="N", help="processes (default: one for each core)")
    add("--quiet", action="store_true", help="print only warnings and errors")

    # The options in these groups apply only to packing images. Each is None unless it is given, so that copying a
    # .beton file can refuse it.
    images = parser.add_argument_group("images")
    add = images.add_argument
    add("--write-mode", choices=WRITE_MODES, help=f"how images are stored (default: {default_images})")
    add("--max-resolution", type=resolution, metavar="SIDE|HxW", help="shrink larger images to fit")
    add("--jpeg-quality", type=int, metavar="1-100", help="encode all at this (default: keep JPEGs, and else 90)")
    add("--compress-probability", type=float, metavar="0-1", help="share of JPEGs in proportion mode (default: 0.5)")
    add("--smart-threshold", type=int, metavar="PIXELS", help="in smart mode, compress images of more pixels than this")
    add("--no-exif-orientation", action="store_true", default=None, help="do not turn images upright by their tag")

    labels = parser.add_argument_group("labels and further fields")
    add = labels.add_argument
    add("--no-labels", action="store_true", default=None, help="take every image, and store no labels")
    add("--label-column", metavar="NAME", help="in a table; or in shards, the labels' extension (default: cls)")
    add("--label-type", choices=("numbers", "names"), help="needed only if the labels could be either")
    add("--path-column", metavar="NAME", help="in a table; or in shards, the images' extension")
    add("--root", metavar="FOLDER", help="where the paths in a manifest or COCO's JSON start")
    field_help = f"store it too, as {', '.join(FIELD_TYPES)}"
    add("--field", type=field, action="append", metavar="NAME[:TYPE]", help=field_help)
    add("--classes", metavar="FILE", help="take the class names and their order from a text file or another dataset")
    add("--keep-paths", action="store_true", default=None, help="store each image's source path, as the field 'path'")
    add("--split", metavar="NAME", help="take only this split, such as train")
    add("--encoding", type=encoding, help="of text files (default: UTF-8, UTF-16 or Windows-1252)")

    targets = parser.add_argument_group("COCO's objects, and folders of masks")
    add = targets.add_argument
    add("--renumber-from", type=int, choices=(0, 1), help="number the categories without gaps (default: their ids)")
    add("--no-crowds", action="store_true", default=None, help="leave out the objects that are marked iscrowd")
    add("--no-empty", action="store_true", default=None, help="leave out the images without objects")
    add("--no-masks", action="store_true", default=None, help="store the objects without their segmentations")
    add("--masks", metavar="FOLDER", help="pair each image with the mask of the same name in this folder")
    add("--image-suffix", metavar="TEXT", help="what ends only the images' names, such as _leftImg8bit")
    add("--mask-suffix", metavar="TEXT", help="what ends only the masks' names, such as _mask")
    add("--mask-dtype", choices=MASK_DTYPES, help="how the masks are stored (default: as their files are)")
    add("--drawn-upright", action="store_true", default=None, help="objects or masks lie on images as EXIF turns them")

    packing_actions = [*images._group_actions, *labels._group_actions, *targets._group_actions]
    parser.set_defaults(packing_options=[action.dest for action in packing_actions], usage_error=parser.error)


# argparse puts the names of these functions in its errors, as in "invalid resolution value".
def resolution(text: str) -> int | tuple[int, int]:
    """Parse one side, such as "512", or a height and a width, such as "480x640" or "480,640"."""
    height, separator, width = text.lower().replace(",", "x").partition("x")
    return (int(height), int(width)) if separator else int(height)


def field(text: str) -> tuple[str, str | None]:
    """Parse "NAME" or "NAME:TYPE" into the name and the type, which is None if it is not given."""
    name, _, kind = text.partition(":")
    if not name or kind not in ("", *FIELD_TYPES):
        raise argparse.ArgumentTypeError(f"give a name, and after any colon one of {', '.join(FIELD_TYPES)}")
    return name, kind or None


def encoding(text: str) -> str:
    """Return Python's own name for an encoding."""
    try:
        return codecs.lookup(text).name
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text!r} is no encoding. Try one such as shift_jis, gbk or cp1251") from None
