"""Buckets, batch samplers and sizes that are drawn for each batch."""

import itertools
import json
import math
import pickle
import warnings
from collections import Counter, defaultdict

import numpy as np
import pytest
import torch
from helpers import crop_and_resize, picture, write
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    WeightedRandomSampler,
)

from betonlite import Loader, Mixture, OrderOption, PipelineSpec
from betonlite._loading import batching, orders
from betonlite._loading.batch_plan import BatchPlan
from betonlite._loading.schedules import Leg
from betonlite._loading.shapes import BatchShapes
from betonlite._runtime.buffers import BufferPool
from betonlite.compat._crops import ResizedCropRGBImageDecoder
from betonlite.compat._operation import AllocationQuery, Operation
from betonlite.decoders import (
    CenterCropRGBImageDecoder,
    GeometryDecoder,
    MaskDecoder,
    RandomResizedCropRGBImageDecoder,
    SampleIndex,
)
from betonlite.fields import IntField, MaskField, RGBImageField
from betonlite.order import TraversalOrder
from betonlite.transforms import CutMix, ImageMixup, RandomHorizontalFlip

SIZES = [(40 + 3 * number, 150 - number) for number in range(50)]  # These are the images of `mixed_file`.
BUCKETS = [(8, 8), (6, 12), (4, 16), (12, 8)]
RANDOM = {"order": OrderOption.RANDOM}
LISTS = [[3], [9, 8, 7, 6, 5, 4], [0, 1], [20, 21, 22, 23, 24, 25, 26, 27, 28], [40, 41, 42], [30], [31, 32, 33, 34]]


class OwnCrops(ResizedCropRGBImageDecoder):
    get_crop_generator = staticmethod(lambda height, width, scale, ratio: (0, 0, 8, 8))


def nearest(size, buckets=BUCKETS):
    return min(buckets, key=lambda bucket: abs(math.log(bucket[1] / bucket[0]) - math.log(size[1] / size[0])))


def loader_of(path, batch_size=4, **options):
    pipelines = {"image": [RandomResizedCropRGBImageDecoder(5), RandomHorizontalFlip()], "id": [SampleIndex()]}
    defaults = {"num_workers": 2, "drop_last": False, "seed": 1, "pipelines": pipelines}
    return Loader(path, batch_size, **{**defaults, **options})


def on_ranks(path, ranks, *arguments, **options):
    return [loader_of(path, *arguments, rank=rank, world_size=ranks, **options) for rank in range(ranks)]


def taken(batches, count=None):
    """Return the ids, the size and the pixels of each batch."""
    return [
        (batch[-1].ravel().tolist(), tuple(batch[0].shape[1:3]), np.asarray(batch[0]).tobytes())
        for batch in itertools.islice(batches, count)
    ]


def ids_in(*epochs):
    return [sample for epoch in epochs for ids, _, _ in epoch for sample in ids]


def pixels_by_id(*epochs):
    return {
        sample: row.tobytes()
        for epoch in epochs
        for ids, _, pixels in epoch
        for sample, row in zip(ids, np.frombuffer(pixels, np.uint8).reshape(len(ids), -1), strict=True)
    }


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))


class Backwards(TraversalOrder):
    def sample_order(self, epoch):
        rank, ranks = self.loader._rank()
        return self.indices[::-1][rank::ranks]


class ByParity(BatchSampler):
    """Groups what its sampler yields, as the batch sampler of torchvision's detection reference does."""

    def __init__(self, sampler, batch_size):
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, False

    def __iter__(self):
        waiting = defaultdict(list)
        for number in self.sampler:
            waiting[number % 2].append(number)
            if len(waiting[number % 2]) == self.batch_size:
                yield waiting.pop(number % 2)


class Growing:
    """Has as many batches as its epoch says, and no length."""

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return iter(torch.randperm(50).tensor_split(self.epoch + 3))


class Shapes:
    """Stands for a column of images, of which `sizes` has the (N, 2) heights and widths."""

    def __init__(self, sizes):
        self.sizes = np.array(sizes).reshape(-1, 2)

    def image_shapes(self, ids):
        return *self.sizes[ids].T, None


