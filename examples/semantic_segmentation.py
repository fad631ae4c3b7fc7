"""Train a segmentation model with the recipe of torchvision's segmentation reference.

Make the file with: betonlite convert VOC2012/JPEGImages train.beton --masks VOC2012/SegmentationClass
"""

from __future__ import annotations

import argparse
import itertools
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision

from betonlite import Loader, OrderOption
from betonlite import transforms as t
from betonlite.decoders import MaskDecoder, RandomCropRGBImageDecoder

MEAN = 255 * np.array([0.485, 0.456, 0.406])
STD = 255 * np.array([0.229, 0.224, 0.225])
IGNORED = 255


def make_loader(path: Path, batch_size: int, base_size: int = 520, crop_size: int = 480, **options: Any) -> Loader:
    decoder = RandomCropRGBImageDecoder(crop_size, range(base_size // 2, 2 * base_size), flip_prob=0.5)
    pipelines = {
        "image": [decoder, t.NormalizeImage(MEAN, STD, np.float32), t.ToTorchImage()],
        "mask": [MaskDecoder(fill=IGNORED), t.ToTensor(), t.Convert(torch.int64)],
    }
    return Loader(path, batch_size, order=OrderOption.RANDOM, seed=0, pipelines=pipelines, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="deeplabv3_resnet50", help="from torchvision.models.segmentation")
    parser.add_argument("--classes", type=int, default=21)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--base-size", type=int, default=520)
    parser.add_argument("--crop-size", type=int, default=480)
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    loader = make_loader(options.file, options.batch_size, options.base_size, options.crop_size)
    model = torchvision.models.get_model(options.model, weights_backbone=None, num_classes=options.classes).to(device)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    epochs = itertools.chain.from_iterable(itertools.repeat(loader, options.steps))
    for step, (images, masks) in enumerate(itertools.islice(epochs, options.steps)):
        scores = model(images.to(device))["out"]
        loss = torch.nn.functional.cross_entropy(scores, masks.to(device), ignore_index=IGNORED)
        optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        print(f"step {step}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
