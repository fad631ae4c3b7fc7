"""SPDL: FFmpeg's decoder and filters, in SPDL's own pipeline of threads."""

from __future__ import annotations

import itertools
import threading
from typing import Any

from ..data import BATCH, SIDE, Pass
from .crops import Crop, Jpeg, crop_for, in_order, read_jpegs

# A task decodes this many images. One would cost too much in the event loop, and a whole batch leaves threads idle.
_CHUNK = 25


def decode(jpeg: Jpeg, crop: Crop) -> Any:
    """Return the frame of one JPEG: cropped, flipped, resized and in RGB."""
    import spdl.io

    # Naming the format saves FFmpeg from probing for it. The area filter is the fastest that antialiases.
    packets = spdl.io.demux_image(jpeg.data, demux_config=spdl.io.demux_config(format="jpeg_pipe"))
    # Without "exact", FFmpeg would move the crop's edges to even pixels.
    filters = [f"crop={crop.width}:{crop.height}:{crop.left}:{crop.top}:exact=1"]
    if crop.is_flipped:
        filters.append("hflip")
    filters += [f"scale={SIDE}:{SIDE}:flags=area", "format=rgb24"]
    return spdl.io.decode_packets(packets, filter_desc=",".join(filters))


def to_batch(frames: list[Any], storage: Any = None) -> Any:
    """Return the frames as one (images, SIDE, SIDE, 3) uint8 array, which lies in `storage` if that is given."""
    import spdl.io

    return spdl.io.to_numpy(spdl.io.convert_frames(frames, storage=storage))


def build(files: list[str], workload: str, threads: int) -> Pass:
    import spdl.io
    from spdl.pipeline import PipelineBuilder

    jpegs = read_jpegs(files)
    storage = spdl.io.cpu_storage(BATCH * SIDE * SIDE * 3, pin_memory=False)  # New memory would cost page faults.

    def decode_chunk(chunk: list[Jpeg]) -> list[Any]:
        return [decode(jpeg, crop_for(jpeg, workload)) for jpeg in chunk]

    def gather(chunks: list[list[Any]]) -> Any:
        return to_batch([frame for chunk in chunks for frame in chunk], storage)

    def epoch() -> int:
        ordered = in_order(jpegs, workload)
        builder = (
            PipelineBuilder()
            .add_source(ordered[first : first + _CHUNK] for first in range(0, len(ordered), _CHUNK))
            .pipe(decode_chunk, concurrency=threads)
            .aggregate(BATCH // _CHUNK)
            .pipe(gather)
            .add_sink()
        )
        # By default SPDL would log a task that fails, and go on without it.
        pipeline = builder.build(num_threads=threads, max_failures=0)
        pipeline.start()
        count = sum(map(len, itertools.islice(pipeline, len(ordered) // BATCH)))
        # Stopping sleeps for a tenth of a second, which is no part of the work.
        threading.Thread(target=pipeline.stop).start()
        return count

    return epoch
