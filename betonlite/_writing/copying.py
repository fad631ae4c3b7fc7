"""Give a writer the samples of existing .beton files, to be stored again just as they are."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._dataset.dataset import Dataset
from .._dataset.images import has_shrunk_images, read_image
from .._dataset.single_file import SalvagedDataset
from .._format.column import Column
from .._format.encoded_chunk import Stored, StoredImage
from .._format.jpeg import inspect_jpeg, up_to_its_end
from .._format.schema import BOX_KINDS, SCALAR_KINDS, FieldSchema, Kind
from ..errors import FormatError, SampleError
from ..fields._base import BuiltInField, Field


class _CopiedField(BuiltInField):
    """A field whose values are in their stored form already, so that encoding leaves them as they are."""

    def __init__(self, schema: FieldSchema) -> None:
        self._copied = schema

    def _own_schema(self, name: str) -> FieldSchema:
        return self._copied

    def _encode(self, value: Stored, chance: float) -> Stored:
        return value


@dataclass(frozen=True)
class StoredSamples:
    """A dataset's samples in their stored form, as an indexed dataset for a writer.

    Each is checked against its checksum as it is read. A JPEG that has no seek index gains one.

    Attributes:
        dataset: The dataset.
        names: The fields to copy, in order. None means all.
        is_held: Whether the samples that will be asked for have been fetched.
    """

    dataset: Dataset
    names: Sequence[str] | None = None
    is_held: bool = False

    @property
    def needs_fetching(self) -> bool:
        return self.dataset.is_remote and not self.is_held

    def in_groups(self, samples: Sequence[int]) -> Iterator[tuple[list[int], StoredSamples]]:
        """Yield some samples' numbers a group at a time, each with these samples once they have been fetched."""
        for ids, held in self.dataset.in_groups(np.array(samples, np.int64), self.names):
            yield ids.tolist(), StoredSamples(held, self.names, is_held=True)

    @property
    def _columns(self) -> list[Column]:
        return [self.dataset.columns[name] for name in self.names or self.dataset.columns]

    @property
    def identity(self) -> str:
        """A text that tells these samples from any others, so that a rerun knows the shards that came from them."""
        return self.dataset.identity

    @property
    def page_size(self) -> int:
        """The page size to give the writer."""
        return self.dataset.page_size

    def fields(self) -> dict[str, Field]:
        """Return the fields to give the writer."""
        for name, column in self.dataset.columns.items():
            if column.schema.kind == Kind.CUSTOM:
                raise FormatError(f"{self.dataset.path}: field {name!r} is custom, so only its own class can copy it.")
        return {column.schema.name: _CopiedField(column.schema) for column in self._columns}

    def recorded(self) -> dict[str, Any]:
        """Return the entries of the META section that a copy keeps."""
        return {key: value for key, value in self.dataset.meta.items() if key not in ("field_names", "shard")}

    def __len__(self) -> int:
        return self.dataset.num_samples

    def __getitem__(self, sample: int) -> tuple[Stored, ...]:
        if self.needs_fetching:
            [(_, held)] = self.in_groups([sample])
            return held[sample]
        if self.names is None:
            self.dataset.check_samples(np.array([sample]))
        for name in self.names or ():
            self.dataset.check_samples(np.array([sample]), name)
        return tuple(self._stored_value(column, sample) for column in self._columns)

    def _stored_value(self, column: Column, sample: int) -> Any:
        if column.schema.kind in SCALAR_KINDS:
            return column.cell(sample).item()
        (offset,), (size,), (index_size,) = column.extents(slice(sample, sample + 1))
        stored = self.dataset.data[offset : offset + size + index_size]
        data = stored[:size].tobytes()
        if column.schema.kind != Kind.IMAGE:
            return data
        index = stored[size:].tobytes()
        (height,), (width,), (is_jpeg,) = column.image_shapes(slice(sample, sample + 1))
        if is_jpeg and not index:
            if isinstance(self.dataset, SalvagedDataset):  # It knows only an upper bound for a JPEG's size.
                data = up_to_its_end(data)
            index = self._new_seek_index(column, sample, data, (height, width))
        return StoredImage(data, int(height), int(width), is_jpeg=bool(is_jpeg), seek_index=index)

    def _new_seek_index(self, column: Column, sample: int, jpeg: bytes, size: tuple[int, int]) -> bytes:
        """Index a JPEG whose row gives this (height, width). The index is empty if the kernels cannot decode it."""
        inspection = inspect_jpeg(jpeg)
        if not inspection.is_whole or inspection.size != size:
            # This raises if the JPEG is broken. The copy would otherwise give the damage a valid checksum.
            read_image(self.dataset, column, sample)
            if inspection.seek_index and not self.dataset.has_checksums:
                problem = "the JPEG does not end where its image does, so its last part may be damaged."
                raise SampleError(self.dataset.path, sample, column.schema.name, problem)
        return inspection.seek_index


class SideBySide:
    """The fields of several datasets that hold the same samples in the same order. It is used as `StoredSamples` is."""

    def __init__(self, parts: list[StoredSamples]) -> None:
        datasets = [part.dataset for part in parts]
        _check_same_length(datasets)
        _check_distinct_fields(datasets)
        if any(map(_has_boxes_without_image, datasets)) and any(map(has_shrunk_images, datasets)):
            warnings.warn(
                "The images were shrunk, but not boxes that were written apart. They must be in stored pixels.",
                stacklevel=1,
            )
        self._parts = parts
        self.page_size = parts[0].page_size

    def fields(self) -> dict[str, Field]:
        """Return the fields to give the writer."""
        fields: dict[str, Field] = {}
        for part in self._parts:
            fields |= part.fields()
        return fields

    def recorded(self) -> dict[str, Any]:
        """Return the entries of the META section that a copy keeps. Each comes from the first dataset that has it."""
        entries: dict[str, Any] = {}
        for part in reversed(self._parts):
            entries |= {key: value for key, value in part.recorded().items() if value}
        return entries

    def __len__(self) -> int:
        return len(self._parts[0])

    def __getitem__(self, sample: int) -> tuple[Stored, ...]:
        return tuple(value for part in self._parts for value in part[sample])


def _check_same_length(datasets: Sequence[Dataset]) -> None:
    first = datasets[0]
    for dataset in datasets:
        if dataset.num_samples != first.num_samples:
            raise FormatError(
                f"{dataset.path} has {dataset.num_samples:,} samples, but {first.path} has {first.num_samples:,}. "
                "Write one value for each sample."
            )


def _check_distinct_fields(datasets: Sequence[Dataset]) -> None:
    names = [name for dataset in datasets for name in dataset.columns]
    for name in names:
        if names.count(name) > 1:
            raise FormatError(f"Several of the files have a field {name!r}. Give each field its own name.")


def _has_boxes_without_image(dataset: Dataset) -> bool:
    schemas = (column.schema for column in dataset.columns.values())
    return any(schema.kind in BOX_KINDS and not schema.image for schema in schemas)
