"""Call any Python transform on each sample."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable
from typing import Any

from .._pipeline.abilities import MovesPixels, RunsUserCode, TakesAnySize, TakesRagged
from .._pipeline.context import Context
from .._pipeline.spec import Spec
from .._pipeline.stage import Source, StagePlan, Transform
from ._sample_loop import SampleLoop, check_arguments, is_albumentation, needs_seeded_globals, seed_albumentation


class PerSample(Transform, RunsUserCode, MovesPixels, TakesRagged, TakesAnySize):
    """Calls `fn` on each sample, on several of the loader's threads at once, and stacks the results.

    Pillow images and arrays stack as (B, H, W, C), and tensors as they are. The seed fixes what `fn` draws from torch,
    or as an albumentations transform.

    Args:
        fn: Any function of one sample, such as a transform from torchvision or albumentations.
        input: How an image is given: "pil"; "numpy", as (H, W, C); or "tensor", as (C, H, W). Text is always a str,
            and albumentations always gets an array.
        as_list: Whether to yield the results as a list, so that they may be of any shape or type.
        seed_globals: Whether to seed `random` and NumPy's global generator around each call too. Calls then take
            turns. By default this is done if the code of `fn` is seen to use them.
        moves_pixels: Pass False if masks and boxes still lie on the images afterwards, so that they may follow.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        input: str = "pil",
        *,
        as_list: bool = False,
        seed_globals: bool | None = None,
        moves_pixels: bool = True,
    ) -> None:
        check_arguments(fn, input)
        self._is_albumentation = is_albumentation(fn)
        self.fn = fn
        self.input = "numpy" if self._is_albumentation else input
        self.as_list = as_list
        self.seed_globals = needs_seeded_globals(fn) if seed_globals is None else seed_globals
        self.moves_pixels = moves_pixels

    def _moves_pixels(self) -> bool:
        return self.moves_pixels

    def _plan(self, spec: Spec, source: Source) -> StagePlan:
        loop = SampleLoop(self, spec)
        # An albumentations transform keeps its generators and its last draw in itself, so each thread has a copy.
        per_thread = threading.local()

        def call(sample: Any, number: int, seed: int) -> Any:
            if not self._is_albumentation:
                return loop.as_output(self.fn(sample))
            if not hasattr(per_thread, "fn"):
                per_thread.fn = copy.deepcopy(self.fn)
            seed_albumentation(per_thread.fn, seed)
            return loop.as_output(per_thread.fn(image=sample)["image"])

        def run(batch: Any, context: Context) -> Any:
            return loop.collate(loop.call_on_each(call, batch, context), context)

        return loop.plan(run)
