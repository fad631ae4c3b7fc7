"""`betonlite convert` packs images into a .beton file, or copies the samples of .beton files into a new one."""

from __future__ import annotations

import argparse
import os
import time
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from .. import DatasetWriter, FormatError, SampleError
from .._dataset.advice import local_files_of
from .._dataset.dataset import Dataset
from .._dataset.opening import open_dataset
from .._dataset.paths import files_named_by
from .._format.encoded_chunk import EncodingReason
from .._sources.finding import expand, stored_dataset
from .._sources.stored import list_stored
from .._storage.urls import absolute, is_url
from .._util import checks
from .._util.text import byte_size, counted, printable
from .._writing.copying import StoredSamples
from .._writing.salvaging import SalvagedSamples
from ..fields import Field, RGBImageField
from . import packing
from .convert_arguments import add_arguments as add_arguments
from .output import check_output, warn_if_among_shards

SUMMARY = (
    "Pack images into a .beton file. Or copy one: to add seek indexes and checksums, or to save what is undamaged."
)


class _Outcome(NamedTuple):
    """What a conversion did.

    Attributes:
        written: A phrase for what it wrote, such as "9 images in 2 classes".
        skipped: An error for each bad sample that it left out.
        encoding_reasons: How many images this run encoded as new JPEGs, for each reason. None if it only copied.
    """

    written: str
    skipped: list[SampleError]
    encoding_reasons: Mapping[EncodingReason, int] | None = None


def run(options: argparse.Namespace) -> None:
    started = time.perf_counter()
    _settle_output(options)
    paths = [path for source in options.source for path in expand(source)]
    if options.shards is None:
        if options.dask:
            raise ValueError("--dask needs --shards.")
        if not options.dry_run:
            check_output(options.output)
    else:
        checks.integer("--shards", options.shards, 1)
        # Workers may start in other folders.
        paths = [absolute(path) for path in paths]
        if options.root:
            options.root = os.path.abspath(options.root)
        if options.masks:
            options.masks = os.path.abspath(options.masks)

    dataset_name = stored_dataset(options.source, paths)
    outcome = _copy(dataset_name, options) if dataset_name else _pack(paths, options)
    if outcome is None:
        return

    packing.print_skipped(outcome.skipped)
    if options.shards is None:
        warn_if_among_shards(options.output)
    if not options.quiet:
        _print_summary(outcome, options.output, seconds=time.perf_counter() - started)


def _settle_output(options: argparse.Namespace) -> None:
    """Only a dry run may go without an output. There, a last argument that is an existing file is one more source."""
    if options.output is None and not options.dry_run:
        options.usage_error("the following arguments are required: OUT.beton")
    last = options.output
    if options.dry_run and last is not None and os.path.isfile(last) and not last.endswith(".beton"):
        options.source.append(last)
        options.output = None


def _print_summary(outcome: _Outcome, output: str, seconds: float) -> None:
    size = "" if is_url(output) else f": {byte_size(_size_of(output))}"
    print(f"Wrote {outcome.written} to {printable(output)}{size} in {seconds:.1f} s.")
    if counts := outcome.encoding_reasons:
        reasons = ", ".join(f"{counts[reason]:,} {reason.value}" for reason in EncodingReason if reason in counts)
        print(f"Encoded {counted(sum(counts.values()), 'image')} again: {reasons}.")
    if outcome.skipped:
        print(f"Skipped {counted(len(outcome.skipped), 'bad sample')}.")


def _size_of(output: str) -> int:
    return sum(map(os.path.getsize, files_named_by(output) if os.path.isdir(output) else [output]))


