"""The hot loop of Huffman decoding.

Huffman decoding is a chain of loads, each of which waits for the last, and it branches unpredictably at the end of each
block. So one thread decodes in four lanes, each on a segment of its own and without branches. That lets the CPU overlap
four chains.

A lane's `bits` are the next bits of its stream, at the top of an int64, and then a single 1 that marks their end. The
zeros that are shifted in below that marker count the bits that have been used.
"""

from __future__ import annotations

import numpy as np

from ..base.integers import byteswap, shift_down, top_bits, trailing_zeros, unlikely
from ..base.jit import inlined, internal
from ..base.pointers import Record, pointer, start_of
from ..base.vectors import copy_four_widened
from .huffman import look_up
from .state import BLOCK_BYTES, COEFFICIENT_BYTES, FINISHED, coefficients_at
from .steps import ADVANCE_AT, BIAS_AT, LENGTH_AT, LONGEST_STEP, PREFIX_ADVANCE, PREFIX_BITS, SLOW_STEP
from .table_entries import advance_of, drop_symbol, length_of, value_of


@internal
def advance_lanes(state: Record) -> None:
    """Decode in every lane until one of them finishes its run.

    This checks no bounds. Each symbol moves the cursor on, so a run reads at most SEGMENT_BYTES of its lane's stream.
    """
    # The lanes are written out one by one, so that their bits and cursors stay in registers.
    lane_a, lane_b, lane_c, lane_d = state.lanes[0], state.lanes[1], state.lanes[2], state.lanes[3]
    cursor_a, cursor_b, cursor_c, cursor_d = lane_a.cursor, lane_b.cursor, lane_c.cursor, lane_d.cursor
    bits_a = _load_bits(lane_a, lane_a.position)
    bits_b = _load_bits(lane_b, lane_b.position)
    bits_c = _load_bits(lane_c, lane_c.position)
    bits_d = _load_bits(lane_d, lane_d.position)
    while ((cursor_a | cursor_b | cursor_c | cursor_d) & FINISHED) == 0:
        bits_a, cursor_a = _step(state, 0, bits_a, cursor_a)
        bits_b, cursor_b = _step(state, 1, bits_b, cursor_b)
        bits_c, cursor_c = _step(state, 2, bits_c, cursor_c)
        bits_d, cursor_d = _step(state, 3, bits_d, cursor_d)
        bits_a, cursor_a = _step(state, 0, bits_a, cursor_a)
        bits_b, cursor_b = _step(state, 1, bits_b, cursor_b)
        bits_c, cursor_c = _step(state, 2, bits_c, cursor_c)
        bits_d, cursor_d = _step(state, 3, bits_d, cursor_d)
        bits_a, cursor_a = _step(state, 0, bits_a, cursor_a)
        bits_b, cursor_b = _step(state, 1, bits_b, cursor_b)
        bits_c, cursor_c = _step(state, 2, bits_c, cursor_c)
        bits_d, cursor_d = _step(state, 3, bits_d, cursor_d)
        bits_a, cursor_a = _step(state, 0, _enough_bits(lane_a, bits_a), cursor_a)
        bits_b, cursor_b = _step(state, 1, _enough_bits(lane_b, bits_b), cursor_b)
        bits_c, cursor_c = _step(state, 2, _enough_bits(lane_c, bits_c), cursor_c)
        bits_d, cursor_d = _step(state, 3, _enough_bits(lane_d, bits_d), cursor_d)
        bits_a = _load_bits(lane_a, _position(lane_a, bits_a))
        bits_b = _load_bits(lane_b, _position(lane_b, bits_b))
        bits_c = _load_bits(lane_c, _position(lane_c, bits_c))
        bits_d = _load_bits(lane_d, _position(lane_d, bits_d))
    lane_a.cursor, lane_b.cursor, lane_c.cursor, lane_d.cursor = cursor_a, cursor_b, cursor_c, cursor_d


@inlined
def _load_bits(lane: Record, position: int) -> int:
    """Move a lane to `position`, and return its bits from there. At least 56 come before the marker."""
    lane.position = position
    word = pointer(position >> 3, np.int64)[0]
    return (byteswap(word) | 1) << (position & 7)


@inlined
def _enough_bits(lane: Record, bits: int) -> int:
    """Return bits that hold another step. One load is enough for any three steps, and nearly always for four."""
    if unlikely((bits << LONGEST_STEP) == 0):
        return _load_bits(lane, _position(lane, bits))
    return bits


@inlined
def _position(lane: Record, bits: int) -> int:
    """Return the position of the first of `bits`, which are what is left of the lane's last load."""
    return (lane.position & -8) + trailing_zeros(bits)


@inlined
def _step(state: Record, number: int, bits: int, cursor: int) -> tuple[int, int]:
    """Take one step in lane `number`, and store its coefficients. Returns the new bits and cursor."""
    table = start_of(state.table_at_cursor)[cursor]
    step = pointer(start_of(state.step_tables) + table + shift_down(bits, table), np.int8)
    # Each field has a load of its own, since a CPU has more load units to spare than arithmetic ones.
    advance = step[ADVANCE_AT]
    bias = pointer(step + BIAS_AT, np.int16)
    if unlikely(advance == SLOW_STEP):
        # The whole symbol is looked up afresh, so a prefix step has to be taken back.
        lane = state.lanes[number]
        is_after_prefix = cursor & 1
        position = _position(lane, bits) - is_after_prefix * PREFIX_BITS
        bits = _load_bits(lane, position)
        entry = look_up(state, bias[0], bits)
        cursor = _advance(cursor, COEFFICIENT_BYTES * advance_of(entry) - is_after_prefix * PREFIX_ADVANCE)
        coefficients_at(state, number, cursor)[-1] = value_of(entry, bits)
        return _load_bits(lane, position + length_of(entry)), cursor

    # The coefficients from the cursor on are still zero, so the zeros that follow the leading ones do no harm.
    copy_four_widened(coefficients_at(state, number, cursor), step)
    cursor = _advance(cursor, advance)
    length = pointer(step, np.uint8)[LENGTH_AT]
    coefficients_at(state, number, cursor)[-1] = top_bits(bits, length) + bias[0]
    return drop_symbol(length, bits), cursor


@inlined
def _advance(cursor: int, advance: int) -> int:
    """Move a cursor on, but not past the end of its block.

    That keeps it inside the tables that it indexes, and spares a branch for the symbol that ends a block, which just
    stores a zero in the last coefficient.
    """
    return min(cursor + advance, (cursor | (BLOCK_BYTES - 1)) + 1)
