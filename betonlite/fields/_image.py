"""The field for images."""

from __future__ import annotations

import os
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._format.encoded_chunk import EncodingReason, ImageChange, StoredImage
from .._format.jpeg import inspect_jpeg
from .._format.records import MAX_JPEG_SIZE, MAX_SIDE
from .._format.schema import Kind
from .._kernels.jpeg.encoder.scan import encode_scan
from .._kernels.render.shrink import shrink_across, shrink_down
from .._util import checks
from .._util.jpeg_markers import frame_header
from .._util.pillow import most_pixels, to_rgb
from ._base import BuiltInField
from ._image_source import ImageSource, NamedFile
from ._jpeg import encode_jpeg
from ._orientation import UPRIGHT
from ._transcoding import transcode_jpeg

WRITE_MODES = ("jpg", "raw", "proportion", "smart")
_DEFAULT_QUALITY = 90
_UINT8 = np.dtype(np.uint8)


class RGBImageField(BuiltInField):
    """A field for an image, which is stored as a JPEG or as raw RGB pixels. Images may differ in size.

    A value is a path, the bytes of an image file, a Pillow image, or a uint8 array or tensor of shape (H, W, 3), or of
    shape (H, W) for grey. Give paths or bytes where you can: the workers then do the decoding, and a JPEG can often be
    stored as it is.

    Other colour modes are converted to RGB, deeper values are scaled to 8 bits, and alpha is dropped. Colour profiles
    are not applied. A truncated JPEG is refused. A stored side may be up to 65,535 pixels, or 65,500 if the image has
    to be encoded. The image decoders in `betonlite.decoders` read this field.

    Args:
        write_mode: How each image is stored. "raw" stores pixels, which are the fastest to load and several times the
            size. "jpg" stores a JPEG. "proportion" stores a JPEG with probability `compress_probability`, and "smart"
            does so if the image is larger than `smart_threshold`; both store the other images raw.
        max_resolution: A side length, or a (height, width) pair, that larger images shrink to fit. They keep their
            aspect ratio, and are resized by an antialiased bilinear filter. None takes the writer's `max_resolution`,
            and without that every image keeps its size.
        smart_threshold: In "smart" mode, an image is stored as a JPEG if its stored height x width exceeds this. FFCV
            compares bytes instead, which are three times as many.
        jpeg_quality: The quality, from 1 to 100, at which every JPEG is encoded. None takes the writer's
            `jpeg_quality`. If that is unset too, a baseline JPEG that needs no resizing or rotation is stored byte for
            byte. Any other JPEG that needs no resizing is encoded again, with its own tables and chroma layout where
            they still fit. Everything else is encoded at 90. Encoding at a quality uses 4:2:0 chroma.
        compress_probability: In "proportion" mode, the probability that an image is stored as a JPEG. The writer's
            `seed` fixes which images are.
        exif_orientation: Whether files and encoded bytes are turned upright by their EXIF orientation. Pillow turns a
            TIFF regardless. Arrays, tensors and Pillow images are always taken as given.
    """

    _kind = Kind.IMAGE
    _decoder_name = "SimpleRGBImageDecoder"

    def __init__(
        self,
        write_mode: str = "raw",
        max_resolution: int | tuple[int, int] | None = None,
        smart_threshold: int | None = None,
        jpeg_quality: int | None = None,
        compress_probability: float = 0.5,
        *,
        exif_orientation: bool = True,
    ) -> None:
        if write_mode not in WRITE_MODES:
            raise ValueError(f"write_mode must be one of {', '.join(WRITE_MODES)}, not {write_mode!r}.")
        if smart_threshold is not None:
            checks.number("smart_threshold", smart_threshold, 0, 1 << 63)
        elif write_mode == "smart":
            warnings.warn("write_mode 'smart' without a smart_threshold stores every image raw.", stacklevel=2)
        if isinstance(jpeg_quality, float) and jpeg_quality.is_integer():  # FFCV's ImageNet script passes a float.
            jpeg_quality = int(jpeg_quality)
        self.write_mode = write_mode
        self.max_resolution = max_resolution
        self.smart_threshold = smart_threshold
        self.jpeg_quality = None if jpeg_quality is None else checks.integer("jpeg_quality", jpeg_quality, 1, 100)
        self.compress_probability = checks.number("compress_probability", compress_probability, 0, 1)
        self.exif_orientation = bool(exif_orientation)
        self._max_size()  # This raises for a bad `max_resolution`.

    def _max_size(self) -> tuple[int, int] | None:
        """Return `max_resolution` as (height, width), or None if it is unset."""
        if self.max_resolution is None:
            return None
        return checks.height_and_width("max_resolution", self.max_resolution)

    def _settings(self) -> dict[str, Any]:
        """Return what the file records of how this field was written. The order of the keys is part of the file."""
        return {
            "max_resolution": self._max_size(),
            "write_mode": self.write_mode,
            "smart_threshold": self.smart_threshold,
            "jpeg_quality": self.jpeg_quality,
            "compress_probability": self.compress_probability,
            "exif_orientation": self.exif_orientation,
        }

    def _load_kernels(self) -> None:
        """Compile the kernels that may encode or shrink an image, or read them from disk."""
        if self.write_mode != "raw":
            encode_scan.load()
        if self._max_size():
            shrink_across.load()
            shrink_down.load()

    def _encode(self, value: Any, chance: float) -> StoredImage:
        if type(value) is np.ndarray and self._is_stored_as_given(value, chance):
            height, width, _ = value.shape
            no_change = ImageChange((height, width), UPRIGHT, (height, width))
            return StoredImage(value.tobytes(), height, width, False, b"", no_change)
        try:
            source = ImageSource(value, self._max_size(), exif_orientation=self.exif_orientation)
            _check_size(source.height, source.width)
            if self._stores_as_jpeg(source.height * source.width, chance):
                return self._stored_jpeg(source)
            pixels = to_rgb(source.pixels()).tobytes()
            return StoredImage(pixels, source.height, source.width, is_jpeg=False, change=source.change)
        except Exception as error:  # Pillow's plug-ins raise many types.
            if not isinstance(value, str | os.PathLike | NamedFile):
                raise
            reason = getattr(error, "strerror", None) or error
            name = str(value) if isinstance(value, NamedFile) else os.fspath(value)
            raise ValueError(f"cannot use {name!r}: {reason}. Repair or remove that file") from error

    def _is_stored_as_given(self, pixels: NDArray[Any], chance: float) -> bool:
        """Return whether an array holds the very pixels to store, so that it need not pass through Pillow."""
        if pixels.ndim != 3 or pixels.dtype != _UINT8:
            return False
        height, width, channels = pixels.shape
        max_height, max_width = self._max_size() or (height, width)
        if channels != 3 or not (0 < height <= max_height and 0 < width <= max_width):
            return False
        _check_size(height, width)
        return not self._stores_as_jpeg(height * width, chance)

    def _stores_as_jpeg(self, num_pixels: int, chance: float) -> bool:
        if self.write_mode == "smart":
            return self.smart_threshold is not None and num_pixels > self.smart_threshold
        if self.write_mode == "proportion":
            return chance < self.compress_probability
        return self.write_mode == "jpg"

    def _stored_jpeg(self, source: ImageSource) -> StoredImage:
        """Return the given JPEG if that will do, and otherwise a new one."""
        inspection = source.inspection
        quality = self.jpeg_quality or _DEFAULT_QUALITY
        if source.encoded is None or inspection is None:
            reason = EncodingReason.NOT_A_JPEG
            jpeg, seek_index = encode_jpeg(source.pixels(), quality)
        elif source.is_shrunk or self.jpeg_quality is not None:
            reason = EncodingReason.SHRUNK if source.is_shrunk else EncodingReason.QUALITY_SET
            jpeg, seek_index = encode_jpeg(source.pixels(), quality)
        elif source.is_unaltered and inspection.is_baseline and len(source.encoded) <= MAX_JPEG_SIZE:
            if not inspection.is_whole:
                source.image.load()  # The kernels cannot vouch for it. Pillow raises if it is truncated or broken.
            return StoredImage(source.encoded, source.height, source.width, True, inspection.seek_index, source.change)
        else:
            reason = _kind_of(source.encoded) if source.orientation == UPRIGHT else EncodingReason.TURNED
            jpeg = transcode_jpeg(source.encoded, source.orientation)
            seek_index = inspect_jpeg(jpeg).seek_index
        if len(jpeg) > MAX_JPEG_SIZE:
            raise ValueError(f"a stored JPEG must be under 4 GiB, and this has {len(jpeg):,} bytes. Set max_resolution")
        return StoredImage(jpeg, source.height, source.width, True, seek_index, source.change, reason)


def _kind_of(jpeg: bytes) -> EncodingReason:
    """Return what it is about a JPEG that keeps it from being stored as it is."""
    frame = frame_header(jpeg)
    if frame is None:
        return EncodingReason.IRREGULAR
    if frame.channels == 4:
        return EncodingReason.CMYK
    if frame.is_progressive:
        return EncodingReason.PROGRESSIVE
    if frame.is_lossless:
        return EncodingReason.LOSSLESS
    if frame.is_arithmetic:
        return EncodingReason.ARITHMETIC
    return EncodingReason.IRREGULAR


def _check_size(height: int, width: int) -> None:
    """Raise ValueError if an image of this size could not be stored, or could not be read back."""
    if height > MAX_SIDE or width > MAX_SIDE:
        raise ValueError(
            f"a stored image's sides end at {MAX_SIDE:,}, and this is {width}x{height}. Set max_resolution"
        )
    if height * width > most_pixels():
        raise ValueError(f"{width}x{height} pixels are over the limit of {most_pixels():,}. Set max_resolution")
