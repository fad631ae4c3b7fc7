"""The layout of an entry in our Huffman look-up tables.

An entry is a uint32 that describes one symbol:

    bits 0 to 7     length    the bits that it takes in the stream: its code, and the magnitude bits after that
    bits 8 to 14    advance   the coefficients that it covers: its zeros and itself, or 64 to end the block
    bit 15          SLOW      see below
    bits 16 to 31   bias      what to add to those `length` bits, modulo 2^16, to get the coefficient

One addition is enough because tables are indexed by the code and the sign bit together. There are three kinds of table.

- A *fast* table is indexed by the next FAST_BITS bits of the stream. If the code and its sign bit are longer than that,
  the entry has the SLOW bit, and the number of a slow table in place of a bias.
- A *slow* table is indexed by the SLOW_BITS bits that follow. There, the SLOW bit marks a code that does not exist.
- A *skip* table is for walks that need no values. An entry passes over all the AC symbols whose codes fit its index.
  Its length and advance are their totals, and in place of a bias it has the advance before the last of them.

The decoder's own tables (steps.py) and the scouts' (scout_tables.py) are made from these.
"""

from __future__ import annotations

from ..base.integers import top_bits
from ..base.jit import inlined

FAST_BITS = 11
FAST_ENTRIES = 1 << FAST_BITS
LONGEST_CODE = 16  # bits
SLOW_BITS = LONGEST_CODE + 1 - FAST_BITS  # With the fast bits, these cover the longest code and the sign bit after it.
SLOW_ENTRIES = 1 << SLOW_BITS

ADVANCE_SHIFT = 8
BIAS_SHIFT = 16
SLOW = 0x8000
NO_SUCH_CODE = SLOW | 1  # Its length is one bit.


@inlined
def length_of(entry: int) -> int:
    return entry & 0xFF


@inlined
def advance_of(entry: int) -> int:
    """Return the advance. The SLOW bit is left in as 128, so a code that does not exist ends its block."""
    return (entry >> ADVANCE_SHIFT) & 0xFF


@inlined
def value_of(entry: int, bits: int) -> int:
    """Return the coefficient of the symbol at the top of `bits`. Only the low 16 bits of the result are meaningful."""
    # `top_bits` ignores all but the low six bits of its count, so the length needs no mask.
    return top_bits(bits, entry) + (entry >> BIAS_SHIFT)


@inlined
def drop_symbol(entry: int, bits: int) -> int:
    """Shift the symbol at the top of `bits` out."""
    # A CPU's shift instruction applies this mask by itself, so it costs nothing.
    return bits << (entry & 63)
