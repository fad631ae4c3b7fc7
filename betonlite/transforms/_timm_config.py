"""Read the text by which timm describes a RandAugment, such as "rand-m9-mstd0.5-inc1"."""

from __future__ import annotations

import re
from typing import NamedTuple

from .._util import checks

FULL_MAGNITUDE = 10  # Each operation has its nominal strength at this magnitude.
_HIGHEST_MAGNITUDE = 1000  # This keeps a warp's coordinates, and a blend's levels, within the kernels' integers.

_WHOLE = r"[0-9]+"
_DECIMAL = r"[0-9]+(\.[0-9]*)?"
_VALUE_PATTERNS = {"m": _WHOLE, "n": _WHOLE, "p": _DECIMAL, "mstd": _DECIMAL, "mmax": _WHOLE, "inc": _WHOLE}
_WEIGHTED = "tweights"
_KEYS = "The keys are m, n, mmax and inc with a whole number, p and mstd with any number, and tweights."


class TimmConfig(NamedTuple):
    """The settings in a config, with timm's defaults for those that it leaves out.

    Attributes:
        magnitude: `m`, the mean strength.
        steps: `n`, how many operations are drawn for an image.
        probability: `p`, the chance that a drawn operation is applied.
        noise: `mstd`, the standard deviation of the magnitude.
        highest_magnitude: `mmax`, to which a magnitude is clipped.
        is_increasing: `inc`, whether every operation grows stronger with the magnitude.
        is_weighted: `tweights`, whether operations are drawn by their weights, and never twice.
    """

    magnitude: int
    steps: int
    probability: float
    noise: float
    highest_magnitude: int
    is_increasing: bool
    is_weighted: bool


def parse_config(config: str) -> TimmConfig:
    """Return a config's settings. A section that timm would skip in silence is an error here."""
    if not isinstance(config, str):
        raise TypeError(f"config must be a text such as 'rand-m9-mstd0.5-inc1', not {config!r}.")
    family, *sections = config.split("-")
    if family != "rand":
        raise ValueError(
            f"config must start with 'rand', as 'rand-m9-mstd0.5-inc1' does, and {config!r} does not. "
            "For AutoAugment or AugMix, put timm's own transform inside PerSample."
        )
    values: dict[str, str] = {}
    for section in sections:
        key, value = _key_and_value(section, config)
        if key in values:
            raise ValueError(f"config {config!r} gives {key} twice.")
        values[key] = value
    is_weighted = _WEIGHTED in values
    highest_magnitude = checks.integer("mmax", int(values.get("mmax", 0)), 0, _HIGHEST_MAGNITUDE)
    return TimmConfig(
        magnitude=int(values.get("m", FULL_MAGNITUDE)),
        steps=int(values.get("n", 2)),
        probability=checks.number("p", float(values.get("p", 0.5)), 0, 1),
        noise=float(values.get("mstd", 0)),
        highest_magnitude=highest_magnitude or FULL_MAGNITUDE,
        is_increasing=is_weighted or bool(int(values.get("inc", 0))),  # The weighted set has only increasing forms.
        is_weighted=is_weighted,
    )


def _key_and_value(section: str, config: str) -> tuple[str, str]:
    if section == _WEIGHTED:
        return section, ""
    for key, pattern in _VALUE_PATTERNS.items():
        if re.fullmatch(key + pattern, section):
            return key, section.removeprefix(key)
    if section in ("t3a", "t3aw"):
        reason = "The sets t3a and t3aw are not built in. Put timm's own transform inside PerSample."
    elif re.fullmatch("w" + _WHOLE, section):
        reason = "timm has dropped the key w. Its weighted choice is now called tweights."
    else:
        reason = _KEYS
    raise ValueError(f"config {config!r} has the section {section!r}, which is refused. {reason}")
