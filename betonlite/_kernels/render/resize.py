"""Resize one band of 16 output rows, in 16-bit fixed point.

The vertical pass, `resize_down`, leaves its result transposed: one int16 vector for each source column, with a lane for
each row of the band. That makes the horizontal pass, `resize_across`, vector work too, at any scale. `columns_to_rows`
then turns the band back. Between the passes, values are centred on zero: level 128 is held as 0.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..base.jit import inlined, internal
from ..base.matrices import transpose
from ..base.pointers import Pointer, pointer, prefetch
from ..base.vectors import (
    Vector,
    add_saturated,
    load,
    load_halves,
    multiply_q15,
    pack_byte_pairs,
    splat,
    store,
    store_halves,
    view_as_int16,
)
from .taps import Taps

BAND_ROWS = 16  # as many as an int16 vector has lanes
CHUNK_BYTES = 64  # The vertical pass takes this much of a source row at once.
TILE_BYTES = 2 * BAND_ROWS * CHUNK_BYTES  # A *tile* holds one chunk of each row of a band, as int16.

# These are the colour spaces of a source.
RGB, YCBCR, GREY = range(3)

_HIGH_BYTE = -256  # This is the mask 0xFF00, as an int16.
_FRACTION_BITS = 6  # The horizontal pass sums in units of 1/64 of a level.
# Adding this to a sum undoes the centring. It includes half a level, so that dropping the fraction rounds.
_CENTRE = (128 << _FRACTION_BITS) + (1 << (_FRACTION_BITS - 1))


class Plane(NamedTuple):
    """The input of the vertical pass. Source row y is the `width` bytes at origin + y * pitch."""

    origin: Pointer
    pitch: int
    width: int
    is_cold: bool  # whether it is not yet in the CPU's caches


class Channel(NamedTuple):
    """The input of the horizontal pass. Source column x is the int16 vector at columns + x * step."""

    columns: Pointer
    step: int
    taps: Taps


@inlined
def columns_bytes(width: int) -> int:
    """Return the bytes for the columns of a plane that is `width` bytes wide. `_filter_columns` may read one more."""
    return 2 * BAND_ROWS * (max(width, CHUNK_BYTES) + 1)


@inlined
def _weight_vector(weight: Pointer) -> Vector:
    """Return an int16 vector with one tap's weight in every lane."""
    return view_as_int16(splat(np.int32(weight[0])))


@internal
def resize_down(source: Plane, taps: Taps, top: int, rows: int, tile: Pointer, columns: Pointer) -> None:
    """Make the output's rows from `top` to `top + rows`, at the source's width, in units of 1/128 of a level.

    This reads max(width, CHUNK_BYTES) bytes of each source row, and writes as many vectors to `columns`.
    """
    origin, pitch, width, is_cold = source
    count = taps.per_output
    # The walk goes down the rows, which hardware prefetchers do not follow. So each band fetches for the next.
    band_stop = taps.firsts[top + rows - 1] + taps.per_output
    source_rows = band_stop - taps.firsts[top]
    prefetch_stop = min(band_stop + source_rows, taps.stop) if is_cold else 0
    for chunk in range(0, width, CHUNK_BYTES):
        left = max(min(chunk, width - CHUNK_BYTES), 0)  # The last chunk overlaps the one before, so as not to overrun.
        for y in range(band_stop, prefetch_stop):
            prefetch(origin + (y * pitch + left + CHUNK_BYTES - 1))
        for row in range(rows):
            levels = origin + (taps.firsts[top + row] * pitch + left)
            weights = taps.weights + (top + row)
            # The first taps are written out, since most filters have so few that a loop would cost as much as they do.
            sums = _weigh_chunk(levels, weights)
            if count > 1:
                sums = _add_chunks(sums, _weigh_chunk(levels + pitch, weights + taps.pitch))
            if count > 2:
                sums = _add_chunks(sums, _weigh_chunk(levels + 2 * pitch, weights + 2 * taps.pitch))
            for tap in range(3, count):
                sums = _add_chunks(sums, _weigh_chunk(levels + tap * pitch, weights + tap * taps.pitch))
            tile_row = tile + row * CHUNK_BYTES
            store(tile_row, sums[0])
            store(tile_row + 16, sums[1])
            store(tile_row + 32, sums[2])
            store(tile_row + 48, sums[3])
        # A row of the tile now has four groups of eight even columns, and then four groups of eight odd ones.
        for group in range(8):
            first_column = left + 16 * (group & 3) + (group >> 2)
            _transpose_group(tile + 8 * group, columns + BAND_ROWS * first_column)


@inlined
def _weigh_chunk(levels: Pointer, weights: Pointer) -> tuple[Vector, ...]:
    """Return a chunk of a row times one weight: two int16 vectors of its even bytes, and then two of its odd ones."""
    weight = _weight_vector(weights)
    # Flipping a byte's top bit takes 128 off it, and makes it signed.
    left_pairs = view_as_int16(load(levels) ^ 0x80)
    right_pairs = view_as_int16(load(levels + 32) ^ 0x80)
    # A shift widens the even bytes and a mask the odd ones. The transpose restores their order for free.
    return (
        multiply_q15(left_pairs << 8, weight),
        multiply_q15(right_pairs << 8, weight),
        multiply_q15(left_pairs & _HIGH_BYTE, weight),
        multiply_q15(right_pairs & _HIGH_BYTE, weight),
    )


