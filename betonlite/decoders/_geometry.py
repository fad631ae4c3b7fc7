"""The decoder that yields what an image pipeline has done to each sample."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .._dataset.images import has_shrunk_images
from .._format.column import Column
from .._format.schema import FieldSchema, Kind
from .._pipeline.context import Context
from .._pipeline.following import follow, followed_output
from .._pipeline.image_geometry import ImageGeometry, summarise
from .._pipeline.ragged import RaggedSpec
from .._pipeline.stage import DatasetSource, StagePlan
from ..errors import SampleError
from ._values import FieldlessDecoder


class GeometryDecoder(FieldlessDecoder):
    """Yields an ImageGeometry, which says how another pipeline has resized, cropped, padded and flipped its images.

    It reads no field, so its pipeline may have any name, as in `pipelines={"geometry": [GeometryDecoder()]}`.

    Args:
        follows: The name of that pipeline. True finds it, if there is only one of images.
        original_size: What the originals are. "stored" means the images in the file. If the writer has shrunk those,
            name two int fields that hold each one's former height and width. None is "stored", with a warning if the
            writer had a `max_resolution`.
    """

    def __init__(self, follows: str | bool = True, *, original_size: str | Sequence[str] | None = None) -> None:
        self.follows = follows
        self.original_size = original_size

    def _plan(self, source: DatasetSource) -> StagePlan:
        source = replace(source, field=source.output)  # Errors name the output, since no field is read.
        output = None
        if self.follows is True or isinstance(self.follows, str):
            on_any_image = FieldSchema(source.output, Kind.BOXES)
            output = followed_output(self.follows, on_any_image, source.dataset, source.pipelines)
        if output is None:
            raise ValueError(f"{source.where}: GeometryDecoder needs a pipeline of images to follow.")
        followed = follow(output, source)
        size_columns = self._size_columns(source)

        def run(_: None, context: Context) -> ImageGeometry:
            heights, widths, _is_jpeg = followed.stored_shapes(context)
            original_sizes = stored_sizes = np.stack([heights, widths], axis=1).astype(np.int64)
            if size_columns:
                original_sizes = np.stack([_sides_in(column, context) for column in size_columns], axis=1)
            return summarise(followed.geometries(context), stored_sizes, original_sizes)

        return StagePlan(RaggedSpec((2,), np.dtype(np.float32)), run, needs=followed.geometry_key)

    def _size_columns(self, source: DatasetSource) -> list[Column]:
        if self.original_size is None and has_shrunk_images(source.dataset):
            warnings.warn(
                f"{source.where}: the images may have been shrunk when they were written, and their geometry starts "
                "from the stored size. Pass original_size='stored' if that is meant, or the fields of the former size.",
                stacklevel=1,
            )
        if self.original_size in (None, "stored"):
            return []
        columns = source.dataset.columns
        int_fields = [name for name, column in columns.items() if column.schema.kind == Kind.INT]
        names = list(self.original_size or ())
        if len(names) != 2 or not set(names) <= set(int_fields):
            raise ValueError(
                f"{source.where}: original_size must be 'stored', or the names of a height and a width among the int "
                f"fields {int_fields}, not {self.original_size!r}."
            )
        return [columns[name] for name in names]


def _sides_in(column: Column, context: Context) -> NDArray[np.int64]:
    sides: NDArray[np.int64] = column.cells_of(context.ids).astype(np.int64)
    if sides.min() < 1:
        problem = f"it is {sides.min()}, which is no side of an image. Correct it, or name another field."
        raise SampleError(context.source.origin, int(context.ids[sides.argmin()]), column.schema.name, problem)
    return sides
