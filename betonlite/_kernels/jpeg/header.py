"""Read a JPEG's markers, up to its scan. Anything unusual is refused with a status, and left to Pillow.

After its first two bytes, a header is a list of markers. Each is 0xFF, a code, a big-endian 16-bit length that counts
itself, and a body. cuda/include/jpeg_header.cuh follows the same rules.
"""

from __future__ import annotations

import numpy as np
from numba import types

from ..base.integers import ceil_divide
from ..base.jit import inlined, subroutine
from ..base.pointers import BYTE_POINTER, Pointer, Record, pointer, start_of, zero_bytes
from . import refusals
from .huffman import build_huffman_table
from .idct import GROUP
from .refusals import ACCEPTED
from .state import (
    BLOCK_SIDE,
    BLOCK_SIZE,
    HUFFMAN_TABLES,
    JPEG_STATE_RECORD,
    MOST_SYMBOLS,
    QUANTISERS_OF_A_PAIR,
    TABLES_OF_A_KIND,
)
from .table_entries import FAST_ENTRIES, LONGEST_CODE

# These are the codes of markers. Most from 0xC0 to 0xCF start a frame header, and say how the JPEG is coded.
BASELINE = 0xC0
EXTENDED_SEQUENTIAL = 0xC1
_PROGRESSIVE = 0xC2
HUFFMAN = 0xC4
_FIRST_ARITHMETIC = 0xC9
_ARITHMETIC_TABLES = 0xCC
START_OF_IMAGE = 0xD8
END_OF_IMAGE = 0xD9
START_OF_SCAN = 0xDA
QUANTISERS = 0xDB
RESTART_INTERVAL = 0xDD
_APP0 = 0xE0
_APP14 = 0xEE
_APP15 = 0xEF
COMMENT = 0xFE

# These are offsets in the body of a frame header.
_PRECISION_AT = 0
_HEIGHT_AT = 1
_WIDTH_AT = 3
_COMPONENT_COUNT_AT = 5
_COMPONENTS_AT = 6
# There, each component has three bytes.
_COMPONENT_BYTES = 3
_ID = 0
_SAMPLING = 1  # its blocks in an MCU: those across in the high four bits, and those down in the low four
_QUANTISER = 2
_RGB_IDS = tuple(b"RGB")

# The body of a JFIF marker starts with "JFIF\0", and that of an Adobe marker with "Adobe".
_JFIF = int.from_bytes(b"JFIF", "little")
_JFIF_BYTES = 14
_ADOB = int.from_bytes(b"Adob", "little")
_ADOBE_LAST_LETTER = ord("e")
_ADOBE_BYTES = 12
_ADOBE_TRANSFORM_AT = 11
_ADOBE_RGB = 0  # as a transform
_NO_ADOBE_MARKER = -1  # likewise


