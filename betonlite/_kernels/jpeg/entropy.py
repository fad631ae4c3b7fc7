"""Decode a region of MCUs, entering the scan through the seek index.

Huffman decoding is a chain of loads, each of which waits for the last, and it branches unpredictably at the end of each
block. So one thread decodes in four lanes, each on a segment of its own and without branches. That lets the CPU overlap
four chains.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..base.integers import trailing_zeros
from ..base.jit import inlined, internal
from ..base.pointers import CACHE_LINE_BYTES, Pointer, Record, copy_bytes, prefetch, start_of, zero_bytes
from ..base.vectors import splat, store
from .bitstream import peek, position_of, restart_marker, skip_marker, unstuff
from .huffman import look_up, met_bad_code
from .idct import clear_block, inverse_dct
from .seek_index import bit_offset_at, predictors_at
from .state import (
    BLOCK_SIDE,
    BLOCK_SIZE,
    FINISHED,
    LANE_COEFFICIENTS,
    LANE_STREAM_BYTES,
    LANES,
    PARKED,
    PREDICTOR_BYTES,
    SEGMENT_BLOCKS,
    STUFFED_SEGMENT_BYTES,
)
from .table_entries import advance_of, drop_symbol, length_of, value_of

_MOST_PREFETCH_BYTES = 1024  # of one segment

# `_end_run` returns one of these, or else the bit offset after a restart marker.
_NO_RESTART = 0
_BAD_RUN = -1


class Region(NamedTuple):
    """The MCUs to decode, and the uint8 planes that receive them. Each plane starts at the region's first pixel."""

    top: int  # These three count MCUs.
    bottom: int
    left: int
    # Row r of the JPEG needs the MCUs from span_starts[r] up to span_stops[r], which may be none. Both point to int32.
    span_starts: Pointer
    span_stops: Pointer
    luma: Pointer
    luma_pitch: int
    chroma: Pointer  # This is Cb. Cr lies `chroma_gap` bytes later.
    chroma_pitch: int
    chroma_gap: int


@internal
def decode_region(state: Record, jpeg: Pointer, size: int, index: Pointer, region: Region) -> bool:
    """Fill the region's planes. Returns False if the scan is irregular, or disagrees with the index.

    `read_header` must have accepted the JPEG, and `index` must have checkpoints down to the region's last row. The
    contents of neither are trusted.
    """
    frame = state.frame
    _assign_tables(state)
    state.slow_entries_seen = 0
    for number in range(LANES):  # Each lane starts as if it had just finished an empty run.
        lane = state.lanes[number]
        lane.position = position_of(start_of(state.streams))
        lane.cursor = FINISHED
        lane.run_mcus = 0

    # The next segment to hand out starts at this MCU.
    row, column = _next_needed_row(region, region.top, frame.mcus_per_segment)
    parked_lanes = 0
    while True:
        # Give each lane that has finished its run a new one. Then decode until another lane finishes.
        for number in range(LANES):
            lane = state.lanes[number]
            if (lane.cursor & FINISHED) == 0:
                continue
            bit_offset = _NO_RESTART
            if lane.run_mcus:
                _run_to_pixels(state, number, region)
                bit_offset = _end_run(state, lane, jpeg, size, index)
            if bit_offset == _BAD_RUN:
                # The next JPEG relies on finding the int16 coefficients all zero.
                zero_bytes(start_of(state.coefficients), 2 * LANES * LANE_COEFFICIENTS)
                return False

            # A lane that stopped at a restart marker within its segment goes on from there. Others need a new segment.
            if lane.run_mcus == 0 or lane.column == lane.stop_column:
                if row == region.bottom:
                    lane.position = position_of(start_of(state.streams))
                    lane.cursor = PARKED
                    parked_lanes += 1
                    continue
                segment_in_row = column >> trailing_zeros(frame.mcus_per_segment)  # A shift is cheaper than dividing.
                checkpoint = row * frame.segments_per_row + segment_in_row
                lane.row = row
                lane.column = column
                lane.stop_column = min(column + frame.mcus_per_segment, region.span_stops[row])
                lane.end_checkpoint = checkpoint + 1
                copy_bytes(start_of(lane.predictors), predictors_at(index, checkpoint), PREDICTOR_BYTES)
                bit_offset = bit_offset_at(index, checkpoint)
                if row + 1 < region.bottom:
                    _prefetch_segment(jpeg, index, checkpoint + frame.segments_per_row)
                column += frame.mcus_per_segment
                if column >= region.span_stops[row]:
                    row, column = _next_needed_row(region, row + 1, frame.mcus_per_segment)
            _begin_run(state, number, jpeg, size, bit_offset, bit_offset_at(index, lane.end_checkpoint))
        if parked_lanes == LANES:
            return True
        _advance_lanes(state)


