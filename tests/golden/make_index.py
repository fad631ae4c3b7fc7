"""Write index-1.tar.xz, a dataset with an index of format 1 that has been through every kind of change.

pets/        versions 1 to 8, of which `prune` has removed the first
other.beton  a second dataset, for a mixture
orders.json  seeded batches and saved states, which every later release must repeat
"""

import json
import tarfile
import tempfile
import zlib
from pathlib import Path

import numpy as np

import betonlite
from betonlite import DatasetWriter, Loader, Mixture, OrderOption
from betonlite.decoders import RandomResizedCropRGBImageDecoder
from betonlite.fields import FloatField, IntField, RGBImageField, TextField

FIELDS = {"image": RGBImageField("raw"), "label": IntField(), "caption": TextField()}
QUIET = {"num_workers": 1, "progress": False}


def picture(n):
    """About 10 kB, so that the quasi-random orders have several windows."""
    return np.arange((40 + n % 37) * 60 * 3).reshape(-1, 60, 3).astype(np.uint8) + np.uint8(n % 256)


def sample(n):
    return picture(n), n % 2, f"n°{n}"


def write(folder):
    pets = folder / "pets"
    DatasetWriter(pets, FIELDS, class_names=["cat", "dog"], **QUIET).write_shards(list(map(sample, range(240))), 3)
    betonlite.delete_samples(pets, [0, 100])
    betonlite.prune(pets)
    betonlite.add_column(pets, "score", FloatField(), np.arange(238) / 4, **QUIET)
    appended = [(*sample(n), -n) for n in range(240, 300)]
    betonlite.append(pets, appended, class_names=["fox", "cat"], **QUIET)
    betonlite.add_column(pets, "caption", TextField(), [f"#{n}" for n in range(298)], replace=True, **QUIET)
    betonlite.delete_samples(pets, [5, 290])
    betonlite.compact(pets, shard_bytes=1, **QUIET)
    betonlite.delete_samples(pets, [200])
    writer = DatasetWriter(folder / "other.beton", FIELDS, class_names=["elk", "dog"], **QUIET)
    writer.from_indexed_dataset(list(map(sample, range(300, 340))))


def cases(folder):
    pets = folder / "pets"
    mixture = Mixture([pets, folder / "other.beton"], [2, 1], length=200, fields=list(FIELDS))
    windows = {"cache_bytes": 1 << 20}
    return {
        "random": (pets, {"order": OrderOption.RANDOM}),
        "quasi-random": (pets, {"order": OrderOption.QUASI_RANDOM, **windows}),
        "quasi-random, version 4": (pets, {"order": OrderOption.QUASI_RANDOM, "version": 4, **windows}),
        "rank-local, rank 1 of 2": (pets, {"order": OrderOption.RANK_LOCAL, "rank": 1, "world_size": 2, **windows}),
        "mixture, sequential": (mixture, {}),
        "mixture, random, rank 2 of 3": (mixture, {"order": OrderOption.RANDOM, "rank": 2, "world_size": 3}),
        "mixture, quasi-random": (mixture, {"order": OrderOption.QUASI_RANDOM, **windows}),
        "mixture, rank-local": (mixture, {"order": OrderOption.RANK_LOCAL, "rank": 0, "world_size": 2, **windows}),
    }


def loader_of(dataset, options):
    stages = [RandomResizedCropRGBImageDecoder(4, interpolation="nearest")]
    return Loader(dataset, 16, 2, seed=11, drop_last=False, pipelines={"image": stages}, **options)


def digests(batches):
    return [zlib.crc32(images.tobytes() + labels.numpy().tobytes()) for images, labels, *_ in batches]


def record(dataset, options):
    loader = loader_of(dataset, options)
    first, batches = digests(loader), iter(loader)
    first += digests([next(batches), next(batches)])
    return {"before": first, "state": loader.state_dict(), "after": digests(batches)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write(folder := Path(name))
        orders = {name: record(*case) for name, case in cases(folder).items()}
        (folder / "orders.json").write_text(json.dumps(orders, indent=1))
        with tarfile.open(Path(__file__).with_name("index-1.tar.xz"), "w:xz") as tar:
            tar.add(folder, ".")
