"""Encode an image's scan and its seek index, a segment at a time."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from numba import types

from ...base.jit import inlined, internal, kernel
from ...base.matrices import transpose
from ...base.pointers import Pointer, Record, pointer, start_of, zero_bytes
from ...base.vectors import VECTOR_BYTES, load, store
from ..bitstream import position_of, stuff
from ..seek_index import write_checkpoint, write_index_header
from ..state import BLOCK_BYTES, BLOCK_SIDE, BLOCK_SIZE, PREDICTOR_BYTES, SEGMENT_BYTES
from .codes import LUMA_BLOCKS, MCU_BLOCKS, write_mcu
from .colour import two_rows_to_ycbcr
from .dct import first_pass, second_pass

MCU_SIDE = 2 * BLOCK_SIDE  # pixels
MCUS_PER_SEGMENT = 4  # as header.py has it for this kind of JPEG
_PAIR_SIZE = 2 * BLOCK_SIZE  # Two blocks side by side are eight rows of one vector each.

ENCODER_STATE = np.dtype(
    [
        ("levels", "i2", MCU_BLOCKS * BLOCK_SIZE),  # sixteen rows of luma, and then eight of Cb and Cr side by side
        ("blocks", "i2", MCU_BLOCKS * BLOCK_SIZE),  # quantised, in zigzag order
        ("widened", "i4", MCU_SIDE * MCU_SIDE),  # the pixels of an MCU that the image's right edge cuts
        ("stream", "u1", SEGMENT_BYTES + VECTOR_BYTES),  # one segment, before it is stuffed
        ("predictors", "i2", 4),
    ]
)


@kernel(
    numba.from_dtype(ENCODER_STATE)[::1],
    types.int64,
    types.int64,
    types.int64,
    types.float32[::1],
    types.uint8[::1],
    types.int64,
    types.uint8[::1],
    notice="the JPEG encoder",
)
def encode_scan(
    states: Any, address: int, height: int, width: int, reciprocals: Any, jpeg: Any, scan_start: int, index: Any
) -> int:
    """Write the scan of the (height, width, 4) uint8 at `address` into `jpeg`, and return the offset of its end.

    `reciprocals` are luma's and then chroma's, as `second_pass` takes them. For each segment, `jpeg` must have room for
    STUFFED_SEGMENT_BYTES from `scan_start` on. `index` must have `index_size_for` those segments.
    """
    state = states[0]
    predictors = start_of(state.predictors)
    zero_bytes(predictors, PREDICTOR_BYTES)
    write_index_header(start_of(index), MCUS_PER_SEGMENT)
    stream = start_of(state.stream)
    offset = scan_start
    spare_bits = 0  # The last segment left so many in stream[0], since they did not make a whole byte.
    checkpoint = 0
    for top in range(0, height, MCU_SIDE):
        for segment_left in range(0, width, MCUS_PER_SEGMENT * MCU_SIDE):
            write_checkpoint(start_of(index), checkpoint, 8 * offset + spare_bits, predictors)
            checkpoint += 1
            position = position_of(stream) + spare_bits
            for left in range(segment_left, min(segment_left + MCUS_PER_SEGMENT * MCU_SIDE, width), MCU_SIDE):
                pixels = pointer(address, np.int32) + (top * width + left)
                rows = min(height - top, MCU_SIDE)
                columns = min(width - left, MCU_SIDE)
                _convert_mcu(state, pixels, width, rows, columns)
                _transform_mcu(state, start_of(reciprocals))
                if rows <= BLOCK_SIDE or columns <= BLOCK_SIDE:
                    _flatten_unseen_blocks(start_of(state.blocks), rows, columns)
                position = write_mcu(start_of(state.blocks), predictors, position)
            whole_bytes = (position - position_of(stream)) >> 3
            offset += stuff(stream, whole_bytes, start_of(jpeg) + offset)
            stream[0] = stream[whole_bytes]
            spare_bits = position & 7
    write_checkpoint(start_of(index), checkpoint, 8 * offset + spare_bits, predictors)
    stream[0] |= 0xFF >> spare_bits  # JPEG fills the last byte with ones.
    return offset + stuff(stream, min(spare_bits, 1), start_of(jpeg) + offset)


@internal
def _convert_mcu(state: Record, pixels: Pointer, pitch: int, rows: int, columns: int) -> None:
    """Fill `state.levels` from so many `rows` and `columns` of pixels. The last of each stand in for the missing."""
    if columns < MCU_SIDE:
        widened = start_of(state.widened)
        for y in range(rows):
            for x in range(MCU_SIDE):
                widened[y * MCU_SIDE + x] = pixels[y * pitch + min(x, columns - 1)]
        pixels = widened
        pitch = MCU_SIDE
    luma = start_of(state.levels)
    chroma = luma + LUMA_BLOCKS * BLOCK_SIZE
    last_pair = (rows - 1) & -2
    for y in range(0, MCU_SIDE, 2):
        # Below the image, libjpeg repeats its last row of luma, and its last row of chroma, which two rows made.
        upper = pixels + min(y, last_pair) * pitch
        lower = pixels + min(y + 1, rows - 1) * pitch
        upper_luma, lower_luma, both_chromas = two_rows_to_ycbcr(upper, lower)
        store(luma + y * MCU_SIDE, upper_luma if y < rows else lower_luma)
        store(luma + (y + 1) * MCU_SIDE, lower_luma)
        store(chroma + y * BLOCK_SIDE, both_chromas)


@internal
def _transform_mcu(state: Record, reciprocals: Pointer) -> None:
    """Turn `state.levels` into `state.blocks`."""
    for start in range(0, MCU_BLOCKS * BLOCK_SIZE, _PAIR_SIZE):
        levels = start_of(state.levels) + start
        upper = (load(levels), load(levels + 16), load(levels + 32), load(levels + 48))
        lower = (load(levels + 64), load(levels + 80), load(levels + 96), load(levels + 112))
        rows = transpose(first_pass(transpose(upper + lower)))
        is_chroma = start == LUMA_BLOCKS * BLOCK_SIZE
        second_pass(rows, reciprocals + (_PAIR_SIZE if is_chroma else 0), start_of(state.blocks) + start)


@inlined
def _flatten_unseen_blocks(blocks: Pointer, rows: int, columns: int) -> None:
    """Give each block of luma that lies outside the image the fewest bits: the DC of the one before it, and no AC."""
    for place in range(1, LUMA_BLOCKS):
        if (place >> 1) * BLOCK_SIDE >= rows or (place & 1) * BLOCK_SIDE >= columns:
            block = blocks + place * BLOCK_SIZE
            zero_bytes(block, BLOCK_BYTES)
            block[0] = block[-BLOCK_SIZE]
