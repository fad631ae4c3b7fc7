"""Turn each of COCO's three kinds of segmentation into run lengths.

The runs go down each column in turn, and start with the background. pycocotools trusts its input, so it is given only
polygons that have been checked. It is never given an RLE, for which it might read or write past a buffer.
"""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import BetonError
from .document import MIN_POLYGON_NUMBERS, polygons_in

Runs = NDArray[np.int64]

# pycocotools walks along a whole polygon, so a stray point would take gigabytes. This is in lengths of the image.
_FARTHEST_POINT = 10

# In a compressed RLE, each character holds five bits of a number, the lowest first, and says whether more follow.
_FIRST_CHARACTER = ord("0")
_BITS = 5
_SIGN = 1 << (_BITS - 1)
_MORE = 1 << _BITS
_MOST_CHARACTERS = 7  # These hold any difference of two 32-bit runs.


def mask_library() -> Any:
    """Return `pycocotools.mask`, or raise with how to install it."""
    try:
        return importlib.import_module("pycocotools.mask")
    except ImportError as error:
        raise BetonError(
            f"COCO's polygons need pycocotools ({error}). Install it with `pip install pycocotools`, or pass "
            "--no-masks to store the objects without masks."
        ) from None


def runs_of(segmentation: Any, height: int, width: int) -> Runs:
    """Return the runs of polygons or of an RLE, which add up to height x width. Raise ValueError for a bad one."""
    if not segmentation:
        return np.array([height * width])
    if isinstance(segmentation, list):
        return _runs_of_polygons(polygons_in(segmentation), height, width)
    if isinstance(segmentation, dict) and {"size", "counts"} <= set(segmentation):
        return _runs_of_rle(segmentation["size"], segmentation["counts"], height, width)
    raise ValueError("its segmentation is neither a list of polygons, nor an RLE with 'size' and 'counts'")


def box_around(runs: Runs, height: int) -> list[float] | None:
    """Return the left, top, width and height of a mask's pixels, or None if it has none."""
    ends = np.cumsum(runs)[1::2]
    lengths = runs[1::2]
    if not lengths.any():
        return None
    first_columns, first_rows = np.divmod((ends - lengths)[lengths > 0], height)
    last_columns, last_rows = np.divmod(ends[lengths > 0] - 1, height)
    # A run that goes on in the next column touches both the bottom and the top.
    wraps = (first_columns < last_columns).any()
    top, bottom = (0, height) if wraps else (first_rows.min(), last_rows.max() + 1)
    left, right = first_columns[0], last_columns[-1] + 1
    return [float(left), float(top), float(right - left), float(bottom - top)]


def flat_numbers(value: Any, what: str) -> NDArray[np.float64]:
    """Return a JSON list as an (N,) array, or raise ValueError. `what` starts the message, as in "its bbox"."""
    try:
        numbers = np.array(value, np.float64)
    except (TypeError, ValueError, OverflowError):
        numbers = np.array(np.nan)
    if numbers.ndim != 1 or not np.isfinite(numbers).all():
        raise ValueError(f"{what} must be a flat list of finite numbers, not {value!r:.80}")
    return numbers


def _runs_of_polygons(polygons: list[Any], height: int, width: int) -> Runs:
    enclosing = []
    for polygon in polygons:
        numbers = flat_numbers(polygon, "a polygon")
        if len(numbers) % 2:
            raise ValueError(f"a polygon has {len(numbers)} numbers, which is not an x and a y for each point")
        # pycocotools would take four numbers for a box.
        if len(numbers) < MIN_POLYGON_NUMBERS:
            continue
        farthest = np.abs(numbers).max()
        if farthest > _FARTHEST_POINT * max(height, width):
            raise ValueError(f"a polygon has a point {farthest:g} pixels out, far from the image of {width}x{height}")
        enclosing.append(numbers)
    if not enclosing:
        return np.array([height * width])
    library = mask_library()
    return _decompressed(library.merge(library.frPyObjects(enclosing, height, width))["counts"])


def _runs_of_rle(size: Any, counts: Any, height: int, width: int) -> Runs:
    if size != [height, width]:
        raise ValueError(f"its RLE has the size {size!r:.40}, but the image's height and width are {[height, width]}")
    if isinstance(counts, str):
        runs: NDArray[Any] = _decompressed(counts.encode(errors="replace"))
    else:
        runs = flat_numbers(counts, "the counts of its RLE")
    if (runs < 0).any() or (runs % 1).any():
        raise ValueError("the counts of its RLE must be whole numbers, and not negative")
    if runs.sum() != height * width:
        raise ValueError(
            f"the counts of its RLE add up to {runs.sum():,.0f}, but the image has {height * width:,} pixels"
        )
    return runs.astype(np.int64)


def _decompressed(text: bytes) -> Runs:
    """Return the runs in the text of a compressed RLE. They may be negative if it is damaged."""
    codes = np.frombuffer(text, np.uint8).astype(np.int64) - _FIRST_CHARACTER
    lasts = np.flatnonzero(codes < _MORE)
    lengths = np.diff(lasts, prepend=-1)
    is_whole = len(codes) and codes.min() >= 0 and codes.max() < 2 * _MORE and codes[-1] < _MORE
    if not is_whole or lengths.max() > _MOST_CHARACTERS:
        raise ValueError(f"the counts of its RLE are not in COCO's compressed form: {text[:40]!r}")
    firsts = lasts + 1 - lengths
    places = np.arange(len(codes)) - np.repeat(firsts, lengths)
    runs: Runs = np.add.reduceat((codes % _MORE) << (_BITS * places), firsts)
    is_negative = (codes[lasts] & _SIGN) != 0
    runs -= is_negative.astype(np.int64) << (_BITS * lengths)
    # From the fourth on, a number is the difference from the run two before it.
    runs[1::2] = np.cumsum(runs[1::2])
    runs[2::2] = np.cumsum(runs[2::2])
    return runs
