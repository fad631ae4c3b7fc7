"""RandAugment with timm's operations and strengths, and Pillow's arithmetic."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._kernels.augment import operations as kernels
from .._pipeline.abilities import MovesPixels
from .._pipeline.spec import Spec
from .._util import checks
from ._batches import colour_for
from ._operations import Draws, OperationChooser, OperationTransform
from ._timm_config import FULL_MAGNITUDE, TimmConfig, parse_config

IMAGENET_FILL = (124, 116, 104)  # This is ImageNet's mean colour, which create_transform fills with by default.

# These are timm's operations, and how often each is drawn with `tweights`.
_WEIGHTS = {
    "AutoContrast": 5,
    "Equalize": 1,
    "Invert": 1,
    "Rotate": 60,
    "Posterize": 1,
    "Solarize": 1,
    "SolarizeAdd": 1,
    "Color": 5,
    "Contrast": 1,
    "Brightness": 1,
    "Sharpness": 5,
    "ShearX": 40,
    "ShearY": 40,
    "TranslateXRel": 20,
    "TranslateYRel": 20,
}
NAMES = tuple(_WEIGHTS)
_INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "random")
_WIDEST_NORMAL_NOISE = 100  # With a larger mstd, the magnitude is uniform from 0 to m.
_DRAWS_IN_A_STEP = 6

_Values = NDArray[np.float64]


class Choices(NamedTuple):
    """All that is drawn for some images. Each array is (B, steps).

    Attributes:
        names: Places in NAMES.
        are_applied: Whether each operation passed its chance.
        magnitudes: From 0 to the config's highest.
        signs: 1 or -1, for the operations that have a direction.
        are_cubic: Whether a warp is bicubic and not bilinear, if the interpolation is "random".
    """

    names: NDArray[np.int64]
    are_applied: NDArray[np.bool_]
    magnitudes: _Values
    signs: _Values
    are_cubic: NDArray[np.bool_]


class TimmRandAugment(OperationTransform, MovesPixels):
    """The stage that `RandAugment.from_timm` returns, which describes the arguments."""

    def __init__(self, config: str, interpolation: Any, fill: ArrayLike) -> None:
        self.config = config
        self.interpolation = interpolation
        self.fill = fill
        self._checked_arguments()

    @property
    def _name(self) -> str:
        return "RandAugment.from_timm"

    def __repr__(self) -> str:
        fill = self.fill.tolist() if isinstance(self.fill, np.ndarray) else self.fill
        return f"{self._name}({self.config!r}, interpolation={self.interpolation!r}, fill={fill!r})"

    def _checked_arguments(self) -> tuple[TimmConfig, str, list[int]]:
        config = parse_config(self.config)
        if config.is_weighted and config.steps > len(NAMES):
            raise ValueError(f"tweights draws no operation twice, so n may be {len(NAMES)}, not {config.steps}.")
        fill = [checks.number("fill", level, 0, 255) for level in np.ravel(self.fill).tolist()]
        if any(fill) and max(fill) < 1:
            raise ValueError(f"fill is on the 0-255 scale, so multiply {self.fill!r} by 255.")
        return config, checks.interpolation(self.interpolation, _INTERPOLATIONS), [round(level) for level in fill]

    def _plan_operations(self, spec: Spec) -> OperationChooser:
        config, interpolation, fill = self._checked_arguments()
        height, width, channels = spec.image_shape
        colour = colour_for(fill, spec).numpy()

        def choose(draws: Draws) -> NDArray[Any]:
            operations = operations_for(draw_choices(config, draws), config, interpolation, (height, width))
            operations["fill"][..., :channels] = colour
            return operations

        return OperationChooser(len(NAMES) + _DRAWS_IN_A_STEP * config.steps, choose)


def draw_choices(config: TimmConfig, draws: Draws) -> Choices:
    """Turn uniform numbers into choices. An image has one for each of NAMES, and then some for each step."""
    step_draws = draws[:, len(NAMES) :].reshape(len(draws), config.steps, _DRAWS_IN_A_STEP)
    name_draws, chances, sign_draws, filter_draws, radius_draws, angle_draws = np.moveaxis(step_draws, 2, 0)
    if config.is_weighted:
        # Sorting by exponential waiting times is the same as drawing by weight, again and again, from what is left.
        waits = -np.log1p(-draws[:, : len(NAMES)]) / list(_WEIGHTS.values())
        names = waits.argsort(1)[:, : config.steps]
    else:
        names = (name_draws * len(NAMES)).astype(np.int64)
    if config.noise > _WIDEST_NORMAL_NOISE:
        magnitudes = config.magnitude * radius_draws
    else:
        normal = np.sqrt(-2 * np.log1p(-radius_draws)) * np.cos(2 * np.pi * angle_draws)  # the Box-Muller transform
        magnitudes = config.magnitude + config.noise * normal
    return Choices(
        names=names,
        are_applied=chances < config.probability,
        magnitudes=magnitudes.clip(0, config.highest_magnitude),
        signs=np.where(sign_draws < 0.5, 1.0, -1.0),
        are_cubic=filter_draws < 0.5,
    )


def operations_for(choices: Choices, config: TimmConfig, interpolation: str, size: tuple[int, int]) -> NDArray[Any]:
    """Return (B, steps) records of OPERATION for images of one (height, width). They have no fill colour yet."""
    operations = np.zeros(choices.names.shape, kernels.OPERATION)
    strengths = choices.magnitudes / FULL_MAGNITUDE
    names = np.where(choices.are_applied, choices.names, -1)

    for name, (code, amounts) in _colour_operations(strengths, choices.signs, config.is_increasing).items():
        is_chosen = names == NAMES.index(name)
        np.copyto(operations["code"], code, where=is_chosen)
        np.copyto(operations["amount"], amounts, where=is_chosen)

    are_cubic = choices.are_cubic if interpolation == "random" else interpolation == "bicubic"
    filtered = np.where(are_cubic, kernels.PILLOW_BICUBIC, kernels.PILLOW_BILINEAR)
    warp_codes = kernels.WARP_NEAREST if interpolation == "nearest" else filtered
    matrices = operations["matrix"]
    for name, entries in _warp_matrices(strengths * choices.signs, size).items():
        is_chosen = names == NAMES.index(name)
        np.copyto(operations["code"], warp_codes, where=is_chosen)
        for place, entry in enumerate(entries):
            np.copyto(matrices[..., place], entry, where=is_chosen)
    _convert_matrices(matrices, is_nearest=interpolation == "nearest")
    return operations


def _colour_operations(strengths: _Values, signs: _Values, is_increasing: bool) -> dict[str, tuple[int, ArrayLike]]:
    """Return the code and the amounts of each operation that moves no pixel. A strength of 1 is the nominal one."""
    bits = np.floor(strengths * 4)
    thresholds = np.minimum(np.floor(strengths * 256), 256)
    if is_increasing:
        bits = 4 - bits
        thresholds = 256 - thresholds
        factors = np.maximum(1 + signs * strengths * 0.9, 0.1)
    else:
        factors = strengths * 1.8 + 0.1
    return {
        "AutoContrast": (kernels.PILLOW_AUTOCONTRAST, 0),
        "Equalize": (kernels.EQUALISE, 0),
        "Invert": (kernels.SOLARISE, 0),
        "Posterize": (kernels.POSTERISE, bits.clip(0, 8)),
        "Solarize": (kernels.SOLARISE, thresholds),
        "SolarizeAdd": (kernels.LIFT_SHADOWS, np.minimum(np.floor(strengths * 110), 128)),
        "Color": (kernels.PILLOW_SATURATION, factors),
        "Contrast": (kernels.PILLOW_CONTRAST, factors),
        "Brightness": (kernels.BRIGHTNESS, factors),
        "Sharpness": (kernels.PILLOW_SHARPNESS, factors),
    }


def _warp_matrices(signed_strengths: _Values, size: tuple[int, int]) -> dict[str, tuple[ArrayLike, ...]]:
    """Return each warp's 2x3 matrix as six entries, as Pillow takes them: (0, 0) is the image's top left corner."""
    height, width = size
    shears = signed_strengths * 0.3
    shifts = signed_strengths * 0.45
    angles = np.radians(signed_strengths * 30)
    cos, sin = np.cos(angles), np.sin(angles)
    centre_x = width / 2
    centre_y = height / 2
    offset_x = centre_x - cos * centre_x + sin * centre_y
    offset_y = centre_y - sin * centre_x - cos * centre_y
    return {
        "Rotate": (cos, -sin, offset_x, sin, cos, offset_y),
        "ShearX": (1, shears, 0, 0, 1, 0),
        "ShearY": (1, 0, 0, shears, 1, 0),
        "TranslateXRel": (1, 0, shifts * width, 0, 1, 0),
        "TranslateYRel": (1, 0, 0, 0, 1, shifts * height),
    }


def _convert_matrices(matrices: _Values, is_nearest: bool) -> None:
    """Turn (..., 6) matrices of Pillow's into the kernels', in place. There, (0, 0) is the first pixel's centre."""
    offsets = matrices[..., 2::3]
    offsets += (matrices[..., 0::3] + matrices[..., 1::3]) / 2 - 0.5
    if is_nearest:
        # Pillow finds the nearest pixel in fixed point with 16 bits, so the same rounding finds the same pixel.
        matrices[...] = np.floor(matrices * 2**16 + 0.5) / 2**16