@inlined
def _next_needed_row(region: Region, row: int, mcus_per_segment: int) -> tuple[int, int]:
    """Return the first row from this one on that needs any MCU, and the column at which its first segment starts.

    If there is none, the row is `region.bottom`.
    """
    while row < region.bottom and region.span_starts[row] >= region.span_stops[row]:
        row += 1
    # The mask rounds down to a whole number of segments.
    column = (region.span_starts[row] & -mcus_per_segment) if row < region.bottom else 0
    return row, column


@inlined
def _assign_tables(state: Record) -> None:
    """Fill `state.table_at_cursor`, so that the hot loop need not know which block or coefficient it is on."""
    # Every run ends at FINISHED with the last block of an MCU, so the blocks are assigned backwards from there.
    place = state.frame.blocks_per_mcu
    for number in range(SEGMENT_BLOCKS - 1, -1, -1):
        if place == 0:
            place = state.frame.blocks_per_mcu
        place -= 1
        block = state.mcu_blocks[place]
        tables = start_of(state.table_at_cursor) + BLOCK_SIZE * number
        for at in range(0, BLOCK_SIZE, 16):
            store(tables + at, splat(np.uint16(block.ac_table)))
        tables[0] = block.dc_table


@inlined
def _prefetch_segment(jpeg: Pointer, index: Pointer, checkpoint: int) -> None:
    """Start fetching a segment's bytes into the cache. The offsets need no check, since a prefetch never faults."""
    start = bit_offset_at(index, checkpoint) >> 3
    end = bit_offset_at(index, checkpoint + 1) >> 3
    for at in range(start, min(end + CACHE_LINE_BYTES, start + _MOST_PREFETCH_BYTES), CACHE_LINE_BYTES):
        prefetch(jpeg + at)


@inlined
def _begin_run(state: Record, number: int, jpeg: Pointer, size: int, bit_offset: int, end_bit_offset: int) -> None:
    """Point lane `number` at the MCUs that start at `bit_offset` in the JPEG. Its segment ends at `end_bit_offset`."""
    frame = state.frame
    lane = state.lanes[number]
    lane.run_mcus = lane.stop_column - lane.column
    if frame.restart_interval:
        mcu = lane.row * frame.mcu_columns + lane.column
        mcus_until_restart = frame.restart_interval - mcu % frame.restart_interval
        lane.run_mcus = min(lane.run_mcus, mcus_until_restart)

    # The offsets may be anything. So `stop` is held to what the lane's stream has room for, and to the JPEG's size.
    # If `start` lies beyond it, nothing is read.
    start = bit_offset >> 3
    stop = min((end_bit_offset + 7) >> 3, start + STUFFED_SEGMENT_BYTES, size)
    stream = start_of(state.streams) + number * LANE_STREAM_BYTES
    count, lane.end_offset = unstuff(jpeg, size, start, stop, stream)
    lane.position = position_of(stream) + (bit_offset & 7)
    lane.end_position = position_of(stream + count)
    lane.cursor = FINISHED - BLOCK_SIZE * frame.blocks_per_mcu * lane.run_mcus


@inlined
def _end_run(state: Record, lane: Record, jpeg: Pointer, size: int, index: Pointer) -> int:
    """Move a lane past its finished run, and check that the run ended where it should.

    Returns _BAD_RUN if not. Otherwise returns the bit offset after the restart marker that follows, or _NO_RESTART.
    """
    frame = state.frame
    predictors = start_of(lane.predictors)
    lane.column += lane.run_mcus
    unread_bits = lane.end_position - lane.position
    if unread_bits < 0 or met_bad_code(state):
        return _BAD_RUN

    bit_offset = _NO_RESTART
    mcu = lane.row * frame.mcu_columns + lane.column
    interval = frame.restart_interval
    if interval and mcu % interval == 0 and mcu < frame.mcu_rows * frame.mcu_columns:
        after_marker = skip_marker(jpeg, size, lane.end_offset, restart_marker(mcu, interval))
        if after_marker < 0 or unread_bits >= 8:  # Only the padding of the last byte may be left before the marker.
            return _BAD_RUN
        bit_offset = 8 * after_marker
        zero_bytes(predictors, PREDICTOR_BYTES)

    # A run that reaches the end of its segment must agree with the checkpoint there.
    column_in_segment = lane.column & (frame.mcus_per_segment - 1)
    if lane.column == frame.mcu_columns or column_in_segment == 0:
        expected = predictors_at(index, lane.end_checkpoint)
        if predictors[0] != expected[0] or predictors[1] != expected[1] or predictors[2] != expected[2]:
            return _BAD_RUN
        # The stream was copied up to a whole byte, so just the rest of that byte should be unread.
        rest_of_byte = (-bit_offset_at(index, lane.end_checkpoint)) & 7
        if bit_offset == _NO_RESTART and unread_bits != rest_of_byte:
            return _BAD_RUN
    return bit_offset