@subroutine(types.int64, JPEG_STATE_RECORD, BYTE_POINTER, types.int64)
def read_header(state: Record, jpeg: Pointer, size: int) -> int:
    """Fill in `state.frame` and the tables from the uint8 at `jpeg`, and return a status from refusals.py.

    After a refusal, only `frame.marker` and `frame.components` are meaningful. Nothing outside jpeg[0:size] is read.
    """
    frame = state.frame
    frame.marker = 0
    frame.components = 0
    frame.restart_interval = 0
    zero_bytes(start_of(state.huffman_starts), 8 * HUFFMAN_TABLES)
    zero_bytes(start_of(state.quantiser_starts), 8 * TABLES_OF_A_KIND)
    if size < 4 or jpeg[0] != 0xFF or jpeg[1] != START_OF_IMAGE:
        return refusals.NOT_A_JPEG

    at = 2
    components_at = 0
    is_jfif = False
    adobe_transform = _NO_ADOBE_MARKER
    while at + 4 <= size:  # So the marker and its length can be read.
        marker = jpeg[at + 1]
        if jpeg[at] != 0xFF or marker == 0xFF or marker == 0:  # This is padding or junk, which libjpeg skips too.
            at += 1
            continue
        start = at + 4
        length = _big_endian(jpeg + (at + 2)) - 2
        at = start + length
        if length < 0:
            return refusals.BAD_MARKER_LENGTH
        if at > size:
            return refusals.HEADER_CUT_SHORT
        # Now body[0:length] lies inside the JPEG. Each branch checks `length` before it reads the body.
        body = jpeg + start

        if marker == HUFFMAN:
            if not _locate_huffman_tables(state, jpeg, start, at):
                return refusals.BAD_HUFFMAN_TABLE
        elif marker == QUANTISERS:
            if not _locate_quantisers(state, jpeg, start, at):
                return refusals.BAD_QUANTISER
        elif marker == _ARITHMETIC_TABLES:
            return refusals.ARITHMETIC_CODING
        elif (marker & 0xF0) == BASELINE:
            status = _read_frame_header(frame, marker, body, length)
            if status != ACCEPTED:
                return status
            components_at = start + _COMPONENTS_AT
        elif marker == RESTART_INTERVAL and length == 2:
            frame.restart_interval = _big_endian(body)
        elif marker == _APP0 and length >= _JFIF_BYTES:
            if pointer(body, np.uint32)[0] == _JFIF and body[4] == 0:
                is_jfif = True
        elif marker == _APP14 and length >= _ADOBE_BYTES:
            if pointer(body, np.uint32)[0] == _ADOB and body[4] == _ADOBE_LAST_LETTER:
                adobe_transform = body[_ADOBE_TRANSFORM_AT]
        elif marker == START_OF_SCAN:
            frame.scan_start = at
            components = jpeg + components_at
            status = _check_coding(frame)
            if status == ACCEPTED:
                status = _set_geometry(frame, components)
            if status == ACCEPTED:
                status = _check_scan_header(frame, components, body, length)
            if status != ACCEPTED:
                return status
            if frame.components == 3 and _is_rgb(components, is_jfif, adobe_transform):
                return refusals.RGB_CODED
            return _prepare_tables(state, jpeg, components, body)
        elif not (_APP0 <= marker <= _APP15 or marker == COMMENT):
            return refusals.UNEXPECTED_MARKER
    return refusals.HEADER_CUT_SHORT


@inlined
def _big_endian(source: Pointer) -> int:
    """Read two bytes as one number."""
    return (source[0] << 8) | source[1]


@inlined
def _locate_huffman_tables(state: Record, jpeg: Pointer, at: int, stop: int) -> bool:
    """Note where jpeg[at:stop] defines each Huffman table, and return whether whole tables fill it exactly.

    Only the tables that the scan uses get built, and that happens later.
    """
    while at < stop:
        kind = jpeg[at] >> 4  # 0 for DC, and 1 for AC
        number = jpeg[at] & 15
        counts_at = at + 1
        if kind > 1 or number >= TABLES_OF_A_KIND or counts_at + LONGEST_CODE > stop:
            return False
        symbols = 0
        for count_at in range(counts_at, counts_at + LONGEST_CODE):
            symbols += jpeg[count_at]
        if symbols > MOST_SYMBOLS:
            return False
        start_of(state.huffman_starts)[TABLES_OF_A_KIND * kind + number] = counts_at
        at = counts_at + LONGEST_CODE + symbols
    return at == stop


@inlined
def _locate_quantisers(state: Record, jpeg: Pointer, at: int, stop: int) -> bool:
    """Note where jpeg[at:stop] defines each quantisation table, and return whether whole tables fill it exactly."""
    while at < stop:
        precision = jpeg[at] >> 4  # 0 for steps of one byte, and 1 for steps of two
        number = jpeg[at] & 15
        if precision > 1 or number >= TABLES_OF_A_KIND:
            return False
        start_of(state.quantiser_starts)[number] = at + 1
        at += 1 + (BLOCK_SIZE << precision)
    return at == stop


