"""Plain OpenCV on a pool of threads."""

from __future__ import annotations

from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from ..data import BATCH, SIDE, Pass
from .crops import Crop, Jpeg, crop_for, in_order, read_jpegs


def render(jpeg: Jpeg, crop: Crop, image: NDArray[np.uint8], is_antialiased: bool) -> None:
    """Decode, crop, resize and flip one JPEG into `image`, which is (SIDE, SIDE, 3)."""
    import cv2

    # libjpeg can decode at a half, a quarter or an eighth of the size, which pays if the crop still covers the output.
    # Despite their names these flags choose only the scale, since another flag asks for colour.
    reductions = {
        1: 0,
        2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
        4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
        8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
    }
    most = max(1, min(crop.width, crop.height) // SIDE)
    reduction = max(each for each in reductions if each <= most)
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION | reductions[reduction]
    decoded = cv2.imdecode(np.frombuffer(jpeg.data, np.uint8), flags)
    if decoded is None:
        raise ValueError("OpenCV cannot decode one of the photos.")
    left, top, width, height = (length // reduction for length in crop[:4])
    interpolation = cv2.INTER_AREA if is_antialiased else cv2.INTER_LINEAR
    cv2.resize(decoded[top : top + height, left : left + width], (SIDE, SIDE), image, interpolation=interpolation)
    if crop.is_flipped:
        cv2.flip(image, 1, image)


def build(files: list[str], workload: str, threads: int, is_antialiased: bool) -> Pass:
    import cv2

    cv2.setNumThreads(0)  # The pool has a thread for each core already.
    jpegs = read_jpegs(files)
    pool = ThreadPoolExecutor(threads)
    batch = np.empty((BATCH, SIDE, SIDE, 3), np.uint8)  # A new one for each batch would cost page faults.

    # Each thread takes images until none is left, which is cheaper than a future for each image.
    def work(waiting: deque[tuple[Jpeg, NDArray[np.uint8]]]) -> None:
        while True:
            try:
                jpeg, image = waiting.popleft()
            except IndexError:
                return
            render(jpeg, crop_for(jpeg, workload), image, is_antialiased)

    def epoch() -> int:
        ordered = in_order(jpegs, workload)
        for first in range(0, len(ordered), BATCH):
            waiting = deque(zip(ordered[first : first + BATCH], batch, strict=False))
            list(pool.map(work, [waiting] * threads))
        return len(ordered)

    return epoch
