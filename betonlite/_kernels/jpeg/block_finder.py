"""Find where blocks start in an unstuffed stretch of a scan, by walking several parts of it at once.

One walk is a chain of loads, each of which waits for the last. So the stretch is divided among *scouts*, whose chains
the CPU overlaps. Only the first scout knows that an MCU starts where it does. The others assume so, and read nonsense
for a while. But Huffman codes fall back into step by themselves, usually within a few MCUs.

Each scout logs the blocks that it passes. A log is right from any MCU on that really starts where the log has one,
since from there the scout read what any decoder would. It is for the reader of the logs to find such an MCU.
"""

from __future__ import annotations

import numpy as np

from ..base.integers import byteswap, top_bits, unlikely
from ..base.jit import inlined, internal
from ..base.pointers import Pointer, Record, pointer, start_of
from .bitstream import peek, position_of
from .huffman import look_up
from .scout_tables import CURSORS_PER_BLOCK, SCOUT_TABLES, STUCK
from .state import BLOCK_SIZE
from .table_entries import ADVANCE_SHIFT, FAST_BITS, SLOW, advance_of, length_of

SCOUTS = 8
WINDOW_BYTES = 128 * 1024  # the longest stretch

# A *round* is one load of the stream, the skips that are taken in it, and at most one symbol that was too long for
# them. After seven bits of a byte that were used before, and three of the longest skips, a whole index is still left.
_SKIPS_PER_ROUND = 4
_ROUNDS_PER_CHECK = 16
# A round passes at most one block, so this limit keeps a scout within its log. Photos need half as many.
_MOST_ROUNDS = 8192
LOG_ENTRIES = _MOST_ROUNDS + 48  # The extra entries put the logs into different cache sets.
# A scout is pulled back to the window's end at each check, and passes under 16 bytes in a round. A reader of the logs
# may overrun the end by one MCU, which is under 2 KiB.
_SPARE_BYTES = 4096

BLOCK_FINDER = np.dtype(
    [
        ("window", "u1", WINDOW_BYTES + _SPARE_BYTES),
        # Each log has the position at which its scout began, and then the end of each block. They count from `window`.
        ("logs", "u4", SCOUTS * LOG_ENTRIES),
        ("tables", SCOUT_TABLES),
        # The rest has an element for each scout.
        ("log_ends", "i8", SCOUTS),  # the offset in `logs` of the entry for the unfinished block
        ("stops", "i8", SCOUTS),  # the position at which its part ends
        ("positions", "i8", SCOUTS),  # at the start of the round
        ("words", "i8", SCOUTS),  # the 64 bits from the start of the byte that has that position
        ("tallies", "i8", SCOUTS),  # the bits of that word that are used, and from ADVANCE_SHIFT up the cursor
    ]
)


@internal
def find_blocks(state: Record, finder: Record, start: int, end: int) -> None:
    """Fill in the logs for the bits of `finder.window` from `start`, where an MCU begins, up to `end`.

    `build_scout_tables` must have filled in `finder.tables`. A log may stop short of the next one, or overlap it.
    Entries above `end` mean nothing. No block that is logged has a code that does not exist.
    """
    positions = start_of(finder.positions)
    stops = start_of(finder.stops)
    share = (end - 8 - start) // SCOUTS  # The last byte is no scout's part, since its padding may be a bad code.
    for scout in range(SCOUTS):
        _begin(finder, scout, start + scout * max(share, 0))
        stops[scout] = positions[scout] + share

    for _check in range(_MOST_ROUNDS // _ROUNDS_PER_CHECK):
        for _round in range(_ROUNDS_PER_CHECK):
            _take_skips(finder)
            for scout in range(SCOUTS):
                _end_round(state, finder, scout)
        # A scout that is done goes on into the next one's part, which costs nothing, and helps to join their logs.
        are_done = True
        for scout in range(SCOUTS):
            are_done &= positions[scout] >= stops[scout]
            positions[scout] = min(positions[scout], end + 8)
        if are_done:
            return


@inlined
def _begin(finder: Record, scout: int, position: int) -> None:
    """Empty a scout's log, and have it assume that an MCU starts at `position`."""
    start_of(finder.logs)[scout * LOG_ENTRIES] = position
    start_of(finder.log_ends)[scout] = scout * LOG_ENTRIES + 1
    _load(finder, scout, position, 0)


@inlined
def _load(finder: Record, scout: int, position: int, cursor: int) -> None:
    """Prepare a scout's next round."""
    byte: Pointer = start_of(finder.window) + (position >> 3)
    start_of(finder.positions)[scout] = position
    start_of(finder.words)[scout] = byteswap(pointer(byte, np.int64)[0])
    start_of(finder.tallies)[scout] = (cursor << ADVANCE_SHIFT) | (position & 7)


@inlined
def _take_skips(finder: Record) -> None:
    """Take every scout's skips of one round. The scouts take turns, so that no skip waits for the one before it."""
    skips = start_of(finder.tables.skips)
    table_at_cursor = start_of(finder.tables.table_at_cursor)
    words = start_of(finder.words)
    tallies = start_of(finder.tallies)
    for _skip in range(_SKIPS_PER_ROUND):
        for scout in range(SCOUTS):
            tally = tallies[scout]
            index = top_bits(words[scout] << (tally & 63), FAST_BITS)
            tallies[scout] = tally + skips[table_at_cursor[tally >> ADVANCE_SHIFT] + index]


@inlined
def _end_round(state: Record, finder: Record, scout: int) -> None:
    """Move a scout past its skips, and log the block that they may have finished."""
    tally = start_of(finder.tallies)[scout]
    position = (start_of(finder.positions)[scout] & -8) + length_of(tally)
    cursor = tally >> ADVANCE_SHIFT
    if unlikely((cursor & STUCK) != 0):
        cursor -= STUCK
        block = state.mcu_blocks[cursor // CURSORS_PER_BLOCK]
        table = block.ac_table if cursor & (BLOCK_SIZE - 1) else block.dc_table
        entry = look_up(state, table, peek(position_of(start_of(finder.window)) + position))
        if (entry & SLOW) == 0:
            position += length_of(entry)
            cursor += advance_of(entry)
        elif position < start_of(finder.stops)[scout]:
            # There is no such code, so the scout was out of step. Past its own part it just stays, and keeps its log.
            _begin(finder, scout, position + 1)
            return

    # The entry is written in every round, and is kept once the block has ended.
    log_end = start_of(finder.log_ends)[scout]
    start_of(finder.logs)[log_end] = position
    start_of(finder.log_ends)[scout] = log_end + (cursor & BLOCK_SIZE) // BLOCK_SIZE
    _load(finder, scout, position, start_of(finder.tables.resumed_cursor)[cursor])
