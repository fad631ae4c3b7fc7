"""timm's training recipe, in betonlite and in timm. Both erase before they mix, as create_transform and Mixup do."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data import MEAN, SAMPLES, SIDE, STD, Setting, open_rgb

_BATCH = 50
_IMAGES_IN_A_PASS = 2000
_POLICY = "rand-m9-mstd0.5-inc1"
_ERASING_PROBABILITY = 0.25
# Both libraries' Mixup takes these. A sample's label is its number.
_MIXING: dict[str, Any] = {"mixup_alpha": 0.8, "cutmix_alpha": 1.0, "label_smoothing": 0.1, "num_classes": SAMPLES}


def betonlite_loader(setting: Setting) -> Any:
    """Return a loader of (B, 3, SIDE, SIDE) float32 images and their soft targets."""
    from betonlite import Loader, OrderOption
    from betonlite import transforms as t
    from betonlite.decoders import RandomResizedCropRGBImageDecoder

    mixup = t.Mixup(**_MIXING)
    image = [
        RandomResizedCropRGBImageDecoder(SIDE, interpolation="bicubic"),
        t.RandomHorizontalFlip(),
        t.RandAugment.from_timm(_POLICY, interpolation="bicubic", fill=MEAN),
        t.NormalizeImage(MEAN, STD, np.float32),
        t.RandomErasing(_ERASING_PROBABILITY, scale=(0.02, 1 / 3), ratio=(0.3, 1 / 0.3), value="random"),
        mixup,
        t.ToTorchImage(),
    ]
    pipelines: dict[str, Any] = {"image": image, "label": [mixup, t.ToTensor()]}
    path = setting.beton("betonlite", "jpeg")
    indices = np.arange(_IMAGES_IN_A_PASS) % SAMPLES
    return Loader(path, _BATCH, setting.threads, order=OrderOption.RANDOM, seed=0, indices=indices, pipelines=pipelines)


@dataclass(frozen=True)
class _Photos:
    """A torch dataset whose sample is a transformed file and its number."""

    files: list[str]
    transform: Any

    def __len__(self) -> int:
        return _IMAGES_IN_A_PASS

    def __getitem__(self, index: int) -> tuple[Any, int]:
        number = index % len(self.files)
        path: Any = self.files[number]
        return self.transform(open_rgb(path)), number


@dataclass(frozen=True)
class _CollateAndMix:
    """Mixes in the workers. In the training loop's process, torch's threads would fight them for the cores."""

    mixup: Any

    def __call__(self, samples: list[Any]) -> Any:
        from torch.utils.data import default_collate

        return self.mixup(*default_collate(samples))


def original_loader(setting: Setting) -> Any:
    """Return the same batches from timm's own transforms, in a DataLoader."""
    from timm.data import Mixup, create_transform
    from torch.utils.data import DataLoader

    transform = create_transform(
        SIDE,
        is_training=True,
        auto_augment=_POLICY,
        interpolation="bicubic",
        re_prob=_ERASING_PROBABILITY,
        re_mode="pixel",
    )
    dataset: Any = _Photos(setting.jpeg_files("jpeg"), transform)
    collate = _CollateAndMix(Mixup(**_MIXING))
    return DataLoader(
        dataset, _BATCH, shuffle=True, num_workers=setting.threads, collate_fn=collate, persistent_workers=True
    )