@inlined
def _read_frame_header(frame: Record, marker: int, body: Pointer, length: int) -> int:
    """Note the image's size and its number of components, and return a status."""
    if frame.marker:
        return refusals.SECOND_FRAME_HEADER
    if length < _COMPONENTS_AT or length != _COMPONENTS_AT + _COMPONENT_BYTES * body[_COMPONENT_COUNT_AT]:
        return refusals.BAD_FRAME_HEADER
    if body[_PRECISION_AT] != 8:
        return refusals.NOT_8_BIT
    frame.marker = marker
    frame.components = body[_COMPONENT_COUNT_AT]
    frame.height = _big_endian(body + _HEIGHT_AT)
    frame.width = _big_endian(body + _WIDTH_AT)
    return ACCEPTED


@inlined
def _check_coding(frame: Record) -> int:
    """Return ACCEPTED if there was a frame header, and it says that the JPEG is sequential and Huffman-coded."""
    if frame.marker == 0:
        return refusals.MISSING_FRAME_HEADER
    if frame.marker <= EXTENDED_SEQUENTIAL:
        return ACCEPTED
    if frame.marker == _PROGRESSIVE:
        return refusals.PROGRESSIVE
    if frame.marker >= _FIRST_ARITHMETIC:
        return refusals.ARITHMETIC_CODING
    return refusals.LOSSLESS_OR_HIERARCHICAL


@inlined
def _set_geometry(frame: Record, components: Pointer) -> int:
    """Work out the shape of an MCU, and the numbers of MCUs and segments. Returns a status.

    `components` points to the frame header's list, whose length `_read_frame_header` has checked.
    """
    if frame.height == 0 or frame.width == 0:
        return refusals.ZERO_SIZE
    if frame.components == 4:
        return refusals.CMYK
    if frame.components != 1 and frame.components != 3:
        return refusals.UNUSUAL_COMPONENT_COUNT

    # The sampling allowed here, and the length of a segment, keep a segment within SEGMENT_BLOCKS.
    luma_across = components[_SAMPLING] >> 4
    luma_down = components[_SAMPLING] & 15
    if frame.components == 1:
        if not (1 <= luma_across <= 4 and 1 <= luma_down <= 4):
            return refusals.UNUSUAL_SAMPLING
        # A lone component is never interleaved, so its sampling factors mean nothing.
        luma_across = luma_down = chroma_down = 1
        frame.mcus_per_segment = 16
    else:
        cb_sampling = components[_COMPONENT_BYTES + _SAMPLING]
        cr_sampling = components[2 * _COMPONENT_BYTES + _SAMPLING]
        chroma_across = cb_sampling >> 4
        chroma_down = cb_sampling & 15
        if cb_sampling != cr_sampling or chroma_across != 1:
            return refusals.UNUSUAL_SAMPLING
        # Chroma may be two blocks tall, because FFmpeg writes 4:4:4 and 4:2:2 with every component so.
        if not (1 <= luma_across <= 2 and 1 <= chroma_down <= luma_down <= 2):
            return refusals.UNUSUAL_SAMPLING
        frame.mcus_per_segment = 8 if luma_across == 1 and chroma_down == 1 else 4

    frame.luma_across = luma_across
    frame.luma_down = luma_down
    frame.chroma_down = chroma_down
    frame.blocks_per_mcu = luma_across * luma_down + (frame.components - 1) * chroma_down
    frame.mcu_columns = ceil_divide(frame.width, BLOCK_SIDE * luma_across)
    frame.mcu_rows = ceil_divide(frame.height, BLOCK_SIDE * luma_down)
    frame.segments_per_row = ceil_divide(frame.mcu_columns, frame.mcus_per_segment)
    return ACCEPTED


