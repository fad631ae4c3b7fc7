"""Build and use the Huffman look-up tables, whose entries table_entries.py describes."""

from __future__ import annotations

from ..base.integers import top_bits, unlikely
from ..base.jit import inlined, internal
from ..base.pointers import Pointer, Record, copy_bytes, start_of
from .state import BLOCK_SIZE, DEFINITION_BYTES, ENDING_SLOT, SLOW_TABLES_EACH, SUFFIX_SLOT, TABLES_OF_A_KIND
from .table_entries import (
    ADVANCE_SHIFT,
    BIAS_SHIFT,
    FAST_BITS,
    FAST_ENTRIES,
    LONGEST_CODE,
    NO_SUCH_CODE,
    SLOW,
    SLOW_BITS,
    SLOW_ENTRIES,
    advance_of,
    length_of,
)

_MOST_DC_MAGNITUDE_BITS = 11
_MOST_AC_MAGNITUDE_BITS = 10
_LONGEST_ZERO_RUN = 15  # With no magnitude bits, this run stands for sixteen zeros. Any other then ends the block.
_LENGTH_AND_ADVANCE = (1 << BIAS_SHIFT) - 1  # a mask


@inlined
def look_up(state: Record, table: int, bits: int) -> int:
    """Return the entry for the symbol at the top of `bits`. `table` is an offset in `state.fast_tables`."""
    # Every entry of a built table is filled, so any bits are a valid index.
    entry = start_of(state.fast_tables)[table + top_bits(bits, FAST_BITS)]
    if unlikely((entry & SLOW) != 0):
        slow_table = (entry >> BIAS_SHIFT) << SLOW_BITS
        entry = start_of(state.slow_tables)[slow_table + top_bits(bits << FAST_BITS, SLOW_BITS)]
        # A bad code is only noted here, so that the hot loops need no way out. `met_bad_code` reports it later.
        state.slow_entries_seen |= entry
    return entry


@inlined
def met_bad_code(state: Record) -> bool:
    """Return whether `look_up` has met a code that does not exist, since `state.slow_entries_seen` was cleared."""
    return (state.slow_entries_seen & SLOW) != 0


