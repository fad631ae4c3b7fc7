"""Read the bytes of a JPEG's scan, with their stuffed zeros and restart markers.

The decoders never read bits from the JPEG itself. `unstuff` copies a stretch of it to a *stream* of their own first.
An *offset* counts from the start of the JPEG. A *position* is the address of a bit in a stream.
"""

from __future__ import annotations

import numpy as np

from ..base.integers import byteswap, count_ones, trailing_zeros
from ..base.jit import inlined
from ..base.pointers import Pointer, address_of, pointer
from ..base.vectors import VECTOR_BYTES, lanes_equal, load, store

_FIRST_RESTART_MARKER = 0xD0


@inlined
def position_of(stream: Pointer) -> int:
    """Return the position of a byte's first bit. Counting from address zero spares the hot loops a base register."""
    return address_of(stream) * 8


@inlined
def peek(position: int) -> int:
    """Return the bits from `position` on, at the top of an int64. This reads eight bytes.

    At least 57 of the bits are valid, which is enough for two symbols.
    """
    word = pointer(position >> 3, np.int64)[0]
    return byteswap(word) << (position & 7)


@inlined
def unstuff(jpeg: Pointer, size: int, at: int, stop: int, stream: Pointer) -> tuple[int, int]:
    """Copy jpeg[at:stop] to `stream` without the zero after each 0xFF, and end early at a marker.

    Returns the number of bytes written, and the offset at which reading ended. `stop` must not exceed `size`, and
    `stream` needs room for 32 spare bytes.
    """
    written = 0
    while at < stop:
        # Copy first, and find out afterwards how much of the copy counts. Bit i of `ff_mask` says that byte i is 0xFF.
        if at + VECTOR_BYTES <= size:
            chunk = load(jpeg + at)
            store(stream + written, chunk)
            ff_mask = lanes_equal(chunk, 0xFF)
            copied = VECTOR_BYTES
        else:  # A vector would reach past the JPEG's end. One byte is safe, since at < stop <= size.
            stream[written] = jpeg[at]
            ff_mask = 1 if jpeg[at] == 0xFF else 0
            copied = 1
        if ff_mask == 0 and at + copied <= stop:
            at += copied
            written += copied
            continue
        before_ff = min(trailing_zeros(ff_mask), stop - at)
        at += before_ff
        written += before_ff
        # The first two tests keep the read inside the JPEG. Anything but a zero there makes this 0xFF a marker.
        if at == stop or at + 1 == size or jpeg[at + 1] != 0:
            break
        at += 2
        written += 1
    return written, at


@inlined
def stuff(stream: Pointer, count: int, jpeg: Pointer) -> int:
    """Copy stream[0:count] to `jpeg` with a zero after each 0xFF, and return the bytes that this makes.

    Both need room for 32 spare bytes.
    """
    at = written = 0
    while at < count:
        chunk = load(stream + at)
        store(jpeg + written, chunk)
        before_ff = trailing_zeros(lanes_equal(chunk, 0xFF))
        copied = min(before_ff + 1, VECTOR_BYTES, count - at)
        at += copied
        written += copied
        if before_ff < copied:
            jpeg[written] = 0
            written += 1
    return written


@inlined
def stuffed_length(stream: Pointer, count: int) -> int:
    """Return how many bytes of the JPEG became stream[0:count]. This may read 32 spare bytes."""
    length = count
    for at in range(0, count, VECTOR_BYTES):
        ff_mask = lanes_equal(load(stream + at), 0xFF)
        within_count = (1 << min(count - at, VECTOR_BYTES)) - 1
        length += count_ones(ff_mask & within_count)
    return length


@inlined
def skip_marker(jpeg: Pointer, size: int, at: int, marker: int) -> int:
    """Return the offset just after `marker`, or -1 if it does not stand at `at`. It may be padded with more 0xFF."""
    first = at
    while at < size and jpeg[at] == 0xFF:
        at += 1
    if first < at < size and jpeg[at] == marker:
        return at + 1
    return -1


@inlined
def restart_marker(mcu: int, interval: int) -> int:
    """Return the marker that stands before an MCU that begins a restart interval. Eight markers are used in turn."""
    earlier_markers = mcu // interval - 1
    return _FIRST_RESTART_MARKER + (earlier_markers & 7)
