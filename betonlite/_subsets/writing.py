"""Copy chosen samples into new datasets, just as they are stored."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._dataset.dataset import Dataset
from .._format.column import Ids
from .._storage.urls import is_url, shown
from .._util import checks
from .._util.text import counted
from .._writing.atomic import check_destination
from .._writing.copying import StoredSamples
from ..writer import DatasetWriter


def write_parts(
    dataset: Dataset,
    parts: Mapping[str, Ids],
    *,
    shards: int | None,
    num_workers: int,
    progress: bool,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Write each output with its samples, as a file or as a folder of `shards` files."""
    # Every output is checked first, so that a mistake in the last one does not leave half of a split.
    for output, ids in parts.items():
        name = shown(output)
        if not len(ids):
            raise ValueError(f"{name} would be empty, as no sample of {dataset.path} was chosen. Choose some.")
        if shards is None:
            if not is_url(output):
                check_destination(output)
        elif checks.integer("shards", shards, 1) > len(ids):
            raise ValueError(f"{name} gets {counted(len(ids), 'sample')}, too few for {shards:,} shards. Use fewer.")

    samples = StoredSamples(dataset)
    for output, ids in parts.items():
        writer = DatasetWriter(
            output,
            samples.fields(),
            page_size=samples.page_size,
            num_workers=num_workers,
            progress=progress,
            storage_options=storage_options,
        )
        writer._recorded |= samples.recorded()
        if shards is None:
            writer.from_indexed_dataset(samples, ids)
        else:
            writer._source_digest = samples.identity  # By this a rerun tells its own shards from another source's.
            writer.write_shards(samples, shards, indices=ids)