@internal
def _advance_lanes(state: Record) -> None:
    """Decode in every lane until one of them finishes its run. This is the hot loop.

    It checks no bounds. Each symbol moves the cursor on, so a run reads at most SEGMENT_BYTES of its lane's stream.
    """
    # The lanes are written out one by one, so that their positions and cursors stay in registers.
    lane_a = state.lanes[0]
    lane_b = state.lanes[1]
    lane_c = state.lanes[2]
    lane_d = state.lanes[3]
    position_a, cursor_a = lane_a.position, lane_a.cursor
    position_b, cursor_b = lane_b.position, lane_b.cursor
    position_c, cursor_c = lane_c.position, lane_c.cursor
    position_d, cursor_d = lane_d.position, lane_d.cursor
    while ((cursor_a | cursor_b | cursor_c | cursor_d) & FINISHED) == 0:
        position_a, cursor_a = _decode_two_symbols(state, 0, position_a, cursor_a)
        position_b, cursor_b = _decode_two_symbols(state, 1, position_b, cursor_b)
        position_c, cursor_c = _decode_two_symbols(state, 2, position_c, cursor_c)
        position_d, cursor_d = _decode_two_symbols(state, 3, position_d, cursor_d)
    lane_a.position, lane_a.cursor = position_a, cursor_a
    lane_b.position, lane_b.cursor = position_b, cursor_b
    lane_c.position, lane_c.cursor = position_c, cursor_c
    lane_d.position, lane_d.cursor = position_d, cursor_d


@inlined
def _decode_two_symbols(state: Record, number: int, position: int, cursor: int) -> tuple[int, int]:
    """Decode two symbols in lane `number`, from one load of its stream. Returns the new position and cursor."""
    coefficients = start_of(state.coefficients) + number * LANE_COEFFICIENTS
    bits = peek(position)
    first, cursor = _decode_symbol(state, coefficients, bits, cursor)
    second, cursor = _decode_symbol(state, coefficients, drop_symbol(first, bits), cursor)
    # Two lengths cannot overflow their byte, so the entries are added first and masked once.
    return position + length_of(first + second), cursor


@inlined
def _decode_symbol(state: Record, coefficients: Pointer, bits: int, cursor: int) -> tuple[int, int]:
    """Store the coefficient of the symbol at the top of `bits`. Returns its table entry and the new cursor."""
    entry = look_up(state, start_of(state.table_at_cursor)[cursor], bits)
    # The cursor never passes the end of its block. That keeps it inside the tables that it indexes, and spares a branch
    # for the symbol that ends a block, which just stores a zero in the last coefficient.
    block_end = (cursor | (BLOCK_SIZE - 1)) + 1
    cursor = min(cursor + advance_of(entry), block_end)
    coefficients[start_of(state.slot_at_cursor)[cursor]] = value_of(entry, bits)
    return entry, cursor


@inlined
def _run_to_pixels(state: Record, number: int, region: Region) -> None:
    """Turn the coefficients of lane `number` into pixels, and set them back to zero.

    MCUs to the left of the row's span only carry the predictors forward.
    """
    frame = state.frame
    lane = state.lanes[number]
    luma_across = frame.luma_across
    blocks_per_mcu = frame.blocks_per_mcu
    predictors = start_of(lane.predictors)
    first_cursor = FINISHED - BLOCK_SIZE * blocks_per_mcu * lane.run_mcus
    coefficients = start_of(state.coefficients) + (number * LANE_COEFFICIENTS + first_cursor)
    row = lane.row - region.top
    luma_row = region.luma + row * BLOCK_SIDE * frame.luma_down * region.luma_pitch
    chroma_row = region.chroma + row * BLOCK_SIDE * frame.chroma_down * region.chroma_pitch

    # Each DC difference becomes a DC coefficient. This has a pass of its own, because a vector load just after a narrow
    # store to the same bytes would stall.
    for mcu in range(lane.run_mcus):
        for place in range(blocks_per_mcu):
            component = state.mcu_blocks[place].component
            dc_at = BLOCK_SIZE * (mcu * blocks_per_mcu + place)
            dc = predictors[component] + coefficients[dc_at]
            coefficients[dc_at] = dc
            predictors[component] = dc

    first_needed = region.span_starts[lane.row] - region.left
    first_column = lane.column - region.left
    for column in range(first_column, first_column + lane.run_mcus):
        for place in range(blocks_per_mcu):
            if column >= first_needed:
                block = state.mcu_blocks[place]
                if block.component == 0:
                    pixels = luma_row + (BLOCK_SIDE * column * luma_across + block.x)
                    pitch = region.luma_pitch
                else:
                    pixels = chroma_row + ((block.component - 1) * region.chroma_gap + BLOCK_SIDE * column)
                    pitch = region.chroma_pitch
                scales = start_of(state.scales) + BLOCK_SIZE * block.component
                inverse_dct(coefficients, scales, pixels + block.y * pitch, pitch)
            clear_block(coefficients)
            coefficients += BLOCK_SIZE
