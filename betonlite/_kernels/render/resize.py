"""Resize one band of 16 output rows, in 16-bit fixed point.

The vertical pass, `resize_down`, leaves its result transposed: one int16 vector for each source column, with a lane for
each row of the band. That makes the horizontal pass, `resize_across`, vector work too, at any scale. `columns_to_rows`
then turns the band back. Between the passes, values are centred on zero: level 128 is held as 0.

Most filters have so few taps that a loop over them would cost as much as they do. So both passes have a branch for each
common count, in which that is a constant, and LLVM writes the taps out.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..base.integers import ceil_divide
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
from .taps import Span, Taps

BAND_ROWS = 16  # as many as an int16 vector has lanes
CHUNK_BYTES = 64  # The vertical pass takes this much of a source row at once.
TILE_BYTES = 2 * BAND_ROWS * CHUNK_BYTES  # A *tile* holds one chunk of each row of a band, as int16.
_CHUNKS_AHEAD = 2  # The source is fetched into the cache this long before it is read.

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


class Channel(NamedTuple):
    """The input of the horizontal pass. `columns` is where the int16 vector of source column 0 would be."""

    columns: Pointer
    taps: Taps


class _Pixels(NamedTuple):
    """The output of the horizontal pass. Column x is the three int16 vectors at start + x * step."""

    start: Pointer
    step: int
    width: int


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
    origin, pitch, width = source
    count = taps.per_output
    band = Span(taps.firsts[top], taps.firsts[top + rows - 1] + count)
    next_band = Span(band.stop - count, min(2 * band.stop - band.start, taps.stop))
    chunks = ceil_divide(width, CHUNK_BYTES)
    for chunk in range(chunks):
        # The walk goes down the rows, which hardware prefetchers do not follow.
        ahead = chunk + _CHUNKS_AHEAD
        if ahead < chunks:
            _prefetch_column(source, band, min((ahead + 1) * CHUNK_BYTES, width) - 1)
        else:  # A row may start anywhere in a cache line, so its first chunk takes two.
            if ahead == chunks:
                _prefetch_column(source, next_band, 0)
            _prefetch_column(source, next_band, (ahead - chunks + 1) * CHUNK_BYTES - 1)

        # The last chunk overlaps the one before, so as not to overrun.
        left = max(min(chunk * CHUNK_BYTES, width - CHUNK_BYTES), 0)
        if count == 2:
            _fill_tile(origin + left, pitch, taps, 2, top, rows, tile)
        elif count == 3:
            _fill_tile(origin + left, pitch, taps, 3, top, rows, tile)
        elif count == 4:
            _fill_tile(origin + left, pitch, taps, 4, top, rows, tile)
        else:
            _fill_tile(origin + left, pitch, taps, count, top, rows, tile)
        # A row of the tile now has four groups of eight even columns, and then four groups of eight odd ones.
        for group in range(8):
            first_column = left + 16 * (group & 3) + (group >> 2)
            _transpose_group(tile + 8 * group, columns + BAND_ROWS * first_column)


@inlined
def _prefetch_column(source: Plane, rows: Span, x: int) -> None:
    for y in range(rows.start, rows.stop):
        prefetch(source.origin + (y * source.pitch + x))


@inlined
def _fill_tile(origin: Pointer, pitch: int, taps: Taps, count: int, top: int, rows: int, tile: Pointer) -> None:
    """Filter the chunk that starts at `origin` in source row 0. `count` is the taps of each output."""
    for row in range(rows):
        levels = origin + taps.firsts[top + row] * pitch
        weights = taps.weights + (top + row)
        sums = _weigh_chunk(levels, weights)
        for tap in range(1, count):
            sums = _add_chunks(sums, _weigh_chunk(levels + tap * pitch, weights + tap * taps.pitch))
        tile_row = tile + row * CHUNK_BYTES
        store(tile_row, sums[0])
        store(tile_row + 16, sums[1])
        store(tile_row + 32, sums[2])
        store(tile_row + 48, sums[3])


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

    In RGB, `first` has three vectors for each source column, and `second` is not used. Otherwise `first` has one, of Y,
    and `second` has two, of Cb and Cr.
    """
    pixel_step = -3 * BAND_ROWS if flip else 3 * BAND_ROWS
    pixels = _Pixels(out + 3 * BAND_ROWS * (width - 1) if flip else out, pixel_step, width)
    if colour_space == RGB:
        _choose_columns_loop(first, Channel(first.columns + BAND_ROWS, first.taps), RGB, pixels)
    elif colour_space == YCBCR:
        _choose_columns_loop(first, second, YCBCR, pixels)
    else:
        _choose_columns_loop(first, first, GREY, pixels)


@inlined
def _choose_columns_loop(first: Channel, second: Channel, colour_space: int, pixels: _Pixels) -> None:
    first_count = first.taps.per_output
    second_count = second.taps.per_output
    if first_count == 2 and second_count == 2:
        _make_columns(first, 2, second, 2, colour_space, pixels)
    elif first_count == 2 and second_count == 3:
        _make_columns(first, 2, second, 3, colour_space, pixels)
    elif first_count == 3 and second_count == 3:
        _make_columns(first, 3, second, 3, colour_space, pixels)
    elif first_count == 4 and second_count == 4:
        _make_columns(first, 4, second, 4, colour_space, pixels)
    else:
        _make_columns(first, first_count, second, second_count, colour_space, pixels)


@inlined
def _make_columns(
    first: Channel, first_count: int, second: Channel, second_count: int, colour_space: int, pixels: _Pixels
) -> None:
    """`first` is R or Y, and `second` is G or Cb. The third channel, B or Cr, follows each vector of the second."""
    first_step = (3 if colour_space == RGB else 1) * BAND_ROWS
    second_step = (3 if colour_space == RGB else 2) * BAND_ROWS
    centre = splat(np.int16(_CENTRE))
    pixel = pixels.start
    for x in range(pixels.width):
        first_sum, _ = _filter_columns(first, first_count, first_step, x)
        first_sum = first_sum + centre
        if colour_space == GREY:  # Grey is YCbCr whose chroma is zero.
            second_sum = third_sum = splat(np.int16(0))
        else:
            second_sum, third_sum = _filter_columns(second, second_count, second_step, x)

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
        store(pixel, red >> _FRACTION_BITS)
        store(pixel + BAND_ROWS, green >> _FRACTION_BITS)
        store(pixel + 2 * BAND_ROWS, blue >> _FRACTION_BITS)
        pixel += pixels.step


@inlined
def _filter_columns(channel: Channel, count: int, step: int, x: int) -> tuple[Vector, Vector]:
    """Return output column `x` of a channel, and the same sum of the vectors that follow that channel's.

    `count` is the taps of each output, and `step` the int16 values from one source column to the next.
    """
    columns, taps = channel
    source = columns + taps.firsts[x] * step
    own_sum = next_sum = splat(np.int16(0))
    for tap in range(count):
        weight = _weight_vector(taps.weights + (tap * taps.pitch + x))
        own_sum = own_sum + multiply_q15(load(source + tap * step), weight)
        next_sum = next_sum + multiply_q15(load(source + (tap * step + BAND_ROWS)), weight)
    return own_sum, next_sum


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
