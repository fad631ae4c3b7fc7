"""One loader over several datasets, by weight."""

import json
import pickle
from collections import Counter

import numpy as np
import pytest
from helpers import write
from remote.fixtures import as_lists, batches, bucket, make_loader, s3, s3_port, samples, write_shards  # noqa: F401

from betonlite import FormatError, Loader, Mixture, OrderOption, Reader, delete_samples
from betonlite.fields import BoxesField, FloatField, IntField


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Captions 0 to 59 in a folder, and 100 to 111 in a file that numbers its classes otherwise."""
    folder = tmp_path_factory.mktemp("pair")
    large = write_shards(folder / "large", samples(60), 2)
    small = write_shards(folder / "small", samples(12, 100), 1, class_names=["fox", "elk", "cat"])
    return large, next(small.glob("*.beton"))


def captions(loaded):
    return [int(caption) for batch in loaded for caption in batch[2]]


@pytest.mark.parametrize("order", OrderOption)
def test_each_epoch_has_its_shares_and_epochs_together_every_sample(pair, order):
    loader = make_loader(Mixture(pair, [1, 3], length=40), 8, order=order)
    assert len(loader) == 5
    epochs = [Counter(captions(loader)) for _ in range(6)]
    for counts in epochs:
        assert sorted(count for caption, count in counts.items() if caption < 100) == [1] * 10
        assert sorted(count for caption, count in counts.items() if caption >= 100) == [2] * 6 + [3] * 6
    assert sum(epochs, Counter()) == {**dict.fromkeys(range(60), 1), **dict.fromkeys(range(100, 112), 15)}


def test_sequential_order_takes_turns(pair):
    assert captions(make_loader(Mixture(dict(zip(pair, [2, 1], strict=True)), length=6), 6)) == [0, 100, 1, 2, 101, 3]


def test_classes_are_matched_by_name(pair):
    loader = make_loader(Mixture(pair, [1, 1]), 8, order=OrderOption.RANDOM)
    names = loader.reader.class_names
    assert names == ["cat", "dog", "fox", "elk"]
    for _, labels, texts in loader:
        for label, number in zip(labels[:, 0].tolist(), map(int, texts), strict=True):
            assert names[label] == (["cat", "dog", "fox"] if number < 100 else ["fox", "elk", "cat"])[number % 3]


@pytest.mark.parametrize("order", OrderOption)
def test_a_resume_on_another_number_of_ranks(pair, order):
    def ranks(count, batch_size):
        mixture = Mixture(pair, [1, 1], length=48)
        return [make_loader(mixture, batch_size, order=order, rank=n, world_size=count) for n in range(count)]

    def by_step(loaders):
        steps = zip(*map(as_lists, loaders), strict=True)
        return [sorted(sample for batch in step for sample in zip(*batch, strict=True)) for step in steps]

    whole = ranks(2, 6)
    for loader in whole:
        loader.set_epoch(3)
    wanted = by_step(whole)
    [stopped, _] = ranks(2, 6)
    stopped.set_epoch(3)
    next(iter(stopped))
    resumed = ranks(3, 4)
    for loader in resumed:
        loader.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
    assert by_step(resumed) == wanted[1:]


def test_a_member_in_a_bucket_and_one_that_changes(bucket, pair, tmp_path):  # noqa: F811
    url = bucket.upload(pair[0], "large")
    options = {"order": OrderOption.QUASI_RANDOM}
    loader = make_loader(Mixture([url, pair[1]], [1, 1]), 8, cache_dir=tmp_path, **options)
    state = loader.state_dict()
    wanted = batches(Mixture(pair, [1, 1]), 8, **options)
    assert as_lists(pickle.loads(pickle.dumps(loader))) == wanted
    delete_samples(url, range(30))
    resumed = make_loader(Mixture([url, pair[1]], [1, 1]), 8, **options)
    with pytest.warns(UserWarning, match="going on with the versions"):
        resumed.load_state_dict(state)
    assert as_lists(resumed) == wanted
    with pytest.raises(ValueError, match="saved with another dataset"):
        make_loader(Mixture(pair, [1, 2]), 8, **options).load_state_dict(state)


def test_indices_and_filter_choose_what_the_weights_draw_from(pair):
    loader = make_loader(Mixture(pair, [1, 1], length=8), 8).filter("label", lambda label: label == 0)
    assert len(loader.indices) == 20 + 4
    assert sorted(captions(loader)) == [0, 3, 6, 9, 101, 104, 107, 110]
    with pytest.raises(ValueError, match="has no samples to draw"):
        iter(make_loader(Mixture(pair, [1, 1]), 2, indices=[0, 1]))
    with pytest.raises(ValueError, match="takes no sampler"):
        iter(make_loader(Mixture(pair, [1, 1]), 2, sampler=[0, 1]))
    assert max(captions(make_loader(Mixture(pair, [1, 0]), 8))) == 59


def test_fields_and_classes_that_do_not_agree(tmp_path):
    def file(name, fields, sample, class_names):
        return write(tmp_path / f"{name}.beton", fields, [sample], class_names=class_names)

    label = {"label": IntField()}
    boxes = {"label": IntField(), "boxes": BoxesField()}
    first = file("first", label, (0,), ["cat", "dog"])
    scored = file("scored", {"score": FloatField(), **label}, (0.5, 0), ["dog"])
    for datasets, message in [
        ([first, scored], "Name those that they share as the mixture's `fields`"),
        ([first, file("unnamed", label, (0,), None)], "has class names, but .*unnamed.beton has none"),
        ([first, file("upper", label, (0,), ["Dog"])], "differs only in case"),
        ([first, file("outside", label, (5,), ["dog"])], "has the label 5, but only 1 classes have names"),
        ([file(name, boxes, (0, np.zeros((1, 5))), [name]) for name in "ab"], "its masks or boxes may hold labels"),
    ]:
        with pytest.raises(FormatError, match=message):
            list(Loader(Mixture(datasets, [1, 1]), 1))
    assert Reader(Mixture([first, scored], [1, 1], fields=["label"])).column("label").tolist() == [0, 1]


@pytest.mark.parametrize("weights", [[1], [0, 0], [1, -1], [1, float("nan")]])
def test_weights_that_make_no_sense(weights):
    with pytest.raises(ValueError, match="weight"):
        Mixture(["a", "b"], weights)
