"""Transforms follow a decoder in a pipeline, and work on whole batches."""

from .._util.aliases import submodules_of as _submodules_of
from ..decoders import SampleIndex
from ._batch_mixup import Mixup
from ._colour import RandomBrightness, RandomContrast, RandomSaturation
from ._conversion import Convert, Squeeze, ToDevice, ToTensor, ToTorchImage, View
from ._crops import RandomCrop, RandomResizedCrop, RandomTranslate
from ._cutmix import CutMix
from ._distortion import JpegDistortion, jpeg_distortion
from ._erasing import Cutout, RandomErasing
from ._flips import RandomHorizontalFlip, RandomVerticalFlip
from ._mixup import ImageMixup, LabelMixup, MixupToOneHot
from ._module import ModuleWrapper
from ._normalize import NormalizeImage
from ._operations import RandomApply
from ._per_sample import PerSample
from ._photometric import ColorJitter, GaussianBlur, Grayscale, RandomGrayscale, RandomSolarize
from ._poisoning import Poison, ReplaceLabel
from ._policies import RandAugment, TrivialAugmentWide
from ._with_targets import WithTargets

__all__ = [
    "ColorJitter",
    "Convert",
    "CutMix",
    "Cutout",
    "GaussianBlur",
    "Grayscale",
    "ImageMixup",
    "JpegDistortion",
    "LabelMixup",
    "Mixup",
    "MixupToOneHot",
    "ModuleWrapper",
    "NormalizeImage",
    "PerSample",
    "Poison",
    "RandAugment",
    "RandomApply",
    "RandomBrightness",
    "RandomContrast",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomSaturation",
    "RandomSolarize",
    "RandomTranslate",
    "RandomVerticalFlip",
    "ReplaceLabel",
    "SampleIndex",
    "Squeeze",
    "ToDevice",
    "ToTensor",
    "ToTorchImage",
    "TrivialAugmentWide",
    "View",
    "WithTargets",
    "jpeg_distortion",
]
globals()["__getattr__"] = _submodules_of(__name__)  # set so, for type checkers to go on noticing typos
