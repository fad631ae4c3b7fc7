"""Build the tables with which `block_finder` steps through a scan without a branch.

A *step* passes over one or more symbols. Its entry is a uint16 with their total length and advance, laid out as in
table_entries.py, so one addition moves both a count of bits and a cursor. Here a *cursor* is CURSORS_PER_BLOCK times a
block's place in the MCU, plus the coefficients of that block that have been passed.

All that would need a branch is done by the choice of table, which the cursor makes. At the start of a block that is a
DC table. Then comes an AC table of several symbols to a step, and near the block's end one of single symbols, so that no
step runs into the next block. Past the end it is a table of zeros, whose steps stay where they are.
"""

from __future__ import annotations

import numpy as np

from ..base.jit import inlined, internal
from ..base.pointers import Pointer, Record, start_of
from .state import BLOCK_SIZE, DEFINITION_BYTES, HUFFMAN_TABLES, TABLES_OF_A_KIND
from .table_entries import ADVANCE_SHIFT, FAST_BITS, FAST_ENTRIES, SLOW, advance_of, length_of

LONGEST_STEP = 15  # bits
CURSORS_PER_BLOCK = 256
# A symbol that is too long for a step has this advance, and no length. It leads to the table of zeros as well.
STUCK = 128
_STUCK_ENTRY = STUCK << ADVANCE_SHIFT
_MOST_STEP_COEFFICIENTS = 10  # of a step of several symbols, not counting the end of the block
_MOST_MCU_BLOCKS = 8

# Each Huffman table has room for its single steps, and then for twice as many entries from `_build_joined_steps`.
_ENTRIES_PER_TABLE = 3 * FAST_ENTRIES
_JOINED_STEPS_AT = 2 * FAST_ENTRIES
_ZEROS_AT = _JOINED_STEPS_AT  # Table 0 is a DC table, so its joined steps are never written.

STEP_TABLES = np.dtype(
    [
        ("steps", "u2", HUFFMAN_TABLES * _ENTRIES_PER_TABLE),  # They must be all zero at first.
        ("table_at_cursor", "u2", _MOST_MCU_BLOCKS * CURSORS_PER_BLOCK),  # an offset in `steps`
        # This is the start of the next block for a cursor that is past the end of its own, and else the cursor itself.
        ("resumed_cursor", "u2", _MOST_MCU_BLOCKS * CURSORS_PER_BLOCK),
    ]
)


@inlined
def build_step_tables(state: Record, tables: Record) -> None:
    """Fill in a STEP_TABLES record for the JPEG that `read_header` has just accepted."""
    blocks_per_mcu = state.frame.blocks_per_mcu
    used = 0  # Bit n says that the scan uses Huffman table n.
    for place in range(blocks_per_mcu):
        dc_number = state.mcu_blocks[place].dc_table >> FAST_BITS
        ac_number = state.mcu_blocks[place].ac_table >> FAST_BITS
        used |= (1 << dc_number) | (1 << ac_number)
        first = place * CURSORS_PER_BLOCK
        next_block = 0 if place + 1 == blocks_per_mcu else first + CURSORS_PER_BLOCK
        table_at_cursor = start_of(tables.table_at_cursor) + first
        resumed_cursor = start_of(tables.resumed_cursor) + first
        for passed in range(CURSORS_PER_BLOCK):
            has_room = passed + _MOST_STEP_COEFFICIENTS < BLOCK_SIZE
            table = ac_number * _ENTRIES_PER_TABLE + (_JOINED_STEPS_AT if has_room else 0)
            table_at_cursor[passed] = table if passed < BLOCK_SIZE else _ZEROS_AT
            resumed_cursor[passed] = first + passed if passed < BLOCK_SIZE else next_block
        table_at_cursor[0] = dc_number * _ENTRIES_PER_TABLE

    for number in range(HUFFMAN_TABLES):
        if used & (1 << number):
            fast = start_of(state.fast_tables) + number * FAST_ENTRIES
            singles = start_of(tables.steps) + number * _ENTRIES_PER_TABLE
            for index in range(FAST_ENTRIES):
                entry = fast[index]
                is_too_long = ((entry & SLOW) != 0) | (length_of(entry) > LONGEST_STEP)
                singles[index] = _STUCK_ENTRY if is_too_long else entry
            if number >= TABLES_OF_A_KIND:
                _build_joined_steps(singles, start_of(state.definitions) + number * DEFINITION_BYTES)


@internal
def _build_joined_steps(singles: Pointer, code_counts: Pointer) -> None:
    """Build the steps of several symbols for an AC table. `code_counts[n - 1]` is its number of codes of n bits.

    A step for n known bits is its first symbol, joined to the step for the bits that are left after that. So tables are
    built for 0 bits, 1 bit and so on, the one for n bits at offset 2^n. Only the last is used afterwards.
    """
    joined = singles + FAST_ENTRIES
    joined[1] = 0
    with_whole_code = 0  # Codes rise with their length, so the indexes that hold a whole code come first.
    for known_bits in range(1, FAST_BITS + 1):
        steps = joined + (1 << known_bits)
        with_whole_code = 2 * with_whole_code + code_counts[known_bits - 1]
        index = 0
        while index < with_whole_code:
            first = singles[index << (FAST_BITS - known_bits)]
            if length_of(first) >= known_bits or advance_of(first) >= BLOCK_SIZE:
                steps[index] = first
                index += 1
                continue
            # The indexes that start with this symbol follow each other, and differ only in the bits that are left.
            count = 1 << (known_bits - length_of(first))
            for rest in range(count):
                both = first + joined[count + rest]
                coefficients = advance_of(both) & ~BLOCK_SIZE  # If the rest is stuck, this is too many.
                fits = (length_of(both) <= LONGEST_STEP) & (coefficients <= _MOST_STEP_COEFFICIENTS)
                steps[index + rest] = both if fits else first
            index += count
        for index in range(with_whole_code, 1 << known_bits):
            steps[index] = _STUCK_ENTRY
