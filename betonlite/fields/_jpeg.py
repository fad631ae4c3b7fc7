"""Encode and index JPEGs for storage."""

from __future__ import annotations

import io
import threading
from typing import NamedTuple

import numpy as np
from PIL import Image

from .._kernels import seek_index
from .._kernels.jpeg_header import BASELINE, EXTENDED_SEQUENTIAL
from .._kernels.jpeg_state import new_jpeg_state

MAX_JPEG_SIDE = 65500  # libjpeg's limit


class Inspection(NamedTuple):
    is_baseline: bool  # sequential, Huffman-coded, and grey or three-channel
    is_whole: bool  # decoded to its end marker without a fault; if False, only Pillow can tell
    seek_index: bytes  # empty if the kernels cannot decode it
    size: tuple[int, int]  # height and width, if there is an index


class _Scratch(threading.local):
    def __init__(self) -> None:
        self.state = new_jpeg_state()
        self.index = np.empty(1 << 14, np.uint8)


_scratch = _Scratch()


def inspect_jpeg(jpeg: bytes) -> Inspection:
    address = np.frombuffer(jpeg, np.uint8).ctypes.data
    while True:
        found, size = seek_index.index_jpeg(_scratch.state, address, len(jpeg), _scratch.index)
        if found != seek_index.NEEDS_ROOM:
            break
        _scratch.index = np.empty(size, np.uint8)
    frame = _scratch.state["frame"][0]
    is_baseline = frame["marker"] in (BASELINE, EXTENDED_SEQUENTIAL) and frame["components"] in (1, 3)
    index = _scratch.index[:size].tobytes()
    return Inspection(is_baseline, found == seek_index.INDEXED, index, (int(frame["height"]), int(frame["width"])))


def encode_jpeg(image: Image.Image, quality: int) -> bytes:
    """Baseline, with 4:2:0 chroma as FFCV writes, and no metadata."""
    if max(image.size) > MAX_JPEG_SIDE:
        raise ValueError(
            f"a JPEG's sides end at {MAX_JPEG_SIDE:,}, and this is {image.width}x{image.height}. Set max_resolution"
        )
    out = io.BytesIO()
    image.save(out, "JPEG", quality=quality, comment=b"")
    return out.getvalue()
