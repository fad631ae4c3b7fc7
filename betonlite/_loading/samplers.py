"""Draw an epoch from a user's sampler or batch sampler, so that all ranks, and a resumed run, draw the same.

A batch sampler often wraps a sampler, which has the generator, the `set_epoch` or the rank. So these functions take
layers: what the user gave, and then what that wraps. A plain sampler is its only layer.
"""

from __future__ import annotations

import copy
import zlib
from collections.abc import Iterable, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .._util import checks
from .._util.seeding import borrowing_generators
from . import process_group

# A sampler is given this attribute, which holds its `epoch` as a loader last saw it. It lies on the sampler because
# several loaders may share one, and because it must be pickled together with that `epoch`.
_SEEN_EPOCH = "_betonlite_seen_epoch"
_DATASET_ATTRIBUTES = ("dataset", "data_source")

Layers = Sequence[Any]


class Drawn(NamedTuple):
    """One epoch of a sampler: (N,) places in the loader's indices, and for a batch sampler the length of each batch."""

    slots: NDArray[np.int64]
    lengths: NDArray[np.int64] | None

    @property
    def digest(self) -> int:
        digest = zlib.crc32(self.slots.data)
        return digest if self.lengths is None else zlib.crc32(self.lengths.data, digest)


def layers_of(batch_sampler: Any) -> list[Any]:
    layers = [batch_sampler]
    while isinstance(inner := getattr(layers[-1], "__dict__", {}).get("sampler"), Iterable):
        if any(inner is layer for layer in layers):
            break
        layers.append(inner)
    return layers


def draw(layers: Layers, epoch: int, key: int, count: int, *, as_batches: bool) -> Drawn:
    """Return one epoch of numbers below `count`. The generators of torch, NumPy and `random` follow `key` meanwhile."""
    seed = key % 2**63
    with borrowing_generators(key % 2**32):
        torch.default_generator.manual_seed(seed)
        for layer in reversed(layers):  # An outer layer may look at the inner one when it is told the epoch.
            if hasattr(layer, "set_epoch"):
                layer.set_epoch(epoch)
                torch.default_generator.manual_seed(seed)  # Seeded orders must not depend on what `set_epoch` drew.
        seeded = _with_seeded_generators(layers, seed)
        drawn = _draw_batches(seeded, count) if as_batches else Drawn(checks.sample_ids(seeded, count, "sampler"), None)
    take_new_epoch(layers)
    return drawn


def can_draw_again(layers: Layers, drawn: Drawn, epoch: int, key: int, count: int) -> bool:
    """Whether a sampler would draw again what it has just drawn. A copy is asked, so it does not move on."""
    if all(map(_is_known_to_repeat, layers)):
        return True
    shared = [layer.generator for layer in layers if _takes_a_generator(layer)]
    for layer in layers:
        shared += [value for name, value in getattr(layer, "__dict__", {}).items() if _is_dataset(name, value)]
    try:
        twin = copy.deepcopy(layers, {id(value): value for value in shared})
    except Exception:  # It holds something live, such as a running generator. Copying may fail with any error.
        return False
    return draw(twin, epoch, key, count, as_batches=drawn.lengths is not None).digest == drawn.digest


def count_batches(batch_sampler: Any) -> int | None:
    """Return the length of a batch sampler, unless it has none, or one that may depend on the epoch that it is told."""
    if not isinstance(batch_sampler, Sized) or hasattr(batch_sampler, "set_epoch"):
        return None
    try:
        return len(batch_sampler)
    except (TypeError, NotImplementedError):  # torch's BatchSampler has a length only if its sampler has one.
        return None


def describe_batches(layers: Layers) -> str:
    """Return the text by which a saved state recognises a batch sampler. Only a list's length is sure to be fixed."""
    batch_sampler = layers[0]
    count = len(batch_sampler) if isinstance(batch_sampler, Sequence) else "?"
    size = _first_integer(layers, "batch_size") or "?"
    return f"{type(batch_sampler).__name__} ({count_shares(layers) or 1} x {count} batches of {size})"


def take_new_epoch(layers: Layers) -> int | None:
    """Return the epoch that a script has given to the sampler itself, if it has done so since this was last asked."""
    new_epochs = []
    for layer in layers:
        attributes = getattr(layer, "__dict__", {})
        epoch = attributes.get("epoch")
        if hasattr(layer, "set_epoch") and isinstance(epoch, int | np.integer):
            if epoch != attributes.get(_SEEN_EPOCH, 0) and epoch >= 0:
                new_epochs.append(int(epoch))
            attributes[_SEEN_EPOCH] = epoch
    return max(new_epochs, default=None)


def count_shares(layers: Layers) -> int | None:
    """Return how many ranks a sampler divides an epoch among, as DistributedSampler does, or else None."""
    return _first_integer(layers, "num_replicas", "world_size", "num_processes")


def draws_other_samples(layers: Layers) -> bool:
    """Whether a sampler is known to choose other samples in each epoch, and not just another order."""
    return any(hasattr(layer, "weights") or getattr(layer, "replacement", False) for layer in layers)


def rank_of(layers: Layers) -> int:
    """Return the rank whose share a sampler draws. It is 0 for a sampler that draws the whole epoch."""
    if (count_shares(layers) or 1) == 1:
        return 0
    if (rank := _first_integer(layers, "rank", "process_index")) is not None:
        return rank
    return process_group.rank_in_group().rank if process_group.has_group() else 0


def _first_integer(layers: Layers, *names: str) -> int | None:
    values = (getattr(layer, name, None) for layer in layers for name in names)
    return next((int(value) for value in values if isinstance(value, int | np.integer)), None)


def _with_seeded_generators(layers: Layers, seed: int) -> Any:
    """Return the outermost layer. A layer that takes a generator is copied, and so are those around it."""
    seeded = None
    for depth, layer in enumerate(reversed(layers)):
        changes = {} if seeded is None else {"sampler": seeded}
        if _takes_a_generator(layer):
            changes["generator"] = torch.Generator().manual_seed(seed ^ depth)
        if changes:
            seeded = copy.copy(layer)
            for name, value in changes.items():
                setattr(seeded, name, value)
    return layers[0] if seeded is None else seeded


def _draw_batches(batch_sampler: Any, count: int) -> Drawn:
    slots: list[Any] = []
    lengths: list[int] = []
    for batch in batch_sampler:
        numbers = batch.tolist() if hasattr(batch, "tolist") else batch
        if not isinstance(numbers, Iterable):
            raise TypeError(
                f"batch_sampler must yield a list of numbers for each batch, not {batch!r:.100}. If it yields one "
                "number at a time, pass it as `sampler`."
            )
        first = len(slots)
        slots += numbers
        if len(slots) == first:
            raise ValueError(
                f"batch_sampler yielded no samples for batch {len(lengths)}. Have it leave that batch out."
            )
        lengths.append(len(slots) - first)
    return Drawn(checks.sample_ids(slots, count, "A batch of batch_sampler"), np.array(lengths, np.int64))


def _is_known_to_repeat(sampler: Any) -> bool:
    return isinstance(sampler, Sequence | np.ndarray | torch.Tensor) or type(sampler).__module__.startswith("torch.")


def _takes_a_generator(sampler: Any) -> bool:
    return isinstance(getattr(sampler, "generator", False), torch.Generator | None)


def _is_dataset(name: str, value: Any) -> bool:
    """A dataset may be too large to copy. A plain list is copied even so, since a sampler may shuffle it in place."""
    return isinstance(value, torch.utils.data.Dataset) or (name in _DATASET_ATTRIBUTES and type(value) is not list)
