"""How LitData and MosaicML Streaming write and load the workload. Only the peers' Python imports this."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.io import ImageReadMode, decode_jpeg
from torchvision.transforms import v2

from ..data import BATCH, SIDE
from .workload import SHARD_BYTES

_AUGMENT = v2.Compose([v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip()])


def write_litdata(jpegs: list[str], folder: Path) -> None:
    import litdata

    litdata.optimize(_litdata_sample, list(enumerate(jpegs)), str(folder), chunk_bytes=SHARD_BYTES, num_workers=1)


def _litdata_sample(label_and_path: tuple[int, str]) -> tuple[Any, int]:
    """LitData stores the file of an opened JPEG as it is, and decodes it with torchvision."""
    label, path = label_and_path
    with Image.open(path) as image:
        return image, label


def litdata_loader(url: str, cache: Path, workers: int) -> Any:
    import litdata

    importlib.import_module("obstore.store")  # Each worker would otherwise import this while it is timed.
    # LitData's fastest way to fetch is obstore, which refuses plain HTTP. LitData has no public option to allow it.
    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
    dataset = litdata.StreamingDataset(url, cache_dir=str(cache), shuffle=True, transform=_augmented)
    return litdata.StreamingDataLoader(dataset, batch_size=BATCH, num_workers=workers, multiprocessing_context="fork")


def _augmented(sample: tuple[torch.Tensor, int]) -> tuple[torch.Tensor, int]:
    image, label = sample
    return _AUGMENT(image), label


def write_streaming(jpegs: list[str], folder: Path) -> None:
    import streaming

    # A column of the type "jpeg" would be decoded by Pillow, which is slower than torchvision.
    columns = {"image": "bytes", "label": "int"}
    with streaming.MDSWriter(out=str(folder), columns=columns, size_limit=SHARD_BYTES) as writer:
        for label, path in enumerate(jpegs):
            writer.write({"image": Path(path).read_bytes(), "label": label})


def streaming_loader(url: str, cache: Path, workers: int) -> Any:
    import streaming

    class Photos(streaming.StreamingDataset):  # type: ignore[misc]
        def get_item(self, sample_id: int, retry: int = 7) -> tuple[torch.Tensor, int]:
            sample = super().get_item(sample_id, retry)
            jpeg = torch.frombuffer(sample["image"], dtype=torch.uint8)
            return _AUGMENT(decode_jpeg(jpeg, ImageReadMode.RGB)), sample["label"]

    dataset = Photos(remote=url, local=str(cache), shuffle=True, batch_size=BATCH)
    # Forked workers would share the connection that fetched the index, and would stall or read each other's replies.
    for stream in dataset.streams:
        stream._downloader.clean_up()
    return DataLoader(dataset, BATCH, num_workers=workers, multiprocessing_context="fork")


WRITERS = {"LitData": write_litdata, "Streaming": write_streaming}
LOADERS = {"LitData": litdata_loader, "Streaming": streaming_loader}
