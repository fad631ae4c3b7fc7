"""`betonlite verify` reads every value of a dataset, and lists the samples that are damaged."""

from __future__ import annotations

import argparse
import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from tqdm import tqdm

from .. import BetonError, SampleError
from .._dataset.advice import copy_command, local_files_of, salvage_advice
from .._dataset.composite.dataset import CompositeDataset
from .._dataset.dataset import Dataset
from .._dataset.opening import open_dataset
from .._dataset.values import read_value
from .._format.column import Ids
from .._format.errors import RESTORE_ADVICE
from .._kernels.base.checksum import checksum_ranges
from .._kernels.jpeg.indexer import index_jpeg
from .._util import checks
from .._util.text import counted, path_argument, printable
from .dataset_argument import add_version_argument

SUMMARY = "Check every checksum of a .beton file, decode every image, and list the bad samples."
_SAMPLES_IN_A_TASK = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--num-workers", type=int, default=-1, metavar="N", help="threads (default: one for each core)")
    parser.add_argument("--quiet", action="store_true", help="print only what is wrong")
    add_version_argument(parser)


def run(options: argparse.Namespace) -> None:
    dataset = open_dataset(options.file, version=options.version)
    for file in dataset.files:  # Opening by an index has checked no table, and opening an object skips this one.
        if file.data.is_remote:
            file.allocation_table.read()
    damaged = _list_damaged_samples(dataset, options)
    total = counted(dataset.num_samples, "sample")
    if damaged:
        raise BetonError(f"{dataset.path}: {damaged:,} of {total} are damaged.{_advice(dataset, damaged)}")
    if not options.quiet:
        caveat = "" if dataset.has_checksums else " It has no checksums, so damage that still decodes goes unseen."
        print(f"{printable(dataset.path)}: {total}, none damaged.{caveat}")


def _list_damaged_samples(dataset: Dataset, options: argparse.Namespace) -> int:
    """Check every sample on several threads, and print an error for each damaged one, in order. Return how many."""
    # The kernels are loaded before the threads that use them start.
    checksum_ranges.load()
    index_jpeg.load()
    damaged = 0
    threads = ThreadPoolExecutor(checks.worker_count(options.num_workers))
    try:
        # With `disable=None`, tqdm shows its bar only on a terminal.
        with tqdm(total=dataset.num_samples, unit=" samples", disable=True if options.quiet else None) as bar:
            for ids, held in dataset.in_groups(np.arange(dataset.num_samples)):
                tasks = np.split(ids, range(_SAMPLES_IN_A_TASK, len(ids), _SAMPLES_IN_A_TASK))
                for task, errors in zip(tasks, threads.map(functools.partial(_errors_in, held), tasks), strict=True):
                    for error in errors:
                        bar.write(printable(error))
                    damaged += len(errors)
                    bar.update(len(task))
    finally:
        threads.shutdown(cancel_futures=True)  # After Ctrl-C, this does not wait for the tasks that have not begun.
    return damaged


def _errors_in(dataset: Dataset, samples: Ids) -> list[str]:
    """Return a message for each of these samples that fails its checksum, or has a value that cannot be read."""
    errors = []
    for sample in samples.tolist():
        try:
            dataset.check_samples(np.array([sample]))
            for column in dataset.columns.values():
                read_value(dataset, column, sample)
        except SampleError as error:
            errors.append(str(error))
    return errors


def _advice(dataset: Dataset, damaged: int) -> str:
    """Return what the user can do about this many damaged samples, as sentences that each start with a space."""
    advice = ""
    members = dataset.members if isinstance(dataset, CompositeDataset) else ()
    if any(member.is_changed for member in members):
        command = f"betonlite delete {path_argument(dataset.path)} --version {dataset.version} --samples N ..."
        return f" Restore their files from a copy, or leave them out with `{command}`."
    if damaged < dataset.num_samples:
        if dataset.is_remote:
            advice += f" `{copy_command(dataset.path)} --on-error skip` saves the others."
        else:
            advice += salvage_advice(dataset.path, local_files_of(dataset.path))
    if any("shard" in file.meta for file in dataset.files[:1]):
        advice += " To mend a set of shards, remove the damaged ones and run its conversion again."
    return advice or f" {RESTORE_ADVICE}"
