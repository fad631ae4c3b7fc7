"""Crop decoders that choose their boxes in FFCV's way."""

from __future__ import annotations

import abc
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._pipeline.context import Context
from .._pipeline.geometry import Size
from .._pipeline.stage import RecipeDecoder, Source, StagePlan
from ..decoders import CenterCropRGBImageDecoder, RandomResizedCropRGBImageDecoder, ResizeRGBImageDecoder
from ..decoders._images import CropDecoder
from ..errors import SampleError
from ._code import Code


class ResizedCropRGBImageDecoder(ResizeRGBImageDecoder):
    """The base of a crop decoder that chooses its own boxes, as in FFCV.

    A subclass's property `get_crop_generator` gives `f(height, width, scale, ratio) -> (top, left, height, width)`.
    Numba compiles that, and passes it the subclass's `scale` and `ratio`.
    """

    @property
    @abc.abstractmethod
    def get_crop_generator(self) -> Any: ...


ResizedCropRGBImageDecoder.register(RandomResizedCropRGBImageDecoder)
ResizedCropRGBImageDecoder.register(CenterCropRGBImageDecoder)


class GeneratedCrops(RecipeDecoder):
    """Adapts a user's crop decoder that has a `get_crop_generator`."""

    def __init__(self, decoder: Any) -> None:
        self._decoder = decoder

    def __repr__(self) -> str:
        return repr(self._decoder)

    @property
    def _name(self) -> str:
        return type(self._decoder).__name__

    @property
    def _decodes_on_a_gpu(self) -> bool:
        return bool(self._decoder._decodes_on_a_gpu)

    def _output_size(self, source: Source) -> Size:
        return CropDecoder._output_size(self._decoder, source)

    def _plan(self, source: Source) -> StagePlan:
        decoder = self._decoder
        if source.batch_shape is not None and source.batch_shape.is_bucket:
            raise ValueError(
                f"{source.where}: {self._name} chooses its own boxes, which buckets would stretch. "
                "Use a built-in decoder."
            )
        if id(decoder) not in source.code:
            source.code[id(decoder)] = Code(decoder.get_crop_generator, self._name, is_compiled=True, threads=1)
        plan = _GeneratorCaller(decoder, source.code[id(decoder)])._plan(source)
        return replace(plan, holds_gil=True)


class _GeneratorCaller(CropDecoder):
    """A crop decoder with a copy of the arguments of a user's, which calls that one's generator for each box."""

    def __init__(self, decoder: Any, generate: Code) -> None:
        vars(self).update(vars(decoder))
        self._users_name = type(decoder).__name__
        self._generate = generate
        ranges = (getattr(decoder, name, None) for name in ("scale", "ratio"))
        self._ranges = [np.array(value) if isinstance(value, tuple | list) else value for value in ranges]

    def _crop(self, boxes: NDArray[np.int64], context: Context) -> None:
        for row, (_, _, height, width) in enumerate(boxes.tolist()):
            boxes[row] = self._generate(context, height, width, *self._ranges, is_seeded=row == 0)
            top, left, rows, columns = boxes[row].tolist()
            if not (0 <= top < top + rows <= height and 0 <= left < left + columns <= width):
                box = (top, left, rows, columns)
                problem = f"{self._users_name} chose the box {box}, which is not inside {width}x{height}."
                raise SampleError(context.source.origin, int(context.ids[row]), context.source.field, problem)
