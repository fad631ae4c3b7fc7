"""Write one file from start to end: encode its tasks, build it under a temporary name, and put it in place."""

from __future__ import annotations

import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tqdm import tqdm

from .._format.builder import FileBuilder
from .._format.encoded_chunk import EncodingReason
from .._format.schema import Kind
from .._kernels.base.checksum import checksum_ranges
from .._kernels.base.keyed import fill_uniform
from .._kernels.jpeg.indexer import index_jpeg
from .._storage.remote.folder import RemoteFolder
from .._util.text import printable
from ..errors import BetonError, SampleError
from ..fields import Field, RGBImageField
from .atomic import replacing
from .encoder import Encoder, Task
from .pool import encoded_chunks
from .tasks import TaskSizer
from .uploading import uploading
from .writeback import writing_back


class Settings(NamedTuple):
    """How one file is written, apart from how its samples are encoded.

    Attributes:
        page_size: The size of a page in bytes.
        workers: The most worker processes to start.
        start_method: How to start them, or None for the choice of `multiprocessing`.
        shows_progress: Whether to show a progress bar.
        meta: Entries for the file's META section.
        fewest_samples: How many samples the shard that is to be replaced holds. If skipping leaves fewer than that, the
            old shard is the better one, and is kept.
        token: The random part of the temporary file's name, if another process has to be able to find that file.
        bucket: For a file that goes to an object store, any folder in its bucket.
        title: The title of the progress bar, if that is not the file's name.
    """

    page_size: int
    workers: int
    start_method: str | None
    shows_progress: bool
    meta: dict[str, Any]
    fewest_samples: int = 0
    token: str | None = None
    bucket: RemoteFolder | None = None
    title: str = ""


def load_kernels(fields: Mapping[str, Field]) -> None:
    """Compile the kernels that writing these fields needs, once in this process rather than in every worker."""
    checksum_ranges.load()
    fill_uniform.load()
    for name, field in fields.items():
        if field._schema(name).kind == Kind.IMAGE:
            index_jpeg.load()
        if isinstance(field, RGBImageField):
            field._load_kernels()


def fill_file(
    encoder: Encoder,
    tasks: Iterator[Task],
    sizer: TaskSizer,
    total: int | None,
    settings: Settings,
    skipped: dict[int, SampleError],
) -> Counter[EncodingReason]:
    """Write the file `encoder.path`, and return how many of its images are new JPEGs, for each reason.

    If this raises, any file that was there is left as it was.

    Args:
        encoder: What encodes the samples.
        tasks: The file's samples, in order.
        sizer: The sizer that `tasks` consults, which is told the size of each finished chunk.
        total: The number of samples, if that is known.
        settings: How to write the file.
        skipped: A dict that receives the error of each sample that is left out, by position. The caller passes it in so
            as to have those errors even if this raises.
    """
    num_workers = settings.workers
    if total is not None:
        num_workers = max(min(num_workers, total), 1)
    title = printable(settings.title or os.path.basename(encoder.path))
    bucket = settings.bucket
    num_written = 0
    encoding_reasons: Counter[EncodingReason] = Counter()
    with (
        uploading(bucket, encoder.path) if bucket else replacing(encoder.path, settings.token) as file,
        tempfile.TemporaryFile(dir=None if bucket else os.path.dirname(file.name)) as scratch,
    ):
        builder = FileBuilder(file, scratch, encoder.schemas, settings.page_size, expected_samples=total or 0)
        load_kernels(encoder.fields)
        with (
            encoded_chunks(encoder, tasks, num_workers, settings.start_method) as chunks,
            writing_back(file) as raise_if_sync_failed,
            tqdm(total=total, desc=title, unit=" samples", disable=not settings.shows_progress) as bar,
        ):
            for chunk in chunks:
                raise_if_sync_failed()
                builder.add(chunk)
                sizer.observe(chunk.num_positions, len(chunk.payload))
                bar.update(chunk.num_positions)
                skipped.update(chunk.skipped)
                encoding_reasons.update(chunk.encoding_reasons)
                num_written += len(chunk.sample_table)

        meta = settings.meta
        if skipped:
            first_error = next(iter(skipped.values()))
            _check_enough_is_left(encoder, settings, num_written, first_error)
            if "shard" in meta:  # A later run tries the skipped positions again.
                meta = {**meta, "shard": {**meta["shard"], "skipped": list(skipped)}}
        builder.finish(meta)
    return encoding_reasons


def _check_enough_is_left(encoder: Encoder, settings: Settings, num_written: int, first_error: SampleError) -> None:
    """Raise if so many samples were skipped that the new file should not be put in place."""
    # One shard may be empty. `write_shards` checks that the whole set is not.
    if num_written == 0 and not encoder.is_for_shard:
        raise BetonError(f"{encoder.path}: every sample is bad, so nothing was written. The first: {first_error}")
    if num_written < settings.fewest_samples:
        raise BetonError(
            f"{encoder.path} was kept: it holds {settings.fewest_samples:,} samples, "
            f"and only {num_written:,} can be read now. "
            f"Mend the source, or remove that shard. The first bad one: {first_error}"
        )
