"""Call any Python transform on each image together with its masks and boxes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._pipeline.abilities import RunsUserCode, TakesAnySize, TakesTargets
from .._pipeline.context import Context
from .._pipeline.hand_over import HandOver, Target, hand_over_of_stage
from .._pipeline.ragged import Boxes, samples_of
from .._pipeline.spec import Spec
from .._pipeline.stage import DatasetSource, Source, StagePlan, Transform
from ._albumentations_call import AlbumentationsCall
from ._dict_calls import ArrayCall, TorchvisionCall
from ._sample_loop import SampleLoop, check_arguments, is_albumentation, needs_seeded_globals
from ._target_samples import Sample, Targets, checked_input, checked_result


class WithTargets(Transform, RunsUserCode, TakesTargets, TakesAnySize):
    """Calls `fn` on each image together with its masks, boxes or instances, and yields what it makes of all of them.

    It stands in the image's pipeline, and takes every output that follows that. The call is
    `image, target = fn(image, target)`. In the dict `target`, each mask has its output's name, and the objects are
    "boxes" as XYXY, "labels", and whatever else their decoder yields. An albumentations transform is called in its own
    way instead. Threads and seeds are as for PerSample. No later stage may move pixels.

    Args:
        fn: A transform from torchvision's v2 or from albumentations, or any function of an image and a dict.
        input: How the sample is given. "numpy" gives arrays, with the image as (H, W, C). "tensor" gives torchvision's
            tv_tensors, and "pil" gives those with a Pillow image. By default a torch module, which torchvision's
            transforms are, gets "tensor", and anything else gets "numpy".
        as_list: Whether to yield the images and masks as lists, so that they may be of any size.
        seed_globals: As for PerSample.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        input: str | None = None,
        *,
        as_list: bool = False,
        seed_globals: bool | None = None,
    ) -> None:
        if input is None:
            input = "tensor" if isinstance(fn, torch.nn.Module) else "numpy"
        check_arguments(fn, input)
        self.fn = fn
        self.input = "numpy" if is_albumentation(fn) else input
        self.as_list = as_list
        self.seed_globals = needs_seeded_globals(fn) if seed_globals is None else seed_globals

    def _plan(self, spec: Spec, source: Source) -> StagePlan:
        check_arguments(self.fn, self.input)
        if not isinstance(source, DatasetSource):
            raise TypeError("it works only in a Loader, where masks and boxes follow an image. Use PerSample")
        loop = SampleLoop(self, spec)
        if not loop.is_image:
            raise TypeError("it takes a batch of images. Put it in the image's pipeline, before any list is made")
        hand_over = hand_over_of_stage(self, source)
        targets = Targets.of(hand_over.targets)
        call: Callable[[Sample, int], Sample]
        if is_albumentation(self.fn):
            call = AlbumentationsCall(self.fn, targets)
        elif self.input == "numpy":
            call = ArrayCall(self.fn, targets)
        else:
            call = TorchvisionCall(self.fn, targets)
        return loop.plan(_JointLoop(loop, hand_over, targets, call).run, needs=hand_over.given_key)


@dataclass(frozen=True)
class _JointLoop:
    """A WithTargets, as it is planned for one epoch. `call` takes a sample and its seed to the user's function."""

    loop: SampleLoop
    hand_over: HandOver
    targets: Targets
    call: Callable[[Sample, int], Sample]

    def run(self, batch: Any, context: Context) -> Any:
        given = self.hand_over.take(context)
        objects_target = self.targets.objects
        objects = None if objects_target is None else samples_of(given[objects_target.output])

        def call_on(image: Any, number: int, seed: int) -> Sample:
            masks = {target.output: given[target.output][number] for target in self.targets.masks}
            sample = Sample(image, masks, {} if objects is None else objects[number])
            sample = checked_input(sample, self.targets)
            result = checked_result(self.call(sample, seed), sample, self.targets)
            return result._replace(image=self.loop.as_output(result.image))

        results = self.loop.call_on_each(call_on, batch, context)
        images = self.loop.collate([result.image for result in results], context)
        returned = {target.output: self._mask_batch(target, results, context) for target in self.targets.masks}
        if objects_target is not None:
            is_padded = isinstance(given[objects_target.output], Boxes)
            dicts = [result.objects for result in results]
            returned[objects_target.output] = self._padded(objects_target, dicts, context) if is_padded else dicts
        self.hand_over.give_back(returned, context)
        return images

    def _mask_batch(self, target: Target, results: list[Sample], context: Context) -> Any:
        masks = [result.masks[target.output] for result in results]
        if self.loop.stage.as_list:
            return masks
        self.loop.check_stackable(masks, context, target.field)
        return np.stack(masks, out=context.buffer(masks[0].shape, masks[0].dtype))

    def _padded(self, target: Target, samples: list[dict[str, Any]], context: Context) -> Boxes:
        lengths = np.array([len(sample["boxes"]) for sample in samples], np.int64)
        length = getattr(target.decoder, "length", None)
        if length is None:
            length = lengths.max()
        elif lengths.max() > length:
            problem = f"returned {lengths.max()} boxes, which is over length={length}. Raise that, or leave it unset."
            raise self.loop.error(context, int(lengths.argmax()), problem, target.field)
        is_box = np.arange(length) < lengths[:, None]
        padded = Boxes(np.zeros((*is_box.shape, 4), np.float32), np.zeros(is_box.shape, np.int64), lengths)
        padded.boxes[is_box] = np.concatenate([sample["boxes"] for sample in samples])
        padded.labels[is_box] = np.concatenate([sample["labels"] for sample in samples])
        return padded
