"""A Loader as Lightning's train_dataloader, with DDP and checkpoints within an epoch. Needs lightning.

python examples/lightning_training.py train.beton checkpoints --devices 2
python examples/lightning_training.py train.beton checkpoints --devices 2 --resume checkpoints/step=500.ckpt
"""

import argparse
from typing import Any

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

from betonlite import Loader, OrderOption, Reader
from betonlite.decoders import RandomResizedCropRGBImageDecoder, SampleIndex
from betonlite.transforms import NormalizeImage, RandomHorizontalFlip, Squeeze, ToTensor, ToTorchImage


class Classifier(lightning.LightningModule):
    def __init__(self, path: str, batch_size: int) -> None:
        super().__init__()
        self.path, self.batch_size = path, batch_size
        classes = int(Reader(path).metadata["f1"].max()) + 1
        self.net = nn.Sequential(
            nn.Conv2d(3, 32, 5, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, classes)
        )

    def train_dataloader(self) -> Loader:
        """Lightning saves and restores its state, and moves its batches to the device."""
        augment = [RandomResizedCropRGBImageDecoder(64), RandomHorizontalFlip()]
        pipelines: dict[str, list[Any]] = {
            "image": [*augment, NormalizeImage(127.5, 64, np.float32), ToTorchImage()],
            "label": [ToTensor(), Squeeze()],
            "id": [SampleIndex(), ToTensor(), Squeeze()],
        }
        rank, ranks = self.global_rank, self.trainer.world_size
        loader = Loader(
            self.path, self.batch_size, order=OrderOption.RANDOM, pipelines=pipelines, rank=rank, world_size=ranks
        )
        # From the end of an epoch Lightning restores no state, and its current_epoch lags by one.
        loader.set_epoch(self.trainer.fit_loop.epoch_progress.current.processed)  # type: ignore[attr-defined]
        return loader

    def training_step(self, batch: tuple[torch.Tensor, ...], _: int) -> torch.Tensor:
        images, labels, ids = batch
        loss = nn.functional.cross_entropy(self.net(images), labels)
        self.print(f"epoch {self.current_epoch}, step {self.global_step}: loss {loss:.5f}, first sample {ids[0]}")
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.05, momentum=0.9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("train")
    parser.add_argument("checkpoints")
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--save-every", type=int, default=500, metavar="STEPS")
    parser.add_argument("--resume", metavar="CHECKPOINT")
    options = parser.parse_args()
    saving = ModelCheckpoint(options.checkpoints, "{step}", every_n_train_steps=options.save_every, save_top_k=-1)
    trainer = lightning.Trainer(
        devices=options.devices,
        max_epochs=options.epochs,
        callbacks=[saving, ModelCheckpoint(options.checkpoints, "{epoch}", save_top_k=-1)],
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(Classifier(options.train, options.batch_size), ckpt_path=options.resume)


if __name__ == "__main__":
    main()
