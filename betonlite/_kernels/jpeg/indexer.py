"""Check a whole JPEG and make its seek index, as the writer does for every JPEG that it stores.

The index of a sound JPEG is put together from the logs of `block_finder`. Any other JPEG is left to `build_index`,
which walks it from one symbol to the next, and alone says what is wrong with it.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from numba import types
from numpy.typing import NDArray

from ..base.jit import inlined, internal, kernel
from ..base.pointers import Pointer, Record, pointer, start_of, zero_bytes
from .bitstream import peek, position_of, skip_marker, stuffed_length, unstuff
from .block_finder import BLOCK_FINDER, LOG_ENTRIES, SCOUTS, WINDOW_BYTES, find_blocks
from .header import END_OF_IMAGE, read_header
from .huffman import look_up, met_bad_code
from .refusals import ACCEPTED
from .scout_tables import build_scout_tables
from .seek_index import MAX_JPEG_BYTES, build_index, index_size, skip_block, write_checkpoint, write_index_header
from .state import JPEG_STATE_ARRAY, PREDICTOR_BYTES, SEGMENT_BYTES
from .table_entries import value_of

# These are what `index_jpeg` can find, besides CORRUPT and CUT_SHORT from seek_index.py.
REFUSED = 0  # The kernels do not decode this kind of JPEG.
NEEDS_ROOM = 1  # The array for the index is too short.
INDEXED = 2
INDEXED_ODD_ENDING = 3  # All MCUs were there, but the end marker does not follow them.

_FEWEST_SCOUTED_BYTES = 8 * 1024  # A shorter scan is walked in less time than the scouts need to fall into step.


def new_block_finder() -> NDArray[Any]:
    """Return a BLOCK_FINDER array of shape (1,), ready for use. One thread at a time may use it."""
    return np.zeros(1, BLOCK_FINDER)


@kernel(
    JPEG_STATE_ARRAY,
    numba.from_dtype(BLOCK_FINDER)[::1],
    types.int64,
    types.int64,
    types.uint8[::1],
    notice="the JPEG indexer",
)
def index_jpeg(states: Any, finders: Any, address: int, size: int, index: Any) -> tuple[int, int]:
    """Write the index of the `size` bytes at `address`, which may hold anything, into the uint8 array `index`.

    Returns what was found, and the size that the index has or needs. `states` comes from `new_jpeg_state`, and
    `finders` from `new_block_finder`. If `finders` is empty instead, the result is the same, and takes longer.
    """
    state = states[0]
    frame = state.frame
    jpeg = pointer(address, np.uint8)
    if read_header(state, jpeg, size) != ACCEPTED or size > MAX_JPEG_BYTES:
        return REFUSED, 0
    needed = index_size(frame, frame.mcu_rows)
    if needed > len(index):
        return NEEDS_ROOM, needed
    # Every restart marker would throw the scouts out of step.
    suits_scouts = frame.restart_interval == 0 and size - frame.scan_start >= _FEWEST_SCOUTED_BYTES
    if suits_scouts and len(finders) and _index_with_scouts(state, finders[0], jpeg, size, start_of(index)):
        return INDEXED, needed
    scan_end = build_index(state, jpeg, size, frame.mcu_rows, start_of(index))
    if scan_end < 0:  # It is CORRUPT or CUT_SHORT.
        return scan_end, 0
    if skip_marker(jpeg, size, scan_end, END_OF_IMAGE) < 0:
        return INDEXED_ODD_ENDING, needed
    return INDEXED, needed


@internal
def _index_with_scouts(state: Record, finder: Record, jpeg: Pointer, size: int, index: Pointer) -> bool:
    """Write the index of a JPEG without restart markers. Returns False unless its last MCU leads to its end marker."""
    frame = state.frame
    build_scout_tables(state, finder.tables)
    write_index_header(index, frame.mcus_per_segment)
    predictors = start_of(state.predictors)
    zero_bytes(predictors, PREDICTOR_BYTES)
    window = start_of(finder.window)
    logs = start_of(finder.logs)
    log_stride = _log_stride(state)

    # Positions count from the start of the window. The anchor is a byte of it whose offset in the JPEG is known.
    anchor = position = end = end_offset = 0
    anchor_offset = frame.scan_start
    can_refill = True
    scout = entry = 0  # This is how far the logs have been searched.
    row = column = checkpoint = 0
    while True:
        anchor_offset += stuffed_length(window + anchor, (position >> 3) - anchor)
        anchor = position >> 3
        if can_refill and end - position < 8 * SEGMENT_BYTES:
            stop = _window_stop(anchor_offset, size)
            count, end_offset = unstuff(jpeg, size, anchor_offset, stop, window)
            can_refill = stop <= end_offset < size
            anchor = scout = entry = 0
            position &= 7
            end = 8 * count
            find_blocks(state, finder, position, end)
            state.slow_entries_seen = 0  # Scouts that are out of step meet bad codes in any JPEG.
        write_checkpoint(index, checkpoint, 8 * anchor_offset + (position & 7), predictors)
        checkpoint += 1
        if row == frame.mcu_rows:
            return end - position < 8 and skip_marker(jpeg, size, end_offset, END_OF_IMAGE) >= 0

        mcus = min(frame.mcus_per_segment, frame.mcu_columns - column)
        for _ in range(mcus):
            # Look for a whole MCU in the logs that starts here. Until there is one, the blocks have to be walked.
            is_logged = False
            while scout < SCOUTS:
                if entry + frame.blocks_per_mcu >= start_of(finder.log_ends)[scout]:
                    scout += 1
                    entry = scout * LOG_ENTRIES
                elif logs[entry] < position:
                    entry += log_stride
                else:
                    is_logged = logs[entry] == position
                    break
            for place in range(frame.blocks_per_mcu):
                block = state.mcu_blocks[place]
                if is_logged:
                    bits = peek(position_of(window) + position)
                    difference = value_of(look_up(state, block.dc_table, bits), bits)
                    entry += 1
                    position = logs[entry]
                else:
                    block_end, difference = skip_block(state, position_of(window) + position, block)
                    position = block_end - position_of(window)
                predictors[block.component] += difference
            if position > end or met_bad_code(state):
                return False
        column += mcus
        if column == frame.mcu_columns:
            row += 1
            column = 0


@inlined
def _window_stop(offset: int, size: int) -> int:
    """Return where the window that starts at `offset` ends. The last two windows share what is left evenly."""
    left = size - offset
    return size if left <= WINDOW_BYTES else offset + min(left >> 1, WINDOW_BYTES)


@inlined
def _log_stride(state: Record) -> int:
    """Return the number of log entries from one block that may start an MCU to the next.

    If all blocks have the same tables, a scout cannot tell their places, and need not: any block may start an MCU.
    """
    first = state.mcu_blocks[0]
    for place in range(state.frame.blocks_per_mcu):
        block = state.mcu_blocks[place]
        if block.dc_table != first.dc_table or block.ac_table != first.ac_table:
            return state.frame.blocks_per_mcu
    return 1
