"""Resuming, ranks and samplers."""

import itertools
import json
import pickle
import subprocess
import sys
import time
from collections import Counter

import ddp_job
import numpy as np
import pytest
import torch
from helpers import ROOT, picture, write
from torch.utils.data import DistributedSampler, RandomSampler, WeightedRandomSampler

from betonlite import Loader, OrderOption, Stage
from betonlite.decoders import RandomResizedCropRGBImageDecoder, SampleIndex
from betonlite.fields import RGBImageField
from betonlite.transforms import RandomHorizontalFlip


class Shuffling:
    def __iter__(self):
        return iter(torch.randperm(50)[:40].tolist())


ORDERS = {
    **{order.name: {"order": order} for order in OrderOption},
    "cached": {"order": OrderOption.QUASI_RANDOM, "os_cache": False, "cache_bytes": 1 << 20},
    "weighted": {"sampler": WeightedRandomSampler(range(1, 51), 45)},
    "unsized sampler": {"sampler": Shuffling()},
}


def loader_of(path, batch_size=7, **options):
    pipelines = {"image": [RandomResizedCropRGBImageDecoder(6), RandomHorizontalFlip()]}
    return Loader(path, batch_size, **{"num_workers": 2, "drop_last": False, "pipelines": pipelines, **options})


def samples(batches):
    return [tuple(one) for batch in batches for one in ddp_job.described(*batch)]


def ids(batches):
    return [sample for sample, _ in samples(batches)]


@pytest.mark.parametrize("order", ORDERS)
def test_resuming_from_every_step(mixed_file, order):
    loader = loader_of(mixed_file, **ORDERS[order])
    batches, states = [], [loader.state_dict()]
    for _ in range(3):
        for batch in loader:
            batches.append(samples([batch]))
            states.append(json.loads(json.dumps(loader.state_dict())))
    assert max(len(json.dumps(state)) for state in states) < 300
    for done, state in enumerate(states[:-1]):
        resumed = loader_of(mixed_file, num_workers=1 + done % 3, **ORDERS[order])
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        if done % 2:  # none of these loses the place
            resumed.set_epoch(state["epoch"])
            resumed = pickle.loads(pickle.dumps(resumed))
        epochs = range(resumed.next_epoch, 3)
        iter(resumed)
        assert [samples([batch]) for _ in epochs for batch in resumed] == batches[done:]
        assert len(resumed) == len(loader) == len(batches) // 3


def test_resuming_reads_no_earlier_sample(mixed_file):
    class Watching(Stage):
        def run(self, batch, context):
            seen.extend(context.ids)
            return batch

    seen, loader = [], Loader(mixed_file, 5, pipelines={"image": None, "label": [Watching()]})
    next(iter(loader))
    loader.load_state_dict({**loader.state_dict(), "position": 45})
    seen.clear()
    assert [labels.ravel().tolist() for (labels,) in loader] == [sorted(seen)] == [[45, 46, 47, 48, 49]]


@pytest.mark.parametrize(("before", "after"), [(1, 3), (3, 2), (2, 1), (4, 7)])
@pytest.mark.parametrize("order", ORDERS)
def test_resuming_on_other_ranks_loses_and_repeats_nothing(mixed_file, order, before, after):
    def ranks(count, batch_size):
        return [
            loader_of(mixed_file, batch_size, rank=rank, world_size=count, exactly_once=True, **ORDERS[order])
            for rank in range(count)
        ]

    wanted, first = Counter(samples(itertools.chain(*ranks(before, 3)))), ranks(before, 3)
    seen = [one for loader in first for one in samples(itertools.islice(loader, 2))]
    [state] = {json.dumps(loader.state_dict()) for loader in first}
    for loader in ranks(after, 4):
        loader.load_state_dict(json.loads(state))
        seen += samples(loader)
        assert loader.state_dict()["epoch"] == loader.next_epoch == 1
    assert Counter(seen) == wanted


