"""The fixed-size working memory of one thread's JPEG decoder.

Every buffer is sized for the worst segment that any bytes can describe, so the hot loop needs no bounds check.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from ..base.jit import inlined
from ..base.pointers import CACHE_LINE_BYTES, Pointer, Record, pointer, start_of
from .table_entries import ADVANCE_SHIFT, FAST_BITS, FAST_ENTRIES, LONGEST_CODE, NO_SUCH_CODE, SLOW_ENTRIES

BLOCK_SIDE = 8
BLOCK_SIZE = BLOCK_SIDE * BLOCK_SIDE  # coefficients, or pixels
PREDICTOR_BYTES = 3 * 2  # an int16 for each component
MOST_MCU_BLOCKS = 8  # four of luma, and two each of Cb and Cr

LANES = 4
SEGMENT_BLOCKS = 32  # the most that a segment has
# A symbol takes at most a 16-bit code and 11 magnitude bits, and always fills at least one coefficient.
_LONGEST_SYMBOL = LONGEST_CODE + 11
SEGMENT_BYTES = SEGMENT_BLOCKS * BLOCK_SIZE * _LONGEST_SYMBOL // 8
# A segment may start in the middle of a byte, and each of its bytes may be followed by a stuffed zero.
STUFFED_SEGMENT_BYTES = 2 * SEGMENT_BYTES + 2
# A stream has room for one vector past its end. Neither size is a multiple of 4 KiB, so that lanes use different cache
# sets.
LANE_STREAM_BYTES = 14 * 1024 + 3 * CACHE_LINE_BYTES
# The spare blocks are one before the runs, and one MCU after them.
LANE_COEFFICIENTS = (1 + SEGMENT_BLOCKS + MOST_MCU_BLOCKS) * BLOCK_SIZE

COEFFICIENT_BYTES = 2
BLOCK_BYTES = COEFFICIENT_BYTES * BLOCK_SIZE
# A lane's *cursor* counts bytes of coefficients. Every run is placed so that it ends at FINISHED, which is a power of
# two. So one test of that bit, on the OR of the cursors, tells whether any lane has finished.
FINISHED = 2 * SEGMENT_BLOCKS * BLOCK_BYTES
# This is the cursor of a lane for which no segment is left. It lies before any run, in a spare block.
PARKED = FINISHED - SEGMENT_BLOCKS * BLOCK_BYTES - BLOCK_BYTES // 2
_FIRST_CURSOR = PARKED - BLOCK_BYTES // 2

TABLES_OF_A_KIND = 4  # A JPEG may define this many DC tables, AC tables and quantisers.
HUFFMAN_TABLES = 2 * TABLES_OF_A_KIND  # We number the DC tables first, and then the AC tables.
MOST_SYMBOLS = 256  # in one Huffman table
SLOW_TABLES_EACH = MOST_SYMBOLS  # At worst, every symbol of a Huffman table needs a slow table of its own.
# A JPEG defines a Huffman table by the number of codes of each length, and then their symbols.
DEFINITION_BYTES = LONGEST_CODE + MOST_SYMBOLS
# Each Huffman table has a slot for a step table, and each AC table two more, which come this many slots after it.
ENDING_SLOT = TABLES_OF_A_KIND  # for the ends of blocks
SUFFIX_SLOT = 2 * TABLES_OF_A_KIND  # for the rest of long codes
STEP_TABLES = HUFFMAN_TABLES + SUFFIX_SLOT
# Two more serve the lanes that have nothing to decode.
_FINISHED_SLOT = STEP_TABLES
_PARKED_SLOT = STEP_TABLES + 1
_STEP_SLOT_ENTRIES = FAST_ENTRIES + 64
QUANTISERS_OF_A_PAIR = 2 * BLOCK_SIZE


@inlined
def coefficients_at(state: Record, lane_number: int, cursor: int) -> Pointer:
    """Return an int16 pointer to the place that a lane's cursor stands for."""
    first = pointer(start_of(state.coefficients) + lane_number * LANE_COEFFICIENTS, np.uint8)
    return pointer(first + (cursor - _FIRST_CURSOR), np.int16)


@inlined
def step_table_at(slot: int, bits: int) -> int:
    """Return the offset in `step_tables` of the table in a slot, whose index has so many bits.

    The offset's low six bits are the shift that brings the index down from the top of an int64, so one number is both.
    """
    return slot * _STEP_SLOT_ENTRIES + 64 - bits


def _zigzag_order(place: int) -> tuple[int, int]:
    """Return a sort key for a place in a block. The zigzag runs down the odd diagonals, and up the even ones."""
    y, x = divmod(place, BLOCK_SIDE)
    diagonal = y + x
    return diagonal, (y if diagonal % 2 else x)


# This gives the place in its block, counted row by row, of each coefficient of the zigzag.
ZIGZAG_PLACES = sorted(range(BLOCK_SIZE), key=_zigzag_order)
# ZIGZAG[y][x] is the place of that coefficient in the scan's order.
ZIGZAG = [[ZIGZAG_PLACES.index(y * BLOCK_SIDE + x) for x in range(BLOCK_SIDE)] for y in range(BLOCK_SIDE)]

