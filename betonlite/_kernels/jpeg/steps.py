"""Build the step tables, with which the decoder takes several short symbols in one look-up.

A *step* is the symbols whose codes all lie within a table's index. All but the last are *leading* symbols. Those lie
there with their magnitudes too, so the table holds their coefficients ready. An entry is eight bytes:

    bytes 0 to 3   the next LEADING_COEFFICIENTS coefficients as int8, with zero for any that no leading symbol gives
    bytes 4 to 7   an entry as table_entries.py describes, for all the step's symbols. Its value is the last one's, and
                   its advance is an int8 that counts bytes of coefficients.

A branch that the CPU did not foresee costs as much as ten steps. So a code that is too long for the index takes two
steps, if it starts with PREFIX_BITS ones, as nearly all such codes do. The *prefix step* passes those ones, and leaves
the cursor at an odd byte, where the *suffix table* applies.

For any other symbol that does not fit, the advance is SLOW_STEP, and the bias is the offset of the fast table to use.
"""

from __future__ import annotations

import numpy as np

from ..base.jit import inlined, internal
from ..base.pointers import Pointer, Record, pointer, start_of
from ..base.vectors import splat, store
from .huffman import fill_entries
from .state import BLOCK_BYTES, BLOCK_SIZE, COEFFICIENT_BYTES, ENDING_SLOT, FINISHED, SUFFIX_SLOT, step_table_at
from .table_entries import (
    ADVANCE_SHIFT,
    BIAS_SHIFT,
    FAST_BITS,
    FAST_ENTRIES,
    SLOW,
    SLOW_BITS,
    SLOW_ENTRIES,
    advance_of,
    length_of,
)

LEADING_COEFFICIENTS = 4
LENGTH_AT, ADVANCE_AT, BIAS_AT = 4, 5, 6  # in bytes
SLOW_STEP = -128
# Three steps of this many bits fit into one load from the stream.
LONGEST_STEP = 18

PREFIX_BITS = 7
# Each step stores its value in the two bytes before the cursor. After this advance, those belong to no earlier symbol.
PREFIX_ADVANCE = 3
_PREFIX = (1 << PREFIX_BITS) - 1

# These are the bits of each kind of table's index. More bits take in more symbols, but crowd the first-level cache.
_LUMA_BITS = 11
_CHROMA_BITS = 10
_SINGLE_BITS = 8  # for tables without leading symbols
_SUFFIX_BITS = FAST_BITS + SLOW_BITS - PREFIX_BITS

_ENTRY_SHIFT = 8 * LENGTH_AT
_PREFIX_STEP = ((-_PREFIX << BIAS_SHIFT) | (PREFIX_ADVANCE << ADVANCE_SHIFT) | PREFIX_BITS) << _ENTRY_SHIFT
_SHORTEST_SYMBOL = 2  # bits; nearly no table has a shorter one


@internal
def assign_step_tables(state: Record) -> None:
    """Build what step tables the JPEG lacks, and fill `state.table_at_cursor` with them.

    That spares the hot loop from knowing which block or coefficient it is on.
    """
    frame = state.frame
    mcu_bytes = BLOCK_BYTES * frame.blocks_per_mcu
    # Every run ends with the last block of an MCU, so that is where the assignment starts.
    end = start_of(state.table_at_cursor) + FINISHED
    for place in range(frame.blocks_per_mcu):
        block = state.mcu_blocks[place]
        dc_number = block.dc_table >> FAST_BITS
        ac_number = block.ac_table >> FAST_BITS
        ac_bits = _LUMA_BITS if block.component == 0 else _CHROMA_BITS
        dc_table = _step_table(state, dc_number, dc_number, _SINGLE_BITS, 0)
        ac_table = _step_table(state, ac_number, ac_number, ac_bits, LEADING_COEFFICIENTS)
        # A leading symbol that filled the last coefficient would end the block, and then a DC symbol would follow.
        # So the end of a block is decoded one symbol at a time.
        ending_table = _step_table(state, ac_number + ENDING_SLOT, ac_number, _SINGLE_BITS, 0)
        at_odd_byte = _suffix_table(state, ac_number) << 16
        for mcus in range(1, frame.mcus_per_segment + 1):
            # Each of these int32 has the tables for the two bytes of one coefficient.
            tables = pointer(end + (BLOCK_BYTES * place - mcus * mcu_bytes), np.int32)
            for at in range(0, BLOCK_SIZE, 8):
                store(tables + at, splat(np.int32(at_odd_byte | ac_table)))
            tables[0] = dc_table
            for at in range(BLOCK_SIZE - LEADING_COEFFICIENTS, BLOCK_SIZE):
                tables[at] = at_odd_byte | ending_table


@inlined
def _step_table(state: Record, slot: int, number: int, bits: int, most_leading: int) -> int:
    """Return what `step_table_at` does for a slot, after building it from Huffman table `number` if it is empty."""
    bits_of_slot = start_of(state.step_table_bits)
    if bits_of_slot[slot] == 0:
        bits_of_slot[slot] = bits
        _build(state, start_of(state.step_tables) + step_table_at(slot, bits), number, bits, most_leading)
    return step_table_at(slot, bits_of_slot[slot])


