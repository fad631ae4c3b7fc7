"""Mixup and CutMix with one draw for the whole batch, as in timm, for images and for their labels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .._kernels.augment.mirror_mixing import blend_float_pairs, blend_level_pairs, swap_box_in_pairs
from .._pipeline.abilities import MovesPixels
from .._pipeline.context import Context
from .._pipeline.spec import Spec, as_planned, to_tensor, torch_dtype
from .._pipeline.stage import Source, StagePlan, Transform
from .._util import checks
from ._batches import boxes_in_bytes, channels_last, float32_like, from_channels_last, rows_of_bytes
from ._mixup import beta_shares, check_labels

# Under this key of `Batch.shared`, the images' pipeline leaves the share of its own that every image has kept.
_SHARE = "a Mixup of images"
# A batch goes by the draws of its first sample, whose first one seeds the share. These are the columns of the others.
_CHANCE_DRAW, _SWITCH_DRAW, _PLACE_DRAWS, _SIDE_DRAWS, _DRAW_COUNT = 1, 2, slice(3, 5), slice(5, 7), 7
_BLENDING_KERNELS = {torch.uint8: (blend_level_pairs, np.uint8), torch.float32: (blend_float_pairs, np.float32)}


class _Mix(NamedTuple):
    """What is drawn for a batch: the share of its own that a label keeps, and for CutMix a (4,) box.

    A box is its top, left, height and width. Without one, the images are blended by the same share.
    """

    share: float
    box: NDArray[np.int64] | None = None


class _Odds(NamedTuple):
    """The arguments of Mixup that decide what happens to the images, once they are checked."""

    mixup_alpha: float
    cutmix_alpha: float
    cutmix_minmax: tuple[float, float] | None
    prob: float
    switch_prob: float
    correct_lam: bool

    def draw(self, context: Context) -> _Mix:
        draws = context.uniform(_DRAW_COUNT)[0]
        if draws[_CHANCE_DRAW] >= self.prob:
            return _Mix(1.0)
        may_cut = self.cutmix_alpha > 0 or self.cutmix_minmax is not None
        if not may_cut or (self.mixup_alpha > 0 and draws[_SWITCH_DRAW] >= self.switch_prob):
            return _Mix(float(beta_shares(self.mixup_alpha, context)[0]))

        size = np.array(context.spec.image_shape[:2])
        if self.cutmix_minmax is not None:
            shortest, longest = (np.floor(size * share) for share in self.cutmix_minmax)
            sides = np.floor(shortest + draws[_SIDE_DRAWS] * (longest - shortest))
            starts = np.floor(draws[_PLACE_DRAWS] * (size - sides + 1))
            return _cut(starts, sides, size)
        share = float(beta_shares(self.cutmix_alpha, context)[0])
        sides = np.floor(size * math.sqrt(1 - share))
        starts = np.floor(draws[_PLACE_DRAWS] * size) - sides // 2
        mix = _cut(starts, sides, size)
        return mix if self.correct_lam else mix._replace(share=share)


def _cut(starts: NDArray[Any], sides: NDArray[Any], size: NDArray[Any]) -> _Mix:
    """Return the mix for a box that is clipped to the image. Each argument is a pair: down, and across."""
    stops = np.minimum(starts + sides, size)
    starts = np.maximum(starts, 0)
    box = np.concatenate([starts, stops - starts]).astype(np.int64)
    return _Mix(float(1 - box[2:].prod() / size.prod()), box)


class Mixup(Transform, MovesPixels):
    """Gives a whole batch mixup or CutMix, with one share and one box, as timm's Mixup does.

    The first sample's partner is the last, the second's is the last but one, and so on. In a batch of odd length, the
    middle sample stays as it is. Integer levels are rounded.

    Put the same stage in the labels' pipeline too. There it yields (B, num_classes) float32 probabilities.

    Args:
        mixup_alpha: For mixup, the share of itself that an image keeps is drawn from Beta(alpha, alpha). 0 turns it
            off.
        cutmix_alpha: The same, for CutMix.
        cutmix_minmax: The range of the box's sides, as shares of the image's. If given, it takes the place of
            `cutmix_alpha`.
        prob: The probability that a batch is mixed. Assign 0 between epochs to end the mixing, and keep the smoothing.
        switch_prob: The probability of CutMix, if both are on.
        mode: Only "batch". CutMix and ImageMixup draw for each sample.
        correct_lam: Whether labels go by the area of the box after it is clipped to the image.
        label_smoothing: The share of a label that is spread evenly over all classes.
        num_classes: The number of classes, which the labels' pipeline needs.
        multi_label: Whether a label is `num_classes` numbers from 0 to 1, and not a class number. Those are smoothed
            towards 0.5.
    """

    _shared_draws = "batch mixup"

    def __init__(
        self,
        mixup_alpha: float = 1.0,
        cutmix_alpha: float = 0.0,
        cutmix_minmax: Sequence[float] | None = None,
        prob: float = 1.0,
        switch_prob: float = 0.5,
        mode: str = "batch",
        correct_lam: bool = True,
        label_smoothing: float = 0.1,
        num_classes: int | None = None,
        multi_label: bool = False,
    ) -> None:
        self.mixup_alpha = mixup_alpha
        self.cutmix_alpha = cutmix_alpha
        self.cutmix_minmax = cutmix_minmax
        self.prob = prob
        self.switch_prob = switch_prob
        self.mode = mode
        self.correct_lam = correct_lam
        self.label_smoothing = label_smoothing
        self.num_classes = num_classes
        self.multi_label = multi_label
        self._checked_odds()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("mixup_enabled", "mix_prob"):  # timm's scripts assign these, which would have no effect here.
            raise AttributeError(f"Mixup has no {name}. Assign its `prob` between epochs, with 0 to end the mixing.")
        super().__setattr__(name, value)

    def _checked_odds(self) -> _Odds:
        """Check all of the arguments."""
        if self.mode != "batch":
            raise ValueError(f"mode must be 'batch', not {self.mode!r}. CutMix and ImageMixup draw for each sample.")
        checks.number("label_smoothing", self.label_smoothing, 0, 1)
        if self.num_classes is not None:
            checks.integer("num_classes", self.num_classes, 1)
        minmax = None if self.cutmix_minmax is None else checks.span("cutmix_minmax", self.cutmix_minmax, 0, 1)
        odds = _Odds(
            mixup_alpha=checks.number("mixup_alpha", self.mixup_alpha, 0, 1e6),
            cutmix_alpha=checks.number("cutmix_alpha", self.cutmix_alpha, 0, 1e6),
            cutmix_minmax=minmax,
            prob=checks.number("prob", self.prob, 0, 1),
            switch_prob=checks.number("switch_prob", self.switch_prob, 0, 1),
            correct_lam=bool(self.correct_lam),
        )
        if odds.prob and not (odds.mixup_alpha or odds.cutmix_alpha or minmax):
            raise ValueError("Mixup needs mixup_alpha, cutmix_alpha or cutmix_minmax. To mix nothing, pass prob=0.")
        return odds

    def _plan(self, spec: Spec, source: Source) -> StagePlan:
        odds = self._checked_odds()
        if len(spec.shape) != 3:
            return self._plan_labels(spec, source)

        def run(batch: Any, context: Context) -> Any:
            mix = odds.draw(context)
            context.batch.shared.setdefault(_SHARE, mix.share)
            if mix.box is not None:
                return _swap_box(batch, mix.box, context)
            return batch if mix.share == 1 else _blend(batch, mix.share, context)

        load = [swap_box_in_pairs.load]
        if blending := _BLENDING_KERNELS.get(torch_dtype(spec.dtype)):
            load.append(blending[0].load)
        return StagePlan(spec, run, load=load if spec.device is None else (), works_in_place=True)

    def _plan_labels(self, spec: Spec, source: Source) -> StagePlan:
        self._check_that_the_images_match(source)
        if self.num_classes is None:
            raise ValueError("it needs num_classes, to turn labels into probabilities")
        classes = int(self.num_classes)
        if self.multi_label and spec.shape != (classes,):
            raise ValueError(f"with multi_label it takes {classes} numbers for each sample, not shape {spec.shape}")
        if not self.multi_label and math.prod(spec.shape) != 1:
            raise ValueError(
                f"it takes images, or a class number for each sample, not shape {spec.shape}. "
                "For a number for each class, pass multi_label=True"
            )
        output = float32_like(spec, (classes,))
        smoothing = float(self.label_smoothing)

        def run(batch: Any, context: Context) -> Any:
            labels = to_tensor(batch)
            if self.multi_label:
                own = labels.float() * (1 - smoothing) + smoothing / 2
            else:
                labels = labels.reshape(-1, 1)
                check_labels(labels[:, 0], classes, self._name, context)
                floor = smoothing / classes
                own = labels.new_full((len(labels), classes), floor, dtype=torch.float32)
                own.scatter_(1, labels.long(), 1 - smoothing + floor)
            return as_planned(_blended_with_reverse(own, context.batch.shared[_SHARE]), output)

        return StagePlan(output, run, needs=_SHARE)

    def _check_that_the_images_match(self, source: Source) -> None:
        """Refuse pipelines in which one share could not describe what has happened to the images."""
        stages = [
            [placed.stage for placed in pipeline.transforms if isinstance(placed.stage, Mixup)]
            for pipeline in source.pipelines.values()
            if pipeline.field != source.field
        ]
        if not any(stages):
            raise ValueError("labels are mixed as their images are. Put it in the images' pipeline too")
        if any(len(own) > 1 for own in stages):
            raise ValueError("a pipeline may have only one Mixup, since the labels follow only one")
        if any(own[0]._checked_odds() != self._checked_odds() for own in stages if own):
            raise ValueError("another pipeline's Mixup has other arguments. Put the same stage in all of them")


def _blended_with_reverse(values: torch.Tensor, share: float) -> torch.Tensor:
    return values * share + values.flip(0) * (1 - share)


def _blend(batch: Any, share: float, context: Context) -> Any:
    spec = context.spec
    rows = rows_of_bytes(batch, spec)
    blending = _BLENDING_KERNELS.get(torch_dtype(spec.dtype))
    if rows is not None and blending is not None:
        kernel, dtype = blending
        flat = rows.reshape(len(rows), -1).view(dtype)
        shares = np.float32(share), np.float32(1 - share)
        context.parallel_for(lambda counter: kernel(flat, *shares, counter), rows.nbytes)
        return batch
    images = to_tensor(batch)
    blended = _blended_with_reverse(images.to(torch.promote_types(images.dtype, torch.float32)), share)
    if not images.is_floating_point():
        blended = blended.round()
    mixed = torch.empty_like(images).copy_(blended)
    if len(images) % 2:  # Blending the middle image with itself may have changed the last bit of a float.
        mixed[len(images) // 2] = images[len(images) // 2]
    return as_planned(mixed, spec)


def _swap_box(batch: Any, box: NDArray[np.int64], context: Context) -> Any:
    spec = context.spec
    rows = rows_of_bytes(batch, spec)
    if rows is not None:
        byte_box = boxes_in_bytes(box, spec)
        size = len(rows) * int(byte_box[2:].prod())
        context.parallel_for(lambda counter: swap_box_in_pairs(rows, byte_box, counter), size)
        return batch
    top, left, height, width = box.tolist()
    images = channels_last(batch, spec)
    inside = images[:, top : top + height, left : left + width]
    inside.copy_(inside.flip(0))
    return from_channels_last(images, spec)
