"""Rearrange the skip tables so that the scouts of block_finder.py can use them without a branch.

A *skip* passes over one or more symbols. Its entry is a uint16 with their total length and advance, laid out as in
table_entries.py, so one addition moves both a count of bits and a cursor. A scout's *cursor* is CURSORS_PER_BLOCK times
its block's place in the MCU, plus the coefficients of that block that it has passed.

All that would need a branch is done by the choice of table, which the cursor makes. At the start of a block that is a
DC table. Then comes an AC table of several symbols to a skip, and near the block's end one of single symbols, so that
no skip runs into the next block. Past the end it is a table of zeros, whose skips stay where they are.
"""

from __future__ import annotations

import numpy as np

from ..base.jit import inlined
from ..base.pointers import Record, start_of
from .huffman import build_skip_table
from .state import BLOCK_SIZE, HUFFMAN_TABLES, MOST_MCU_BLOCKS, TABLES_OF_A_KIND
from .table_entries import ADVANCE_SHIFT, BIAS_SHIFT, FAST_BITS, FAST_ENTRIES, SLOW, length_of

CURSORS_PER_BLOCK = 256
# A symbol that is too long for a skip has this advance, and no length. It leads to the table of zeros as well.
STUCK = 128
_STUCK_ENTRY = STUCK << ADVANCE_SHIFT
_LONGEST_SKIP = 15  # bits
_MOST_ADVANCE_BEFORE_LAST = 10  # the coefficients that a skip may cover before its last symbol

# Each Huffman table has room for its skips of single symbols, and then for those of several.
_ENTRIES_PER_TABLE = 2 * FAST_ENTRIES
_ZEROS_AT = FAST_ENTRIES  # Table 0 is a DC table, so its second half is never written.

SCOUT_TABLES = np.dtype(
    [
        ("skips", "u2", HUFFMAN_TABLES * _ENTRIES_PER_TABLE),  # They must be all zero at first.
        ("table_at_cursor", "u2", MOST_MCU_BLOCKS * CURSORS_PER_BLOCK),  # an offset in `skips`
        # This is the start of the next block for a cursor that is past the end of its own, and else the cursor itself.
        ("resumed_cursor", "u2", MOST_MCU_BLOCKS * CURSORS_PER_BLOCK),
    ]
)


@inlined
def build_scout_tables(state: Record, tables: Record) -> None:
    """Fill in a SCOUT_TABLES record for the JPEG that `read_header` has just accepted, and build its skip tables."""
    blocks_per_mcu = state.frame.blocks_per_mcu
    used = 0  # Bit n says that the scan uses Huffman table n.
    for place in range(blocks_per_mcu):
        block = state.mcu_blocks[place]
        build_skip_table(state, block.ac_table)
        dc_number = block.dc_table >> FAST_BITS
        ac_number = block.ac_table >> FAST_BITS
        used |= (1 << dc_number) | (1 << ac_number)
        first = place * CURSORS_PER_BLOCK
        next_block = 0 if place + 1 == blocks_per_mcu else first + CURSORS_PER_BLOCK
        table_at_cursor = start_of(tables.table_at_cursor) + first
        resumed_cursor = start_of(tables.resumed_cursor) + first
        for passed in range(CURSORS_PER_BLOCK):
            has_room_for_several = passed + _MOST_ADVANCE_BEFORE_LAST < BLOCK_SIZE
            table = ac_number * _ENTRIES_PER_TABLE + (FAST_ENTRIES if has_room_for_several else 0)
            table_at_cursor[passed] = table if passed < BLOCK_SIZE else _ZEROS_AT
            resumed_cursor[passed] = first + passed if passed < BLOCK_SIZE else next_block
        table_at_cursor[0] = dc_number * _ENTRIES_PER_TABLE

    for number in range(HUFFMAN_TABLES):
        if used & (1 << number):
            _copy_entries(state, tables, number)


@inlined
def _copy_entries(state: Record, tables: Record, number: int) -> None:
    """Copy the entries of Huffman table `number`, and replace those that are too long for a scout."""
    fast_table = start_of(state.fast_tables) + number * FAST_ENTRIES
    singles = start_of(tables.skips) + number * _ENTRIES_PER_TABLE
    for index in range(FAST_ENTRIES):
        entry = fast_table[index]
        is_too_long = ((entry & SLOW) != 0) | (length_of(entry) > _LONGEST_SKIP)
        singles[index] = _STUCK_ENTRY if is_too_long else entry

    if number >= TABLES_OF_A_KIND:
        skip_table = start_of(state.skip_tables) + number * FAST_ENTRIES
        for index in range(FAST_ENTRIES):
            entry = skip_table[index]
            single = singles[index]
            fits = (length_of(entry) <= _LONGEST_SKIP) & ((entry >> BIAS_SHIFT) <= _MOST_ADVANCE_BEFORE_LAST)
            singles[FAST_ENTRIES + index] = entry if fits else single
