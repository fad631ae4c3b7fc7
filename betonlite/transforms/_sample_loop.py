"""The loop that calls a user's function on each sample of a batch, seeded, and on several threads."""

from __future__ import annotations

import contextlib
import itertools
import random
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from .._pipeline.context import Context
from .._pipeline.ragged import RaggedSpec, map_parts, samples_of
from .._pipeline.spec import Spec, to_tensor, torch_dtype
from .._pipeline.stage import StagePlan
from .._render.cpu import load_renderer, render_on_cpu
from .._render.recipe import Recipe
from .._render.renderer import View
from .._runtime.parallel import run_serially
from .._util.seeding import borrowing_generators
from .._util.text import describe
from ..errors import SampleError
from ._global_draws import draws_from_globals
from ._torch_draws import DrawingFrom

_INPUTS = ("pil", "numpy", "tensor")
# These are sizes for `parallel_for`, whose time for a user's function cannot be told from its bytes.
_WORTH_EVERY_THREAD, _FOR_ONE_THREAD = 1 << 40, 0


def check_arguments(fn: Any, input: str) -> None:
    if not callable(fn):
        raise TypeError(f"fn must be callable, such as a torchvision transform, not {fn!r}.")
    if input not in _INPUTS:
        raise ValueError(f"input must be one of {', '.join(_INPUTS)}, not {input!r}.")


def is_albumentation(fn: Any) -> bool:
    return any(kind.__module__.startswith("albumentations.") for kind in type(fn).__mro__)


def seed_albumentation(transform: Any, seed: int) -> None:
    """Its `set_random_seed` would start each part of a Compose from the same seed, so that all would draw alike."""
    if hasattr(transform, "set_random_state"):
        transform.set_random_state(np.random.default_rng(seed), random.Random(seed))


def needs_seeded_globals(fn: Any) -> bool:
    return not hasattr(fn, "set_random_seed") and draws_from_globals(fn)


class RefusedSampleError(Exception):
    """Says what is wrong with a sample or its result. The loop adds the file, the sample and the stage.

    Attributes:
        problem: The rest of a sentence whose subject is the stage.
        field: The field at fault, if it is not the one that the stage's pipeline reads.
    """

    def __init__(self, problem: str, field: str | None = None) -> None:
        super().__init__(problem)
        self.problem = problem
        self.field = field


class _Stage(Protocol):
    """The arguments that PerSample and WithTargets share."""

    fn: Callable[..., Any]
    input: str
    as_list: bool
    seed_globals: bool