def _copy(name: str, options: argparse.Namespace) -> _Outcome | None:
    """Copy the samples of a .beton file, or of a folder or glob of them, without encoding anything again.

    A dry run returns None.
    """
    packing.refuse_packing_options(options)
    paths = local_files_of(name)
    has_output = not options.dry_run and os.path.exists(options.output)
    replaces_source = has_output and any(os.path.samefile(path, options.output) for path in paths)
    if replaces_source and len(paths) > 1:
        raise ValueError(f"{options.output} is one of the files of {name}. Write to another file.")
    if replaces_source and options.on_error == "skip":
        raise ValueError(f"Skipping would lose samples of {name} for good. Write to another file.")

    samples: StoredSamples | SalvagedSamples
    dataset: Dataset | None
    try:
        dataset = open_dataset(name)
        file_count = len(dataset.files)  # This checks the tables of all of them.
        samples = StoredSamples(dataset)
    except FormatError:
        dataset = None
        file_count = len(paths)
        if options.on_error != "skip" or not paths:
            raise
        samples = SalvagedSamples(name, paths)
    fields = samples.fields()  # This raises for a custom field.
    packing.report(list_stored(dataset, len(samples), file_count), options)
    if options.dry_run:
        return None
    writer = _make_writer(options, fields, page_size=samples.page_size)
    writer._recorded |= samples.recorded()
    _write(writer, samples, options)
    return _Outcome(counted(len(samples) - len(writer.skipped), "sample"), writer.skipped)


def _pack(paths: list[str], options: argparse.Namespace) -> _Outcome | None:
    """Encode a source's images, with their labels and any further fields. A dry run returns None."""
    image_field = packing.image_field(options, RGBImageField("jpg"))
    listing = packing.list_samples(paths, options, packing.choices_of(options))
    packing.report(listing, options)
    packing.check_obstacles(listing, shuffle=options.shuffle, has_shards=bool(options.shards))
    if options.dry_run:
        return None

    fields = {"image": image_field, **listing.fields}
    writer = _make_writer(options, fields, class_names=listing.class_names, user_metadata=listing.user_metadata)
    if listing.stream is None or options.shuffle or options.shards:
        _write(writer, listing.samples, options, listing.digest)
    else:
        writer._from_listed_stream(listing.stream(), total=len(listing.samples))

    images = counted(len(listing.samples) - len(writer.skipped), "image")
    if listing.contents:
        labels = listing.contents
    elif listing.class_names:
        labels = f"in {counted(len(listing.class_names), 'class')}"
    else:
        labels = "with labels" if "label" in listing.fields else "without labels"
    return _Outcome(f"{images} {labels}", writer.skipped, writer._encoding_reasons)


def _make_writer(options: argparse.Namespace, fields: dict[str, Field], **more_arguments: Any) -> DatasetWriter:
    writer = DatasetWriter(
        options.output,
        fields,
        num_workers=options.num_workers,
        seed=options.seed,
        on_error=options.on_error,
        progress=not options.quiet,
        **more_arguments,
    )
    writer._warns_of_skips = False  # `run` lists them instead.
    return writer


def _write(writer: DatasetWriter, samples: Any, options: argparse.Namespace, digest: str | None = None) -> None:
    """Write an indexed dataset as one file, or as shards if the options ask for them."""
    if options.shards is None:
        writer.from_indexed_dataset(samples, shuffle_indices=options.shuffle)
        return
    # By this text a rerun tells its own shards from those of another source.
    if isinstance(samples, StoredSamples | SalvagedSamples):
        writer._source_digest = samples.identity
    else:
        writer._source_digest = digest or _digest_of_listed(samples)
    if not options.dask:
        writer.write_shards(samples, options.shards, shuffle_indices=options.shuffle)
        return
    with _dask_client(options.dask) as client:
        executor = client.get_executor(pure=False)
        writer.write_shards(samples, options.shards, executor, shuffle_indices=options.shuffle)


def _digest_of_listed(samples: Iterable[tuple[Any, ...]]) -> str:
    """Return a checksum of the listed samples' reprs. No image is read."""
    crc = 0
    for sample in samples:
        crc = zlib.crc32(ascii(sample).encode(), crc)
    return str(crc)


def _dask_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise ValueError('--dask needs Dask. Install it with `pip install "dask[distributed]"`.') from None
    return Client(address, set_as_default=False)
