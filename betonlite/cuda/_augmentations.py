"""Launch operations.cu and noise.cu, on the current stream of the images' GPU. Nothing waits for them."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._kernels.augment.operations import (
    BLUR,
    NOTHING,
    PILLOW_BICUBIC,
    PILLOW_BILINEAR,
    PILLOW_SHARPNESS,
    SHARPNESS,
    WARP_BILINEAR,
    WARP_NEAREST,
)
from ._launch import as_cupy_stream, launch, on_gpu
from ._transfer import send

MOST_LEVELS = 1 << 30  # An image may have this many uint8 values, since the kernels count them in 32 bits.
NOISY_BOX = np.dtype([("box", "i8", 4), ("key", "i8")])  # This is the struct of noise.cu.
_OPERATION_THREADS = 512
_NOISE_THREADS = 512


def apply_operations_on_gpu(images: torch.Tensor, operations: NDArray[Any]) -> None:
    """Give contiguous (B, H, W, 1 or 3) uint8 images their (B, steps) OPERATIONs, in place, with one launch."""
    if (operations["code"] == NOTHING).all():
        return
    count, height, width, channels = images.shape
    scratch_bytes = scratch_bytes_for(operations, (height, width, channels))
    with on_gpu(images.device.index):
        # torch reuses these two only for later work on this stream, so they may be dropped before the kernel has run.
        scratch = torch.empty(count * scratch_bytes, dtype=torch.uint8, device=images.device)
        table = _send_bytes(operations, images.device)
        _, steps = operations.shape
        image_arguments = (images.data_ptr(), height, width, channels)
        work_arguments = (table.data_ptr(), steps, scratch.data_ptr(), scratch_bytes)
        _launch("operations.cu", "apply_operations", count, _OPERATION_THREADS, *image_arguments, *work_arguments)


def scratch_bytes_for(operations: NDArray[Any], shape: tuple[int, int, int]) -> int:
    """Return the scratch that a (height, width, channels) image needs for the most demanding of these operations."""
    codes = set(np.unique(operations["code"]).tolist())
    height, width, channels = shape
    levels = height * width * channels
    if BLUR in codes:
        return 4 * (levels + height + width)  # A blur needs a float for each level, row and column.
    if codes & {SHARPNESS, PILLOW_SHARPNESS, WARP_NEAREST, WARP_BILINEAR, PILLOW_BILINEAR, PILLOW_BICUBIC}:
        return levels  # These read a copy of the image.
    return 0


def fill_with_noise_on_gpu(
    images: torch.Tensor, boxes: NDArray[np.int64], keys: NDArray[np.int64], noise: NDArray[np.uint8]
) -> None:
    """Fill a (top, left, height, width) box of each of contiguous (B, H, W, C) images, in place, with one launch.

    `keys` and `noise` are as for `fill_boxes_with_noise`.
    """
    count, height, width, channels = images.shape
    records = np.empty(count, NOISY_BOX)
    records["box"] = boxes * (1, channels, 1, channels)  # The kernel counts across in elements, not in pixels.
    records["key"] = keys
    with on_gpu(images.device.index):
        table = _send_bytes(records, images.device)
        noise_on_gpu = _send_bytes(noise, images.device)
        image_arguments = (images.data_ptr(), height, width * channels, images.element_size())
        noise_arguments = (table.data_ptr(), noise_on_gpu.data_ptr())
        _launch("noise.cu", "fill_with_noise", count, _NOISE_THREADS, *image_arguments, *noise_arguments)


def _send_bytes(values: NDArray[Any], device: torch.device) -> torch.Tensor:
    return send(values.ravel().view(np.uint8), device)


def _launch(file: str, name: str, blocks: int, threads: int, *arguments: int) -> None:
    stream = as_cupy_stream(torch.cuda.current_stream())
    launch(stream, file, name, blocks, threads, *arguments)
