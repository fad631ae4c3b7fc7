"""Decoders read a field, as the first stage of its pipeline."""

from .._pipeline.image_geometry import ImageGeometry
from .._pipeline.ragged import Boxes, Padded
from ._geometry import GeometryDecoder
from ._images import (
    CenterCropRGBImageDecoder,
    RandomResizedCropRGBImageDecoder,
    ResizeRGBImageDecoder,
    SimpleRGBImageDecoder,
)
from ._instances import COCO_FLIP_PAIRS, InstancesDecoder
from ._placing import RandomCropRGBImageDecoder, ResizePadRGBImageDecoder
from ._targets import BoxesDecoder, MaskDecoder
from ._values import BytesDecoder, FloatDecoder, IntDecoder, NDArrayDecoder, SampleIndex
from ._varying import RaggedDecoder, TextDecoder

__all__ = [
    "COCO_FLIP_PAIRS",
    "Boxes",
    "BoxesDecoder",
    "BytesDecoder",
    "CenterCropRGBImageDecoder",
    "FloatDecoder",
    "GeometryDecoder",
    "ImageGeometry",
    "InstancesDecoder",
    "IntDecoder",
    "MaskDecoder",
    "NDArrayDecoder",
    "Padded",
    "RaggedDecoder",
    "RandomCropRGBImageDecoder",
    "RandomResizedCropRGBImageDecoder",
    "ResizePadRGBImageDecoder",
    "ResizeRGBImageDecoder",
    "SampleIndex",
    "SimpleRGBImageDecoder",
    "TextDecoder",
]
