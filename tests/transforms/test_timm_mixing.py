"""Mixup, RandomErasing and the crop, against timm's."""

import random

import numpy as np
import pytest
import torch
from helpers import largest_gap, run
from PIL import Image
from timm import data as timm_data
from timm.data import mixup as timm_mixup
from timm.data import random_erasing as timm_erasing

from betonlite import ExternalSource, Loader, Pipeline, SampleError
from betonlite import transforms as t
from betonlite._kernels.render.crops import random_resized_boxes
from betonlite._pipeline.context import Context
from betonlite.decoders import RandomResizedCropRGBImageDecoder
from betonlite.transforms import _batch_mixup

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 21, 38, 3), np.uint8)
LABELS = np.array([3, 0, 6, 6, 1, 2])
RECIPE = {"mixup_alpha": 0.8, "cutmix_alpha": 1.0, "label_smoothing": 0.1, "num_classes": 7}
SETTINGS = [
    RECIPE,
    {**RECIPE, "prob": 0.7, "switch_prob": 0.8, "correct_lam": False, "cutmix_alpha": 3, "mixup_alpha": 0.2},
    {**RECIPE, "mixup_alpha": 0, "cutmix_alpha": 0, "cutmix_minmax": (0.2, 0.8), "label_smoothing": 0},
]


def mixing(stage, before_images=(), before_labels=()):
    pipelines = {"label": [ExternalSource(), *before_labels, stage], "image": [ExternalSource(), *before_images, stage]}
    return Pipeline(pipelines, seed=0)


def as_timm_takes(images):
    return torch.from_numpy(images.copy()).permute(0, 3, 1, 2)


def give_timm_our_draws(monkeypatch, draws, share):
    """Have NumPy's global generator return what our uniform numbers stand for, in the order of timm's calls."""
    choices = [draws[_batch_mixup._CHANCE_DRAW], draws[_batch_mixup._SWITCH_DRAW]]
    places = [*draws[_batch_mixup._SIDE_DRAWS], *draws[_batch_mixup._PLACE_DRAWS]]
    monkeypatch.setattr(np.random, "rand", lambda: choices.pop(0))
    monkeypatch.setattr(np.random, "beta", lambda *_: share)
    monkeypatch.setattr(np.random, "randint", lambda low, high, size: int(low + places.pop(0) * (high - low)))
    return places


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize("setting", SETTINGS)
def test_equal_draws_give_timms_batches(monkeypatch, setting, dtype):
    images = IMAGES if dtype == np.uint8 else (IMAGES / 64 - 2).astype(dtype)
    generator = np.random.default_rng(1)
    with mixing(t.Mixup(**setting)) as pipeline:
        for draws, share in zip(generator.random((30, 7)), generator.random(30).tolist(), strict=True):
            monkeypatch.setattr(Context, "uniform", lambda *_, draws=draws: draws[None])
            monkeypatch.setattr(_batch_mixup, "beta_shares", lambda *_, share=share: [share])
            soft, mixed = pipeline.run(image=images, label=LABELS)
            places = give_timm_our_draws(monkeypatch, draws, share)
            if "cutmix_minmax" not in setting:
                del places[:2]
            if dtype == np.uint8:  # This is how timm mixes when it has a prefetcher.
                samples = list(zip(as_timm_takes(images).numpy(), LABELS.tolist(), strict=True))
                wanted, wanted_soft = timm_data.FastCollateMixup(**setting)(samples)
            else:
                wanted, wanted_soft = timm_data.Mixup(**setting)(as_timm_takes(images), torch.from_numpy(LABELS))
            assert torch.equal(as_timm_takes(mixed), wanted)
            assert soft.dtype == np.float32
            np.testing.assert_allclose(soft, wanted_soft, atol=1e-7)


def describe(image, soft):
    """Return the label's share, and of an image that was 0 and met one of 1: its mean, and where the ones start."""
    is_pasted = image == 1
    return soft[0], image.mean(), is_pasted.any(1).argmax(), is_pasted.any(0).argmax(), is_pasted.sum(0).max()


