"""Give images the artefacts of JPEG compression: a round trip without the entropy coding, a 16x16 tile at a time.

A tile is one MCU of a 4:2:0 JPEG. It has four 8x8 blocks of luma, and one each of Cb and Cr at half the resolution.

cuda/distortion.cu does the same float operations in the same order. Any other order moves some coefficients across
a rounding boundary, and so changes whole blocks.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from numba import types

from ..base.float_vectors import fma, load_each_twice, load_pair_sums, multiply_and_round, round_to_levels, store_levels
from ..base.interleave import merge_channels, split_channels
from ..base.jit import inlined, internal, kernel
from ..base.pointers import Pointer, Record, claim_next, copy_bytes, pointer, start_of
from ..base.vectors import Vector, load, load_floats, splat, store
from ..jpeg.standard_tables import BASE_STEPS, step_at_quality

TILE = 16  # pixels on each side
UNCHANGED = 0  # As a quality, this leaves the picture as it is.

_PLANE = TILE * TILE  # bytes in one channel of a tile
_BLOCK = 8 * 8  # values in a block
_LUMA_BLOCKS = 4
_ALL_BLOCKS = _LUMA_BLOCKS + 2
_CB_START = _LUMA_BLOCKS * _BLOCK  # in `blocks`
_CR_START = _CB_START + _BLOCK

# One uint8 image to distort, in any memory layout.
DISTORTION_JOB = np.dtype(
    [
        ("source", "i8"),  # an address
        ("source_steps", "i8", 3),  # bytes from one row to the next, from one pixel, and from one channel
        ("target", "i8"),
        ("target_steps", "i8", 3),
        ("height", "i8"),
        ("width", "i8"),
        ("channels", "i8"),  # 1 or 3
        ("quality", "i8"),  # 1 to 100, or UNCHANGED
    ]
)
_ROW, _PIXEL, _CHANNEL = range(3)  # in the steps

# The working memory of one thread.
SCRATCH = np.dtype(
    [
        ("blocks", "f4", _ALL_BLOCKS * _BLOCK),  # the tile's blocks, centred on zero
        ("half_done", "f4", _ALL_BLOCKS * _BLOCK),  # the same, transformed along one axis
        ("steps", "f4", 2 * _BLOCK),  # of the luma quantiser, and then of the chroma quantiser
        ("reciprocals", "f4", 2 * _BLOCK),  # of those steps
        ("planes", "u1", 3 * _PLANE),  # the tile's R, G and B
    ]
)


def _dct_matrix() -> Any:
    """Return the orthonormal (8, 8) float32 matrix of the discrete cosine transform, with a row for each frequency."""
    frequencies = np.arange(8)[:, None]
    places = np.arange(8)
    cosines = np.cos((2 * places + 1) * frequencies * np.pi / 16)
    norms = np.where(frequencies == 0, 8**0.5, 2)
    return (cosines / norms).astype(np.float32)


_DCT = _dct_matrix()
_DCT_TRANSPOSED = _DCT.T.copy()


@kernel(
    numba.from_dtype(DISTORTION_JOB)[::1],
    types.int64[::1],
    numba.from_dtype(SCRATCH)[::1],
    notice="the JPEG distortion",
)
def distort_pictures(pictures: Any, counter: Any, scratches: Any) -> None:
    """Distort each DISTORTION_JOB claimed from `counter`. Its target may be its source. `scratches` is (1,) SCRATCH."""
    scratch = scratches[0]
    planes = start_of(scratch.planes)
    number = claim_next(start_of(counter))
    while number < len(pictures):
        picture = pictures[number]
        is_distorted = picture.quality != UNCHANGED
        if is_distorted:
            _set_quantisers(scratch, picture.quality)
        if is_distorted or picture.source != picture.target:
            for top in range(0, picture.height, TILE):
                for left in range(0, picture.width, TILE):
                    _read_tile(picture, top, left, planes)
                    if is_distorted:
                        _distort_tile(scratch, picture.channels == 3)
                    _write_tile(picture, top, left, planes)
        number = claim_next(start_of(counter))


@inlined
def _set_quantisers(scratch: Record, quality: int) -> None:
    """Fill in the steps that libjpeg uses for a quality, and their reciprocals."""
    for at in range(2 * _BLOCK):
        step = np.float32(step_at_quality(start_of(BASE_STEPS)[at], quality))
        start_of(scratch.steps)[at] = step
        start_of(scratch.reciprocals)[at] = np.float32(1) / step


@internal
def _read_tile(picture: Record, top: int, left: int, planes: Pointer) -> None:
    """Copy a tile of the source into `planes`. Beyond the picture, its last row and column repeat."""
    steps = start_of(picture.source_steps)
    row_step = steps[_ROW]
    pixel_step = steps[_PIXEL]
    channel_step = steps[_CHANNEL]
    columns = min(picture.width - left, TILE)
    is_interleaved = picture.channels == 3 and pixel_step == 3 and channel_step == 1
    for y in range(TILE):
        source_y = min(top + y, picture.height - 1)
        row = pointer(picture.source + source_y * row_step + left * pixel_step, np.uint8)
        if columns == TILE and is_interleaved:
            split_channels(planes + TILE * y, _PLANE, row)
            continue
        for channel in range(picture.channels):
            line = planes + (_PLANE * channel + TILE * y)
            levels = row + channel * channel_step
            if columns == TILE and pixel_step == 1:
                copy_bytes(line, levels, TILE)
            else:
                for x in range(TILE):
                    line[x] = levels[min(x, columns - 1) * pixel_step]


@internal
def _write_tile(picture: Record, top: int, left: int, planes: Pointer) -> None:
    """Copy the part of `planes` that lies inside the picture to its target."""
    steps = start_of(picture.target_steps)
    row_step = steps[_ROW]
    pixel_step = steps[_PIXEL]
    channel_step = steps[_CHANNEL]
    columns = min(picture.width - left, TILE)
    is_interleaved = picture.channels == 3 and pixel_step == 3 and channel_step == 1
    for y in range(min(picture.height - top, TILE)):
        row = pointer(picture.target + (top + y) * row_step + left * pixel_step, np.uint8)
        if columns == TILE and is_interleaved:
            merge_channels(row, planes + TILE * y, _PLANE)
            continue
        for channel in range(picture.channels):
            line = planes + (_PLANE * channel + TILE * y)
            levels = row + channel * channel_step
            if columns == TILE and pixel_step == 1:
                copy_bytes(levels, line, TILE)
            else:
                for x in range(columns):
                    levels[x * pixel_step] = line[x]


@internal
def _distort_tile(scratch: Record, has_colour: bool) -> None:
    """Convert `scratch.planes` to YCbCr blocks, quantise those, and convert them back."""
    planes = start_of(scratch.planes)
    blocks = start_of(scratch.blocks)
    centre = splat(np.float32(128))
    # A vector holds eight values, which is half a row of the tile.
    for y in range(TILE):
        for half in range(2):
            levels = planes + (TILE * y + 8 * half)
            luma = load_floats(levels)
            if has_colour:
                red = luma
                green = load_floats(levels + _PLANE)
                blue = load_floats(levels + 2 * _PLANE)
                luma = red * 0.299
                luma = _add_scaled(luma, green, 0.587)
                luma = _add_scaled(luma, blue, 0.114)
                luma = round_to_levels(luma)
            store(blocks + _luma_offset(y, half), luma - centre)
    if has_colour:
        for y in range(8):
            levels = planes + 2 * TILE * y
            red = _average_squares(levels)
            green = _average_squares(levels + _PLANE)
            blue = _average_squares(levels + 2 * _PLANE)
            cb = _add_scaled(centre, red, -0.16873589)
            cb = _add_scaled(cb, green, -0.33126411)
            cb = _add_scaled(cb, blue, 0.5)
            cr = _add_scaled(centre, red, 0.5)
            cr = _add_scaled(cr, green, -0.41868759)
            cr = _add_scaled(cr, blue, -0.08131241)
            store(blocks + (_CB_START + 8 * y), round_to_levels(cb) - centre)
            store(blocks + (_CR_START + 8 * y), round_to_levels(cr) - centre)

    _quantise_blocks(scratch, _ALL_BLOCKS if has_colour else _LUMA_BLOCKS)

    for y in range(TILE):
        for half in range(2):
            levels = planes + (TILE * y + 8 * half)
            luma = load(blocks + _luma_offset(y, half)) + centre
            if has_colour:
                # Each chroma value serves a square of four pixels.
                chroma_at = 8 * (y >> 1) + 4 * half
                cb = load_each_twice(blocks + (_CB_START + chroma_at))
                cr = load_each_twice(blocks + (_CR_START + chroma_at))
                red = _add_scaled(luma, cr, 1.402)
                green = _add_scaled(luma, cb, -0.344136285)
                green = _add_scaled(green, cr, -0.714136285)
                blue = _add_scaled(luma, cb, 1.772)
                store_levels(levels, red)
                store_levels(levels + _PLANE, green)
                store_levels(levels + 2 * _PLANE, blue)
            else:
                store_levels(levels, luma)


@inlined
def _add_scaled(total: Vector, values: Vector, factor: float) -> Vector:
    """Return total + values x factor, rounded only once."""
    return fma(values, splat(np.float32(factor)), total)


@inlined
def _luma_offset(y: int, half: int) -> int:
    """Return where in `blocks` the left (0) or the right (1) `half` of the tile's row `y` lies."""
    block = 2 * (y >> 3) + half
    return _BLOCK * block + 8 * (y & 7)


