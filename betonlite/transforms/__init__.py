"""Transforms follow a decoder in a pipeline, and work on whole batches."""

from .._aliases import submodules_of as _submodules_of
from ..decoders import SampleIndex
from ._colour import RandomBrightness, RandomContrast, RandomSaturation
from ._conversion import Convert, Squeeze, ToDevice, ToTensor, ToTorchImage, View
from ._distortion import JpegDistortion, jpeg_distortion
from ._geometry import RandomHorizontalFlip
from ._mixup import ImageMixup, LabelMixup, MixupToOneHot
from ._module import ModuleWrapper
from ._normalize import NormalizeImage
from ._poisoning import Poison, ReplaceLabel
from ._regions import Cutout, RandomResizedCrop, RandomTranslate

__all__ = [
    "Convert",
    "Cutout",
    "ImageMixup",
    "JpegDistortion",
    "LabelMixup",
    "MixupToOneHot",
    "ModuleWrapper",
    "NormalizeImage",
    "Poison",
    "RandomBrightness",
    "RandomContrast",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomSaturation",
    "RandomTranslate",
    "ReplaceLabel",
    "SampleIndex",
    "Squeeze",
    "ToDevice",
    "ToTensor",
    "ToTorchImage",
    "View",
    "jpeg_distortion",
]
globals()["__getattr__"] = _submodules_of(__name__)  # set so, for type checkers to go on noticing typos
