"""Run the writer's kernels on this CPU, real or emulated."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

WRITTEN = ("shrunk", "encoded", "index-from-encoder", "index-from-scouts")


def write_all(folder: Path) -> dict[str, Any]:
    """Return the bytes of each of WRITTEN, as a uint8 array."""
    from betonlite._format.jpeg import inspect_jpeg
    from betonlite.fields._jpeg import encode_jpeg
    from betonlite.fields._shrinking import shrink

    large = Image.fromarray(np.tile(np.load(folder / "raw.npy"), (3, 3, 1)))
    shrunk = shrink(large, (large.width * 2 // 3 + 1, large.height * 2 // 3 + 1))
    jpeg, index = encode_jpeg(shrunk, 95)
    results = (shrunk.tobytes(), jpeg, index, inspect_jpeg(jpeg).seek_index)
    return {name: np.frombuffer(result, np.uint8) for name, result in zip(WRITTEN, results, strict=True)}