@inlined
def _suffix_table(state: Record, number: int) -> int:
    """Return what `step_table_at` does for the suffix table of AC table `number`, after building it if need be."""
    slot = number + SUFFIX_SLOT
    offset = step_table_at(slot, _SUFFIX_BITS)
    if start_of(state.step_table_bits)[slot]:
        return offset
    start_of(state.step_table_bits)[slot] = _SUFFIX_BITS
    steps = start_of(state.step_tables) + offset
    fast_table = number << FAST_BITS
    for index in range(_PREFIX << (FAST_BITS - PREFIX_BITS), FAST_ENTRIES):
        entry = start_of(state.fast_tables)[fast_table + index]
        if entry & SLOW:
            slow = start_of(state.slow_tables) + (entry >> BIAS_SHIFT) * SLOW_ENTRIES
            for at in range(SLOW_ENTRIES):
                steps[at] = _suffix_step(slow[at], fast_table)
        else:
            fill_entries(steps, SLOW_ENTRIES, _suffix_step(entry, fast_table))
        steps += SLOW_ENTRIES
    return offset


@inlined
def _suffix_step(entry: int, fast_table: int) -> int:
    """Return the step that does what a symbol's entry does, less what the prefix step has done."""
    length = length_of(entry) - PREFIX_BITS
    advance = _advance_in_bytes(entry) - PREFIX_ADVANCE
    bias = (entry >> BIAS_SHIFT) + (_PREFIX << (length & 31))
    step = ((bias << BIAS_SHIFT) | ((advance & 0xFF) << ADVANCE_SHIFT) | length) << _ENTRY_SHIFT
    is_slow = ((entry & SLOW) != 0) | (length > LONGEST_STEP)
    return _slow_step(fast_table) if is_slow else step


@inlined
def _slow_step(fast_table: int) -> int:
    return ((fast_table << BIAS_SHIFT) | ((SLOW_STEP & 0xFF) << ADVANCE_SHIFT)) << _ENTRY_SHIFT


@inlined
def _advance_in_bytes(entry: int) -> int:
    """Return an entry's advance as a step has it. The largest int8 still reaches the end from any AC coefficient."""
    return min(COEFFICIENT_BYTES * advance_of(entry), 127)


@internal
def _build(state: Record, steps: Pointer, number: int, bits: int, most_leading: int) -> None:
    """Fill 2^bits `steps`. Their leading symbols may cover up to `most_leading` coefficients."""
    fast_table = number << FAST_BITS
    fast = start_of(state.fast_tables) + fast_table
    slow_step = _slow_step(fast_table)

    # Each pending item stands for the indexes that start with certain leading symbols. It is laid out as an entry, with
    # those symbols' bits in place of the bias. The first has no symbols, so it stands for the whole table.
    # If the bits 001 mean the value 1, then their item has the coefficient 1, length 3, advance 1, and the prefix 001.
    # Working through it overwrites the steps whose index starts with 001, with ones that take a second symbol too.
    pending = start_of(state.pending_steps)
    pending[0] = 0
    pending_count = 1
    while pending_count:
        pending_count -= 1
        leading = pending[pending_count]
        prefix = leading >> (_ENTRY_SHIFT + BIAS_SHIFT)
        leading -= prefix << (_ENTRY_SHIFT + BIAS_SHIFT)
        spare_bits = bits - length_of(leading >> _ENTRY_SHIFT)
        index = start = prefix << spare_bits
        stop = start + (1 << spare_bits)
        unknown_bits = FAST_BITS - spare_bits
        while index < stop:
            # The symbol is known if the bits beyond the index make no difference. Codes only get longer from here on.
            lowest = (index - start) << unknown_bits
            symbol = fast[lowest]
            if (symbol & SLOW) or symbol != fast[lowest + (1 << unknown_bits) - 1]:
                break
            # The bias has to take the leading symbols' bits off too.
            entry = symbol + (leading >> _ENTRY_SHIFT) - (prefix << (length_of(symbol) + BIAS_SHIFT))
            advance = advance_of(entry)
            in_bytes = entry + ((_advance_in_bytes(entry) - advance) << ADVANCE_SHIFT)
            step = (in_bytes << _ENTRY_SHIFT) | (leading & 0xFFFFFFFF)
            length = length_of(entry)
            if length > bits:
                if length <= LONGEST_STEP:
                    steps[index] = step
                elif leading == 0:
                    steps[index] = slow_step
                index += 1
                continue

            own_bits = index >> (bits - length)
            value = np.int16(own_bits + (entry >> BIAS_SHIFT))
            if length <= bits - _SHORTEST_SYMBOL and advance <= most_leading and -128 <= value < 128:
                totals = (own_bits << BIAS_SHIFT) | (entry & 0xFFFF)
                coefficients = (leading & 0xFFFFFFFF) | ((value & 0xFF) << (8 * (advance - 1)))
                pending[pending_count] = (totals << _ENTRY_SHIFT) | coefficients
                pending_count += 1
            next_index = index + (1 << (bits - length))
            fill_entries(steps + index, next_index - index, step)
            index = next_index
        if leading == 0:
            first_with_prefix = max(_PREFIX << (bits - PREFIX_BITS), index) if most_leading else stop
            fill_entries(steps + index, first_with_prefix - index, slow_step)
            fill_entries(steps + first_with_prefix, stop - first_with_prefix, _PREFIX_STEP)
