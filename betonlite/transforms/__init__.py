"""Transforms follow a decoder in a pipeline, and work on whole batches."""

from ._conversion import Convert, Squeeze, ToDevice, ToTensor, ToTorchImage
from ._distortion import JpegDistortion, jpeg_distortion
from ._geometry import RandomHorizontalFlip
from ._normalize import NormalizeImage

__all__ = [
    "Convert",
    "JpegDistortion",
    "NormalizeImage",
    "RandomHorizontalFlip",
    "Squeeze",
    "ToDevice",
    "ToTensor",
    "ToTorchImage",
    "jpeg_distortion",
]
