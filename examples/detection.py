"""Train Mask R-CNN with the `lsj` or the `multiscale` recipe of torchvision's detection reference.

Make the file with: betonlite convert annotations/instances_train2017.json train.beton --root train2017
"""

from __future__ import annotations

import argparse
import itertools
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision

from betonlite import Loader, OrderOption, Reader
from betonlite import transforms as t
from betonlite.decoders import GeometryDecoder, InstancesDecoder, RandomCropRGBImageDecoder, ResizePadRGBImageDecoder

MEAN_COLOUR = (123, 117, 104)


def make_loader(path: Path, recipe: str, batch_size: int, shrink: int = 1, **options: Any) -> Loader:
    """Return a loader of images, targets and geometry. Every side of the recipe is divided by `shrink`."""
    stages: list[Any]
    if recipe == "lsj":
        stages = [ResizePadRGBImageDecoder(1024 // shrink, scale=(0.1, 2), fill=MEAN_COLOUR), t.RandomHorizontalFlip()]
    else:
        # Each image gets a size of its own. Either bucket has room for any, so nothing is cropped.
        shorter_sides = {side // shrink for side in range(480, 801, 32)}
        short, long = 800 // shrink, 1333 // shrink
        stages = [RandomCropRGBImageDecoder(long, shorter_sides, max_size=long, flip_prob=0.5)]
        options["buckets"] = [(short, long), (long, short)]
    pipelines: dict[str, Any] = {
        **dict.fromkeys(Reader(path).field_names),  # This drops the other fields.
        "image": [*stages, t.NormalizeImage(0, 255, np.float32), t.ToTorchImage()],
        "instances": [InstancesDecoder(min_size=1, keys=["boxes", "labels", "masks", "iscrowd"]), t.ToTensor()],
        "geometry": [GeometryDecoder(original_size="stored")],
    }
    return Loader(path, batch_size, order=OrderOption.RANDOM, seed=0, pipelines=pipelines, **options)


def for_the_model(batch: Any, recipe: str, device: str) -> tuple[list[torch.Tensor], list[dict[str, torch.Tensor]]]:
    """Return a batch as torchvision's detectors take it: without crowds, and for multiscale without padding."""
    images, targets, geometry = batch
    masks = [target["masks"] for target in targets]
    if recipe == "multiscale":  # Its padding lies right and below, so the boxes hold without it.
        images, masks = geometry.unpad(images), geometry.unpad(masks)
    kept = []
    for target, own_masks in zip(targets, masks, strict=True):
        is_single = target["iscrowd"] == 0
        parts = {"boxes": target["boxes"], "labels": target["labels"], "masks": own_masks}
        kept.append({name: part.to(device)[is_single] for name, part in parts.items()})
    return [image.to(device) for image in images], kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--recipe", choices=["lsj", "multiscale"], default="lsj")
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--shrink", type=int, default=1, help="divide every side by this, to try it without a GPU")
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    loader = make_loader(options.file, options.recipe, options.batch_size, options.shrink)
    # As in the reference, the model is told not to resize what the recipe has sized.
    model = torchvision.models.detection.maskrcnn_resnet50_fpn(
        weights_backbone=None,
        num_classes=len(loader.reader.class_names or ()),
        box_batch_size_per_image=max(512 // options.shrink**2, 4),
        _skip_resize=True,
    ).to(device)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
    epochs = itertools.chain.from_iterable(itertools.repeat(loader, options.steps))
    for step, batch in enumerate(itertools.islice(epochs, options.steps)):
        losses = model(*for_the_model(batch, options.recipe, device))
        optimiser.zero_grad()
        torch.stack(list(losses.values())).sum().backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        print(f"step {step}:", ", ".join(f"{name} {loss.item():.3f}" for name, loss in losses.items()))


if __name__ == "__main__":
    main()