def plans_of(sizes, ranks, batch_size, drop_last=False, exactly_once=False, key=5, legs=(), step=0):
    leg = Leg(step, ranks, batch_size, drop_last, exactly_once)
    ids_at = orders.sequential(np.arange(len(sizes)))
    return [
        batching.in_buckets(
            BatchPlan(ids_at, len(sizes), batch_size, drop_last, rank, ranks),
            BatchShapes.of_buckets(BUCKETS),
            Shapes(sizes),
            key,
            legs,
            leg,
        )
        for rank in range(ranks)
    ]


def batches_of(plan):
    return [plan.batch(number).ids.tolist() for number in range(plan.batch_count)]


@pytest.mark.parametrize(("drop_last", "exactly_once"), [(False, False), (True, False), (False, True)])
def test_any_schedule_keeps_its_promises(drop_last, exactly_once):
    random = np.random.default_rng(0)
    for count, ranks, batch_size in itertools.product((0, 1, 2, 7, 23, 90), (1, 2, 5), (1, 2, 6)):
        sizes = [BUCKETS[number] for number in random.choice(4, count, p=(0.6, 0.25, 0.1, 0.05))]
        plans = plans_of(sizes, ranks, batch_size, drop_last, exactly_once)
        batches = [batch for plan in plans for batch in batches_of(plan)]
        assert all(0 < len(batch) <= batch_size and len({sizes[sample] for sample in batch}) == 1 for batch in batches)
        visits = Counter(itertools.chain(*batches))
        steps = [plan.batch_count for plan in plans]
        formed = sum((math.floor if drop_last else math.ceil)(n / batch_size) for n in Counter(sizes).values())
        if exactly_once:
            assert sum(steps) == formed
            assert max(steps) - min(steps) <= 1
        else:
            assert steps == [(math.floor if drop_last else math.ceil)(formed / ranks)] * ranks
        if drop_last:
            assert visits.total() == len(visits) == len(batches) * batch_size
        else:
            assert len(visits) == count
            assert visits.total() == max(count, len(batches))
        positions = np.concatenate([plan.between(0, plan.share_size).positions for plan in plans])
        assert len(set(positions.tolist())) == visits.total()

        plan = plans[-1].after(1)
        assert batches_of(plan) == batches_of(plans[-1])[1:]
        owners = [number for number, batch in enumerate(batches_of(plan)) for _ in batch]
        assert plan.batch_numbers(0, len(owners)).tolist() == owners
        firsts, stops = np.sort(random.integers(0, len(owners) + 1, (2, 20)), axis=0)
        wanted = [len(set(owners[first:stop])) for first, stop in zip(firsts, stops, strict=True)]
        assert plan.count_batches_within(firsts, stops).tolist() == wanted


def test_ranks_keep_to_their_own_part_of_the_order_and_to_its_pace():
    sizes = np.array(BUCKETS)[np.random.default_rng(0).choice(4, 20_000, p=(0.6, 0.25, 0.1, 0.05))]
    for rank, plan in enumerate(plans_of(sizes, 4, 8)):
        positions = plan.between(0, plan.share_size).positions
        assert (positions % 4 == rank).mean() > 0.99
        assert np.percentile(abs(positions - 4 * np.arange(len(positions))), 95) < 500


def test_a_rare_buckets_batch_falls_anywhere_in_the_epoch():
    sizes = [BUCKETS[number % 50 == 0] for number in range(400)]
    steps = [[0 in batch for batch in batches_of(plans_of(sizes, 1, 8, key=key)[0])].index(True) for key in range(40)]
    assert min(steps) < 10
    assert max(steps) > 40


