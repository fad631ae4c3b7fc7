"""Copy stored values into a batch."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types

from .jit import kernel
from .pointers import claim_next, copy_bytes, pointer, start_of, zero_bytes


@kernel(types.int64[::1], types.int64[::1], types.int64[::1], types.uint8[:, ::1])
def gather_padded(addresses: Any, sizes: Any, counter: Any, rows: Any) -> None:
    """Fill each row claimed from `counter` with its value, then zeros. No value is longer than a row."""
    width = rows.shape[1]
    number = claim_next(start_of(counter))
    while number < len(rows):
        row = start_of(rows) + number * width
        copy_bytes(row, pointer(addresses[number], np.uint8), sizes[number])
        zero_bytes(row + sizes[number], width - sizes[number])
        number = claim_next(start_of(counter))