def test_states_that_do_not_fit_are_refused(mixed_file, path):
    loader = loader_of(mixed_file)
    next(iter(loader))
    state, other = loader.state_dict(), write(path, {"image": RGBImageField()}, [picture(9, 9)] * 50)
    for target, given, message in (
        (loader_of(other), state, "saved with another dataset"),
        (loader_of(mixed_file, indices=range(49, -1, -1)), state, "within an epoch of SEQUENTIAL over 50"),
        (loader_of(mixed_file, order=OrderOption.RANDOM), state, "not of RANDOM"),
        (loader, {**state, "version": 2}, "newer betonlite"),
        (loader, {"epoch": 1}, "not what Loader.state_dict"),
    ):
        with pytest.raises(ValueError, match=message):
            target.load_state_dict(given)
    (elsewhere := path.with_stem("moved")).write_bytes(mixed_file.read_bytes())
    (moved := loader_of(elsewhere)).load_state_dict(state)
    assert ids(moved)[0] == 7
    moved.load_state_dict(state)
    moved.set_epoch(5)
    assert (ids(moved)[0], moved.next_epoch) == (0, 6)


@pytest.mark.parametrize("order", OrderOption)
@pytest.mark.parametrize(("indices", "count"), [(range(40, 45), 2), ([9], 2), (range(3, 50), 3)], ids=str)
def test_ranks_take_equal_steps_or_each_sample_once(mixed_file, order, indices, count):
    def shares(**options):
        ranks = [
            loader_of(mixed_file, 2, order=order, indices=indices, rank=rank, world_size=count, **options)
            for rank in range(count)
        ]
        batches = list(map(list, ranks))
        assert list(map(len, batches)) == list(map(len, ranks))
        return list(map(ids, batches))

    equal = shares()
    assert {len(share) for share in equal} == {-(-len(indices) // count)}
    assert set(itertools.chain(*equal)) == set(indices)
    assert sorted(itertools.chain(*shares(exactly_once=True, drop_last=True))) == list(indices)


def test_unequal_shares_agree_on_the_state_at_each_step(mixed_file):
    ranks = [loader_of(mixed_file, 4, indices=range(9), rank=rank, world_size=2, exactly_once=True) for rank in (0, 1)]
    for loader in ranks:
        next(iter(loader))
    assert ranks[0].state_dict() == ranks[1].state_dict()
    assert ranks[1].state_dict()["position"] == 8


def test_a_pending_resume_survives_filter_and_yields_to_set_epoch(mixed_file):
    loader = loader_of(mixed_file)
    next(iter(loader))
    loader.load_state_dict(state := loader.state_dict())
    assert loader.filter("label", lambda label: label < 3).indices.tolist() == [0, 1, 2]
    assert loader.state_dict() == state
    loader.indices = range(20)
    loader.set_epoch(0)
    assert ids(loader) == list(range(20))


def test_a_sampler_that_makes_its_own_shares_resumes_only_as_it_was(mixed_file):
    loader = loader_of(mixed_file, sampler=DistributedSampler(range(50), 2, 0))
    next(iter(loader))
    with pytest.raises(ValueError, match=r"of DistributedSampler \(2 x 25 draws\)"):
        loader_of(mixed_file, sampler=DistributedSampler(range(50), 4, 0)).load_state_dict(loader.state_dict())


def test_mistakes_with_ranks(mixed_file):
    for options, error, message in (
        ({"distributed": True}, RuntimeError, "init_process_group"),
        ({"sampler": iter([1])}, TypeError, "cannot be one"),
        ({"rank": 0}, ValueError, "together"),
        ({"rank": 2, "world_size": 2}, ValueError, "rank must be from 0 to 1"),
        ({"sampler": [1], "order": OrderOption.RANDOM}, ValueError, "takes the place of `order`"),
        ({"sampler": DistributedSampler(range(9), 2, 0), "rank": 0, "world_size": 2}, ValueError, "DistributedSampler"),
        ({"sampler": [3], "indices": [1, 2]}, ValueError, "sampler holds 3"),
    ):
        with pytest.raises(error, match=message):
            iter(loader_of(mixed_file, **options))


def test_samplers(mixed_file):
    before, weighted = torch.get_rng_state(), WeightedRandomSampler([9, 1], 2000)
    loader = Loader(
        mixed_file,
        1000,
        indices=[20, 30],
        sampler=weighted,
        pipelines={"image": None, "label": None, "id": [SampleIndex()]},
    )
    first, second = (np.concatenate([batch[0] for batch in loader]).ravel() for _ in range(2))
    assert set(first) == {20, 30}
    assert 1720 < (first == 20).sum() < 1880
    assert (first != second).any()
    assert sorted(ids(loader_of(mixed_file, sampler=RandomSampler(range(50))))) == list(range(50))
    theirs, loader = (
        DistributedSampler(range(50), 2, 1),
        loader_of(mixed_file, sampler=DistributedSampler(range(50), 2, 1)),
    )
    for epoch in range(2):
        theirs.set_epoch(epoch)
        assert ids(loader) == list(theirs)
    ids(loader_of(mixed_file, sampler=Shuffling()))
    assert torch.equal(torch.get_rng_state(), before)


def test_torchrun_is_killed_and_resumed_on_three_ranks(mixed_file, tmp_path, loopback):
    def torchrun(ranks, *more):
        rendezvous = (
            "--rdzv-backend=c10d",
            f"--rdzv-endpoint={tmp_path}/meet{ranks}",
            "--rdzv-conf=store_type=file",
            "--local-addr=127.0.0.1",
        )
        job = [f"--nproc-per-node={ranks}", *rendezvous, ROOT / "tests" / "ddp_job.py", mixed_file, tmp_path, *more]
        return subprocess.run([sys.executable, "-m", "torch.distributed.run", *job], capture_output=True, text=True)

    assert "SIGKILL" in torchrun(2, "3").stderr
    assert json.loads((tmp_path / "state.json").read_text())["position"] == 12
    assert (resumed := torchrun(3)).returncode == 0, resumed.stderr
    seen = [tuple(one) for line in (tmp_path / "seen.jsonl").read_text().splitlines() for one in json.loads(line)]
    alone = ddp_job.make_loader(mixed_file, seed=0)
    assert seen == samples(alone) + samples(alone)


def test_stats_name_the_slow_stage(mixed_file):
    class Dawdling(Stage):
        def run(self, batch, context):
            time.sleep(0.05)
            return batch

    loader = Loader(mixed_file, 10, 1, pipelines={"image": [RandomResizedCropRGBImageDecoder(8), Dawdling()]})
    assert loader.stats().advice == "No batch has been taken yet."
    for _ in range(2):  # the first may load kernels from disk
        list(loader)
    stats = loader.stats()
    assert (stats.samples, stats.images_per_second) == (50, 50 / stats.seconds)
    assert stats.stage_seconds["image: Dawdling"] >= 0.25 > 0 < stats.stage_seconds["image: decoding"]
    assert 0 < stats.waiting_share <= 1
    for changes, advice in (
        ({}, "Bound by image: Dawdling"),
        ({"disk_bytes": 1 << 30}, "Bound by disk"),
        ({"stage_seconds": {"reading": 2, "image: decoding": 1}}, "Bound by disk"),
        ({"stage_seconds": {"fetching": 2, "image: decoding": 1}}, "Bound by the object store"),
        ({"stage_seconds": {"image: decoding": 2, "reading": 1}}, "Bound by decoding"),
        ({"waiting_seconds": 0}, "keeps up"),
    ):
        assert advice in str(type(stats)(**{**vars(stats), "disk_bytes": 0, **changes}))
