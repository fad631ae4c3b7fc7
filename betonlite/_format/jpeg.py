"""Check and index a JPEG's stream. Pillow would paint over damage there without a word."""

from __future__ import annotations

import re
import threading
from typing import NamedTuple

import numpy as np

from .._kernels.jpeg import indexer, seek_index
from .._kernels.jpeg.header import (
    BASELINE,
    COMMENT,
    EXTENDED_SEQUENTIAL,
    HUFFMAN,
    QUANTISERS,
    RESTART_INTERVAL,
    START_OF_SCAN,
)
from .._kernels.jpeg.state import new_jpeg_state

_START_MARKER = b"\xff\xd8"
_END_MARKER = b"\xff\xd9"
# A segment starts with 0xFF, its marker, and a big-endian length of two bytes, which counts itself.
_MARKER_BYTES = 2
_SEGMENT_HEADER_BYTES = 4
_PLAIN_MARKERS = (BASELINE, HUFFMAN, QUANTISERS, RESTART_INTERVAL, COMMENT)
# These are the headers of JFIF and Adobe, and a colour profile in one piece, with lengths at which Pillow accepts them.
_PLAIN_METADATA = re.compile(rb"(?s)\xff(\xe0\0\x10JFIF\0|\xee\0\x0eAdobe|\xe2[^\0].ICC_PROFILE\0\x01\x01)")


class Inspection(NamedTuple):
    """What the kernels found in a JPEG.

    A JPEG of a kind that they do not decode is neither whole, cut short nor corrupt: only Pillow can tell.

    Attributes:
        is_baseline: Whether it is sequential and Huffman-coded, and either grey or of three channels.
        is_whole: Whether it decoded to its end marker without a fault.
        is_cut_short: Whether it ends before its image does.
        is_corrupt: Whether its stream has a fault.
        seek_index: Its seek index, which is empty if the kernels cannot decode it.
        size: Its (height, width), if there is an index.
    """

    is_baseline: bool
    is_whole: bool
    is_cut_short: bool
    is_corrupt: bool
    seek_index: bytes
    size: tuple[int, int]


class _Scratch(threading.local):
    """The kernel's working memory. Each thread has its own, and uses it again for every JPEG."""

    def __init__(self) -> None:
        self.state = new_jpeg_state()
        self.finder = indexer.new_block_finder()
        self.index = np.empty(1 << 14, np.uint8)


_scratch = _Scratch()


def inspect_jpeg(jpeg: bytes) -> Inspection:
    """Walk a JPEG's whole stream, to check it and to make its seek index. `jpeg` may be any bytes at all."""
    address = np.frombuffer(jpeg, np.uint8).ctypes.data
    while True:
        found, size = indexer.index_jpeg(_scratch.state, _scratch.finder, address, len(jpeg), _scratch.index)
        if found != indexer.NEEDS_ROOM:
            break
        _scratch.index = np.empty(size, np.uint8)
    frame = _scratch.state["frame"][0]
    is_baseline = frame["marker"] in (BASELINE, EXTENDED_SEQUENTIAL) and frame["components"] in (1, 3)
    ends_badly = found in (indexer.INDEXED_ODD_ENDING, seek_index.CORRUPT)
    is_stopped_download = ends_badly and _ends_in_padding(jpeg, int(frame["scan_start"]))
    return Inspection(
        is_baseline=is_baseline,
        is_whole=found == indexer.INDEXED,
        is_cut_short=found == seek_index.CUT_SHORT or is_stopped_download,
        is_corrupt=found == seek_index.CORRUPT,
        seek_index=_scratch.index[:size].tobytes(),
        size=(int(frame["height"]), int(frame["width"])),
    )


def _ends_in_padding(jpeg: bytes, scan_start: int) -> bool:
    """Return whether the scan runs into zeros, with no end marker before them.

    A download that stopped may end in the zeros that were set aside for it, and those decode well enough.
    """
    ends_in_zeros = jpeg.removesuffix(_END_MARKER).endswith(bytes(256)) or jpeg.endswith(bytes(64))
    return ends_in_zeros and jpeg.find(_END_MARKER, scan_start, -len(_END_MARKER)) < 0


def has_plain_header(data: bytes) -> bool:
    """Return whether it is a baseline JPEG with no metadata but comments and its colour space, so none can turn it."""
    if not data.startswith(_START_MARKER):
        return False
    at = len(_START_MARKER)
    while at + _SEGMENT_HEADER_BYTES <= len(data) and data[at] == 0xFF:
        marker = data[at + 1]
        if marker not in _PLAIN_MARKERS and not _PLAIN_METADATA.match(data, at):
            return marker == START_OF_SCAN
        at = _segment_end(data, at)
    return False


def up_to_its_end(data: bytes) -> bytes:
    """Return the JPEG with which `data` starts, or all of `data` if that has no end."""
    if not data.startswith(_START_MARKER):
        return data
    # The segments before the scan are stepped over, since a thumbnail in one has an end marker of its own.
    at = len(_START_MARKER)
    while at + _SEGMENT_HEADER_BYTES <= len(data) and data[at : at + _MARKER_BYTES] != bytes([0xFF, START_OF_SCAN]):
        is_marker = data[at] == 0xFF and data[at + 1] not in (0, 0xFF)
        at = _segment_end(data, at) if is_marker else at + 1
        at = data.find(b"\xff", at)
        if at < 0:
            return data
    end = data.find(_END_MARKER, at)
    return data if end < 0 else data[: end + len(_END_MARKER)]


def _segment_end(data: bytes, start: int) -> int:
    """Return the offset just past the segment whose marker is at `start`."""
    length = (data[start + 2] << 8) | data[start + 3]
    return start + _MARKER_BYTES + length
