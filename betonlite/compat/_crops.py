"""Crop decoders that choose their boxes in FFCV's way."""

from __future__ import annotations

import abc
import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._pipeline.spec import Spec
from .._pipeline.stage import Context, Source
from ..decoders import CenterCropRGBImageDecoder, RandomResizedCropRGBImageDecoder, ResizeRGBImageDecoder
from ..decoders._images import CropDecoder
from ..errors import SampleError
from ._code import Code


class ResizedCropRGBImageDecoder(ResizeRGBImageDecoder):
    """A subclass's property `get_crop_generator` gives `f(height, width, scale, ratio) -> (top, left, height, width)`.

    Numba compiles that, and passes it the subclass's `scale` and `ratio`.
    """

    @property
    @abc.abstractmethod
    def get_crop_generator(self) -> Any: ...


ResizedCropRGBImageDecoder.register(RandomResizedCropRGBImageDecoder)
ResizedCropRGBImageDecoder.register(CenterCropRGBImageDecoder)


class GeneratedCrops(CropDecoder):
    """Stands in for any crop decoder that has a `get_crop_generator`."""

    def __init__(self, decoder: Any) -> None:
        self._decoder = decoder

    @property
    def _name(self) -> str:
        return type(self._decoder).__name__

    def _plan(self, source: Source) -> Spec:
        decoder = self._decoder
        vars(self).update(vars(copy.copy(decoder)))
        if id(decoder) not in source.code:
            source.code[id(decoder)] = Code(decoder.get_crop_generator, self._name, True, 1)
        self._generate = source.code[id(decoder)]
        ranges = (getattr(decoder, name, None) for name in ("scale", "ratio"))
        self._ranges = [np.array(value) if isinstance(value, tuple | list) else value for value in ranges]
        return super()._plan(source)

    def _crop(self, boxes: NDArray[np.int64], context: Context) -> None:
        for row, (_, _, height, width) in enumerate(boxes.tolist()):
            boxes[row] = self._generate(context, height, width, *self._ranges, is_seeded=row == 0)
            top, left, rows, columns = boxes[row].tolist()
            if not (0 <= top < top + rows <= height and 0 <= left < left + columns <= width):
                problem = (
                    f"{self._name} chose the box {top, left, rows, columns}, which is not inside {width}x{height}."
                )
                raise SampleError(context.source.origin, int(context.ids[row]), context.source.name, problem)
