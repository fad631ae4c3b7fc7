"""Render a recipe that has `edits`: copy small raw images, and flip, crop, paint and normalise them on the way."""

from __future__ import annotations

import struct

import numpy as np
from numpy.typing import NDArray

from .._kernels.augment.edits import EDIT, edit_images, scratch_bytes
from .._kernels.render.store import OUTPUT
from .._runtime.parallel import ParallelFor
from .renderer import View

_EDIT_INTEGERS = struct.Struct(f"={EDIT.itemsize // 8}q")
# Copying a byte is so much quicker than decoding one that it takes this many times more of them to repay a helper.
_CHEAPNESS = 8


def copy_with_edits(view: View, packed_output: bytes, parallel_for: ParallelFor) -> None:
    """Fill a view's (B, H, W, 3) array. `packed_output` holds the bytes of its OUTPUT record."""
    recipe = view.recipe
    jobs = recipe.images.locate(recipe.ids)
    outputs = np.frombuffer(bytearray(packed_output), OUTPUT)
    _, height, width, _ = view.images.shape
    most_pixels = height * width
    packed_edits = bytearray()
    packed_values = bytearray()  # NumPy takes longer to tell an array's address than to copy one of these.
    for kind, (rows, columns), choices, fill, padding_mode in recipe.edits or ():
        start = len(packed_values)
        packed_edits += _EDIT_INTEGERS.pack(kind, rows, columns, start, start + choices.nbytes, padding_mode)
        packed_values += choices.tobytes() + fill.tobytes()
        most_pixels = max(most_pixels, rows * columns)
    edits = np.frombuffer(packed_edits, EDIT)
    values = np.frombuffer(packed_values, np.uint8)

    def work(counter: NDArray[np.int64]) -> None:
        scratch = np.empty(scratch_bytes(most_pixels), np.uint8)
        if not edit_images(jobs, edits, values, outputs, scratch, counter):
            raise RuntimeError("An image's size or kind has changed since the epoch began. Open the dataset again.")

    parallel_for(work, 1 + view.images.nbytes // _CHEAPNESS)
