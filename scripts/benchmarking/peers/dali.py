"""DALI's pipeline for the train workload."""

from __future__ import annotations

from typing import Any

from ..data import BATCH, SIDE, Pass

_QUEUE_DEPTH = 2  # This is DALI's default.


def make_pipeline(files: list[str], threads: int, gpu: int | None = None) -> Any:
    """Return the built pipeline: on the CPU, or with DALI's mixed decoder on GPU number `gpu`."""
    from nvidia.dali import Pipeline, fn

    pipeline = Pipeline(BATCH, num_threads=threads, device_id=gpu, seed=0, prefetch_queue_depth=_QUEUE_DEPTH)
    with pipeline:
        jpegs, labels = fn.readers.file(files=files, labels=list(range(len(files))), random_shuffle=True)
        # This decoder, too, skips what it can of the image outside the crop.
        crops = fn.decoders.image_random_crop(
            jpegs, random_area=[0.08, 1.0], random_aspect_ratio=[0.75, 4 / 3], device="cpu" if gpu is None else "mixed"
        )
        images = fn.flip(fn.resize(crops, size=[SIDE, SIDE]), horizontal=fn.random.coin_flip())
        pipeline.set_outputs(images, labels)
    pipeline.build()
    return pipeline


def build(files: list[str], threads: int) -> Pass:
    """Return a pass on the CPU that starts and ends with an empty queue.

    `Pipeline.run` would go on prefetching after a pass, and the next one would get those batches for nothing.
    """
    pipeline = make_pipeline(files, threads)

    def take_batch() -> int:
        count = len(pipeline.share_outputs()[0])
        pipeline.release_outputs()
        return count

    pipeline.schedule_run()  # The first call fills the queue. Each later one asks for one batch.
    for _ in range(_QUEUE_DEPTH):
        take_batch()

    def epoch() -> int:
        pipeline.schedule_run()
        count = 0
        for _ in range(len(files) // BATCH - 1):
            pipeline.schedule_run()
            count += take_batch()
        return count + take_batch()

    return epoch
