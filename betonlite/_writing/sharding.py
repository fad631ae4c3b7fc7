"""Write a dataset as a set of shards, each in one task of any executor."""

from __future__ import annotations

import concurrent.futures
import contextlib
import glob
import multiprocessing.connection
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

from .._format.file import BetonFile
from .._text import printable
from ..errors import BetonError, FormatError


def shard_path(folder: str, number: int, count: int) -> str:
    return os.path.join(folder, f"shard-{number:05}-of-{count:05}.beton")


def missing_shards(folder: str, count: int, identity: str) -> list[int]:
    """A shard that does not open counts as missing. Files of another set would be mixed into this one."""
    numbers = {shard_path(folder, number, count): number for number in range(count)}
    missing = set(numbers.values())
    for path in glob.glob(os.path.join(glob.escape(folder), "*.beton")):
        found = identity if path in numbers else None
        with contextlib.suppress(FormatError):
            found = (BetonFile(path).meta.get("shard") or {}).get("set")
            missing.discard(numbers.get(path, -1))
        if found != identity or path not in numbers:
            raise BetonError(
                f"{path} was written from other samples, with other settings or as one of another number of shards. "
                "Empty that folder, or choose another."
            )
    return sorted(missing)


def run_all(executor: Any, task: Callable[..., Any], jobs: Any, count: int, folder: str, progress: bool) -> list[Any]:
    """The result of `task(*job)` for each job, in order. At the first error, those not yet begun are called off."""
    futures = [executor.submit(task, *job) for job in jobs]
    name = printable(os.path.basename(folder))
    try:
        with tqdm(total=count, initial=count - len(futures), desc=name, unit=" shards", disable=not progress) as bar:
            for future in concurrent.futures.as_completed(futures):
                future.result()
                bar.update()
    except concurrent.futures.BrokenExecutor as error:
        raise BetonError(
            f"{folder}: a worker died. Run this again, and it will write only the missing shards."
        ) from error
    finally:
        for future in futures:
            future.cancel()
    return [future.result() for future in futures]


def end_with_parent() -> None:
    """Prepare a process of a standard pool, which would otherwise outlive a parent that is killed."""

    def watch() -> None:
        multiprocessing.connection.wait([multiprocessing.parent_process().sentinel])  # type: ignore[union-attr]
        os._exit(1)

    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    threading.Thread(target=watch, daemon=True).start()