class _Form(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any


@dataclass(frozen=True)
class SampleLoop:
    """A stage's loop over the samples, for the input that `spec` describes. Several threads may use it at once."""

    stage: _Stage
    spec: Spec

    @property
    def is_image(self) -> bool:
        return len(self.spec.shape) == 3 and not isinstance(self.spec, RaggedSpec)

    def plan(self, run: Callable[[Any, Context], Any], needs: Hashable = None) -> StagePlan:
        """Return the plan of the stage, whose `run` uses this loop. Raise if the input does not suit it."""
        spec = self.spec
        if spec.device is not None:
            raise ValueError(f"it runs on the CPU, not on {spec.device}. Put it before ToDevice, after a CPU decoder")
        if self.stage.input == "pil" and not isinstance(spec, RaggedSpec):
            has_a_pillow_mode = len(spec.shape) == 2 or (self.is_image and spec.image_shape[2] in (1, 3, 4))
            if not (has_a_pillow_mode and torch_dtype(spec.dtype) == torch.uint8):
                raise TypeError(
                    f"input='pil' needs uint8 images, not {spec.dtype} of shape {spec.shape}. Use 'numpy' or 'tensor'"
                )
        renders_each_image = self.is_image and -1 in spec.shape
        return StagePlan(
            output=RaggedSpec((-1,), spec.dtype) if self.stage.as_list else spec,
            run=run,
            load=[load_renderer] if renders_each_image else [],
            works_in_place=True,
            holds_gil=True,
            needs=needs,
            is_output_known=False,
        )

    def call_on_each(self, call: Callable[[Any, int, int], Any], batch: Any, context: Context) -> list[Any]:
        """Return `call(sample, number, seed)` for each sample, which it gets in the form that `input` names."""
        samples = samples_of(batch)
        seeds = (context.uniform(1)[:, 0] * 2**32).astype(np.int64).tolist()
        results: list[Any] = [None] * len(seeds)
        errors: dict[int, Exception] = {}
        numbers = itertools.count()

        def work(counter: NDArray[np.int64]) -> None:
            generator = torch.Generator()
            # Python cannot add to the counter atomically, so `numbers` deals out the samples. The counter moves only
            # if the epoch is closed.
            while not (counter[0] or errors) and (number := next(numbers)) < len(seeds):
                sample = _whole_image(batch, number) if isinstance(batch, Recipe) else samples[number]
                sample = self._as_input(sample)
                # torch's seed differs from those of `random` and NumPy, since equal seeds would give equal draws.
                generator.manual_seed(seeds[number] ^ 2)
                try:
                    with DrawingFrom(generator), self._seeded_globals(seeds[number]):
                        results[number] = call(sample, number, seeds[number])
                except Exception as error:
                    errors[number] = error

        context.parallel_for(work, _FOR_ONE_THREAD if self.stage.seed_globals else _WORTH_EVERY_THREAD)
        if not errors:
            return results
        first = min(errors)
        cause = errors[first]
        if isinstance(cause, RefusedSampleError):
            raise self.error(context, first, cause.problem, cause.field)
        raise self.error(context, first, f"raised {describe(cause)}.") from cause

    def as_output(self, result: Any) -> Any:
        """Return what the function made of a sample in the form that `collate` takes."""
        if not isinstance(result, Image.Image | np.ndarray):
            return result
        # An array in a list must be one that torch can take: writable, and with no reversed axis.
        return np.array(result, order="C") if self.stage.as_list else np.asarray(result)

    def collate(self, results: list[Any], context: Context) -> Any:
        """Return the stage's batch: the results as they are, or stacked."""
        if self.stage.as_list:
            return results
        self.check_stackable(results, context)
        return self._stack(results, context)

    def check_stackable(self, results: list[Any], context: Context, field: str | None = None) -> None:
        first = None
        for number, result in enumerate(results):
            form = _form_of(result)
            if form is None:
                problem = f"returned {type(result).__name__}. To keep such values, pass as_list=True."
                raise self.error(context, number, problem, field)
            first = first or form
            if form != first:
                problem = (
                    f"returned {form.dtype} of shape {form.shape}, but {first.dtype} of shape {first.shape} "
                    "for another sample. End it with a crop, or pass as_list=True."
                )
                raise self.error(context, number, problem, field)

    def error(self, context: Context, number: int, problem: str, field: str | None = None) -> SampleError:
        """Return the error for the batch's sample `number`. The field is by default the one that the pipeline reads."""
        fn_name = getattr(self.stage.fn, "__name__", type(self.stage.fn).__name__)
        source = context.source
        message = f"{type(self.stage).__name__}({fn_name}) {problem}"
        return SampleError(source.origin, int(context.sample_ids[number]), field or source.field, message)

    def _seeded_globals(self, seed: int) -> contextlib.AbstractContextManager[None]:
        return borrowing_generators(seed, with_torch=False) if self.stage.seed_globals else contextlib.nullcontext()

    def _as_input(self, sample: Any) -> Any:
        kind = self.stage.input
        wants_channels_first = kind == "tensor"
        if self.is_image and self.spec.channels_first != wants_channels_first:
            axes = (2, 0, 1) if wants_channels_first else (1, 2, 0)
            sample = to_tensor(sample).permute(*axes)
        if kind == "tensor":
            return map_parts(to_tensor, np.asarray(sample) if isinstance(sample, np.generic) else sample)
        sample = map_parts(np.asarray, sample)
        suits_pillow = isinstance(sample, np.ndarray) and sample.ndim >= 2 and sample.dtype == np.uint8
        if kind == "pil" and suits_pillow:
            return Image.fromarray(sample[..., 0] if sample.shape[2:] == (1,) else sample)
        return np.ascontiguousarray(sample) if self.is_image else sample

    def _stack(self, results: list[Any], context: Context) -> Any:
        if isinstance(results[0], torch.Tensor):
            return torch.stack([result.detach().as_subclass(torch.Tensor) for result in results])
        first = np.asarray(results[0])
        stack = np.stack(results, out=context.buffer(first.shape, first.dtype))
        if not self.is_image or stack.ndim not in (3, 4):
            return stack
        if stack.ndim == 3:
            stack = stack[..., None]
        if self.spec.channels_first:  # The stage stands after ToTorchImage, so the batch keeps that layout.
            return to_tensor(stack).permute(0, 3, 1, 2)
        return to_tensor(stack) if isinstance(self.spec.dtype, torch.dtype) else stack


def _whole_image(recipe: Recipe, number: int) -> NDArray[np.uint8]:
    """Render one image of a recipe at its own size, as (H, W, 3)."""
    _top, _left, height, width = recipe.boxes[number]
    pixels = np.empty((1, height, width, 3), np.uint8)
    render_on_cpu([View(recipe.resized_only(np.array([number])), pixels, torch.uint8)], run_serially)
    image: NDArray[np.uint8] = pixels[0]
    return image


def _form_of(result: Any) -> _Form | None:
    """Return None for a result that cannot be stacked."""
    if isinstance(result, torch.Tensor):
        return _Form(tuple(result.shape), result.dtype)
    if isinstance(result, np.ndarray | np.generic | int | float) and np.asarray(result).dtype.kind in "biufc":
        return _Form(np.shape(result), np.asarray(result).dtype)
    return None
