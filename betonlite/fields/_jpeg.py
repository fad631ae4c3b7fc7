"""Encode JPEGs for storage."""

from __future__ import annotations

import functools
import io
import struct
import threading

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .._format.jpeg import inspect_jpeg
from .._kernels.base.integers import ceil_divide
from .._kernels.jpeg import header, standard_tables
from .._kernels.jpeg.encoder.scan import ENCODER_STATE, MCU_SIDE, MCUS_PER_SEGMENT, encode_scan
from .._kernels.jpeg.seek_index import index_size_for
from .._kernels.jpeg.state import STUFFED_SEGMENT_BYTES, ZIGZAG_PLACES
from .._util.pillow import rgbx_pixels

MAX_JPEG_SIDE = 65500  # This is libjpeg's limit.
# The kernel needs a copy of the pixels, which Pillow's encoder does without. Both give the same bytes.
_MOST_KERNEL_PIXELS = 1 << 20
_JFIF = 0xE0


class _Scratch(threading.local):
    """The kernel's working memory. Each thread has its own, of which only the pages that it writes take any memory."""

    def __init__(self) -> None:
        self.state = np.zeros(1, ENCODER_STATE)
        self.jpeg = np.empty(0, np.uint8)


_scratch = _Scratch()


def encode_jpeg(image: Image.Image, quality: int) -> tuple[bytes, bytes]:
    """Return an RGB or L image as a baseline JPEG, with 4:2:0 chroma as FFCV writes it, and that JPEG's seek index."""
    if max(image.size) > MAX_JPEG_SIDE:
        raise ValueError(
            f"a JPEG's sides end at {MAX_JPEG_SIDE:,}, and this is {image.width}x{image.height}. Set max_resolution"
        )
    # The kernel always makes an index, which the narrowest JPEGs must not have, since the decoder declines them.
    if image.mode == "RGB" and image.width >= MCU_SIDE and image.width * image.height <= _MOST_KERNEL_PIXELS:
        return _encode_in_kernel(image, quality)
    out = io.BytesIO()
    image.save(out, "JPEG", quality=quality, comment=b"")
    jpeg = out.getvalue()
    return jpeg, inspect_jpeg(jpeg).seek_index


def _encode_in_kernel(image: Image.Image, quality: int) -> tuple[bytes, bytes]:
    pixels = rgbx_pixels(image)
    height, width, _ = pixels.shape
    frame = struct.pack(">BHHB", 8, height, width, 3) + bytes([1, 0x22, 0, 2, 0x11, 1, 3, 0x11, 1])
    start = _before_frame(quality) + _segment(header.BASELINE, frame) + _after_frame()

    segments = ceil_divide(height, MCU_SIDE) * ceil_divide(width, MCUS_PER_SEGMENT * MCU_SIDE)
    room = len(start) + segments * STUFFED_SEGMENT_BYTES
    if len(_scratch.jpeg) < room:
        _scratch.jpeg = np.empty(room, np.uint8)
    jpeg = _scratch.jpeg
    index = np.empty(index_size_for(segments), np.uint8)
    end = encode_scan(_scratch.state, pixels.ctypes.data, height, width, _reciprocals(quality), jpeg, len(start), index)
    return b"".join([start, jpeg.data[len(start) : end], bytes([0xFF, header.END_OF_IMAGE])]), index.tobytes()


def _steps(quality: int) -> NDArray[np.int64]:
    """Return libjpeg's quantisers for a quality as (2, 64): luma's and chroma's, row by row."""
    steps = [standard_tables.step_at_quality(step, quality) for step in standard_tables.BASE_STEPS.tolist()]
    return np.reshape(steps, (2, 64))


@functools.cache
def _reciprocals(quality: int) -> NDArray[np.float32]:
    """Return the factors that quantise, as `encode_scan` takes them."""
    # The transform leaves coefficients eight times too large. Each factor is a trifle high, so that a tie rounds away
    # from zero, as in libjpeg. The trifle is too small to carry any other quotient over a half.
    factors = (1 + 2**-20) / (8 * _steps(quality))
    return factors.reshape(-1, 1, 4).repeat(2, axis=1).astype(np.float32).ravel()


@functools.cache
def _before_frame(quality: int) -> bytes:
    version_and_square_pixels = b"JFIF\0" + struct.pack(">BBBHHBB", 1, 1, 0, 1, 1, 0, 0)
    segments = [bytes([0xFF, header.START_OF_IMAGE]), _segment(_JFIF, version_and_square_pixels)]
    for number, steps in enumerate(_steps(quality)):
        segments.append(_segment(header.QUANTISERS, bytes([number, *steps[ZIGZAG_PLACES]])))
    return b"".join(segments)


@functools.cache
def _after_frame() -> bytes:
    tables = {
        0x00: standard_tables.LUMA_DC,
        0x10: standard_tables.LUMA_AC,
        0x01: standard_tables.CHROMA_DC,
        0x11: standard_tables.CHROMA_AC,
    }
    segments = [_segment(header.HUFFMAN, bytes([name]) + b"".join(table)) for name, table in tables.items()]
    components_and_their_tables = [3, 1, 0x00, 2, 0x11, 3, 0x11]
    all_coefficients = [0, 63, 0]
    return b"".join([*segments, _segment(header.START_OF_SCAN, bytes(components_and_their_tables + all_coefficients))])


def _segment(marker: int, body: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, 2 + len(body)) + body
