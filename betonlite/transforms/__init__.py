"""Transforms follow a decoder in a pipeline, and work on whole batches."""

from ._conversion import Convert, Squeeze, ToDevice, ToTensor, ToTorchImage
from ._geometry import RandomHorizontalFlip
from ._normalize import NormalizeImage

__all__ = ["Convert", "NormalizeImage", "RandomHorizontalFlip", "Squeeze", "ToDevice", "ToTensor", "ToTorchImage"]
