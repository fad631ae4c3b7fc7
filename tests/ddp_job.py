"""A training job for torchrun: ddp_job.py FILE FOLDER [STEP_TO_DIE_AT]. It goes on from FOLDER/state.json."""

import json
import os
import signal
import sys
import zlib
from pathlib import Path

import torch

from betonlite import Loader, OrderOption
from betonlite.decoders import RandomResizedCropRGBImageDecoder


def make_loader(path, **options):
    pipelines = {"image": [RandomResizedCropRGBImageDecoder(8)]}
    return Loader(path, 2, 1, order=OrderOption.RANDOM, indices=range(48), pipelines=pipelines, **options)


def described(images, labels):
    return [[label.item(), zlib.crc32(image)] for image, label in zip(images, labels, strict=True)]


if __name__ == "__main__":
    folder, fatal_step = Path(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else None
    loader = make_loader(sys.argv[1], distributed=True)
    # A file in place of torchrun's own store, so that nothing listens beyond loopback.
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    torch.distributed.init_process_group("gloo", f"file://{folder}/group{ranks}", rank=rank, world_size=ranks)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(192, 1))
    if (folder / "state.json").exists():
        loader.load_state_dict(json.loads((folder / "state.json").read_text()))
    for _ in range(loader.next_epoch, 2):
        for step, (images, labels) in enumerate(loader):
            if step == fatal_step and rank == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            model(torch.from_numpy(images).flatten(1).float()).sum().backward()
            gathered = [None] * ranks
            torch.distributed.all_gather_object(gathered, (loader.state_dict(), described(images, labels)))
            assert all(state == loader.state_dict() for state, _ in gathered)
            if rank == 0:
                with open(folder / "seen.jsonl", "a") as seen:
                    print(
                        json.dumps([one for row in zip(*(part for _, part in gathered), strict=True) for one in row]),
                        file=seen,
                    )
                (folder / "state.json").write_text(json.dumps(loader.state_dict()))
            torch.distributed.barrier()
