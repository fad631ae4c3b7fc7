"""Write images with masks, look at a batch, and learn to segment them. Usage: segmentation.py FOLDER"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn

from betonlite import DatasetWriter, Loader, OrderOption
from betonlite import transforms as t
from betonlite.decoders import MaskDecoder, RandomResizedCropRGBImageDecoder
from betonlite.fields import MaskField, RGBImageField

COLOURS, IGNORED = ("grey", "firebrick", "royalblue"), 255


def sample(number: int) -> tuple[Image.Image, Image.Image]:
    """Stands in for a real dataset, which may give the paths of a photo and of its PNG mask instead."""
    image, mask = Image.new("RGB", (320, 240), COLOURS[0]), Image.new("L", (320, 240))
    for label, (x, y) in enumerate(np.random.default_rng(number).integers(0, 160, (2, 2)).tolist(), 1):
        ImageDraw.Draw(image).ellipse((x, y, x + 130, y + 80), COLOURS[label])
        ImageDraw.Draw(mask).ellipse((x, y, x + 130, y + 80), label)
    return image, mask


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for shapes.beton and preview.png")
    folder, device = parser.parse_args().folder, "cuda" if torch.cuda.is_available() else "cpu"
    folder.mkdir(parents=True, exist_ok=True)
    fields = {"image": RGBImageField("jpg", max_resolution=200), "mask": MaskField()}  # the mask shrinks too
    DatasetWriter(folder / "shapes.beton", fields).from_iterable(map(sample, range(256)))

    image = [RandomResizedCropRGBImageDecoder(64, (0.3, 1.0)), t.RandomHorizontalFlip(), t.RandomCrop(64, padding=6)]
    last = [t.ColorJitter(0.3, 0.3, 0.3), t.NormalizeImage(128, 64, np.float32), t.ToTorchImage(), t.ToDevice(device)]
    mask = [MaskDecoder(follows="image", fill=IGNORED), t.ToDevice(device), t.Convert(torch.int64)]
    pipelines = {"image": [*image, *last], "mask": mask}
    loader = Loader(folder / "shapes.beton", 16, order=OrderOption.RANDOM, seed=0, pipelines=pipelines)
    loader.preview().save(folder / "preview.png")

    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, len(COLOURS), 1)).to(device)
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    for epoch in range(4):
        right, counted = torch.zeros(2, device=device)
        for images, masks in loader:
            scores = model(images)
            optimiser.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(scores, masks, ignore_index=IGNORED))
            optimiser.step()
            right, counted = right + (scores.argmax(1) == masks).sum(), counted + (masks != IGNORED).sum()
        print(f"epoch {epoch}: pixel accuracy {right / counted:.3f}")


if __name__ == "__main__":
    main()