@pytest.mark.parametrize("setting", SETTINGS[:2])
def test_the_draws_have_timms_distribution(setting):
    pair, labels = np.zeros((2, 21, 38, 1), np.float32), np.arange(2)
    pair[1] = 1
    theirs, timms = [], timm_data.Mixup(**setting)
    np.random.seed(0)  # noqa: NPY002
    for _ in range(1000):
        mixed, soft = timms(as_timm_takes(pair), torch.from_numpy(labels))
        theirs.append(describe(mixed[0, 0].numpy(), soft[0].numpy()))
    with mixing(t.Mixup(**setting)) as pipeline:
        batches = (pipeline.run(image=pair, label=labels) for _ in range(1000))
        ours = [describe(mixed[0, ..., 0], soft[0]) for soft, mixed in batches]
    for own, other in zip(np.transpose(ours), np.transpose(theirs), strict=True):
        assert largest_gap(own, other) < 0.08  # Equal distributions leave such a gap once in 300 times.


@pytest.mark.parametrize("count", [1, 5, 6])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_any_length_layout_and_device(gpu, count, dtype):
    def batches(*stages, label_stages=()):
        with mixing(t.Mixup(**RECIPE), [t.ToTensor(), t.Convert(dtype), *stages], label_stages) as pipeline:
            return [pipeline.run(image=IMAGES[:count], label=LABELS[:count]) for _ in range(6)]

    wanted = batches()
    planar = [(soft, mixed.permute(0, 2, 3, 1)) for soft, mixed in batches(t.ToTorchImage(channels_last=False))]
    for got in (planar, batches(t.ToDevice("cuda"), label_stages=[t.ToDevice("cuda")])):
        for (soft, mixed), (wanted_soft, wanted_mixed) in zip(got, wanted, strict=True):
            assert torch.equal(mixed.cpu(), wanted_mixed)
            np.testing.assert_allclose(torch.as_tensor(soft).cpu(), wanted_soft, atol=1e-7)
    for soft, mixed in wanted if count % 2 else ():
        assert np.array_equal(mixed[count // 2], IMAGES[count // 2])
        assert soft[count // 2, LABELS[count // 2]] == pytest.approx(0.9 + 0.1 / 7)


def test_several_labels_for_a_sample():
    labels = np.random.default_rng(0).integers(0, 2, (6, 7))
    with mixing(t.Mixup(num_classes=7, multi_label=True, label_smoothing=0.2)) as pipeline:
        soft, mixed = pipeline.run(image=np.eye(6, dtype=np.float32)[..., None, None], label=labels)
    wanted = timm_mixup.mixup_target(torch.from_numpy(labels), 7, mixed[0, 0].item(), 0.2, multi_label=True)
    np.testing.assert_allclose(soft, wanted, atol=1e-6)


def test_a_resume_is_exact_and_ranks_and_epochs_differ(mixed_file):
    stage = t.Mixup(num_classes=50)  # CutMix is off, since two of its boxes may have one area by chance.

    def loader(rank):
        pipelines = {"image": [RandomResizedCropRGBImageDecoder(32), stage], "label": [stage]}
        return Loader(mixed_file, 4, seed=0, drop_last=False, rank=rank, world_size=2, pipelines=pipelines)

    def shares(batches):
        return [soft.max(1)[0] for _, soft in batches]

    whole, stopped, resumed = list(loader(0)), loader(0), loader(0)
    batches = iter(stopped)
    next(batches), next(batches)
    resumed.load_state_dict(stopped.state_dict())
    for got, wanted in zip(resumed, whole[2:], strict=True):
        assert all(map(np.array_equal, got, wanted))
    assert not set(shares(whole)[:-1]) & {*shares(loader(1)), *shares(resumed)}
    stage.prob = 0
    assert shares(resumed) == pytest.approx([0.9 + 0.1 / 50] * 7)


def test_mixup_mistakes():
    def mix(stage, labels=LABELS, before_images=()):
        with mixing(stage, before_images) as pipeline:
            pipeline.run(image=IMAGES, label=labels)

    stage = t.Mixup(num_classes=7)
    for make, message in [
        (lambda: t.Mixup(mode="elem"), "mode must be 'batch'"),
        (lambda: t.Mixup(0, 0), "needs mixup_alpha, cutmix_alpha or cutmix_minmax"),
        (lambda: run(LABELS, stage), "in the images' pipeline too"),
        (lambda: mix(t.Mixup()), "needs num_classes"),
        (lambda: mix(stage, np.ones((6, 7))), "pass multi_label=True"),
        (lambda: mix(t.Mixup(num_classes=7, multi_label=True)), "takes 7 numbers"),
        (lambda: mix(stage, before_images=[t.Mixup()]), "only one Mixup"),
    ]:
        with pytest.raises(ValueError, match=message):
            make()
    pipelines = {"image": [ExternalSource(), t.Mixup(0.2)], "label": [ExternalSource(), stage]}
    with pytest.raises(ValueError, match="has other arguments"), Pipeline(pipelines) as pipeline:
        pipeline.run(image=IMAGES, label=LABELS)
    with pytest.raises(SampleError, match="sample 2, field 'label': its label 6 is not among Mixup's 6"):
        mix(t.Mixup(num_classes=6))


@pytest.mark.parametrize("count", [1, 3])
def test_erasing_has_timms_distribution(count):
    blank = np.zeros((3000, 16, 24, 1), np.float32)
    ours = run(blank, t.RandomErasing(0.7, (0.02, 1 / 3), (0.3, 1 / 0.3), "random", max_count=count))[..., 0]
    random.seed(0)
    torch.manual_seed(0)
    erase = timm_erasing.RandomErasing(0.7, mode="pixel", max_count=count, device="cpu")
    theirs = erase(as_timm_takes(blank))[:, 0].numpy()

    def measures(images):
        is_erased = images != 0
        rows, columns = is_erased.any(2), is_erased.any(1)
        is_one_box = is_erased.sum((1, 2)) == rows.sum(1) * columns.sum(1)
        return is_erased.sum((1, 2)), rows.sum(1), columns.sum(1), rows.argmax(1), is_one_box, images[is_erased]

    for own, other in zip(measures(ours), measures(theirs), strict=True):
        assert largest_gap(own, other) < 0.045  # Equal distributions leave such a gap once in 200 times.


def test_several_rectangles_in_a_colour_and_on_a_gpu(gpu):
    blank = np.zeros((40, 16, 24, 3), np.float32)
    noise, colour = (t.RandomErasing(1, value=value, max_count=3) for value in ("random", 1))
    assert np.array_equal(run(blank, noise) != 0, run(blank, colour))
    for stage in (noise, colour):
        assert np.array_equal(run(blank, t.ToDevice("cuda"), stage).cpu(), run(blank, stage))


@pytest.mark.parametrize("size", [(375, 500), (40, 900)])  # With the second, most crops fall back on the centre.
def test_crops_have_timms_distribution(size):
    ranges = (0.08, 1.0), (3 / 4, 4 / 3)
    ours = np.tile([0, 0, *size], (3000, 1))
    random_resized_boxes(ours, np.random.default_rng(0).random((3000, 22)), *ranges)
    random.seed(0)
    image = Image.new("L", size[::-1])
    theirs = np.array([timm_data.RandomResizedCropAndInterpolation.get_params(image, *ranges) for _ in ours])
    for own, other in zip(ours.T, theirs.T, strict=True):
        assert largest_gap(own, other) < 0.045


def test_timm_s_switch_is_not_ignored():
    with pytest.raises(AttributeError, match="Assign its `prob`"):
        t.Mixup().mixup_enabled = False
