"""torchvision's decoder and v2 transforms, in a DataLoader."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..data import BATCH, PASS_IMAGES, SIDE, Pass


@dataclass(frozen=True)
class _DecodedFiles:
    files: list[str]
    transform: Any

    def __len__(self) -> int:
        return PASS_IMAGES

    def __getitem__(self, index: int) -> tuple[Any, int]:
        from torchvision.io import ImageReadMode, decode_jpeg, read_file

        path = self.files[index % len(self.files)]
        image = decode_jpeg(read_file(path), ImageReadMode.RGB)
        return self.transform(image), index


def build(files: list[str], workers: int) -> Pass:
    from torch.utils.data import DataLoader
    from torchvision.transforms import v2

    dataset: Any = _DecodedFiles(files, v2.Compose([v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip()]))
    loader = DataLoader(dataset, BATCH, shuffle=True, num_workers=workers, persistent_workers=True)
    return lambda: sum(len(images) for images, _ in loader)
