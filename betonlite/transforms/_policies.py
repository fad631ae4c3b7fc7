"""RandAugment and TrivialAugment, with torchvision's operations and strengths."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from .._kernels.augment import operations as kernels
from .._pipeline.abilities import MovesPixels
from .._pipeline.spec import Spec
from .._util import checks
from ._batches import colour_for
from ._operations import Draws, OperationChooser, OperationTransform
from ._timm_policy import IMAGENET_FILL, TimmRandAugment

_WARPS = {"nearest": kernels.WARP_NEAREST, "bilinear": kernels.WARP_BILINEAR}
_WITH_A_FACTOR = {
    "Brightness": kernels.BRIGHTNESS,
    "Color": kernels.SATURATION,
    "Contrast": kernels.CONTRAST,
    "Sharpness": kernels.SHARPNESS,
}
_WITHOUT_AN_AMOUNT = {"Identity": kernels.NOTHING, "AutoContrast": kernels.AUTOCONTRAST, "Equalize": kernels.EQUALISE}
_WARP_NAMES = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
NAMES = (*_WITHOUT_AN_AMOUNT, "Posterize", "Solarize", *_WITH_A_FACTOR, *_WARP_NAMES)


class _Strengths(NamedTuple):
    """What each kind of operation does at the highest magnitude. Shifts are in pixels, and factors lie around 1."""

    shear: float
    shift_across: float
    shift_down: float
    degrees: float
    factor: float
    bits_lost: int


class _Policy(OperationTransform, MovesPixels):
    num_magnitude_bins: int
    interpolation: Any
    fill: ArrayLike | None

    def _check(self) -> None:
        checks.integer("num_magnitude_bins", self.num_magnitude_bins, 2, 1000)
        checks.interpolation(self.interpolation, _WARPS)

    def _operation_table(self, spec: Spec, strengths: _Strengths) -> NDArray[Any]:
        """Return every OPERATION that can be drawn, by its number in NAMES, its sign and its magnitude."""
        bins = self.num_magnitude_bins
        height, width, channels = spec.image_shape
        table = np.zeros((len(NAMES), 2, bins), kernels.OPERATION)
        by_name = dict(zip(NAMES, table, strict=True))

        for name, code in {**_WITHOUT_AN_AMOUNT, **_WITH_A_FACTOR}.items():
            by_name[name]["code"] = code
            by_name[name]["amount"] = 1 + _signed_ramp(strengths.factor, bins)
        bits_lost = np.arange(bins, dtype=np.float32) / np.float32((bins - 1) / strengths.bits_lost)
        by_name["Posterize"]["code"] = kernels.POSTERISE
        by_name["Posterize"]["amount"] = np.rint(8 - bits_lost)
        by_name["Solarize"]["code"] = kernels.SOLARISE
        by_name["Solarize"]["amount"] = 255 * _ramp(1, 0, bins)
        for name, matrix in _warp_matrices(strengths, bins, height, width).items():
            by_name[name]["code"] = _WARPS[checks.interpolation(self.interpolation, _WARPS)]
            by_name[name]["matrix"] = np.stack(np.broadcast_arrays(*matrix), -1)

        if self.fill is not None:
            table["fill"][..., :channels] = colour_for(self.fill, spec).numpy()
            table["has_fill"] = True
        return table


def _ramp(start: float, end: float, bins: int) -> NDArray[np.float64]:
    # This is torch's own ramp, since a shift is rounded down, where the last bit may matter.
    return torch.linspace(start, end, bins, dtype=torch.float32, device="cpu").double().numpy()


def _signed_ramp(end: float, bins: int) -> NDArray[np.float64]:
    """Return (2, bins): the ramp from 0 to `end`, and its negative."""
    return _ramp(0, end, bins) * [[1], [-1]]


def _warp_matrices(strengths: _Strengths, bins: int, height: int, width: int) -> dict[str, tuple[Any, ...]]:
    """Return each warp's 2x3 matrix as six entries, which are numbers or (2, bins) arrays.

    A matrix maps a pixel's column and row to those that the pixel is taken from.
    """
    shears = _signed_ramp(strengths.shear, bins)
    shifts_across = np.trunc(_signed_ramp(strengths.shift_across, bins))
    shifts_down = np.trunc(_signed_ramp(strengths.shift_down, bins))
    angles = _signed_ramp(strengths.degrees, bins) * (math.pi / 180)
    cos, sin = np.cos(angles), np.sin(angles)
    centre_x = (width - 1) / 2
    centre_y = (height - 1) / 2
    offset_x = centre_x - cos * centre_x + sin * centre_y
    offset_y = centre_y - sin * centre_x - cos * centre_y
    return {
        "ShearX": (1, shears, shears / 2, 0, 1, 0),
        "ShearY": (1, 0, 0, shears, 1, shears / 2),
        "TranslateX": (1, 0, -shifts_across, 0, 1, 0),
        "TranslateY": (1, 0, 0, 0, 1, -shifts_down),
        "Rotate": (cos, -sin, offset_x, sin, cos, offset_y),
    }


def _pick(table: NDArray[Any], name_draws: Draws, sign_draws: Draws, magnitudes: Any) -> NDArray[Any]:
    names = (name_draws * len(NAMES)).astype(int)
    signs = (2 * sign_draws).astype(int)
    return np.ascontiguousarray(table[names, signs, magnitudes])


class RandAugment(_Policy):
    """Gives each uint8 image some of torchvision's fourteen operations, drawn at random, at one magnitude.

    Args:
        num_ops: How many operations an image gets.
        magnitude: Their strength, from 0 to `num_magnitude_bins` - 1.
        num_magnitude_bins: The number of strengths.
        interpolation: "nearest" or "bilinear", for shears and rotations.
        fill: The colour of what those and shifts uncover. It is black by default.
    """

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Any = "nearest",
        fill: ArrayLike | None = None,
    ) -> None:
        self.num_ops = num_ops
        self.magnitude = magnitude
        self.num_magnitude_bins = num_magnitude_bins
        self.interpolation = interpolation
        self.fill = fill
        self._check()

    @staticmethod
    def from_timm(config: str, interpolation: Any = "random", fill: ArrayLike = IMAGENET_FILL) -> TimmRandAugment:
        """Return timm's RandAugment, which has other operations and strengths than torchvision's.

        The stage keeps these three arguments as attributes, which may be assigned between epochs.

        Args:
            config: As for timm's `--aa`, such as "rand-m9-mstd0.5-inc1". Its keys may be m, n, p, mstd, mmax, inc and
                tweights. Any other is refused: t3a, t3aw and the old w, and whatever timm would skip.
            interpolation: "nearest", "bilinear" or "bicubic", for shears, shifts and rotations. "random" draws one of
                the last two each time, as timm's training script does by default.
            fill: The colour of what those uncover, on the 0-255 scale. timm takes the mean that it normalises with, and
                so the default is ImageNet's mean. It is rounded.
        """
        return TimmRandAugment(config, interpolation, fill)

    def _check(self) -> None:
        super()._check()
        checks.integer("num_ops", self.num_ops, 0)
        checks.integer("magnitude", self.magnitude, 0, self.num_magnitude_bins - 1)

    def _plan_operations(self, spec: Spec) -> OperationChooser:
        self._check()
        height, width, _channels = spec.image_shape
        shift = 150 / 331  # The paper shifts images of 331 pixels by at most 150.
        strengths = _Strengths(0.3, shift * width, shift * height, degrees=30, factor=0.9, bits_lost=4)
        table = self._operation_table(spec, strengths)

        def choose(draws: Draws) -> NDArray[Any]:
            return _pick(table, draws[:, ::2], draws[:, 1::2], self.magnitude)

        return OperationChooser(2 * int(self.num_ops), choose)


class TrivialAugmentWide(_Policy):
    """Gives each uint8 image one of RandAugment's operations, at a magnitude that is drawn from a wider range.

    Args:
        num_magnitude_bins: The number of strengths.
        interpolation: "nearest" or "bilinear", for shears and rotations.
        fill: The colour of what those and shifts uncover. It is black by default.
    """

    def __init__(
        self, num_magnitude_bins: int = 31, interpolation: Any = "nearest", fill: ArrayLike | None = None
    ) -> None:
        self.num_magnitude_bins = num_magnitude_bins
        self.interpolation = interpolation
        self.fill = fill
        self._check()

    def _plan_operations(self, spec: Spec) -> OperationChooser:
        self._check()
        strengths = _Strengths(0.99, shift_across=32, shift_down=32, degrees=135, factor=0.99, bits_lost=6)
        table = self._operation_table(spec, strengths)

        def choose(draws: Draws) -> NDArray[Any]:
            magnitudes = (draws[:, 2:] * self.num_magnitude_bins).astype(int)
            return _pick(table, draws[:, :1], draws[:, 1:2], magnitudes)

        return OperationChooser(3, choose)
