"""What `convert` and `append` share: they list a source, report how they understood it, and choose how to store it."""

from __future__ import annotations

import argparse
import sys
import warnings
from collections.abc import Iterable

from .._dataset.advice import copy_command
from .._dataset.shard_sets import holds_shards
from .._sources.classes import read_classes, use_classes
from .._sources.finding import list_source
from .._sources.listing import Choices, KnownClasses, Listing
from .._sources.report import report_lines
from .._sources.source_paths import keep_paths
from .._storage.urls import shown
from .._util.text import printable
from ..errors import SampleError
from ..fields import RGBImageField
from ..fields._image import WRITE_MODES

# These are the write modes in which each option has an effect.
_MODES_THAT_USE = {
    "smart_threshold": {"smart"},
    "compress_probability": {"proportion"},
    "jpeg_quality": set(WRITE_MODES) - {"raw"},
}


def list_samples(paths: list[str], options: argparse.Namespace, choices: Choices) -> Listing:
    """Find the images and labels in the source."""
    if options.drawn_upright and options.no_exif_orientation:
        raise ValueError("--drawn-upright does not go with --no-exif-orientation, which leaves the images unturned.")
    if options.no_labels and (options.label_column or options.label_type or options.classes):
        raise ValueError("--no-labels does not go with --label-column or --label-type, nor with --classes.")
    if options.shards is None and holds_shards(paths[0]):
        command = copy_command(paths[0])
        message = f"looking for images in {paths[0]}, and passing over its shards. `{command}` copies those"
        warnings.warn(message, stacklevel=1)
    # The classes are read first, so that a mistake in them shows before a long listing.
    class_names = None
    if options.classes is not None:
        class_names = read_classes(options.classes, options.encoding, may_repeat=options.label_type == "numbers")
        choices = choices._replace(known_classes=KnownClasses(class_names, shown(options.classes)))
    listing = list_source(paths, choices)
    if class_names is not None and not listing.has_targets:  # A source with targets has used them already.
        use_classes(listing, class_names, shown(options.classes), choices)
    if options.keep_paths:
        keep_paths(listing)
    return listing


def choices_of(options: argparse.Namespace) -> Choices:
    return Choices(
        with_labels=not options.no_labels,
        label_column=options.label_column,
        label_type=options.label_type,
        path_column=options.path_column,
        root=options.root,
        extras=options.field or (),
        encoding=options.encoding,
        split=options.split,
        shows_progress=not options.quiet,
        skips_bad_samples=options.on_error == "skip",
        is_drawn_upright=bool(options.drawn_upright),
        keeps_sizes=options.max_resolution is not None,
        first_label=options.renumber_from,
        with_masks=not options.no_masks,
        with_crowds=not options.no_crowds,
        with_empty_images=not options.no_empty,
        mask_root=options.masks,
        image_suffix=options.image_suffix or "",
        mask_suffix=options.mask_suffix or "",
        mask_dtype=options.mask_dtype,
    )


def report(listing: Listing, options: argparse.Namespace) -> None:
    """Print how the source was understood, and then warn of whatever is doubtful about it."""
    if not options.quiet:
        source = shown(options.source[0]) + (
            f" and {len(options.source) - 1:,} more" if len(options.source) > 1 else ""
        )
        lines = report_lines(source, listing, lists_every_class=options.dry_run)
        print("\n".join(map(printable, lines)), flush=True)
    for warning in [*listing.warnings, *listing.numbering_warnings]:
        warnings.warn(warning, stacklevel=1)


def check_obstacles(listing: Listing, *, shuffle: bool, has_shards: bool) -> None:
    if shuffle and listing.shuffle_obstacle:
        raise ValueError(listing.shuffle_obstacle)
    if has_shards and listing.shard_obstacle:
        raise ValueError(listing.shard_obstacle)


def image_field(options: argparse.Namespace, defaults: RGBImageField) -> RGBImageField:
    """Make the image field that the options describe, and warn of any option that its write mode ignores."""
    names = ("write_mode", "max_resolution", "smart_threshold", "jpeg_quality", "compress_probability")
    settings = {name: getattr(defaults if getattr(options, name) is None else options, name) for name in names}
    field = RGBImageField(**settings, exif_orientation=defaults.exif_orientation and not options.no_exif_orientation)
    for option, modes in _MODES_THAT_USE.items():
        if getattr(options, option) is not None and field.write_mode not in modes:
            warnings.warn(f"{_flag(option)} has no effect with --write-mode {field.write_mode}", stacklevel=1)
    return field


def refuse_packing_options(options: argparse.Namespace) -> None:
    for option in options.packing_options:
        if getattr(options, option) is not None:
            raise ValueError(f"A .beton file is copied as it is, so {_flag(option)} does not apply.")


def print_skipped(errors: Iterable[SampleError]) -> None:
    for error in errors:
        print(f"betonlite: skipped {printable(str(error))}", file=sys.stderr)


def _flag(option: str) -> str:
    """Return an option as the user types it: "--write-mode" for "write_mode"."""
    return "--" + option.replace("_", "-")
