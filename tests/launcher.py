"""Run scripts on one rank or several, without importing the frameworks anew for each.

Each line of input is a JSON list: a folder, the number of ranks, a script and its arguments. The reply is a line with
the ranks' exit codes. Rank n's output goes to n.txt in the folder.
"""

import gc
import json
import multiprocessing
import os
import runpy
import sys
from pathlib import Path

import accelerate  # noqa: F401
import lightning  # noqa: F401
import timm  # noqa: F401
import torch

import betonlite.loader
import betonlite.transforms  # noqa: F401
from betonlite._render.cpu import load_renderer


def run_rank(folder, rank, ranks, command):
    with open(folder / f"{rank}.txt", "w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    if ranks > 1:
        as_torchrun_sets = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
        os.environ.update({name: str(value) for name, value in as_torchrun_sets.items()}, MASTER_PORT="0")
        # torch's usual rendezvous listens on every interface, so the ranks meet in a file.
        init_process_group = torch.distributed.init_process_group
        torch.distributed.init_process_group = lambda backend, **_: init_process_group(
            backend, f"file://{folder}/group", rank=rank, world_size=ranks
        )
    sys.argv = command
    sys.path[0] = str(Path(command[0]).parent)
    runpy.run_path(command[0], run_name="__main__")


def run_ranks(folder, ranks, *command):
    fork = multiprocessing.get_context("fork")
    running = [fork.Process(target=run_rank, args=(Path(folder), rank, ranks, list(command))) for rank in range(ranks)]
    for process in running:
        process.start()
    for process in running:
        process.join(100)
        process.kill()
        process.join()
    return [process.exitcode for process in running]


if __name__ == "__main__":
    load_renderer()
    # A collection in a rank would otherwise touch, and so copy, every page that it shares with this process.
    gc.freeze()
    for line in sys.stdin:
        print(json.dumps(run_ranks(*json.loads(line))), flush=True)
