"""Decode a region of MCUs, entering the scan through the seek index.

This hands segments out to the lanes (lanes.py), checks where their runs end, and has those transformed (planes.py).
"""

from __future__ import annotations

from numba import types

from ..base.integers import trailing_zeros
from ..base.jit import inlined, subroutine
from ..base.pointers import BYTE_POINTER, CACHE_LINE_BYTES, Pointer, Record, copy_bytes, prefetch, start_of, zero_bytes
from .bitstream import position_of, restart_marker, skip_marker, unstuff
from .huffman import met_bad_code
from .lanes import advance_lanes
from .planes import REGION_TYPE, Region, run_to_planes
from .seek_index import bit_offset_at, predictors_at
from .state import (
    BLOCK_BYTES,
    FINISHED,
    JPEG_STATE_RECORD,
    LANE_COEFFICIENTS,
    LANE_STREAM_BYTES,
    LANES,
    PARKED,
    PREDICTOR_BYTES,
    STUFFED_SEGMENT_BYTES,
)
from .steps import assign_step_tables

_MOST_PREFETCH_BYTES = 1024  # of one segment

# `_end_run` returns one of these, or else the bit offset after a restart marker.
_NO_RESTART = 0
_BAD_RUN = -1


@subroutine(types.boolean, JPEG_STATE_RECORD, BYTE_POINTER, types.int64, BYTE_POINTER, REGION_TYPE)
def decode_region(state: Record, jpeg: Pointer, size: int, index: Pointer, region: Region) -> bool:
    """Fill the region's planes. Returns False if the scan is irregular, or disagrees with the index.

    `read_header` must have accepted the JPEG, and `index` must have checkpoints down to the region's last row. The
    contents of neither are trusted.
    """
    frame = state.frame
    assign_step_tables(state)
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
                run_to_planes(state, number, region)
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
        advance_lanes(state)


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
    lane.cursor = FINISHED - BLOCK_BYTES * frame.blocks_per_mcu * lane.run_mcus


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
