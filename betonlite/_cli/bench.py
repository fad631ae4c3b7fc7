"""`betonlite bench` times a loader on the user's own file and machine."""

from __future__ import annotations

import argparse
import time
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import BetonError, OrderOption, Reader
from .._format.schema import Kind
from .._util import checks
from .._util.text import counted, printable

if TYPE_CHECKING:
    from .._runtime.stats import Stats
    from ..loader import Loader

SUMMARY = "Time loading a .beton file, with a random resized crop and a flip on each image."
_FEWEST_BATCHES = 32  # A small file is repeated, so that this times loading and not starting epochs.


class _Timing(NamedTuple):
    """How many samples came in a second, and the loader's statistics for the epoch that had the most samples."""

    rate: float
    stats: Stats


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE")
    add("--batch-size", type=int, default=256, metavar="N", help="default: 256")
    add("--size", type=int, default=224, metavar="SIDE", help="of the crops (default: 224)")
    add("--num-workers", type=int, default=-1, metavar="N", help="threads (default: one for each core)")
    orders = [order.name.lower() for order in OrderOption]
    add("--order", choices=orders, help="default: random, or quasi_random for a URL")
    add("--cache-dir", metavar="FOLDER", help="in which to keep what is fetched from a URL")
    add("--no-os-cache", dest="os_cache", action="store_false", help="read as os_cache=False does")
    add("--seconds", type=float, default=5, help="how long to run (default: 5)")


def run(options: argparse.Namespace) -> None:
    # These are imported here, because the other commands can do without torch.
    from ..decoders import RandomResizedCropRGBImageDecoder
    from ..loader import Loader
    from ..transforms import RandomHorizontalFlip, ToTensor, ToTorchImage

    seconds = checks.number("--seconds", options.seconds, 0)
    reader = Reader(options.file)
    if not len(reader):
        raise BetonError(f"{options.file}: the file has no samples to time.")
    stages = [RandomResizedCropRGBImageDecoder(options.size), RandomHorizontalFlip(), ToTensor(), ToTorchImage()]
    image_fields = [name for name, column in reader._dataset.columns.items() if column.schema.kind == Kind.IMAGE]
    pipelines: dict[str, Any] = dict.fromkeys(image_fields, stages)
    epoch_length = max(len(reader), _FEWEST_BATCHES * options.batch_size)
    indices = np.arange(epoch_length) % len(reader)
    order = options.order or ("quasi_random" if reader._dataset.is_remote else "random")

    started = time.perf_counter()
    loader = Loader(
        options.file,
        batch_size=options.batch_size,
        num_workers=options.num_workers,
        os_cache=options.os_cache,
        order=OrderOption[order.upper()],
        cache_dir=options.cache_dir,
        seed=0,
        indices=indices,
        pipelines=pipelines,
    )
    next(iter(loader))
    print(f"First batch after {time.perf_counter() - started:.2f} s.")

    timing = _time_epochs(loader, seconds)
    unit = f"images/s at {options.size}x{options.size}" if image_fields else "samples/s"
    threads = counted(loader.num_workers, "thread")
    print(f"{printable(options.file)}: {timing.rate:,.0f} {unit}, batch {loader.batch_size}, on {threads}.")
    _heading, *details = str(timing.stats).splitlines()
    print("\n".join(map(printable, details)))


def _time_epochs(loader: Loader, seconds: float) -> _Timing:
    """Load batches for this long, or at least one."""
    samples = 0
    elapsed = 0.0
    started = time.perf_counter()
    fullest = loader.stats()
    while not samples or elapsed < seconds:
        for batch in loader:
            samples += len(batch[0])
            elapsed = time.perf_counter() - started
            if elapsed >= seconds:
                break
        fullest = max(fullest, loader.stats(), key=lambda stats: stats.samples)
    return _Timing(samples / elapsed, fullest)
