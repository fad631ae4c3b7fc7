"""Write rows of RGB bytes to the batch, and normalise them on the way."""

from __future__ import annotations

import numpy as np

from ..base.half_floats import store_bfloat16, store_float16
from ..base.jit import inlined, internal
from ..base.pointers import CACHE_LINE_BYTES, Pointer, Record, address_of, copy_bytes, pointer, start_of
from ..base.vectors import VECTOR_BYTES, Vector, load, load_floats, store, store_streaming

# These are the dtypes that a batch may have.
UINT8, FLOAT32, FLOAT16, BFLOAT16 = range(4)

PERIOD = 24  # After this many values, the three channels line up with the vectors of eight again.
SPARE_BYTES = PERIOD * (1 + 4)  # one period of levels, and one of float32

# One batch to fill.
OUTPUT = np.dtype(
    [
        ("address", "i8"),  # of a contiguous (images, height, width, 3) array
        ("height", "i8"),
        ("width", "i8"),
        ("element", "i8"),  # UINT8, FLOAT32, FLOAT16 or BFLOAT16
        ("interpolation", "i8"),  # one of the constants in taps.py
        ("is_streamed", "i8"),  # whether to write past the caches, which spares reading each cache line first
        ("placements", "i8"),  # the address of the table that padding.py describes, or 0 if each crop fills its image
        ("fill", "i8"),  # the colour of the padding, with R, G and B in its lowest three bytes
        # A float is (level - mean) x scale. Each of these holds the values for R, G and B, repeated.
        ("means", "f4", PERIOD),
        ("scales", "f4", PERIOD),
    ]
)


@internal
def store_rows(output: Record, row: int, rows: int, levels: Pointer, spare: Pointer) -> None:
    """Write contiguous (rows, width, 3) uint8 `levels` to an OUTPUT, from row number `row` on.

    Rows are counted through the whole batch. Nothing beyond these rows is read or written, apart from the SPARE_BYTES
    at `spare`.
    """
    count = 3 * output.width * rows
    element = output.element
    element_bytes = _bytes_of(element)
    destination = pointer(output.address + row * 3 * output.width * element_bytes, np.uint8)
    if element == UINT8:
        if output.is_streamed:
            _stream_bytes(destination, levels, count)
        else:
            copy_bytes(destination, levels, count)
        return

    # The loop below reads and writes whole periods. So less than one period is converted in the spare bytes.
    target = destination
    if count < PERIOD:
        copy_bytes(spare, levels, count)
        levels = spare
        target = spare + PERIOD

    means = start_of(output.means)
    scales = start_of(output.scales)
    mean0, scale0 = load(means), load(scales)
    mean1, scale1 = load(means + 8), load(scales + 8)
    mean2, scale2 = load(means + 16), load(scales + 16)
    # Float32 is streamed only if it fills whole cache lines: both its address and its size must be multiples of one.
    is_streamed = output.is_streamed != 0 and ((address_of(target) | (4 * count)) & (CACHE_LINE_BYTES - 1)) == 0
    last_start = max(count - PERIOD, 0)
    for start in range(0, count, PERIOD):
        at = min(start, last_start)  # The last period overlaps the one before it, so as not to overrun.
        _store_floats(element, is_streamed, target, at, (load_floats(levels + at) - mean0) * scale0)
        _store_floats(element, is_streamed, target, at + 8, (load_floats(levels + (at + 8)) - mean1) * scale1)
        _store_floats(element, is_streamed, target, at + 16, (load_floats(levels + (at + 16)) - mean2) * scale2)
    if count < PERIOD:
        copy_bytes(destination, target, count * element_bytes)


@inlined
def _bytes_of(element: int) -> int:
    if element == UINT8:
        return 1
    return 4 if element == FLOAT32 else 2


@inlined
def _store_floats(element: int, is_streamed: bool, destination: Pointer, at: int, values: Vector) -> None:
    """Store eight floats as the dtype `element`, from value number `at` on. `destination` points to uint8."""
    if element == FLOAT32 and is_streamed:
        store_streaming(pointer(destination, np.float32) + at, values)
    elif element == FLOAT32:
        store(pointer(destination, np.float32) + at, values)
    elif element == FLOAT16:
        store_float16(destination + 2 * at, values)
    else:
        store_bfloat16(destination + 2 * at, values)


@inlined
def _stream_bytes(destination: Pointer, source: Pointer, count: int) -> None:
    """Copy `count` bytes. Whole cache lines are written past the caches, and the ends in the ordinary way."""
    until_aligned = (-address_of(destination)) & (CACHE_LINE_BYTES - 1)
    start = min(until_aligned, count)
    stop = start + ((count - start) & -CACHE_LINE_BYTES)  # The mask rounds down to whole cache lines.
    copy_bytes(destination, source, start)
    for at in range(start, stop, VECTOR_BYTES):
        store_streaming(destination + at, load(source + at))
    copy_bytes(destination + stop, source + stop, count - stop)
