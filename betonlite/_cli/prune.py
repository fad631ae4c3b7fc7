"""`betonlite prune` gives up old versions, and removes their files."""

from __future__ import annotations

import argparse

from .._changes.pruning import carry_out, plan_prune
from .._changes.transaction import folder_to_change
from .._util import checks
from .._util.text import byte_size, counted, printable

SUMMARY = "Give up a dataset's old versions for good, and remove the files that only they needed."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("dataset", metavar="DATASET")
    add("--keep", type=int, default=1, metavar="N", help="how many of the latest versions to keep (default: 1)")
    add("--dry-run", action="store_true", help="list the files, and remove nothing")


def run(options: argparse.Namespace) -> None:
    keep = checks.integer("--keep", options.keep, 1)
    folder = folder_to_change(options.dataset, None)
    plan = plan_prune(folder, keep, is_dry_run=options.dry_run)
    if options.dry_run:
        for file in plan.files:
            print(printable(folder.path_of(file.name)))
    else:
        carry_out(folder, plan)
    size = byte_size(sum(file.size for file in plan.files))
    print(
        f"{printable(folder.path)}: {'would remove' if options.dry_run else 'removed'} "
        f"{counted(len(plan.versions), 'version')} and {counted(len(plan.files), 'file')}, of {size}."
    )
