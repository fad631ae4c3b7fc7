"""Decoders read a field, as the first stage of its pipeline."""

from ._images import CenterCropRGBImageDecoder, RandomResizedCropRGBImageDecoder, SimpleRGBImageDecoder
from ._values import BytesDecoder, FloatDecoder, IntDecoder, NDArrayDecoder, SampleIndex

__all__ = [
    "BytesDecoder",
    "CenterCropRGBImageDecoder",
    "FloatDecoder",
    "IntDecoder",
    "NDArrayDecoder",
    "RandomResizedCropRGBImageDecoder",
    "SampleIndex",
    "SimpleRGBImageDecoder",
]