def test_the_nearest_is_by_the_logarithm_and_the_first_listed_wins_a_tie():
    def chosen(buckets, sizes):
        shapes = BatchShapes.of_buckets(buckets)
        groups = shapes.groups_at(Shapes(sizes), lambda ids: ids, np.arange(len(sizes)))
        return [shapes.groups[group][0] for group in groups]

    buckets = [*((64 * number, 64 * (41 - number)) for number in range(1, 41)), (7, 7)]
    sizes = np.random.default_rng(0).integers(1, 65_535, (500, 2)).tolist()
    assert chosen(buckets, sizes) == [nearest(size, buckets) for size in sizes]
    for pair in itertools.permutations([(9, 9), (9, 16)]):
        assert chosen(pair, [(300, 400), (300, 399), (300, 401)]) == [pair[0], (9, 9), (9, 16)]


ORDERS = {
    **{order.name: {"order": order} for order in OrderOption},
    "windows": {"order": OrderOption.QUASI_RANDOM, "os_cache": False, "cache_bytes": 1 << 20, "verify": True},
    "indices": {"indices": [*range(10, 45), 12, 12], **RANDOM},
    "sampler": {"sampler": WeightedRandomSampler(range(1, 51), 45)},
}


@pytest.mark.parametrize("name", ORDERS)
def test_buckets_regroup_what_the_order_visits(mixed_file, name):
    plain = on_ranks(mixed_file, 3, exactly_once=True, **ORDERS[name])
    loaders = on_ranks(mixed_file, 3, buckets=BUCKETS, **ORDERS[name])
    for _ in range(2):
        lengths = [len(loader) for loader in loaders]
        coming = loaders[1].next_traversal_order().tolist()
        epochs = list(map(taken, loaders))
        assert list(map(len, epochs)) == lengths == lengths[:1] * 3
        assert ids_in(epochs[1]) == coming
        assert sorted(ids_in(*epochs)) == sorted(ids_in(*map(taken, plain)))
        for ids, size, _ in itertools.chain(*epochs):
            assert {nearest(SIZES[sample]) for sample in ids} == {size}


def test_the_length_is_that_of_the_epoch_under_way(mixed_file):
    loader = loader_of(mixed_file, None, batch_sampler=Growing())
    lengths = set()
    for _ in range(6):
        length = len(loader)
        assert [len(loader) for _ in loader] == [length] * length
        lengths.add(length)
    assert len(lengths) > 1
    batches = iter(loader)
    next(batches)
    loader.batch_sampler = [[0]]
    assert len(loader) == 1


@pytest.mark.parametrize("drop_last", [False, True])
def test_weighted_draws_make_as_many_batches_in_every_epoch(mixed_file, drop_last):
    options = {"buckets": BUCKETS, "drop_last": drop_last}
    for loader in (
        loader_of(Mixture([mixed_file, mixed_file], weights=[1, 2], length=21), **options, **RANDOM),
        loader_of(mixed_file, sampler=WeightedRandomSampler(range(1, 51), 21), **options),
    ):
        length = len(loader)
        epochs = [taken(loader) for _ in range(8)]
        assert list(map(len, epochs)) == [length] * 8
        assert [len(ids_in(epoch)) for epoch in epochs] == [4 * length if drop_last else 21] * 8


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("kind", ["sampler", "order"])
def test_shares_of_a_users_making_take_equal_steps_in_buckets(mixed_file, kind, drop_last):
    def make(rank, batch_size=3):
        options = {"order": Backwards, "rank": rank, "world_size": 2}
        if kind == "sampler":
            options = {"sampler": DistributedSampler(range(50), 2, rank)}
        return loader_of(mixed_file, batch_size, buckets=BUCKETS, drop_last=drop_last, **options)

    epochs = [taken(make(rank)) for rank in range(2)]
    assert len(epochs[0]) == len(epochs[1]) == len(make(1)) > 4
    assert len(set(ids_in(*epochs))) == len(ids_in(*epochs)) == (6 * len(epochs[0]) if drop_last else 50)
    first, second = make(0), make(1)
    taken(first, 2)
    second.load_state_dict(saved(first))
    assert taken(second) == epochs[1][2:]
    with pytest.raises(ValueError, match="must be as they were"):
        make(1, batch_size=4).load_state_dict(saved(first))


