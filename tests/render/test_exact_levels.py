"""Before any resizing or colour conversion, the decoder's levels are Pillow's in every byte."""

import itertools
import struct

import numpy as np
import pytest
from helpers import decode, encode, picture, write

from betonlite.fields import RGBImageField
from render.test_pixels import crop_errors

pytestmark = pytest.mark.usefixtures("kernels_only")

END_OF_BLOCK, SIXTEEN_ZEROS = 0x00, 0xF0
DC_SYMBOLS = list(range(12))
AC_SYMBOLS = [END_OF_BLOCK, SIXTEEN_ZEROS, *(16 * zeros + bits for bits in range(1, 11) for zeros in range(16))]
# Each gives the code lengths of the first symbols. All further symbols have the last of them.
CODE_LENGTHS = {
    "one bit": [1, 2, 3, 4, 16],
    "two bits": [2, 2, 2, 4, 5, 12],
    "around the index": [3, 8, 9, 10, 11, 12, 13, 14, 15],
    "seven ones first": [1, 2, 3, 4, 5, 6, 7, 16],
    "seven ones, then any length": [2, 2, 2, 3, 4, 5, 6, 7, 9, 11, 12, 16],
    "all equal": [8],
    "all longest": [16],
}


def assert_exact(path, jpegs):
    write(path, {"image": RGBImageField("jpg")}, jpegs)
    for sample, pixels in enumerate(map(decode, jpegs)):
        height, width, _ = pixels.shape
        for top, left in ((0, 0), (height // 3, width // 2)):
            box = (top, left, height - top, width - left)
            assert not crop_errors(path, sample, pixels, [box], box[2:]).any(), sample


def test_grey_jpegs_from_pillow(path):
    smooth = np.add.outer(np.arange(90), np.arange(150)).astype(np.uint8)
    noise = np.random.default_rng(0).integers(0, 256, (67, 131), np.uint8)
    variants = itertools.product((smooth, noise, picture(120, 333)), (3, 40, 90, 100), (False, True))
    assert_exact(path, [encode(pixels, mode="L", quality=q, optimize=own_codes) for pixels, q, own_codes in variants])


def huffman_table(symbols, lengths):
    """Return the table as a JPEG defines it, and each symbol's code as a string of bits."""
    lengths = (lengths + lengths[-1:] * len(symbols))[: len(symbols)]
    codes, code = {}, 0
    for symbol, length, next_length in zip(symbols, lengths, [*lengths[1:], 16], strict=True):
        codes[symbol] = f"{code:0{length}b}"
        code = (code + 1) << (next_length - length)
    return bytes(lengths.count(length) for length in range(1, 17)) + bytes(symbols), codes


def coded(codes, zeros, value):
    size = abs(value).bit_length()
    magnitude = f"{value if value > 0 else value + (1 << size) - 1:0{size}b}" if size else ""
    return codes[16 * zeros + size] + magnitude


def jpeg_of_blocks(blocks, ac_symbols, lengths):
    """Return a grey JPEG of (rows, columns, 64) coefficients in zigzag order, all of whose steps are one."""
    dc_table, dc_codes = huffman_table(DC_SYMBOLS, lengths)
    ac_table, ac_codes = huffman_table(ac_symbols, lengths)
    bits, predictor = "", 0
    for dc, *others in blocks.reshape(-1, 64).tolist():
        bits += coded(dc_codes, 0, dc - predictor)
        predictor, zeros = dc, 0
        for value in others:
            if value:
                bits += ac_codes[SIXTEEN_ZEROS] * (zeros // 16) + coded(ac_codes, zeros % 16, value)
            zeros = 0 if value else zeros + 1
        bits += ac_codes[END_OF_BLOCK] if zeros else ""
    bits += "1" * (-len(bits) % 8)
    rows, columns, _ = blocks.shape
    segments = [
        (0xDB, b"\0" + b"\1" * 64),
        (0xC0, struct.pack(">BHH", 8, 8 * rows, 8 * columns) + b"\1\1\x11\0"),
        (0xC4, b"\0" + dc_table + b"\x10" + ac_table),
        (0xDA, b"\1\1\0\0\x3f\0"),
    ]
    header = b"".join(struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body for marker, body in segments)
    scan = int(bits, 2).to_bytes(len(bits) // 8, "big").replace(b"\xff", b"\xff\0")
    return b"\xff\xd8" + header + scan + b"\xff\xd9"


def awkward_blocks(generator):
    """Return blocks that end at every coefficient, with runs of zeros and values of every length."""
    shape = (16, 40, 64)
    largest = generator.choice([1, 1, 3, 15], (*shape[:2], 1))
    blocks = generator.integers(-largest, largest + 1, shape)
    blocks *= generator.random(shape) < generator.choice([0.03, 0.5, 1], (*shape[:2], 1))
    last = generator.choice([*range(64), *[9, 10, 59, 60, 61, 62, 63] * 8], (*shape[:2], 1))
    blocks *= np.arange(64) < last
    np.put_along_axis(blocks, last, generator.choice([1, -1, 1, -1, 2, 127, -128, 128, 520], last.shape), axis=2)
    blocks[..., 0] = generator.choice([0, 0, 1, -600, 600], shape[:2])
    return blocks


@pytest.mark.parametrize("lengths", CODE_LENGTHS.values(), ids=CODE_LENGTHS)
def test_any_huffman_code_and_any_end_of_a_block(path, lengths):
    """Which symbols are the shortest decides which of them the decoder takes in one look-up."""
    generator = np.random.default_rng(0)
    shortest = [[END_OF_BLOCK, 0x01, 0x11], [0x01, END_OF_BLOCK], [0x01, 0x02, 0x21], [SIXTEEN_ZEROS, 0x08, 0x31]]
    orders = [list(dict.fromkeys(first + AC_SYMBOLS)) for first in shortest]
    assert_exact(path, [jpeg_of_blocks(awkward_blocks(generator), symbols, lengths) for symbols in orders])