@inlined
def _add_chunks(first: tuple[Vector, ...], second: tuple[Vector, ...]) -> tuple[Vector, ...]:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2], first[3] + second[3]


@inlined
def _transpose_group(tile: Pointer, columns: Pointer) -> None:
    """Turn eight values from each of the tile's 16 rows into eight vectors, and store them in every second column."""
    gap = 8 * CHUNK_BYTES  # Each load pairs a row with the one that is eight below it.
    vectors = transpose(
        (
            load_halves(tile, gap),
            load_halves(tile + CHUNK_BYTES, gap),
            load_halves(tile + 2 * CHUNK_BYTES, gap),
            load_halves(tile + 3 * CHUNK_BYTES, gap),
            load_halves(tile + 4 * CHUNK_BYTES, gap),
            load_halves(tile + 5 * CHUNK_BYTES, gap),
            load_halves(tile + 6 * CHUNK_BYTES, gap),
            load_halves(tile + 7 * CHUNK_BYTES, gap),
        )
    )
    for column in range(8):
        store(columns + 2 * BAND_ROWS * column, vectors[column])


@internal
def resize_across(first: Channel, second: Channel, colour_space: int, width: int, flip: int, out: Pointer) -> None:
    """Make `width` output columns at `out`. Each is three int16 vectors of levels, R, G and B, not yet clamped.

    `first` is R or Y, and `second` is G or Cb. The third channel, B or Cr, is the vector after each of the second.
    """
    centre = splat(np.int16(_CENTRE))
    for x in range(width):
        first_sum, _ = _filter_columns(first, x)
        first_sum = first_sum + centre
        if colour_space == GREY:  # Grey is YCbCr whose chroma is zero.
            second_sum = third_sum = splat(np.int16(0))
        else:
            second_sum, third_sum = _filter_columns(second, x)

        if colour_space == RGB:
            red = first_sum
            green = second_sum + centre
            blue = third_sum + centre
        else:
            # This is JPEG's conversion. `_times` takes only factors below one, so 1.402 is 1 + 0.402, and so on.
            luma, cb, cr = first_sum, second_sum, third_sum
            red = add_saturated(luma, cr + _times(cr, 0.402))
            green = add_saturated(luma, _times(cb, -0.344136) + _times(cr, -0.714136))
            blue = add_saturated(luma, cb + _times(cb, 0.772))
        column = (width - 1 - x) if flip else x
        pixel = out + 3 * BAND_ROWS * column
        store(pixel, red >> _FRACTION_BITS)
        store(pixel + BAND_ROWS, green >> _FRACTION_BITS)
        store(pixel + 2 * BAND_ROWS, blue >> _FRACTION_BITS)


@inlined
def _filter_columns(channel: Channel, x: int) -> tuple[Vector, Vector]:
    """Return output column `x` of a channel, and the same sum of the vectors that follow that channel's."""
    columns, step, taps = channel
    source = columns + taps.firsts[x] * step
    weights = taps.weights + x
    # The first taps are written out, as in `resize_down`.
    weight = _weight_vector(weights)
    own_sum = multiply_q15(load(source), weight)
    next_sum = multiply_q15(load(source + BAND_ROWS), weight)
    if taps.per_output > 1:
        own_sum, next_sum = _add_tap(own_sum, next_sum, source + step, weights + taps.pitch)
    if taps.per_output > 2:
        own_sum, next_sum = _add_tap(own_sum, next_sum, source + 2 * step, weights + 2 * taps.pitch)
    for tap in range(3, taps.per_output):
        own_sum, next_sum = _add_tap(own_sum, next_sum, source + tap * step, weights + tap * taps.pitch)
    return own_sum, next_sum


@inlined
def _add_tap(own_sum: Vector, next_sum: Vector, source: Pointer, weights: Pointer) -> tuple[Vector, Vector]:
    weight = _weight_vector(weights)
    return own_sum + multiply_q15(load(source), weight), next_sum + multiply_q15(load(source + BAND_ROWS), weight)


@inlined
def _times(values: Vector, factor: float) -> Vector:
    """Multiply an int16 vector by a factor between -1 and 1."""
    return multiply_q15(values, splat(np.int16(factor * 32768)))


@internal
def columns_to_rows(columns: Pointer, count: int, rows: Pointer, pitch: int) -> None:
    """Clamp `count` int16 vectors to 0..255, and transpose them into 16 rows of uint8 that lie `pitch` apart.

    `count` is rounded up to a multiple of 16, so both buffers need room for that.
    """
    for left in range(0, count, 16):
        # With two neighbouring columns in each int16 lane, one transpose of int16 moves sixteen columns.
        group = columns + BAND_ROWS * left
        pairs = (
            _column_pair(group, 0),
            _column_pair(group, 1),
            _column_pair(group, 2),
            _column_pair(group, 3),
            _column_pair(group, 4),
            _column_pair(group, 5),
            _column_pair(group, 6),
            _column_pair(group, 7),
        )
        vectors = transpose(pairs)
        for row in range(8):
            # A vector's second half belongs eight rows further down, which is 4 x pitch when counted in int16.
            store_halves(pointer(rows + (row * pitch + left), np.int16), 4 * pitch, vectors[row])


@inlined
def _column_pair(columns: Pointer, pair: int) -> Vector:
    """Return columns 2 x pair and 2 x pair + 1, clamped to bytes, in one vector."""
    even_column = columns + 2 * BAND_ROWS * pair
    return pack_byte_pairs(load(even_column), load(even_column + BAND_ROWS))