@internal
def build_huffman_table(state: Record, number: int, definition: Pointer) -> bool:
    """Build the fast and slow tables of Huffman table `number`. Returns False if it is no valid baseline code.

    `definition` points to 16 counts and then the symbols. The caller has checked that there are at most 256 of those,
    and that all lie inside the JPEG.
    """
    size = LONGEST_CODE
    for at in range(LONGEST_CODE):
        size += definition[at]

    # One encoder usually wrote the whole dataset, so the table is usually still there from the last JPEG.
    built_from = start_of(state.definitions) + number * DEFINITION_BYTES
    same = 0
    while same < size and built_from[same] == definition[same]:
        same += 1
    if same == size:
        return True
    # No definition has these counts. So if we give up half way, the table will not be taken for a whole one.
    built_from[0] = 255
    built_from[1] = 255
    start_of(state.has_skip_table)[number] = False
    is_ac = number >= TABLES_OF_A_KIND
    start_of(state.step_table_bits)[number] = 0
    if is_ac:
        start_of(state.step_table_bits)[number + ENDING_SLOT] = 0
        start_of(state.step_table_bits)[number + SUFFIX_SLOT] = 0

    fast = start_of(state.fast_tables) + number * FAST_ENTRIES
    slow = start_of(state.slow_tables)
    most_magnitude_bits = _MOST_AC_MAGNITUDE_BITS if is_ac else _MOST_DC_MAGNITUDE_BITS
    next_slow_table = 1 + number * SLOW_TABLES_EACH
    symbols = definition + LONGEST_CODE
    code = 0
    fast_filled = 0
    # JPEG gives out codes in rising order, the shortest first. So the tables fill from their start.
    for length in range(1, LONGEST_CODE + 1):
        for _ in range(definition[length - 1]):
            zeros = symbols[0] >> 4
            magnitude_bits = symbols[0] & 15
            symbols += 1
            # A code must fit its length and not be all ones. That keeps the writes below inside the tables.
            if code >= (1 << length) - 1:
                return False
            # The buffers in state.py rely on this limit.
            if magnitude_bits > most_magnitude_bits:
                return False
            if zeros and not is_ac:
                return False

            ends_block = is_ac and magnitude_bits == 0 and zeros != _LONGEST_ZERO_RUN
            advance = BLOCK_SIZE if ends_block else zeros + 1
            entry = (advance << ADVANCE_SHIFT) | (length + magnitude_bits)
            # Both biases take the code off the symbol's bits. Magnitude bits that start with 0 are a negative value.
            positive_bias = -(code << magnitude_bits)
            negative_bias = positive_bias - (1 << magnitude_bits) + 1

            # The code gets every entry whose index starts with it: first those with sign bit 0, then those with 1.
            if length < FAST_BITS:
                per_sign = 1 << (FAST_BITS - length - 1)
                entries = fast + code * 2 * per_sign
                fast_filled += 2 * per_sign
            else:
                prefix = code >> (length - FAST_BITS)
                if prefix == fast_filled:  # This is the first code with that prefix, so it opens a slow table.
                    fast[prefix] = (next_slow_table << BIAS_SHIFT) | SLOW
                    fill_entries(slow + next_slow_table * SLOW_ENTRIES, SLOW_ENTRIES, NO_SUCH_CODE)
                    fast_filled += 1
                    next_slow_table += 1
                per_sign = 1 << (LONGEST_CODE - length)
                within_table = (code * 2 * per_sign) & (SLOW_ENTRIES - 1)
                entries = slow + ((next_slow_table - 1) * SLOW_ENTRIES + within_table)
            fill_entries(entries, per_sign, (negative_bias << BIAS_SHIFT) | entry)
            fill_entries(entries + per_sign, per_sign, (positive_bias << BIAS_SHIFT) | entry)
            code += 1
        code <<= 1
    # The remaining entries lead to slow table 0, which holds no code.
    fill_entries(fast + fast_filled, FAST_ENTRIES - fast_filled, SLOW)
    copy_bytes(built_from, definition, size)
    return True


@internal
def build_skip_table(state: Record, table: int) -> None:
    """Build the skip table for the AC table at offset `table` in `state.fast_tables`, unless it is there already."""
    number = table >> FAST_BITS
    if start_of(state.has_skip_table)[number]:
        return
    start_of(state.has_skip_table)[number] = True
    fast = start_of(state.fast_tables) + table
    skips = start_of(state.skip_tables) + table

    # Codes rise with their length, so the first entries_up_to_length[n] entries are those with codes of at most n bits.
    counts = start_of(state.definitions) + number * DEFINITION_BYTES
    entries_up_to_length = start_of(state.entries_up_to_length)
    for length in range(1, FAST_BITS):
        entries_of_length = counts[length - 1] << (FAST_BITS - length)
        entries_up_to_length[length] = entries_up_to_length[length - 1] + entries_of_length

    for index in range(FAST_ENTRIES):
        entry = fast[index] & _LENGTH_AND_ADVANCE
        if entry & SLOW:
            entry = BLOCK_SIZE << BIAS_SHIFT  # This looks as if the block had ended, which sends the walk to `look_up`.
        else:
            # Take in one more symbol for as long as its code lies within the index, and the block goes on.
            while length_of(entry) < FAST_BITS and advance_of(entry) < BLOCK_SIZE:
                rest = (index << length_of(entry)) & (FAST_ENTRIES - 1)
                if rest >= entries_up_to_length[FAST_BITS - length_of(entry)]:
                    break
                totals = (entry + fast[rest]) & _LENGTH_AND_ADVANCE  # One addition sums both fields.
                entry = (advance_of(entry) << BIAS_SHIFT) | totals
        skips[index] = entry


@inlined
def fill_entries(entries: Pointer, count: int, entry: int) -> None:
    for at in range(count):
        entries[at] = entry
