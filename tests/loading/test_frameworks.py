"""A Loader where code expects a DataLoader: in Lightning, in a process group, and under a sampler."""

import json
import random
import warnings
from collections import Counter

import lightning
import numpy as np
import pytest
import torch
import torch.distributed as dist
from golden import make_orders
from helpers import ROOT
from lightning.pytorch.callbacks import ModelCheckpoint
from timm.data.distributed_sampler import RepeatAugSampler
from torch.testing._internal.distributed import fake_pg  # noqa: F401 - It registers the backend.
from torch.utils.data import DataLoader, DistributedSampler

from betonlite import Loader, OrderOption, VersionError, append
from betonlite._loading import process_group
from betonlite.decoders import CenterCropRGBImageDecoder, RandomResizedCropRGBImageDecoder
from betonlite.fields import IntField
from loading.test_resume import ids, loader_of, samples

RANDOM = {"order": OrderOption.RANDOM, "seed": 1}
RELEASED = json.loads((ROOT / "tests" / "golden" / "orders.json").read_text())


class Recorder(lightning.LightningModule):
    """Keeps the samples of each batch, by the loop that got it."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.seen = {"train": [], "val": [], "test": []}

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def training_step(self, batch, _):
        self.seen["train"].append((self.current_epoch, self.global_step, samples([batch])))
        return self.weight.sum()

    def validation_step(self, batch, _):
        self.seen["val"] += ids([batch])

    def test_step(self, batch, number):
        self.seen["test"] += ids([batch])

    def predict_step(self, batch, _):
        return ids([batch])


def trainer(*callbacks, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(
        accelerator="cpu", callbacks=list(callbacks), enable_checkpointing=bool(callbacks), **quiet, **options
    )


@pytest.mark.parametrize("order", OrderOption)
def test_lightning_validates_tests_and_predicts(mixed_file, order):
    model, loader = Recorder(), loader_of(mixed_file, order=order)
    trainer().validate(model, loader)
    trainer().test(model, loader)
    predicted = [sample for batch in trainer().predict(model, loader) for sample in batch]
    assert sorted(model.seen["val"]) == sorted(model.seen["test"]) == sorted(predicted) == list(range(50))


class Shuffling:
    """It has no `set_epoch`, and draws from NumPy."""

    def __len__(self):
        return 50

    def __iter__(self):
        return iter(np.random.permutation(50).tolist())  # noqa: NPY002


@pytest.mark.parametrize(
    ("limit", "validates", "options"),
    [
        (4, False, lambda: RANDOM),
        (4, True, lambda: RANDOM),
        (None, False, lambda: RANDOM),
        (None, True, lambda: RANDOM),
        (4, False, lambda: {"sampler": DistributedSampler(range(50), 1, 0), "seed": 1}),
        (None, False, lambda: {"sampler": Shuffling(), "seed": 1}),
    ],
    ids=["limited", "limited, validating", "whole", "whole, validating", "DistributedSampler", "own sampler"],
)
@pytest.mark.parametrize("sets_epoch", [False, True], ids=["plain", "with set_epoch"])
def test_lightning_resumes_from_every_checkpoint(mixed_file, tmp_path, limit, validates, options, sets_epoch):
    class Model(Recorder):
        def train_dataloader(self):
            loader = loader_of(mixed_file, 9, **options())
            if sets_epoch:  # Scripts that were written for the first release do this.
                loader.set_epoch(self.trainer.fit_loop.epoch_progress.current.processed)
            return loader

        def val_dataloader(self):
            return loader_of(mixed_file, 25)

    def fit(*callbacks, checkpoint=None):
        limits = {"limit_train_batches": limit, "limit_val_batches": None if validates else 0}
        trainer(*callbacks, max_epochs=3, **limits).fit(model := Model(), ckpt_path=checkpoint)
        return model.seen["train"]

    by_step = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=2, save_top_k=-1)
    whole, steps = fit(by_step, ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)), limit or 6
    alone = loader_of(mixed_file, 9, **options())
    assert [seen for *_, seen in whole] == [samples([batch]) for _ in range(3) for batch in list(alone)[:steps]]
    checkpoints = {f"step={done}": done for done in range(2, 2 * steps + 1, 2)} | {
        "epoch=0": steps,
        "epoch=1": 2 * steps,
    }
    for name, done in checkpoints.items():
        assert fit(checkpoint=tmp_path / f"{name}.ckpt") == whole[done:], name


def test_a_loader_that_lightning_cycles_repeats_no_batch_and_resumes(mixed_file, tmp_path):
    class Model(Recorder):
        def training_step(self, batches, number):
            return super().training_step(batches["short"], number)

    def fit(*callbacks, checkpoint=None):
        loaders = {"short": loader_of(mixed_file, 4, indices=range(8), **RANDOM), "long": loader_of(mixed_file, 10)}
        trainer(*callbacks, max_epochs=4).fit(model := Model(), loaders, ckpt_path=checkpoint)
        return model.seen["train"]

    by_step = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    whole = fit(by_step, ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1))
    assert len({tuple(seen) for *_, seen in whole}) == 20
    for name, done in {"step=2": 2, "step=3": 3, "step=5": 5, "step=9": 9, "step=10": 10, "epoch=1": 10}.items():
        assert fit(checkpoint=tmp_path / f"{name}.ckpt") == whole[done:], name


def test_a_rank_that_looks_at_more_batches_stays_in_step(mixed_file):
    def epochs(looks):
        loader = loader_of(mixed_file, rank=0, world_size=2, **RANDOM)
        for epoch in range(3):
            loader.sampler.set_epoch(epoch)
            yield samples(loader)
            if looks:
                next(iter(loader))

    assert list(epochs(looks=True)) == list(epochs(looks=False))


def test_a_further_pass_can_be_foreseen_and_replayed(mixed_file):
    loader = loader_of(mixed_file, **RANDOM)
    loader.sampler.set_epoch(0)
    list(loader)
    number, order = loader.next_epoch, loader.next_traversal_order().tolist()
    further = list(loader)
    assert ids(further) == order
    loader.next_epoch = number
    assert samples(loader) == samples(further)


def test_telling_ones_own_sampler_the_epoch_gives_the_released_batches(mixed_file):
    """The first release counted the epochs itself, whatever a script told its sampler."""

    def new_loader():
        return loader_of(mixed_file, sampler=DistributedSampler(range(50), 1, 0), seed=1)

    plain = new_loader()
    wanted = [samples(plain) for _ in range(6)]

    loader, seen = new_loader(), []
    for epoch in range(3):
        loader.sampler.set_epoch(epoch)
        loader.preview(1)
        seen += [samples(loader), samples(loader)]
    assert seen == wanted

    loader = new_loader()
    loader.sampler.set_epoch(2)  # A script that resumes skips ahead, which the release did not.
    loader.preview(1)
    assert samples(loader) == wanted[2]
    state = loader.state_dict()
    assert [samples(loader), samples(loader)] == wanted[3:5]
    loader.load_state_dict(state)
    loader.sampler.set_epoch(3)
    assert samples(loader) == wanted[3]


def test_another_loaders_sampler_is_not_dropped_in_silence(mixed_file):
    first = loader_of(mixed_file, indices=range(8), **RANDOM)
    with pytest.warns(UserWarning, match="another Loader's view"):
        loader_of(mixed_file, sampler=first.sampler)
    assert ids(loader_of(mixed_file, sampler=list(first.sampler))) == ids(first)


def test_it_has_the_attributes_of_a_dataloader(mixed_file):
    pipelines, chosen = {"image": [CenterCropRGBImageDecoder(6, 1)]}, [7, 3, 9, 20, 41]
    loader = Loader(mixed_file, 2, indices=chosen, pipelines=pipelines, **RANDOM)
    public = {name for name in vars(DataLoader([0])) if not name.startswith("_")}
    assert {name for name in public if not hasattr(loader, name)} == set()
    assert len(loader.dataset) == len(loader.sampler) == 5
    assert [int(loader.dataset[place][1]) for place in range(5)] == chosen
    # torch's own class, built from these attributes, gives the loader's coming epoch.
    rebuilt = samples(
        (images.numpy(), labels) for images, labels in DataLoader(loader.dataset, batch_sampler=loader.batch_sampler)
    )
    assert rebuilt == samples(loader)
    assert len(rebuilt) == 4


@pytest.fixture
def join_group():
    """A function that makes this process one of two ranks, in a group that sends nothing."""

    store = dist.HashStore()

    def join(rank):
        if dist.is_initialized():
            dist.destroy_process_group()
        dist.init_process_group("fake", rank=rank, world_size=2, store=store)

    yield join
    if dist.is_initialized():
        dist.destroy_process_group()


@pytest.fixture
def no_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


def test_ranks_that_repeat_each_other_are_warned_once(mixed_file, join_group):
    made_early = loader_of(mixed_file)
    join_group(0)
    for use in (lambda: made_early, lambda: loader_of(mixed_file)):
        with pytest.warns(UserWarning, match="one of 2 ranks.*distributed='auto'") as caught:  # noqa: PT031
            loader = use()
            assert ids(loader) == ids(loader) == list(range(50))
        assert [warning.filename for warning in caught] in ([__file__], [loader_of.__code__.co_filename])


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"distributed": False}, 50),
        ({"distributed": True}, 25),
        ({"rank": 0, "world_size": 1}, 50),
        ({"sampler": DistributedSampler(range(50), 2, 0)}, 25),
        ({"sampler": DistributedSampler(range(50), 2, 0), "distributed": "auto"}, 25),
    ],
    ids=range(5),
)
def test_a_loader_that_was_told_its_share_is_not_warned(mixed_file, join_group, no_warnings, options, count):
    join_group(0)
    assert len(ids(loader_of(mixed_file, **options))) == count


def test_auto_uses_a_group_that_comes_later(mixed_file, join_group, no_warnings):
    loaders = [loader_of(mixed_file, order=OrderOption.RANDOM, distributed="auto") for _ in range(2)]
    assert len(loaders[0]) == 8
    shares = []
    for rank, loader in enumerate(loaders):
        join_group(rank)
        assert (len(loader), loader.seed) == (4, 0)
        shares += ids(loader)
    assert sorted(shares) == list(range(50))
    with pytest.raises(ValueError, match="True, False or 'auto', not 'yes'"):
        loader_of(mixed_file, distributed="yes")


class ShufflingWithRandom(Shuffling):
    def __iter__(self):
        return iter(random.sample(range(50), 50))


@pytest.mark.parametrize("sampler", [Shuffling, ShufflingWithRandom])
def test_a_sampler_on_any_global_generator_covers_an_epoch_and_resumes(mixed_file, no_warnings, sampler):
    before = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    ranks = [loader_of(mixed_file, sampler=sampler(), rank=rank, world_size=2) for rank in range(2)]
    epochs = [ids(ranks[0]) + ids(ranks[1]) for _ in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(50))
    assert epochs[0] != epochs[1]
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before  # noqa: NPY002

    batches = iter(ranks[0])
    next(batches)
    resumed = loader_of(mixed_file, sampler=sampler(), rank=0, world_size=2)
    resumed.load_state_dict(ranks[0].state_dict())
    assert samples(resumed) == samples(batches)


class WithAGenerator(Shuffling):
    def __init__(self):
        self.draws = np.random.default_rng(0)

    def __iter__(self):
        return iter(self.draws.permutation(50).tolist())


class ShufflingInPlace(Shuffling):
    def __init__(self):
        self.places = list(range(50))

    def __iter__(self):
        random.shuffle(self.places)
        return iter(self.places)


class Unseeded(Shuffling):
    def __iter__(self):
        return iter(np.random.default_rng().permutation(50).tolist())


@pytest.mark.parametrize("sampler", [WithAGenerator, ShufflingInPlace, Unseeded])
def test_a_sampler_with_state_of_its_own_gets_a_warning(mixed_file, sampler):
    with pytest.warns(UserWarning, match=f"{sampler.__name__} has state or randomness of its own"):
        assert sorted(ids(loader_of(mixed_file, sampler=sampler()))) == list(range(50))


class ShuffledWhenMade(Shuffling):
    def __init__(self, seed):
        self.places = np.random.default_rng(seed).permutation(50).tolist()

    def __iter__(self):
        return iter(self.places)


@pytest.mark.parametrize(("seed", "warning_count"), [(0, 0), (1, 1)], ids=["alike", "different"])
def test_a_sampler_that_shuffled_when_it_was_made_is_noticed(mixed_file, join_group, monkeypatch, seed, warning_count):
    def count_warnings(loader):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            next(iter(loader))
        return sum("ShuffledWhenMade has state or randomness" in str(warning.message) for warning in caught)

    first, resumed = (loader_of(mixed_file, sampler=ShuffledWhenMade(own), seed=0) for own in (0, seed))
    assert count_warnings(first) == 0
    resumed.load_state_dict(first.state_dict())
    assert count_warnings(resumed) == warning_count

    counts = []
    for rank, own in enumerate((0, seed)):
        join_group(rank)
        monkeypatch.setattr(process_group, "_times_compared", Counter())  # Each rank would be a process of its own.
        counts.append(count_warnings(loader_of(mixed_file, sampler=ShuffledWhenMade(own), distributed=True)))
    assert counts == [0, warning_count]


def crops_by_rank(path, make_sampler):
    """Every index is the same image, so that crops differ only by their draws."""
    pipelines = {"image": [RandomResizedCropRGBImageDecoder(6)]}
    options = {"seed": 4, "indices": [30] * 48, "pipelines": pipelines}
    return [[crop for _, crop in samples(loader_of(path, sampler=make_sampler(rank), **options))] for rank in range(3)]


@pytest.mark.parametrize("kind", [DistributedSampler, RepeatAugSampler])
def test_ranks_with_one_seed_draw_other_augmentations(mixed_file, kind):
    options = {"selected_round": 0} if kind is RepeatAugSampler else {}
    crops = crops_by_rank(mixed_file, lambda rank: kind(range(48), 3, rank, **options))
    assert list(map(len, crops)) == [16] * 3
    assert len({crop for own in crops for crop in own}) == 48


def test_a_script_may_tell_the_epoch_to_the_sampler_or_the_dataset(mixed_file):
    def loaders():
        yield loader_of(mixed_file, **RANDOM)
        yield loader_of(mixed_file, sampler=DistributedSampler(range(50), 2, 1), seed=1)

    for plain, by_sampler, by_dataset in zip(loaders(), loaders(), loaders(), strict=True):
        third = [samples(plain) for _ in range(3)][2]
        by_sampler.sampler.set_epoch(2)
        by_dataset.dataset.set_epoch(2)
        assert samples(by_sampler) == samples(by_dataset) == third


def test_without_a_seed_it_comes_from_numpy(mixed_file):
    def epoch(numpy_seed, **options):
        np.random.seed(numpy_seed)  # noqa: NPY002
        return samples(loader_of(mixed_file, order=OrderOption.RANDOM, **options))

    assert epoch(1) == epoch(1) != epoch(2)
    assert epoch(1, rank=0, world_size=2) == epoch(2, rank=0, world_size=2) == epoch(3, rank=0, world_size=2, seed=0)


@pytest.fixture(scope="module")
def orders_file(tmp_path_factory):
    return make_orders.write(tmp_path_factory.mktemp("orders") / "orders.beton")


@pytest.mark.parametrize("name", RELEASED)
def test_seeded_batches_and_saved_states_are_as_released(orders_file, name):
    recorded = make_orders.record(orders_file, make_orders.cases()[name])
    recorded["state"].pop("order_digest", None)  # A state may gain keys.
    assert recorded == RELEASED[name]
    resumed = make_orders.loader_of(orders_file, make_orders.cases()[name])
    resumed.load_state_dict(RELEASED[name]["state"])
    assert make_orders.digests(resumed) == RELEASED[name]["after"]


def test_ranks_that_opened_different_versions_are_refused(tmp_path, join_group):
    quiet = {"num_workers": 1, "progress": False}
    append(tmp_path, range(4), {"label": IntField()}, **quiet)
    join_group(0)
    list(Loader(tmp_path, 2, distributed=True, seed=1))
    append(tmp_path, range(4), **quiet)
    process_group._times_compared.clear()  # The next rank is a process of its own.
    join_group(1)
    with pytest.raises(VersionError, match="this rank has opened version 2 of the dataset, and another rank"):
        list(Loader(tmp_path, 2, distributed=True, seed=1))
    process_group._times_compared.clear()
    assert len(list(Loader(tmp_path, 2, distributed=True, seed=1, version=1))) == 1
