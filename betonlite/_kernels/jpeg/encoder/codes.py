"""Huffman-code the blocks of an MCU."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...base.integers import byteswap, trailing_zeros, unlikely
from ...base.jit import inlined, internal
from ...base.pointers import Pointer, pointer, start_of
from ...base.vectors import nonzero_lanes
from ..standard_tables import CHROMA_AC, CHROMA_DC, END_OF_BLOCK, LUMA_AC, LUMA_DC, SIXTEEN_ZEROS, HuffmanTable
from ..state import BLOCK_SIZE, MOST_SYMBOLS

LUMA_BLOCKS = 4
MCU_BLOCKS = LUMA_BLOCKS + 2
_VALUE_LIMIT = 2048  # No coefficient, and no difference of two, is this far from zero.


def _codes_of(table: HuffmanTable) -> NDArray[np.int64]:
    """Return each symbol's code, with room below it for its magnitude. The lowest byte has the length of both."""
    codes = np.zeros(MOST_SYMBOLS, np.int64)
    symbols = iter(table.symbols)
    code = 0
    for length, count in enumerate(table.counts, 1):
        for _ in range(count):
            symbol = next(symbols)
            size = symbol & 15
            codes[symbol] = (code << (size + 8)) | (length + size)
            code += 1
        code <<= 1
    return codes


_CODES = np.concatenate([_codes_of(table) for table in (LUMA_DC, LUMA_AC, CHROMA_DC, CHROMA_AC)])
_VALUES = np.arange(-_VALUE_LIMIT, _VALUE_LIMIT)
_SIZES = np.frexp(_VALUES)[1].astype(np.uint8)
# JPEG codes a negative value as the complement of its magnitude.
_MAGNITUDES = np.where(_VALUES < 0, _VALUES + (1 << _SIZES.astype(np.int64)) - 1, _VALUES).astype(np.uint16)


@internal
def write_mcu(blocks: Pointer, predictors: Pointer, position: int) -> int:
    """Write MCU_BLOCKS of int16 to a stream, update the three int16 `predictors`, and return the new position.

    bitstream.py says what a position is. Nothing is stuffed here. Up to eight bytes after the end are overwritten.
    """
    last_byte = pointer(position >> 3, np.uint8)[0]
    writer = (last_byte >> (8 - (position & 7)), position)
    for place in range(MCU_BLOCKS):
        block = blocks + place * BLOCK_SIZE
        component = max(place - LUMA_BLOCKS + 1, 0)
        dc_codes = start_of(_CODES) + (2 * MOST_SYMBOLS if component else 0)
        ac_codes = dc_codes + MOST_SYMBOLS
        writer = _put_value(writer, dc_codes, block[0] - predictors[component])
        predictors[component] = block[0]

        to_write = (nonzero_lanes(block) | (nonzero_lanes(block + 32) << 32)) & ~1
        following = 1  # This is the coefficient after the last that has been written.
        while to_write:
            at = trailing_zeros(to_write)
            to_write &= to_write - 1
            zeros = at - following
            while unlikely(zeros >= 16):
                writer = _put(writer, ac_codes[SIXTEEN_ZEROS], 0)
                zeros -= 16
            writer = _put_value(writer, ac_codes + 16 * zeros, block[at])
            following = at + 1
        if following < BLOCK_SIZE:
            writer = _put(writer, ac_codes[END_OF_BLOCK], 0)
    return writer[1]


@inlined
def _put_value(writer: Any, codes_by_size: Pointer, value: int) -> tuple[int, int]:
    size = start_of(_SIZES)[value + _VALUE_LIMIT]
    return _put(writer, codes_by_size[size], start_of(_MAGNITUDES)[value + _VALUE_LIMIT])


@inlined
def _put(writer: Any, code: int, magnitude: int) -> tuple[int, int]:
    """Write a symbol. A `writer` is the latest bits, at the bottom of an int64, and the position after them."""
    bits, position = writer
    bits = (bits << (code & 63)) | (code >> 8) | magnitude
    end = position + (code & 0xFF)
    # Storing a whole word every time, from the unfinished byte on, is cheaper than a branch for a full one.
    pointer(position >> 3, np.int64)[0] = byteswap(bits << (((position & -8) - end) & 63))
    return bits, end
