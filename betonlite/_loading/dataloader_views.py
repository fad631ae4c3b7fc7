"""A loader's `dataset`, `sampler` and `batch_sampler`, for code that was written for torch's DataLoader.

Each is a view: it keeps nothing but its loader, and shows that loader as it is now.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, Sampler, SequentialSampler


class LoaderDataset(Dataset[tuple[Any, ...]]):
    """The samples that a loader visits. Item n is sample `loader.indices[n]`, as the loader's pipelines make it.

    As with torchvision's datasets, each look draws new augmentations from torch's global generator.
    """

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __len__(self) -> int:
        return len(self._loader.indices)

    def __getitem__(self, slot: int) -> tuple[Any, ...]:
        return self.__getitems__([slot])[0]

    def __getitems__(self, slots: Sequence[int]) -> list[tuple[Any, ...]]:
        """A DataLoader asks for a whole batch in this way, so that stages such as mixup see one."""
        ids = self._loader.indices[[operator.index(slot) for slot in slots]]
        positions = torch.randint(1 << 62, (len(ids),), device="cpu").numpy()
        samples: list[tuple[Any, ...]] = self._loader._load_samples(ids, positions)
        return samples

    @property
    def classes(self) -> list[str]:
        """The class names, by label, as ImageFolder has them."""
        names: list[str] | None = self._loader.reader.class_names
        if names is None:
            raise AttributeError(f"{self._loader.fname} has no class names. DatasetWriter takes them as class_names.")
        return names

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.classes)}

    def set_epoch(self, epoch: int) -> None:
        """timm's training script tells the dataset the epoch, and else on a single process it tells nobody."""
        self._loader._announce_epoch(epoch)


class LoaderSampler(Sampler[int]):
    """What this rank visits in the coming epoch, where 3 means `loader.indices[3]`. Looking does not advance it."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __len__(self) -> int:
        return int(self._loader._plan_for_length().share_size)

    def __iter__(self) -> Iterator[int]:
        plan = self._loader._whole_coming_epoch()
        ids = plan.between(0, plan.share_size).ids
        known_ids, slots = np.unique(self._loader.indices, return_index=True)
        if not np.isin(ids, known_ids).all():
            raise ValueError(f"{self._loader.fname}: its order visits samples that are not among its indices.")
        visited: list[int] = slots[known_ids.searchsorted(ids)].tolist()
        return iter(visited)

    def set_epoch(self, epoch: int) -> None:
        self._loader._announce_epoch(epoch)


class SequentialLoaderSampler(LoaderSampler, SequentialSampler):
    """Lightning tells by this base class that a loader does not shuffle."""


class LoaderBatchSampler(Sampler[list[int]]):
    """The coming epoch's batches, as lists in which 3 means `loader.indices[3]`."""

    def __init__(self, loader: Any, sampler: LoaderSampler) -> None:
        self._loader = loader
        self.sampler = sampler

    @property
    def batch_size(self) -> int:
        return int(self._loader.batch_size)

    @property
    def drop_last(self) -> bool:
        return bool(self._loader.drop_last and not self._loader.exactly_once)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[list[int]]:
        plan = self._loader._whole_coming_epoch()
        slots = list(self.sampler)
        return (slots[slice(*plan.bounds(number))] for number in range(plan.batch_count))
