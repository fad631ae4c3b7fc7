"""The fixed records of the container."""

from __future__ import annotations

import numpy as np

FFCV_VERSION = 2
EXTENSION_VERSION = 1
MAGIC = b"BETONLT\x1a"
MIN_PAGE_SIZE, MAX_PAGE_SIZE = 1 << 21, 1 << 31
MAX_FIELDS = 65534
MAX_SIDE = 65535
MAX_JPEG_SIZE = (1 << 32) - 1

# Tables are processed this many samples at a time, so that memory does not grow with the dataset.
TABLE_STEP = 1 << 16

HEADER = np.dtype(
    [
        ("version", "<u2"),
        ("num_fields", "<u2"),
        ("page_size", "<u4"),
        ("num_samples", "<u8"),
        ("alloc_table_ptr", "<u8"),
    ]
)
DESCRIPTOR = np.dtype([("type_id", "u1"), ("name", "S16"), ("arguments", "u1", 1024)])
# The end of the first descriptor repeats MAGIC, so that a file that has lost its trailer cannot pass for FFCV's.
FRONT_MARK = slice(HEADER.itemsize + DESCRIPTOR.itemsize - len(MAGIC), HEADER.itemsize + DESCRIPTOR.itemsize)
ALLOCATION = np.dtype([("sample_id", "<u8"), ("ptr", "<u8"), ("size", "<u8")])

JPEG_MODE, RAW_MODE = 0, 1
IMAGE_CELL = np.dtype([("mode", "u1"), ("width", "<u2"), ("height", "<u2"), ("data_ptr", "<u8")])
BYTES_CELL = np.dtype([("ptr", "<u8"), ("size", "<u8")])
ARRAY_ARGUMENTS = np.dtype([("shape", "<u8", 32), ("type_length", "<u8")])

TRAILER = np.dtype(
    [
        ("directory_ptr", "<u8"),
        ("num_allocations", "<u8"),
        ("num_sections", "<u4"),
        ("front_crc", "<u4"),  # of the header and the descriptors
        ("rows_crc", "<u4"),
        ("directory_crc", "<u4"),
        ("allocations_crc", "<u4"),
        ("data_end", "<u8"),
        ("version", "<u4"),
        ("trailer_crc", "<u4"),  # of all before it
        ("reserved", "<u4"),
        ("magic", "S8"),
    ]
)
TRAILER_CRC_SPAN = 48
SECTION = np.dtype([("tag", "S4"), ("field", "<u2"), ("flags", "<u2"), ("ptr", "<u8"), ("size", "<u8"), ("crc", "<u4")])
WHOLE_FILE = 0xFFFF  # as a section's field
REQUIRED = 1  # a section flag: a reader that does not know the tag must refuse the file

META, SUMS, SEEK = b"META", b"SUMS", b"SEEK"
SAMPLE_SUM = np.dtype([("ptr", "<u8"), ("size", "<u8"), ("checksum", "<u8")])
SEEK_ENTRY = np.dtype([("jpeg_size", "<u4"), ("index_size", "<u4")])