@inlined
def _check_scan_header(frame: Record, components: Pointer, scan: Pointer, length: int) -> int:
    """Return ACCEPTED if this one scan holds all coefficients of all components, in the frame header's order.

    A scan header is a count, then an id and a choice of Huffman tables for each component, then three more bytes.
    """
    if length == 0 or length != 1 + 2 * scan[0] + 3:
        return refusals.BAD_SCAN_HEADER
    count = scan[0]
    if 0 < count < frame.components:
        return refusals.SEVERAL_SCANS
    if count != frame.components:
        return refusals.BAD_SCAN_HEADER
    for component in range(count):
        if scan[1 + 2 * component] != components[_COMPONENT_BYTES * component + _ID]:
            return refusals.BAD_SCAN_HEADER
    first_coefficient = scan[length - 3]
    last_coefficient = scan[length - 2]
    approximation = scan[length - 1]
    if first_coefficient != 0 or last_coefficient != BLOCK_SIZE - 1 or approximation != 0:
        return refusals.BAD_SCAN_HEADER
    return ACCEPTED


@inlined
def _is_rgb(components: Pointer, is_jfif: bool, adobe_transform: int) -> bool:
    """Return whether three components are RGB rather than YCbCr, by libjpeg's rule."""
    if is_jfif:
        return False
    if adobe_transform != _NO_ADOBE_MARKER:
        return adobe_transform == _ADOBE_RGB
    return (components[_ID], components[_COMPONENT_BYTES + _ID], components[2 * _COMPONENT_BYTES + _ID]) == _RGB_IDS


@inlined
def _prepare_tables(state: Record, jpeg: Pointer, components: Pointer, scan: Pointer) -> int:
    """Build the tables that each component uses, and list the blocks of an MCU. Returns a status.

    A table that was located lies wholly inside the JPEG, since the tables of its marker filled that exactly.
    """
    frame = state.frame
    blocks_listed = 0
    for component in range(frame.components):
        chosen_tables = scan[2 + 2 * component]
        dc_number = chosen_tables >> 4
        ac_number = chosen_tables & 15
        if dc_number >= TABLES_OF_A_KIND or ac_number >= TABLES_OF_A_KIND:
            return refusals.BAD_SCAN_HEADER
        ac_number += TABLES_OF_A_KIND
        for number in (dc_number, ac_number):
            defined_at = start_of(state.huffman_starts)[number]
            if defined_at == 0:
                return refusals.MISSING_HUFFMAN_TABLE
            if not build_huffman_table(state, number, jpeg + defined_at):
                return refusals.BAD_HUFFMAN_TABLE

        blocks_down = frame.luma_down if component == 0 else frame.chroma_down
        blocks_across = frame.luma_across if component == 0 else 1
        for _ in range(blocks_down * blocks_across):
            block = state.mcu_blocks[blocks_listed]
            block.component = component
            block.dc_table = dc_number * FAST_ENTRIES
            block.ac_table = ac_number * FAST_ENTRIES
            blocks_listed += 1

        quantiser = components[_COMPONENT_BYTES * component + _QUANTISER]
        defined_at = start_of(state.quantiser_starts)[quantiser] if quantiser < TABLES_OF_A_KIND else 0
        if defined_at == 0:
            return refusals.MISSING_QUANTISER
        steps = jpeg + defined_at
        has_wide_steps = steps[-1] >> 4  # The byte before a table gives its precision.
        # Luma is both blocks of its pair. Cb is the first of the other pair, and Cr the second.
        quantisers = start_of(state.quantisers) + (QUANTISERS_OF_A_PAIR if component else 0)
        for zigzag in range(BLOCK_SIZE):
            step = _big_endian(steps + 2 * zigzag) if has_wide_steps else steps[zigzag]
            first = zigzag + (zigzag & -GROUP)
            if component < 2:
                quantisers[first] = step
            quantisers[first + GROUP] = step
    return ACCEPTED
