"""Decoders for numbers, bytes and arrays of a fixed shape."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._format.schema import ARRAY_KINDS, Kind
from .._kernels.base.gather import gather_padded
from .._pipeline.context import Context
from .._pipeline.spec import Spec
from .._pipeline.stage import DatasetSource, Decoder, StagePlan
from ..errors import SampleError


class _ScalarDecoder(Decoder):
    def _plan(self, source: DatasetSource) -> StagePlan:
        column = source.column

        def run(_: None, context: Context) -> Any:
            return column.cells_of(context.ids).reshape(-1, 1)

        return StagePlan(Spec((1,), column.schema.cell), run)


class IntDecoder(_ScalarDecoder):
    """Yields the values of an IntField as (B, 1) int64."""

    _kinds = (Kind.INT,)


class FloatDecoder(_ScalarDecoder):
    """Yields the values of a FloatField as (B, 1) float64."""

    _kinds = (Kind.FLOAT,)


class FieldlessDecoder(Decoder):
    """A decoder that reads no field's values, and so may start a pipeline of any name."""

    _kinds = tuple(Kind)


class SampleIndex(FieldlessDecoder):
    """Yields each sample's number in the dataset, as (B, 1) int64. It starts a pipeline of any name, in any file."""

    def _plan(self, source: DatasetSource) -> StagePlan:
        def run(_: None, context: Context) -> NDArray[np.int64]:
            return context.ids[:, None].copy()

        return StagePlan(Spec((1,), np.dtype(np.int64)), run)


class BytesDecoder(Decoder):
    """Yields (B, longest value in the file) uint8, padded with zeros. `JSONField.unpack` parses JSON from it."""

    _kinds = (Kind.BYTES, Kind.JSON, Kind.TEXT)

    def _plan(self, source: DatasetSource) -> StagePlan:
        width = source.column.longest

        def run(_: None, context: Context) -> NDArray[np.uint8]:
            return gather(context, width)

        return StagePlan(Spec((width,), np.dtype(np.uint8)), run, load=[gather_padded.load])


class NDArrayDecoder(Decoder):
    """Yields the values of an array or tensor field as (B, *shape), in the field's dtype."""

    _kinds = ARRAY_KINDS

    def _plan(self, source: DatasetSource) -> StagePlan:
        schema = source.column.schema
        native_dtype = schema.dtype.newbyteorder("=")

        def run(_: None, context: Context) -> NDArray[Any]:
            values = gather(context, schema.array_bytes).view(schema.dtype).reshape(-1, *schema.shape)
            return values.astype(native_dtype, copy=False)

        return StagePlan(Spec(schema.shape, native_dtype), run, load=[gather_padded.load])


def gather(context: Context, width: int) -> NDArray[np.uint8]:
    """Return (B, width): each sample's bytes, padded with zeros. Raise SampleError for a longer value."""
    source: DatasetSource = context.source
    offsets, sizes, _index_sizes = source.column.extents(context.ids)
    longest = sizes.argmax()
    if sizes[longest] > width:  # The kernel would write past the sample's row.
        problem = f"it has {sizes[longest]:,} bytes, but its decoder takes at most {width:,}. Use RaggedDecoder."
        raise SampleError(source.origin, int(context.ids[longest]), source.field, problem)
    fetched = (context.batch.data or source.dataset.data).fetch(offsets, sizes)
    rows = context.buffer((width,), np.uint8)
    context.parallel_for(lambda counter: gather_padded(fetched.addresses, sizes, counter, rows), rows.nbytes)
    return rows
