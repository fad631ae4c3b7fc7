"""The quantisers and Huffman tables that Annex K of the JPEG standard suggests, and that libjpeg writes by default."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..base.jit import inlined

# These are the steps of luma and then of chroma, row by row, at quality 50.
# fmt: off
BASE_STEPS = np.array([
    16, 11, 10, 16,  24,  40,  51,  61,
    12, 12, 14, 19,  26,  58,  60,  55,
    14, 13, 16, 24,  40,  57,  69,  56,
    14, 17, 22, 29,  51,  87,  80,  62,
    18, 22, 37, 56,  68, 109, 103,  77,
    24, 35, 55, 64,  81, 104, 113,  92,
    49, 64, 78, 87, 103, 121, 120, 101,
    72, 92, 95, 98, 112, 100, 103,  99,

    17, 18, 24, 47, 99, 99, 99, 99,
    18, 21, 26, 66, 99, 99, 99, 99,
    24, 26, 56, 99, 99, 99, 99, 99,
    47, 66, 99, 99, 99, 99, 99, 99,
    99, 99, 99, 99, 99, 99, 99, 99,
    99, 99, 99, 99, 99, 99, 99, 99,
    99, 99, 99, 99, 99, 99, 99, 99,
    99, 99, 99, 99, 99, 99, 99, 99,
], np.uint8)
# fmt: on


@inlined
def step_at_quality(base_step: int, quality: int) -> int:
    """Return what libjpeg makes of one of BASE_STEPS at a quality from 1 to 100. Python may call this too."""
    percent = (5000 // quality) if quality < 50 else (200 - 2 * quality)
    return min(max((base_step * percent + 50) // 100, 1), 255)


END_OF_BLOCK = 0x00
SIXTEEN_ZEROS = 0xF0
# An AC symbol has a number of zeros in its upper four bits, and the size of a magnitude in its lower four.
_AC_SYMBOLS = {END_OF_BLOCK, SIXTEEN_ZEROS, *(16 * zeros + size for zeros in range(16) for size in range(1, 11))}


class HuffmanTable(NamedTuple):
    """A table as a JPEG defines it."""

    counts: bytes  # of the codes that have 1 to 16 bits
    symbols: bytes  # in the order of their codes


def _ac_table(counts: list[int], first_symbols: str) -> HuffmanTable:
    """Return a table whose further symbols, which all have codes of 16 bits, are in rising order."""
    first = bytes.fromhex(first_symbols)
    return HuffmanTable(bytes(counts), first + bytes(sorted(_AC_SYMBOLS.difference(first))))


LUMA_DC = HuffmanTable(bytes([0, 1, 5, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0]), bytes(range(12)))
CHROMA_DC = HuffmanTable(bytes([0, 3, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0]), bytes(range(12)))
LUMA_AC = _ac_table(
    [0, 2, 1, 3, 3, 2, 4, 3, 5, 5, 4, 4, 0, 0, 1, 125],
    "01 02 03 00 04 11 05 12 21 31 41 06 13 51 61 07 22 71 14 32 81 91 a1 08 23 42 b1 c1 15 52 d1 f0 24 33 62 72 82",
)
CHROMA_AC = _ac_table(
    [0, 2, 1, 2, 4, 4, 3, 4, 7, 5, 4, 4, 0, 1, 2, 119],
    "00 01 02 03 11 04 05 21 31 06 12 41 51 07 61 71 13 22 32 81 08 14 42 91 a1 b1 c1 09 23 33 52 f0 15 62 72 d1"
    "0a 16 24 34 e1 25 f1",
)
