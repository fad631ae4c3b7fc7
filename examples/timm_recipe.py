"""Train a timm model with timm's RandAugment, mixup, CutMix and erasing, all as built-in stages. Needs timm.

python examples/timm_recipe.py train.beton --model resnet50
"""

import argparse

import numpy as np
import timm
import torch
from timm.loss import SoftTargetCrossEntropy

from betonlite import Loader, OrderOption, Reader
from betonlite import transforms as t
from betonlite.decoders import RandomResizedCropRGBImageDecoder

MEAN = np.array([0.485, 0.456, 0.406]) * 255
STD = np.array([0.229, 0.224, 0.225]) * 255


def make_loader(path: str, batch_size: int, side: int, classes: int, device: torch.device) -> Loader:
    """Return a loader of (B, 3, side, side) images and (B, classes) probabilities."""
    mixup = t.Mixup(mixup_alpha=0.8, cutmix_alpha=1.0, label_smoothing=0.1, num_classes=classes)
    image = [
        RandomResizedCropRGBImageDecoder(side, interpolation="bicubic"),
        t.RandomHorizontalFlip(),
        t.RandAugment.from_timm("rand-m9-mstd0.5-inc1", interpolation="bicubic", fill=MEAN),
        mixup,  # As with timm's prefetcher, the images are mixed while they are still bytes.
        t.NormalizeImage(MEAN, STD, torch.float32),
        t.RandomErasing(0.25, scale=(0.02, 1 / 3), ratio=(0.3, 1 / 0.3), value="random"),
        t.ToTorchImage(),
        t.ToDevice(device),
    ]
    label = [mixup, t.ToTensor(), t.ToDevice(device)]
    return Loader(path, batch_size, order=OrderOption.RANDOM, seed=0, pipelines={"image": image, "label": label})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("train")
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--side", type=int, default=224)
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()

    classes = int(np.max(Reader(args.train).column("label"))) + 1
    loader = make_loader(args.train, args.batch_size, args.side, classes, args.device)
    torch.manual_seed(0)
    model = timm.create_model(args.model, num_classes=classes).to(args.device)
    optimizer = torch.optim.AdamW(model.parameters(), args.learning_rate, weight_decay=0.05)
    loss_function = SoftTargetCrossEntropy()
    for epoch in range(args.epochs):
        losses = []
        for images, targets in loader:
            loss = loss_function(model(images), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        print(f"epoch {epoch}: loss {torch.stack(losses).mean():.3f}")


if __name__ == "__main__":
    main()
