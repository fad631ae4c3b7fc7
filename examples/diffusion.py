"""Load captioned images in aspect buckets, with the size and crop conditioning of SDXL, and train a toy denoiser.

Make the file from a manifest with the columns `image` and `caption`:
betonlite convert captions.csv train.beton --no-labels --field caption:text
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch

from betonlite import Loader, OrderOption
from betonlite import transforms as t
from betonlite.decoders import GeometryDecoder, ImageGeometry, RandomCropRGBImageDecoder
from betonlite.fields import JSONField


def make_buckets(side: int) -> list[tuple[int, int]]:
    """Return shapes with about the area of a square, in steps of a sixteenth of its side: 64 pixels for SDXL."""
    step = side // 16
    tall = [(height, side * side // height // step * step) for height in range(side + step, 2 * side + 1, step)]
    return [(side, side), *tall, *((width, height) for height, width in tall)]


def make_loader(path: Path, batch_size: int, side: int = 1024, **options: Any) -> Loader:
    pipelines = {
        "image": [
            RandomCropRGBImageDecoder(side, "cover", flip_prob=0.5),
            t.NormalizeImage(127.5, 127.5, np.float32),
            t.ToTorchImage(),
        ],
        "geometry": [GeometryDecoder(), t.ToTensor()],
    }
    options = {"order": OrderOption.RANDOM, "seed": 0, "drop_last": False, **options}
    return Loader(path, batch_size, buckets=make_buckets(side), pipelines=pipelines, **options)


def time_ids(images: torch.Tensor, geometry: ImageGeometry) -> torch.Tensor:
    """Return SDXL's (B, 6) conditioning: the original size, the crop's top and left, and the target size."""
    target_size = torch.tensor(images.shape[2:]).expand(len(images), 2)
    return torch.cat([geometry.original_size, -geometry.offset, target_size], dim=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--side", type=int, default=1024, help="a multiple of 16")
    options = parser.parse_args()

    # These stand in for the U-Net, which would also be given an embedding of the captions.
    denoiser = torch.nn.Conv2d(3, 3, 3, padding=1)
    conditioner = torch.nn.Linear(6, 3)
    optimiser = torch.optim.Adam([*denoiser.parameters(), *conditioner.parameters()])
    for images, captions, geometry in make_loader(options.file, options.batch_size, options.side):
        if torch.is_tensor(captions):  # `convert` stores text as JSON. A TextField yields a list of str by itself.
            captions = JSONField.unpack(captions)
        conditioning = time_ids(images, geometry)
        noise = torch.randn_like(images)
        predicted = denoiser(images + noise) + conditioner(conditioning / options.side)[..., None, None]
        loss = torch.nn.functional.mse_loss(predicted, noise)
        optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        print(f"loss {loss.item():.3f} for {captions[0]!r} with {conditioning[0].int().tolist()}")


if __name__ == "__main__":
    main()