def test_crops_are_not_stretched_and_masks_follow(path):
    pictures = [picture(*size, seed) for seed, size in enumerate([(40, 90), (90, 50), (50, 80), (60, 30), (33, 70)])]
    fields = {"label": IntField(), "image": RGBImageField("raw"), "mask": MaskField()}
    write(path, fields, [(number, image, image[..., 0]) for number, image in enumerate(pictures)])
    buckets = [(16, 32), (30, 20)]
    pipelines = {
        "image": [CenterCropRGBImageDecoder(7, 1)],
        "near": PipelineSpec("image", RandomResizedCropRGBImageDecoder(7, (0.5, 1), interpolation="nearest")),
        "mask": [MaskDecoder("near")],
        "geometry": [GeometryDecoder("near")],
    }
    loader = Loader(path, 2, seed=0, drop_last=False, buckets=buckets, pipelines=pipelines)
    for labels, images, masks, _, geometry in loader:
        starts = np.rint(-geometry.offset / geometry.scale).astype(int)
        stops = starts + np.rint(masks.shape[1:] / geometry.scale).astype(int)
        for label, mask, (top, left), (bottom, right) in zip(labels.ravel(), masks, starts, stops, strict=True):
            crop = torch.from_numpy(pictures[label][None, None, top:bottom, left:right, 0])
            assert np.array_equal(mask, torch.nn.functional.interpolate(crop, mask.shape, mode="nearest-exact")[0, 0])
        assert np.allclose(geometry.scale[:, 0], geometry.scale[:, 1], rtol=0.05)
        for label, image in zip(labels.ravel().tolist(), images, strict=True):
            size = np.array(pictures[label].shape[:2])
            bucket = nearest(size, buckets)
            box = np.rint(np.array(bucket) * (size / bucket).min()).astype(int)
            wanted = crop_and_resize(pictures[label], (*(size - box) // 2, *box), bucket)
            assert abs(image.astype(int) - wanted).max() <= 1


VARYING = {
    "buckets": {"buckets": BUCKETS, **RANDOM},
    "buckets at two scales": {"buckets": [*BUCKETS, (4, 4), (3, 6)], "order": OrderOption.QUASI_RANDOM},
    "buckets exactly once": {"buckets": BUCKETS, "exactly_once": True, **RANDOM},
    "batch sampler": {"batch_sampler": BatchSampler(RandomSampler(range(50)), 4, False)},
    "lists at several scales": {"batch_sampler": LISTS, "batch_shapes": [4, 6, (3, 9)]},
    "scales": {"batch_shapes": [4, 6, (3, 9)], **RANDOM},
}


@pytest.mark.parametrize("name", VARYING)
def test_a_resume_is_exact_at_every_step(mixed_file, name):
    first, other = on_ranks(mixed_file, 3, **VARYING[name])[::2]
    wanted, following = taken(other), taken(other)
    states = [saved(first) for _ in first]
    for step, state in enumerate(states, 1):
        other.seed = 99
        other.load_state_dict(state)
        assert taken(other) == (wanted[step:] if step < len(states) else following)


@pytest.mark.parametrize("name", ["buckets", "buckets exactly once", "batch sampler"])
def test_resumes_with_other_settings_visit_just_the_rest(mixed_file, name):
    wanted = pixels_by_id(taken(loader_of(mixed_file, **VARYING[name])))
    state, epochs = None, []
    for ranks, batch_size, steps in [(2, 4, 2), (3, 2, 1), (3, 2, 1), (1, 5, 1), (4, 3, None)]:
        loaders = on_ranks(mixed_file, ranks, batch_size, **VARYING[name])
        for loader in loaders:
            if state:
                loader.load_state_dict(state)
            epochs.append(taken(loader, steps))
        state = saved(loaders[0])
        assert saved(loaders[-1]) == state
    assert sorted(ids_in(*epochs)) == list(range(50))
    assert pixels_by_id(*epochs) == wanted
    assert (state["epoch"], state["position"]) == (1, 0)


def test_a_state_is_refused_with_other_batching_only_within_an_epoch(mixed_file):
    settings = [{}, {"buckets": BUCKETS}, {"buckets": BUCKETS[:3]}, {"batch_sampler": LISTS}]
    settings += [{"batch_sampler": LISTS[1:]}, *({"batch_sampler": BatchSampler(range(50), n, False)} for n in (3, 4))]
    loaders = [loader_of(mixed_file, **options) for options in settings]
    at_the_start = [saved(loader) for loader in loaders]
    within = [saved(loader) for loader in loaders if taken(loader, 1)]
    for first, second in itertools.permutations(range(len(loaders)), 2):
        loaders[second].load_state_dict(at_the_start[first])
        with pytest.raises(ValueError, match="cannot resume"):
            loaders[second].load_state_dict(within[first])
    with pytest.raises(ValueError, match="legs"):
        loaders[1].load_state_dict({**within[1], "legs": [{"ranks": 0}]})
    with pytest.raises(ValueError, match="legs"):
        loaders[1].load_state_dict({**within[1], "legs": []})


@pytest.mark.parametrize("batch_sampler", [LISTS, BatchSampler(SequentialSampler(range(50)), 7, False)])
def test_a_batch_sampler_gives_the_batches_of_a_dataloader(mixed_file, batch_sampler):
    indices = list(range(49, -1, -1))
    wanted = [batch.tolist() for batch in DataLoader(indices, batch_sampler=batch_sampler)]
    loader = loader_of(mixed_file, None, batch_sampler=batch_sampler, indices=indices, drop_last=True, os_cache=False)
    assert loader.batch_sampler is batch_sampler
    assert len(loader) == len(wanted)
    assert [ids for ids, _, _ in taken(loader)] == wanted

    for options, steps in [({"drop_last": True}, [2, 2, 2]), ({}, [3, 3, 3])]:
        loaders = on_ranks(mixed_file, 3, batch_sampler=batch_sampler, indices=indices, **options)
        epochs = list(map(taken, loaders))
        assert list(map(len, epochs)) == list(map(len, loaders)) == steps
        in_turn = [batch for step in zip(*epochs, strict=True) for batch in step]
        assert ids_in(in_turn) == list(itertools.chain(*(wanted[:6] if options else wanted)))


def test_the_seed_reaches_the_sampler_within_a_batch_sampler(mixed_file):
    sampler = RandomSampler(range(50), generator=torch.Generator().manual_seed(7))
    plain = loader_of(mixed_file, sampler=sampler)
    batched = loader_of(mixed_file, None, batch_sampler=BatchSampler(sampler, 4, False))
    epochs = [taken(batched), taken(batched)]
    assert epochs == [taken(plain), taken(plain)]
    assert ids_in(epochs[0]) != ids_in(epochs[1])


def test_a_batch_sampler_around_a_distributed_sampler(mixed_file):
    for rank in range(2):
        batch_sampler = ByParity(DistributedSampler(range(50), 2, rank), 3)
        loader = loader_of(mixed_file, None, batch_sampler=batch_sampler, seed=None)
        batch_sampler.sampler.set_epoch(4)
        wanted = list(batch_sampler)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert [ids for ids, _, _ in taken(loader)] == wanted
        assert (loader.next_epoch, loader.seed) == (5, 0)
    with pytest.raises(ValueError, match="DistributedSampler of `distributed`"):
        iter(loader_of(mixed_file, None, batch_sampler=batch_sampler, rank=0, world_size=2))


def test_a_batch_sampler_with_randomness_of_its_own_is_warned_of(mixed_file):
    class Own:
        random = None

        def __iter__(self):
            self.random = self.random or np.random.default_rng()
            return iter(self.random.permutation(50).tolist())

    with pytest.warns(UserWarning, match="randomness of its own"):
        iter(loader_of(mixed_file, None, batch_sampler=BatchSampler(Own(), 5, False)))


def test_all_ranks_draw_the_same_size_in_a_step(mixed_file):
    loaders = on_ranks(mixed_file, 2, 1, batch_shapes=[4, (3, 9), 6])
    (first, other), (second, _) = ([[size for _, size, _ in taken(loader)] for loader in loaders] for _ in range(2))
    assert first == other != second
    assert set(first) == {(4, 4), (3, 9), (6, 6)}
    loaders[0].batch_shapes = None
    assert {size for _, size, _ in taken(loaders[0])} == {(5, 5)}
    scales = loader_of(mixed_file, 1, buckets=[(4, 4), (2, 8), (6, 6)])
    assert {size for _, size, _ in taken(scales)} == {(4, 4), (2, 8), (6, 6)}


def test_mixing_takes_batches_of_any_length_and_size(mixed_file):
    pipelines = {
        "image": [CenterCropRGBImageDecoder(5, 1), CutMix(), ImageMixup(1.0, False)],
        "label": [CutMix(num_classes=50)],
    }
    loader = loader_of(mixed_file, None, batch_sampler=LISTS, batch_shapes=[8, (6, 12)], pipelines=pipelines)
    for ids, (images, labels) in zip(LISTS, loader, strict=True):
        assert len(images) == len(ids)
        assert np.allclose(np.asarray(labels)[:, ids].sum(axis=1), 1)


def test_an_ffcv_operation_has_code_for_each_size(mixed_file):
    class FillWithWidth(Operation):
        def declare_state_and_memory(self, previous_state):
            self.width = previous_state.shape[1]
            previous_state.jit_mode = False
            return previous_state, AllocationQuery(previous_state.shape, previous_state.dtype)

        def generate_code(self):
            width = self.width

            def fill(images, out):
                out[:] = width
                return out

            return fill

    pipelines = {"image": [CenterCropRGBImageDecoder(5, 1), FillWithWidth()]}
    for images, _ in loader_of(mixed_file, buckets=BUCKETS, pipelines=pipelines):
        assert (images == images.shape[2]).all()


def test_buffers_are_shared_by_all_sizes(mixed_file):
    loader = loader_of(mixed_file, 1, batch_shapes=range(20, 60), batches_ahead=1)
    epochs = [[images.base._memory for images, _, _ in loader] for _ in range(2)]
    assert len(set(map(id, epochs[1]))) <= 8


def test_a_pool_lets_go_of_buffers_that_have_become_too_large():
    pool = BufferPool(4)
    large = [pool.take((1, 10_000), np.uint8, 1) for _ in range(4)]
    memories = [array.base._memory for array in large]
    del large
    assert any(pool.take((1, 100), np.uint8, 1).base._memory is memory for memory in memories)
    for _ in range(100):
        pool.take((1, 100), np.uint8, 1)
    assert [len(buffer.memory) < 200 for buffer in pool._spare] == [True]
    assert len(pool.take((1, 20_000), np.uint8, 1).base._memory) >= 20_000


def test_the_loaders_other_methods_know_of_buckets(mixed_file, capsys):
    loader = loader_of(mixed_file, buckets=BUCKETS, **RANDOM)
    loader.explain()
    text = capsys.readouterr().out
    assert all(f"{size}: {count} samples" in text for size, count in Counter(map(nearest, SIZES)).items())
    assert loader.preview(12).width > 0
    assert [sample[0].shape[:2] for sample in loader.dataset.__getitems__(range(50))] == list(map(nearest, SIZES))
    assert len(loader.sampler) == 50
    coming, copy = list(loader.batch_sampler), pickle.loads(pickle.dumps(loader))
    epoch = taken(loader)
    assert [ids for ids, _, _ in epoch] == coming
    assert taken(copy) == epoch
    even = loader.filter("label", lambda label: label % 2 == 0)
    assert len(even) == len(taken(even)) < len(loader)
    assert sorted(ids_in(taken(even))) == list(range(0, 50, 2))

    listed = loader_of(mixed_file, None, batch_sampler=LISTS, batch_shapes=[4, 6])
    listed.explain()
    assert "batches of up to 9" in capsys.readouterr().out
    with pytest.raises(ValueError, match="then set `batch_sampler`"):
        listed.filter("label", bool)


def test_a_loader_from_before_these_arguments_still_works(mixed_file):
    loader = loader_of(mixed_file)
    old = pickle.loads(pickle.dumps(loader))
    for name in ("_batch_sampler", "_buckets", "_batch_shapes", "_group_sizes"):
        del vars(old)[name]
    del vars(old._progress.checkpoint)["legs"]
    assert old.state_dict() == loader.state_dict()
    assert taken(old) == taken(loader)


def test_drop_last_does_not_lose_a_bucket_in_silence(mixed_file):
    with pytest.warns(UserWarning, match=r"buckets \[\(4, 16\)\] have too few samples"):
        iter(loader_of(mixed_file, 8, buckets=BUCKETS, drop_last=True))
    loader = loader_of(mixed_file, 2, buckets=BUCKETS, drop_last=True)
    for loader.batch_size in (8, 12):
        with pytest.warns(UserWarning, match=f"too few samples for a batch of {loader.batch_size}"):
            iter(loader)
    with pytest.warns(UserWarning, match="keeps only .* of this rank's 25 samples"):
        iter(loader_of(mixed_file, buckets=BUCKETS, drop_last=True, sampler=DistributedSampler(range(50), 2, 0)))
    with pytest.warns(UserWarning, match="50 samples make no batch of 40"):
        assert taken(loader_of(mixed_file, 40, buckets=BUCKETS, drop_last=True, os_cache=False)) == []
    with pytest.warns(UserWarning, match="yields no batch"):
        assert taken(loader_of(mixed_file, None, batch_sampler=[])) == []


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"buckets": []}, ValueError, "buckets must list"),
        ({"buckets": (512, 768)}, TypeError, r"\(height, width\) pairs"),
        ({"buckets": [(16, (1, 2))]}, TypeError, r"\(height, width\) pairs"),
        ({"buckets": BUCKETS, "pipelines": {"image": [OwnCrops(8)]}}, ValueError, "buckets would stretch"),
        ({"buckets": [(8, 0)]}, ValueError, "A side in buckets"),
        ({"batch_shapes": 224}, TypeError, "batch_shapes must be a list"),
        ({"batch_shapes": [(1, 2, 3)]}, ValueError, "A size in batch_shapes"),
        ({"buckets": BUCKETS, "batch_shapes": [8]}, ValueError, "not both"),
        ({"buckets": BUCKETS, "batch_sampler": LISTS}, ValueError, "takes no buckets"),
        ({"buckets": BUCKETS, "pipelines": {"image": None}}, ValueError, "no pipeline has one"),
        ({"batch_shapes": [8], "pipelines": {}}, ValueError, "no pipeline has one"),
        ({"batch_size": None}, TypeError, "needs a batch_size"),
        ({"batch_sampler": LISTS, **RANDOM}, ValueError, "takes the place of"),
        ({"batch_sampler": LISTS, "sampler": [1]}, ValueError, "takes the place of"),
        ({"batch_sampler": iter(LISTS)}, TypeError, "new iterator"),
        ({"batch_sampler": 4}, TypeError, "a list of numbers"),
        ({"batch_sampler": range(9)}, TypeError, "pass it as `sampler`"),
        ({"batch_sampler": [[1], []]}, ValueError, "no samples for batch 1"),
        ({"batch_sampler": [[1, 50]]}, ValueError, "batch_sampler holds 50"),
    ],
)
def test_mistakes_are_explained(mixed_file, options, error, message):
    with pytest.raises(error, match=message):
        iter(loader_of(mixed_file, **options))


def test_the_gpu_decodes_every_bucket(gpu, mixed_file):
    def epoch(**options):
        pipelines = {"image": [CenterCropRGBImageDecoder(5, 1, **options)]}
        return [images for images, _ in loader_of(mixed_file, buckets=BUCKETS, pipelines=pipelines)]

    for on_gpu, on_cpu in zip(epoch(device="cuda", backend="betonlite"), epoch(), strict=True):
        assert on_gpu.shape == on_cpu.shape
        assert abs(on_gpu.cpu().numpy().astype(int) - on_cpu).mean() < 1
