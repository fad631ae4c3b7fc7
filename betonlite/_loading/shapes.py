"""The sizes among which a loader chooses for each batch, and which bucket an image belongs to."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._format.column import Column
from .._format.records import MAX_SIDE, TABLE_STEP
from .._pipeline.geometry import Size
from .._pipeline.stage import BatchShape
from .._util import checks
from .orders import IdsAt, Numbers

Groups = NDArray[np.uint16]
_MOST_SIZES = 1 << 16


@dataclass(frozen=True)
class BatchShapes:
    """A loader's `buckets` or its `batch_shapes`.

    Each batch belongs to a group of sizes, and draws one of those. Buckets of one aspect ratio make a group, and
    `batch_shapes` are all one group.

    Attributes:
        sizes: Each (height, width), as the user listed them.
        groups: The same sizes by group. Groups are numbered in the order in which they were first listed.
    """

    sizes: tuple[Size, ...]
    groups: tuple[tuple[Size, ...], ...]
    are_buckets: bool

    @classmethod
    def of_buckets(cls, buckets: Any) -> BatchShapes:
        example = "(height, width) pairs, such as [(512, 512), (448, 576)]"
        listed = _listed("buckets", buckets, example)
        if any(np.asarray(bucket, object).shape != (2,) or any(map(np.ndim, bucket)) for bucket in listed):
            raise TypeError(f"buckets must be a list of {example}, not {buckets!r:.200}.")
        sizes = tuple(checks.height_and_width("A side in buckets", bucket, MAX_SIDE) for bucket in listed)
        by_ratio: dict[Fraction, list[Size]] = {}
        for height, width in sizes:
            by_ratio.setdefault(Fraction(width, height), []).append((height, width))
        return cls(sizes, tuple(map(tuple, by_ratio.values())), are_buckets=True)

    @classmethod
    def of_sizes(cls, batch_shapes: Any) -> BatchShapes:
        listed = _listed("batch_shapes", batch_shapes, "sides or (height, width) pairs, such as [320, 416, 512]")
        sizes = tuple(checks.height_and_width("A size in batch_shapes", size, MAX_SIDE) for size in listed)
        return cls(sizes, (sizes,), are_buckets=False)

    @property
    def argument(self) -> str:
        """The name of the loader's argument, for messages."""
        return "buckets" if self.are_buckets else "batch_shapes"

    @property
    def digest(self) -> int:
        return zlib.crc32(ascii(self.sizes).encode())

    def distinct(self) -> list[BatchShape]:
        return [BatchShape(size, self.are_buckets) for size in dict.fromkeys(self.sizes)]

    def choose(self, group: int, draw: float) -> BatchShape:
        """Return one of a group's shapes, given a uniform draw from [0, 1)."""
        sizes = self.groups[group]
        return BatchShape(sizes[int(draw * len(sizes))], self.are_buckets)

    def groups_at(self, images: Column, ids_at: IdsAt, positions: Numbers) -> Groups:
        """Return the group of the image at each position: the nearest by the logarithm of its aspect ratio."""
        groups = np.zeros(len(positions), np.uint16)
        if len(self.groups) == 1:
            return groups
        from_tall_to_wide, limits = self._limits()
        for first in range(0, len(positions), TABLE_STEP):
            part = slice(first, first + TABLE_STEP)
            heights, widths, _is_jpeg = images.image_shapes(ids_at(positions[part]))
            groups[part] = from_tall_to_wide[limits.searchsorted(widths**2 / np.maximum(heights, 1) ** 2)]
        return groups

    def _limits(self) -> tuple[Groups, NDArray[np.float64]]:
        """Return the groups from the tallest to the widest, and the largest squared ratio of each but the last.

        Halfway between two logarithms, the squared ratio is the product of the two ratios. Unlike a logarithm, that
        takes one division of whole numbers, so a tie is seen as one, and on every machine.
        """
        ratios = [Fraction(width, height) for (height, width), *_ in self.groups]
        from_tall_to_wide = sorted(range(len(ratios)), key=ratios.__getitem__)
        limits = []
        for taller, wider in itertools.pairwise(from_tall_to_wide):
            halfway = float(ratios[taller] * ratios[wider])
            limits.append(halfway if taller < wider else np.nextafter(halfway, 0))  # The first listed wins a tie.
        return np.array(from_tall_to_wide, np.uint16), np.array(limits)


def _listed(name: str, value: Any, example: str) -> list[Any]:
    if not isinstance(value, Iterable) or isinstance(value, str | Mapping):
        raise TypeError(f"{name} must be a list of {example}, not {value!r:.200}.")
    listed = list(value.tolist() if hasattr(value, "tolist") else value)
    if not 0 < len(listed) <= _MOST_SIZES:
        raise ValueError(f"{name} must list from 1 to {_MOST_SIZES:,} sizes, not {len(listed):,}. For none, pass None.")
    return listed