# What the header says about the JPEG as a whole.
FRAME = np.dtype(
    [
        ("marker", "i8"),  # the marker of the frame header (SOF), or 0 before one is seen
        ("height", "i8"),
        ("width", "i8"),
        ("components", "i8"),
        ("luma_across", "i8"),  # luma blocks in an MCU, side by side
        ("luma_down", "i8"),  # luma blocks in an MCU, one above the other
        ("chroma_down", "i8"),  # blocks of each chroma component in an MCU, one above the other
        ("blocks_per_mcu", "i8"),  # of all components
        ("mcu_rows", "i8"),
        ("mcu_columns", "i8"),
        ("mcus_per_segment", "i8"),  # a power of two; the last segment of a row may be shorter
        ("segments_per_row", "i8"),
        ("restart_interval", "i8"),  # MCUs from one restart marker to the next, or 0 if there are none
        ("scan_start", "i8"),  # the offset of the scan's first byte
    ]
)

# One of the blocks that every MCU has.
MCU_BLOCK = np.dtype(
    [
        ("component", "i8"),
        ("dc_table", "i8"),  # an offset in `fast_tables`
        ("ac_table", "i8"),  # likewise
    ]
)

# How far one lane has got. bitstream.py says what a position is.
LANE = np.dtype(
    [
        ("position", "i8"),  # of the next symbol
        ("cursor", "i8"),
        ("end_position", "i8"),  # where the lane's unstuffed bytes end
        ("end_offset", "i8"),  # the byte of the JPEG at which they end
        ("end_checkpoint", "i8"),  # the number of the checkpoint that ends this segment
        ("row", "i8"),  # in MCUs
        ("column", "i8"),  # the first MCU of the current run
        ("run_mcus", "i8"),  # the length of that run: up to `stop_column`, or to a restart marker
        ("stop_column", "i8"),  # the end of what is needed of this segment
        ("predictors", "i2", 4),  # one for each component, and one of padding
    ]
)

# The buffers that vectors use come first, so that they start on cache lines.
JPEG_STATE = np.dtype(
    [
        # steps.py describes these tables. At the very start, they need no register of their own in the hot loop.
        ("step_tables", "i8", (STEP_TABLES + 2) * _STEP_SLOT_ENTRIES),
        ("coefficients", "i2", LANES * LANE_COEFFICIENTS),  # in zigzag order; every run finds its own all zero
        ("streams", "u1", LANES * LANE_STREAM_BYTES),  # each lane's unstuffed copy of its run
        ("quantisers", "i2", 2 * QUANTISERS_OF_A_PAIR),  # as idct.py takes them: for Y and Y, and then for Cb and Cr
        ("spare_levels", "u1", 2 * BLOCK_SIZE),  # for a pair of blocks of which only one is wanted
        # table_entries.py describes these three.
        ("fast_tables", "u4", HUFFMAN_TABLES * FAST_ENTRIES),
        ("slow_tables", "u4", (1 + HUFFMAN_TABLES * SLOW_TABLES_EACH) * SLOW_ENTRIES),  # The first holds no code.
        ("skip_tables", "u4", HUFFMAN_TABLES * FAST_ENTRIES),  # laid out like `fast_tables`
        ("has_skip_table", "i8", HUFFMAN_TABLES),
        ("entries_up_to_length", "i8", FAST_BITS),  # scratch for building a skip table
        ("step_table_bits", "i8", STEP_TABLES),  # of each slot's index, or 0 if the slot is empty
        ("pending_steps", "i8", FAST_ENTRIES),  # scratch for building a step table
        ("table_at_cursor", "u2", FINISHED + 32),  # the offset in `step_tables` of the table for the next step
        ("definitions", "u1", HUFFMAN_TABLES * DEFINITION_BYTES),  # what each Huffman table was built from
        ("huffman_starts", "i8", HUFFMAN_TABLES),  # the offset at which this JPEG defines each table, or 0
        ("quantiser_starts", "i8", TABLES_OF_A_KIND),  # likewise
        ("mcu_blocks", MCU_BLOCK, MOST_MCU_BLOCKS),  # in the order of the scan
        ("predictors", "i2", 4),  # for building an index
        ("slow_entries_seen", "i8"),  # the OR of every entry taken from `slow_tables`
        ("frame", FRAME),
        ("lanes", LANE, LANES),
    ]
)
JPEG_STATE_RECORD = numba.from_dtype(JPEG_STATE)
JPEG_STATE_ARRAY = JPEG_STATE_RECORD[::1]


def new_jpeg_state() -> NDArray[Any]:
    """Return a JPEG_STATE array of shape (1,), ready for use. One thread at a time may use it."""
    memory = np.zeros(JPEG_STATE.itemsize + CACHE_LINE_BYTES, np.uint8)
    aligned_start = (-memory.ctypes.data) % CACHE_LINE_BYTES
    state = memory[aligned_start : aligned_start + JPEG_STATE.itemsize].view(JPEG_STATE)
    fill_constant_tables(state)
    return state


def fill_constant_tables(state: NDArray[Any]) -> None:
    """Prepare a zeroed JPEG_STATE array of shape (1,) for use."""
    # Neither of these tables consumes bits, so each of their steps stores a meaningless value just before the cursor.
    # A finished lane advances, so that it steps off its last coefficient. A parked lane stays put.
    finished_table = step_table_at(_FINISHED_SLOT, 1)
    state["table_at_cursor"][0, FINISHED:] = finished_table
    state["table_at_cursor"][0, PARKED] = step_table_at(_PARKED_SLOT, 1)
    state["step_tables"][0, finished_table : finished_table + 2] = COEFFICIENT_BYTES << (32 + ADVANCE_SHIFT)

    state["slow_tables"][0, :SLOW_ENTRIES] = NO_SUCH_CODE
    state["definitions"] = 255  # No real definition has so many codes, so each table is built at its first use.
