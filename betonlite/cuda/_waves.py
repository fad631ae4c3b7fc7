"""A batch passes through fixed memory in waves, each of as many images as fit. Usually one is enough."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ._launch import as_cupy_stream, launch, on_gpu
from ._transfer import mark_stream, side_stream

# `struct Crop` in render.cu.
CROP = np.dtype(
    [(name, "i8") for name in ("corner", "pitch", "height", "width", "flip", "number", "region", "region_bytes")]
)
_ALIGNMENT = 256
_THREADS = 256
_HEADROOM = 1.25  # over the mean image, so that few batches need a second wave


def aligned(sizes: Any) -> Any:
    return -(-sizes // _ALIGNMENT) * _ALIGNMENT


def offsets_of(sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Where each item starts, when all are packed."""
    starts: NDArray[np.int64] = np.cumsum(aligned(sizes)) - aligned(sizes)
    return starts


def room_for(sizes: NDArray[np.int64], batch_size: int) -> int:
    """Bytes for a typical batch drawn from these sizes, and for the largest once."""
    if not len(sizes):
        return 0
    sizes = aligned(sizes)
    largest = int(sizes.max())
    others = (int(sizes.sum()) - largest) / max(len(sizes) - 1, 1)
    return int(aligned(min(largest + int((batch_size - 1) * _HEADROOM * others), batch_size * largest)))


class Room(NamedTuple):
    images: int
    staging: int  # pinned bytes
    scratch: int  # device bytes


class Target(NamedTuple):
    """The batch that is being rendered."""

    images: torch.Tensor  # (B, H, W, 3), contiguous
    element: int
    interpolation: int
    means_and_scales: NDArray[np.float32]  # (6,)


class Slot:
    """A stream and its memory, for one thread at a time. Every method needs that stream to be the current one."""

    def __init__(self, device: torch.device, number: int) -> None:
        self.device, self.stream = device, side_stream(device, f"decode {number}")
        self.room = Room(0, 0, 0)

    def reserve(self, room: Room) -> None:
        if all(wanted <= has for wanted, has in zip(room, self.room, strict=True)):
            return
        # Growth leaves some to spare, as inputs that outgrew the slot once may do so again.
        room = Room(
            *(has if new <= has else max(new, has + has // 2) for new, has in zip(room, self.room, strict=True))
        )
        self.room = Room(0, 0, 0)
        self.scratch = self.staging = torch.empty(0, device="cpu")  # the old memory goes first
        # A caller's inference mode must not make these read-only for other threads.
        with torch.inference_mode(False):
            self.staging, self.scratch = self._pinned(room.staging), self._on_device(room.scratch)
            self._crops = self._pinned(room.images * CROP.itemsize), self._on_device(room.images * CROP.itemsize)
            self._marks = self._pinned(room.images), self._on_device(room.images)
        self.room = room

    def _pinned(self, size: int) -> torch.Tensor:
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    def _on_device(self, size: int) -> torch.Tensor:
        return torch.empty(size, dtype=torch.uint8, device=self.device)

    def waves(self, staged: NDArray[np.int64], decoded: NDArray[np.int64]) -> Iterator[slice]:
        """Split items, by their bytes in staging and in scratch, into runs that fit."""
        first = 0
        while first < len(staged):
            count = min(
                int(np.searchsorted(np.cumsum(aligned(sizes[first:])), capacity, "right"))
                for sizes, capacity in ((staged, self.room.staging), (decoded, self.room.scratch))
            )
            if not count:
                raise RuntimeError(
                    f"An image of {decoded[first]:,} bytes does not fit {self.room}. Please report this."
                )
            yield slice(first, first + count)
            first += count

    def wait(self) -> None:
        """Wait, on the host, until the stream has finished."""
        mark_stream(self.device).synchronize()

    def send_staging(self, size: int) -> None:
        self.scratch[:size].copy_(self.staging[:size], non_blocking=True)

    def send_crops(self, crops: NDArray[Any]) -> None:
        """Make these the crops that the kernels below work on."""
        pinned, on_device = (table[: crops.nbytes] for table in self._crops)
        pinned.numpy()[:] = crops.view(np.uint8)
        on_device.copy_(pinned, non_blocking=True)
        self._count = len(crops)

    def set_marks(self) -> None:
        self._for_each_crop("set_marks")

    def find_marks(self) -> NDArray[np.bool_]:
        """Which regions nvJPEG has not filled. The answer is there after `wait`, and until the next call."""
        pinned, on_device = (marks[: self._count] for marks in self._marks)
        self._for_each_crop("find_marks", on_device.data_ptr())
        return pinned.copy_(on_device, non_blocking=True).numpy().view(bool)

    def _for_each_crop(self, name: str, *arguments: int) -> None:
        blocks = -(-self._count // _THREADS)
        self._launch(name, blocks, self._crops[1].data_ptr(), self._count, *arguments)

    def _launch(self, name: str, blocks: int, *arguments: Any) -> None:
        with on_gpu(self.device.index):
            launch(as_cupy_stream(self.stream), "render.cu", name, blocks, _THREADS, *arguments)

    def render(self, target: Target) -> None:
        _, height, width, _ = target.images.shape
        blocks_each = -(-height * width // _THREADS)
        crops = self._crops[1].data_ptr(), blocks_each
        batch = target.images.data_ptr(), height, width, target.element, target.interpolation
        self._launch("render", self._count * blocks_each, *crops, *batch, *target.means_and_scales)
