"""Read and build a seek index, which says where each segment of a JPEG starts, and with which DC predictors.

An index is a header and a list of checkpoints: one for each segment, row by row, and one more after the last MCU.
docs/format.md has the details.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types

from ..base.integers import top_bits, unlikely
from ..base.jit import inlined, subroutine
from ..base.pointers import BYTE_POINTER, Pointer, Record, copy_bytes, pointer, start_of, zero_bytes
from .bitstream import peek, position_of, restart_marker, skip_marker, stuffed_length, unstuff
from .header import END_OF_IMAGE
from .huffman import build_skip_table, look_up, met_bad_code
from .state import BLOCK_SIZE, JPEG_STATE_RECORD, PREDICTOR_BYTES, SEGMENT_BYTES
from .table_entries import BIAS_SHIFT, FAST_BITS, advance_of, drop_symbol, length_of, value_of

# The header is two uint16: the number of the layout, and the MCUs in a segment.
_HEADER_BYTES = 4
_LAYOUT = 1
# A checkpoint is a uint32 bit offset, and then the predictors.
_BIT_OFFSET_BYTES = 4
_CHECKPOINT_BYTES = _BIT_OFFSET_BYTES + PREDICTOR_BYTES
MAX_JPEG_BYTES = (1 << 29) - 1  # Any more, and a bit offset would not fit its 32 bits.

_SMALLEST_SEGMENT_HEIGHT = 8  # pixels
_SMALLEST_SEGMENT_WIDTH = 32
_WINDOW_BYTES = 32 * 1024  # `build_index` unstuffs this much at a time, into the lanes' streams.

# These are the faults that `build_index` can find.
CORRUPT = -1
CUT_SHORT = -2


@inlined
def index_size(frame: Record, rows: int) -> int:
    """Return the bytes in an index of the first `rows` rows of MCUs."""
    return index_size_for(rows * frame.segments_per_row)


@inlined
def index_size_for(segments: Any) -> Any:
    """Return the bytes in an index of so many segments. Python may call this too, with integers or arrays of them."""
    return _HEADER_BYTES + _CHECKPOINT_BYTES * (segments + 1)


def largest_index_size(heights: Any, widths: Any) -> Any:
    """Return bytes enough for the index of any JPEG of each size. This takes integers, or arrays of them."""
    # Negating before and after a division makes it round up.
    rows = -(-heights // _SMALLEST_SEGMENT_HEIGHT)
    segments_per_row = -(-widths // _SMALLEST_SEGMENT_WIDTH)
    return index_size_for(rows * segments_per_row)


@inlined
def index_fits(frame: Record, index: Pointer, size: int) -> bool:
    """Return whether a stored index has the layout and the length that this JPEG calls for."""
    if size != index_size(frame, frame.mcu_rows):  # This comes first, because there may be no header to read.
        return False
    layout = pointer(index, np.uint16)[0]
    mcus_per_segment = pointer(index, np.uint16)[1]
    return layout == _LAYOUT and mcus_per_segment == frame.mcus_per_segment


@inlined
def bit_offset_at(index: Pointer, checkpoint: int) -> int:
    """Return a checkpoint's offset in the JPEG, in bits. In a stored index it may be any number below 2^32."""
    return pointer(index + (_HEADER_BYTES + _CHECKPOINT_BYTES * checkpoint), np.uint32)[0]


@inlined
def predictors_at(index: Pointer, checkpoint: int) -> Pointer:
    """Return a pointer to a checkpoint's three int16 predictors."""
    return pointer(index + (_HEADER_BYTES + _CHECKPOINT_BYTES * checkpoint + _BIT_OFFSET_BYTES), np.int16)


@inlined
def write_index_header(index: Pointer, mcus_per_segment: int) -> None:
    header = pointer(index, np.uint16)
    header[0] = _LAYOUT
    header[1] = mcus_per_segment


@inlined
def write_checkpoint(index: Pointer, checkpoint: int, bit_offset: int, predictors: Pointer) -> None:
    entry = index + (_HEADER_BYTES + _CHECKPOINT_BYTES * checkpoint)
    pointer(entry, np.uint32)[0] = bit_offset
    copy_bytes(entry + _BIT_OFFSET_BYTES, predictors, PREDICTOR_BYTES)


