"""Turn the coefficients of a lane's run into levels, in the planes of a region."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import types

from ..base.jit import inlined, internal
from ..base.pointers import BYTE_POINTER, Pointer, PointerType, Record, copy_bytes, start_of
from ..base.vectors import Vector, is_zero, load, rearranged, splat, store, store_halves
from .idct import SPARSE_COEFFICIENTS, inverse_dct, sparse_inverse_dct
from .state import BLOCK_SIDE, BLOCK_SIZE, FINISHED, QUANTISERS_OF_A_PAIR, coefficients_at

_PAIR_WIDTH = 2 * BLOCK_SIDE  # bytes
_BEYOND_SPARSE = np.where(np.arange(16) < SPARSE_COEFFICIENTS, 0, -1).astype(np.int16)  # a mask for the first vector

# The transform gives two rows of one block, and then the same rows of the other. These make whole rows of a plane.
_side_by_side = rearranged([16 * block + 8 * row + x for row in (0, 1) for block in (0, 1) for x in range(8)])
_interleaved = rearranged([16 * block + 8 * row + x for row in (0, 1) for x in range(8) for block in (0, 1)])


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
    chroma: Pointer  # Cb and Cr take turns in its rows, byte by byte.
    chroma_pitch: int


_SPANS = PointerType(types.int32)
_PLANE = (BYTE_POINTER, types.int64)
REGION_TYPE = types.NamedTuple((types.int64, types.int64, types.int64, _SPANS, _SPANS, *_PLANE, *_PLANE), Region)


@inlined
def run_to_planes(state: Record, number: int, region: Region) -> None:
    """Turn the coefficients of lane `number` into levels, and set them back to zero.

    MCUs to the left of the row's span only carry the predictors forward.
    """
    frame = state.frame
    lane = state.lanes[number]
    mcu_size = BLOCK_SIZE * frame.blocks_per_mcu
    run_size = mcu_size * lane.run_mcus
    coefficients = coefficients_at(state, number, FINISHED) + (-run_size)

    # Each DC difference becomes a DC coefficient. This has a pass of its own, because a vector load just after a narrow
    # store to the same bytes would stall.
    predictors = start_of(lane.predictors)
    luma_size = BLOCK_SIZE * frame.luma_across * frame.luma_down
    chroma_size = BLOCK_SIZE * frame.chroma_down
    predictors[0] = _add_up(coefficients, run_size, mcu_size, luma_size, predictors[0])
    if frame.components == 3:
        predictors[1] = _add_up(coefficients + luma_size, run_size, mcu_size, chroma_size, predictors[1])
        predictors[2] = _add_up(coefficients + (mcu_size - chroma_size), run_size, mcu_size, chroma_size, predictors[2])

    skipped = min(max(region.span_starts[lane.row] - lane.column, 0), lane.run_mcus)
    for _ in range(skipped * frame.blocks_per_mcu):
        _clear_block(coefficients)
        coefficients += BLOCK_SIZE
    mcus = lane.run_mcus - skipped
    row = lane.row - region.top
    column = lane.column + skipped - region.left

    # Luma's pairs are neighbours in a row: within one MCU if that is two blocks wide, or else in two MCUs.
    across = frame.luma_across
    gap = BLOCK_SIZE if across == 2 else mcu_size
    step = mcu_size if across == 2 else 2 * mcu_size
    for y in range(frame.luma_down):
        first = coefficients + y * across * BLOCK_SIZE
        levels = region.luma + BLOCK_SIDE * ((row * frame.luma_down + y) * region.luma_pitch + column * across)
        _transform_pairs(state, first, gap, step, mcus * across, False, levels, region.luma_pitch)
    # Chroma's pairs are the Cb and the Cr of one place.
    for y in range(frame.chroma_down if frame.components == 3 else 0):
        first = coefficients + (luma_size + y * BLOCK_SIZE)
        levels = region.chroma + BLOCK_SIDE * ((row * frame.chroma_down + y) * region.chroma_pitch + 2 * column)
        _transform_pairs(state, first, chroma_size, mcu_size, 2 * mcus, True, levels, region.chroma_pitch)


@inlined
def _add_up(blocks: Pointer, run_size: int, mcu_size: int, component_size: int, predictor: int) -> int:
    """Replace one component's DC differences with their running sum, and return the last. Sizes count coefficients."""
    at = 0
    component_end = component_size
    while at < run_size:
        predictor += blocks[at]
        blocks[at] = predictor
        at += BLOCK_SIZE
        if at == component_end:
            at += mcu_size - component_size
            component_end += mcu_size
    return predictor


@internal
def _transform_pairs(
    state: Record, first: Pointer, gap: int, step: int, blocks: int, is_chroma: bool, levels: Pointer, pitch: int
) -> None:
    """Turn pairs of blocks into eight rows of a plane, and clear them.

    A pair's second block lies `gap` coefficients after its first, and the next pair `step` after. If the number of
    `blocks` is odd, the last is paired with the spare coefficients after the run.
    """
    quantisers = start_of(state.quantisers) + (QUANTISERS_OF_A_PAIR if is_chroma else 0)
    spare_levels = start_of(state.spare_levels)
    while blocks > 0:
        second = first + gap
        if is_zero(_dense_part(first) | _dense_part(second)):
            rows = sparse_inverse_dct(first, second, quantisers)
        else:
            rows = inverse_dct(first, second, quantisers)
        _clear_block(first)
        _clear_block(second)
        if is_chroma:
            _store_rows(
                levels,
                pitch,
                (_interleaved(rows[0]), _interleaved(rows[1]), _interleaved(rows[2]), _interleaved(rows[3])),
            )
        else:
            ordered = (_side_by_side(rows[0]), _side_by_side(rows[1]), _side_by_side(rows[2]), _side_by_side(rows[3]))
            if blocks > 1:
                _store_rows(levels, pitch, ordered)
            else:  # Another run may have filled the place to the right already.
                _store_rows(spare_levels, _PAIR_WIDTH, ordered)
                for y in range(BLOCK_SIDE):
                    copy_bytes(levels + y * pitch, spare_levels + y * _PAIR_WIDTH, BLOCK_SIDE)
        first += step
        levels += _PAIR_WIDTH
        blocks -= 2


@inlined
def _dense_part(block: Pointer) -> Vector:
    """Return the OR of a block's coefficients after the first SPARSE_COEFFICIENTS."""
    start = load(block) & load(start_of(_BEYOND_SPARSE))
    return start | load(block + 16) | load(block + 32) | load(block + 48)


@inlined
def _store_rows(levels: Pointer, pitch: int, rows: tuple[Vector, ...]) -> None:
    """Store four vectors as eight rows of sixteen bytes."""
    store_halves(levels, pitch, rows[0])
    store_halves(levels + 2 * pitch, pitch, rows[1])
    store_halves(levels + 4 * pitch, pitch, rows[2])
    store_halves(levels + 6 * pitch, pitch, rows[3])


@inlined
def _clear_block(block: Pointer) -> None:
    zero = splat(np.int16(0))
    store(block, zero)
    store(block + 16, zero)
    store(block + 32, zero)
    store(block + 48, zero)
