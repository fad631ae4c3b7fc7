"""The pynvjpeg package as a decoder: whole images, one at a time, to the host."""

from __future__ import annotations

import functools
import threading
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ._devices import check_device, missing

_lock = threading.Lock()  # all of its instances share one state


def import_pynvjpeg() -> Any:
    try:
        import nvjpeg
    except ImportError as error:
        raise missing("pynvjpeg", error, "pynvjpeg") from error
    return nvjpeg


@functools.cache
def _decoder() -> tuple[Any, torch.device]:
    """The decoder, and the GPU to which it is bound for good."""
    device = check_device("cuda")  # without one, the constructor crashes the process
    return import_pynvjpeg().NvJpeg(), device


def decode_with_pynvjpeg(jpeg: bytes, height: int, width: int) -> NDArray[np.uint8] | None:
    """(height, width, 3) RGB, or None if it fails."""
    with _lock:
        decoder, device = _decoder()
        try:
            with torch.cuda.device(device):
                bgr = decoder.decode(jpeg)
        except ValueError:
            return None
    return bgr[..., ::-1] if np.shape(bgr) == (height, width, 3) else None