@inlined
def _average_squares(levels: Pointer) -> Vector:
    """Return the rounded means of the eight 2x2 squares in two rows of a plane."""
    sums = load_pair_sums(levels) + load_pair_sums(levels + TILE)
    return round_to_levels(sums * 0.25)


@inlined
def _quantise_blocks(scratch: Record, count: int) -> None:
    """Transform the first `count` blocks, round each coefficient to a multiple of its step, and transform them back.

    With D as the DCT's matrix, the coefficients of a block B are C = D B D^T, and B = D^T C D.
    """
    blocks = start_of(scratch.blocks)
    half_done = start_of(scratch.half_done)
    dct = start_of(_DCT)
    dct_transposed = start_of(_DCT_TRANSPOSED)
    centre = splat(np.float32(128))

    # Multiply by D^T on the right.
    matrix = _load_matrix(dct_transposed)
    for at in range(0, _BLOCK * count, 8):
        store(half_done + at, _row_times_matrix(blocks + at, matrix))

    # Multiply by D on the left, and quantise.
    for block in range(0, _BLOCK * count, _BLOCK):
        matrix = _load_matrix(half_done + block)
        quantiser = 0 if block < _CB_START else _BLOCK
        steps = start_of(scratch.steps) + quantiser
        reciprocals = start_of(scratch.reciprocals) + quantiser
        for at in range(0, _BLOCK, 8):
            coefficients = _row_times_matrix(dct + at, matrix)
            multiples = multiply_and_round(coefficients, load(reciprocals + at))
            store(blocks + (block + at), multiples * load(steps + at))

    # Multiply by D^T on the left.
    for block in range(0, _BLOCK * count, _BLOCK):
        matrix = _load_matrix(blocks + block)
        for at in range(0, _BLOCK, 8):
            store(half_done + (block + at), _row_times_matrix(dct_transposed + at, matrix))

    # Multiply by D on the right, and round to whole levels as a decoder does.
    matrix = _load_matrix(dct)
    for at in range(0, _BLOCK * count, 8):
        levels = round_to_levels(_row_times_matrix(half_done + at, matrix) + centre)
        store(blocks + at, levels - centre)


@inlined
def _load_matrix(matrix: Pointer) -> tuple[Vector, ...]:
    """Load 8x8 float32 as a vector for each row."""
    return (
        load(matrix),
        load(matrix + 8),
        load(matrix + 16),
        load(matrix + 24),
        load(matrix + 32),
        load(matrix + 40),
        load(matrix + 48),
        load(matrix + 56),
    )


@inlined
def _row_times_matrix(row: Pointer, matrix: tuple[Vector, ...]) -> Vector:
    """Return one row of an 8x8 matrix product. Filling a vector from memory is free, so no transpose is needed."""
    total = matrix[0] * row[0]
    for k in range(1, 8):
        total = _add_scaled(total, matrix[k], row[k])
    return total
