"""Who this process is among the ranks, and what a torch sampler draws."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from . import _arguments


def given_rank(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    if (rank is None) != (world_size is None):
        raise ValueError("Give rank and world_size together, or neither.")
    if rank is None:
        return None
    ranks = _arguments.integer("world_size", world_size, 1)
    return _arguments.integer("rank", rank, 0, ranks - 1), ranks


def torchs_rank() -> tuple[int, int]:
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        raise RuntimeError(
            "distributed=True needs torch.distributed.init_process_group() first. Without it, pass rank and world_size."
        )
    return torch.distributed.get_rank(), torch.distributed.get_world_size()


def draw(sampler: Any, epoch: int, key: int, count: int) -> NDArray[np.int64]:
    """One epoch of places below `count`. torch's randomness follows `key`, so that ranks and resumed runs agree."""
    if hasattr(sampler, "set_epoch"):
        sampler.set_epoch(epoch)
    seed = key % 2**63
    if isinstance(getattr(sampler, "generator", False), torch.Generator | None):
        sampler = copy.copy(sampler)
        sampler.generator = torch.Generator().manual_seed(seed)
        return _arguments.sample_ids(sampler, count, "sampler")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return _arguments.sample_ids(sampler, count, "sampler")