@subroutine(types.int64, JPEG_STATE_RECORD, BYTE_POINTER, types.int64, types.int64, BYTE_POINTER)
def build_index(state: Record, jpeg: Pointer, size: int, rows: int, index: Pointer) -> int:
    """Walk the first `rows` rows of MCUs, and write `index_size(frame, rows)` bytes of index.

    `read_header` must have accepted the JPEG. Returns the offset at which the last stretch of the scan that was read
    ends, or else CORRUPT or CUT_SHORT, which are negative.
    """
    frame = state.frame
    write_index_header(index, frame.mcus_per_segment)
    predictors = start_of(state.predictors)
    zero_bytes(predictors, PREDICTOR_BYTES)
    state.slow_entries_seen = 0
    for place in range(frame.blocks_per_mcu):
        build_skip_table(state, state.mcu_blocks[place].ac_table)
    interval = frame.restart_interval
    next_restart = interval if interval else -1

    # The walk reads a window, which is an unstuffed stretch of the scan, but checkpoints need offsets in the JPEG. So
    # two places are known in both forms: the window's end, and an anchor that follows the walk.
    window = start_of(state.streams)
    position = anchor_position = end_position = position_of(window)
    anchor_offset = end_offset = frame.scan_start
    can_refill = True  # It is False once the window ends at a marker, or at the JPEG's end.
    checkpoint = 0
    column = 0
    mcus_until_checkpoint = 0
    for mcu in range(rows * frame.mcu_columns + 1):  # The extra turn writes the last checkpoint.
        is_restart = mcu == next_restart and mcu < frame.mcu_rows * frame.mcu_columns
        if is_restart:
            if end_position - position >= 8:  # Only the padding of the last byte may be left before the marker.
                return CORRUPT
            anchor_offset = skip_marker(jpeg, size, end_offset, restart_marker(mcu, interval))
            if anchor_offset < 0:
                return _fault_at(jpeg, size, end_offset)
            position = anchor_position = end_position
            can_refill = True
            next_restart += interval
            zero_bytes(predictors, PREDICTOR_BYTES)

        if is_restart or mcus_until_checkpoint == 0:
            # Move the anchor up to the walk, and refill the window if it may not hold all of the next segment.
            bytes_walked = (position >> 3) - (anchor_position >> 3)
            anchor_offset += stuffed_length(pointer(anchor_position >> 3, np.uint8), bytes_walked)
            if can_refill and end_position - position < 8 * SEGMENT_BYTES:
                stop = min(anchor_offset + _WINDOW_BYTES, size)
                count, end_offset = unstuff(jpeg, size, anchor_offset, stop, window)
                zero_bytes(window + count, 8)  # Otherwise an earlier JPEG's bytes could decide which fault is found.
                can_refill = end_offset >= anchor_offset + _WINDOW_BYTES
                position = position_of(window) + (position & 7)
                end_position = position_of(window + count)
            anchor_position = position

        if mcus_until_checkpoint == 0:
            write_checkpoint(index, checkpoint, 8 * anchor_offset + (position & 7), predictors)
            if checkpoint == rows * frame.segments_per_row:
                break
            mcus_until_checkpoint = min(frame.mcus_per_segment, frame.mcu_columns - column)
            checkpoint += 1
            column = (column + mcus_until_checkpoint) % frame.mcu_columns

        # The walk may overrun the window by one MCU before the check below. The streams are far longer than that.
        for place in range(frame.blocks_per_mcu):
            block = state.mcu_blocks[place]
            position, difference = skip_block(state, position, block)
            predictors[block.component] += difference
        mcus_until_checkpoint -= 1
        if position > end_position:
            return _fault_at(jpeg, size, end_offset)
        if met_bad_code(state):
            return CORRUPT
    return end_offset


@inlined
def _fault_at(jpeg: Pointer, size: int, offset: int) -> int:
    """Name the fault of a scan that stops too soon, at `offset`: CUT_SHORT if the JPEG ends there, or else CORRUPT."""
    if offset + 2 > size or skip_marker(jpeg, size, offset, END_OF_IMAGE) > 0:
        return CUT_SHORT
    return CORRUPT


@inlined
def skip_block(state: Record, position: int, block: Record) -> tuple[int, int]:
    """Pass over one MCU_BLOCK. Returns the position after it, and the difference that it makes to its predictor."""
    bits = peek(position)
    entry = look_up(state, block.dc_table, bits)
    difference = value_of(entry, bits)
    bits = drop_symbol(entry, bits)
    position += length_of(entry)

    table = block.ac_table
    coefficients = 1
    while coefficients < BLOCK_SIZE:
        # The bits for the next turn are loaded now, so that the load need not wait for this turn's look-up.
        fresh_bits = peek(position)
        entry = start_of(state.skip_tables)[table + top_bits(bits, FAST_BITS)]
        advance_before_last = entry >> BIAS_SHIFT
        if unlikely(coefficients + advance_before_last >= BLOCK_SIZE):
            # The block ends among the symbols that this entry passes over, so take just one.
            entry = look_up(state, table, bits)
        bits = drop_symbol(entry, fresh_bits)
        position += length_of(entry)
        coefficients += advance_of(entry)
    return position, difference
