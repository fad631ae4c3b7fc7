"""Read objects' masks in any of the forms that an `InstancesField` takes, and move them with their image.

Each mask is cut down to the patch that holds its object, so that the work grows with the object and not the image.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._format.encoded_chunk import ImageChange
from .._format.instances import Patch
from .._format.masks_and_boxes import under_centres
from .._format.records import MAX_SIDE
from .._util.lossless import as_array, convert, is_tensor
from ._orientation import TURNS, turned_size
from ._targets import as_mask

Size = tuple[int, int]

_EMPTY = Patch(0, 0, np.zeros((0, 0), bool))


def parse_masks(value: Any) -> tuple[list[Patch], Size | None]:
    """Return each mask's smallest patch, and the (height, width) of all masks. An empty list gives None."""
    size = None
    if isinstance(value, np.ndarray) or is_tensor(value):
        value = as_array(value)
        if value.ndim == 3 and max(value.shape[1:]) <= MAX_SIDE:
            size = value.shape[1:]
        elif value.ndim < 3 and value.size and not value.dtype.hasobject:
            raise ValueError(f"expected 'masks' of shape (N, height, width), got {value.shape}")
    elif not isinstance(value, list | tuple):
        raise TypeError(f"expected 'masks' as an array, or a list of one for each object, not {type(value).__name__}")

    patches: list[Patch] = []
    for number, mask in enumerate(value):
        try:
            patch, own_size = _from_rle(mask) if isinstance(mask, Mapping) else _from_pixels(mask)
            if patches and own_size != size:
                raise ValueError(f"its mask has the height and width {own_size}, but that of object 0 has {size}")
        except (ValueError, TypeError, OSError) as error:
            raise ValueError(f"object {number}: {error}") from error
        patches.append(patch)
        size = own_size
    return patches, size


def boxes_around(patches: Sequence[Patch]) -> NDArray[np.float64]:
    """Return the (N, 4) left, top, right and bottom edges of the patches."""
    edges = [(left, top, left + pixels.shape[1], top + pixels.shape[0]) for top, left, pixels in patches]
    return np.array(edges, np.float64).reshape(-1, 4)


def move_masks(patches: Sequence[Patch], change: ImageChange) -> list[Patch]:
    """Return the masks, turned and shrunk as their image was."""
    turn = TURNS[change.orientation]
    height, width = turned_size(change.given_size, change.orientation)
    rows = under_centres(height, change.stored_size[0])
    columns = under_centres(width, change.stored_size[1])
    moved = []
    for top, left, pixels in patches:
        if turn.transposes:
            top, left, pixels = left, top, pixels.T
        if turn.flips_rows:
            top, pixels = height - top - pixels.shape[0], pixels[::-1]
        if turn.flips_columns:
            left, pixels = width - left - pixels.shape[1], pixels[:, ::-1]
        if (height, width) != change.stored_size:
            new_top, new_bottom = rows.searchsorted([top, top + pixels.shape[0]]).tolist()
            new_left, new_right = columns.searchsorted([left, left + pixels.shape[1]]).tolist()
            pixels = pixels[rows[new_top:new_bottom] - top][:, columns[new_left:new_right] - left]
            top, left = new_top, new_left
        moved.append(Patch(top, left, pixels))
    return moved


def _from_pixels(value: Any) -> tuple[Patch, Size]:
    mask = as_mask(value)
    if mask.dtype.kind not in "biuf":
        raise TypeError(f"its mask must hold 0 and 1, not values of {mask.dtype}")
    height, width = mask.shape
    _check_sides((height, width))
    patch = _trimmed(mask != 0, left=0)
    values = mask[patch.top :, patch.left :][: patch.pixels.shape[0], : patch.pixels.shape[1]]
    is_other = values != patch.pixels
    if is_other.any():
        raise ValueError(f"its mask must hold only 0 and 1, not {values[is_other][0]}. Compare it, as in mask > 0")
    return patch, (height, width)


def _from_rle(rle: Mapping[str, Any]) -> tuple[Patch, Size]:
    """Read COCO's RLE, whose counts are of zeros and ones in turn, down each column and from left to right."""
    if "size" not in rle or "counts" not in rle:
        raise ValueError(f"its mask is a dict, so it needs the keys 'size' and 'counts', not {list(rle)}")
    if isinstance(rle["counts"], str | bytes):
        raise ValueError("its mask is a compressed RLE. Decode it with pycocotools.mask.decode")
    sides = convert(as_array(rle["size"]), np.dtype(np.int64))
    if sides.shape != (2,):
        raise ValueError(f"the size of its RLE must be a height and a width, not {sides.tolist()}")
    height, width = sides.tolist()
    _check_sides((height, width))
    counts = convert(as_array(rle["counts"]), np.dtype(np.int64))
    if counts.ndim != 1 or ((counts < 0) | (counts > height * width)).any() or counts.sum() != height * width:
        raise ValueError(f"the counts of its RLE must be 0 or more, and add up to {width}x{height} pixels")

    # Only the columns from the first one to the last are decoded.
    lengths = counts[: len(counts) // 2 * 2].copy()
    if not len(lengths):
        return _EMPTY, (height, width)
    left, lengths[0] = divmod(lengths[0], height)
    lengths = np.append(lengths, -lengths.sum() % height)
    columns = (np.arange(len(lengths)) % 2 == 1).repeat(lengths).reshape(-1, height)
    return _trimmed(columns.T, int(left)), (height, width)


def _trimmed(pixels: NDArray[np.bool_], left: int) -> Patch:
    """Return the smallest patch of a strip of whole columns, which starts at the column `left`."""
    rows = np.flatnonzero(pixels.any(axis=1))
    if not len(rows):
        return _EMPTY
    pixels = pixels[rows[0] : rows[-1] + 1]
    columns = np.flatnonzero(pixels.any(axis=0))
    return Patch(int(rows[0]), left + int(columns[0]), pixels[:, columns[0] : columns[-1] + 1].copy())


def _check_sides(size: Size) -> None:
    if min(size) < 1 or max(size) > MAX_SIDE:
        raise ValueError(f"a mask's sides must be from 1 to {MAX_SIDE:,}, not {size}")
