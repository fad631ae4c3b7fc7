"""RandAugment.from_timm, against timm."""

import pickle
import random

import numpy as np
import pytest
from helpers import distance, largest_gap, picture, run, write
from PIL import Image
from timm.data import auto_augment, create_transform

from betonlite import Loader
from betonlite import transforms as t
from betonlite._kernels.augment import operations
from betonlite.fields import MaskField, RGBImageField
from betonlite.transforms import _timm_policy
from betonlite.transforms._timm_policy import NAMES, Choices

RECIPE = "rand-m9-mstd0.5-inc1"
IMAGE = picture(37, 50)
IMAGE[:12, :20] = np.random.default_rng(0).integers(0, 2, (12, 20, 3)) * 255  # A cubic overshoots here.
IMAGE[25:, 30:] = 201  # Rounding down must not darken a flat area.
DULL = picture(37, 50, 1)  # This leaves AutoContrast something to do.
WARPS = [name for name in NAMES if name.startswith(("Rotate", "Shear", "Translate"))]


def timms_stage(config, interpolation="bicubic", **options):
    """The RandAugment that create_transform makes."""
    whole = create_transform(32, is_training=True, auto_augment=config, interpolation=interpolation, **options)
    [stage] = [part for part in whole.transforms if isinstance(part, auto_augment.RandAugment)]
    return stage


def both_results(monkeypatch, image, name, config, interpolation, magnitudes):
    """Give an image one operation at each magnitude and with each sign, here and in timm."""
    cases = [(magnitude, sign) for magnitude in magnitudes for sign in (1, -1)]
    amounts, signs = np.array(cases, float).T[..., None]
    everywhere = np.ones(signs.shape, bool)
    choices = Choices(np.full(signs.shape, NAMES.index(name)), everywhere, amounts, signs, everywhere)
    monkeypatch.setattr(_timm_policy, "draw_choices", lambda *_: choices)
    is_grey = image.shape[2] == 1
    stage = t.RandAugment.from_timm(config, interpolation, **({"fill": 76.6} if is_grey else {}))
    got = run(np.stack([image] * len(cases)), stage)

    theirs = timms_stage(config, interpolation, **({"mean": [76.6 / 255], "std": [1]} if is_grey else {}))
    [operation] = [op for op in theirs.ops if op.name.removesuffix("Increasing") == name]
    operation.prob, wanted = 1, []
    for operation.magnitude, sign in cases:
        monkeypatch.setattr(auto_augment, "_randomly_negate", lambda value, sign=sign: sign * value)
        wanted.append(np.atleast_3d(operation(Image.fromarray(image[..., 0] if is_grey else image))))
    return got, np.stack(wanted)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("config", ["rand-mmax30", "rand-mmax30-inc1"])
@pytest.mark.parametrize("name", [name for name in NAMES if name not in WARPS])
def test_each_colour_operation(monkeypatch, name, config, channels):
    for image in (IMAGE, IMAGE // 2, DULL, DULL[:2, :1]):
        magnitudes = (0, 2.6, 5, 8.731, 10, 14.2, 27)
        assert np.array_equal(*both_results(monkeypatch, image[..., :channels], name, config, "bicubic", magnitudes))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("name", WARPS)
def test_each_warp(monkeypatch, name, interpolation, channels):
    for image in (IMAGE, IMAGE[:1, :1], IMAGE[:2, :9], IMAGE[:9, :3]):
        magnitudes = (0, 0.13, 3.217, 8.731, 10, 26.31)
        got, wanted = both_results(monkeypatch, image[..., :channels], name, "rand-mmax30", interpolation, magnitudes)
        errors = distance(got, wanted)
        assert errors.max() <= (0 if interpolation == "nearest" else 1)
        assert image is not IMAGE or errors.mean() < 0.01


def our_choices(monkeypatch, config, count):
    drawn, draw = [], _timm_policy.draw_choices
    monkeypatch.setattr(_timm_policy, "draw_choices", lambda *given: drawn.append(draw(*given)) or drawn[-1])
    run(np.zeros((count, 1, 1, 3), np.uint8), t.RandAugment.from_timm(config))
    return drawn[0]


def timms_choices(config, count):
    """Return the (name, magnitude, sign, is cubic) of each operation that timm applies, in a list for each image."""
    stage = timms_stage(config, "random")
    for op in stage.ops:
        op.level_fn = lambda magnitude, _: (magnitude, auto_augment._randomly_negate(1))
        op.aug_fn = lambda done, *drawn, name=op.name, **options: [
            *done,
            (NAMES.index(name.removesuffix("Increasing")), *drawn, auto_augment._interpolation(options) == 3),
        ]
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    return [stage([]) for _ in range(count)]


@pytest.mark.parametrize("config", [RECIPE, "rand", "rand-n3-m7-mstd101-p0.9", "rand-m12-mmax14-mstd3-n4-tweights"])
def test_the_draws_have_timms_distribution(monkeypatch, config):
    count = 4000
    ours, theirs = our_choices(monkeypatch, config, count), timms_choices(config, count)
    applied = ours.are_applied
    columns = ours.names, ours.magnitudes, ours.signs, ours.are_cubic
    # Equal distributions leave a gap of 0.04 once in 300 times for the counts, and far less often for the rest.
    assert largest_gap(applied.sum(1), list(map(len, theirs))) < 0.04
    for own, other in zip(columns, np.array([step for steps in theirs for step in steps]).T, strict=True):
        assert largest_gap(own[applied], other) < 0.04
    our_names = [names[kept].tolist() for names, kept in zip(ours.names, applied, strict=True)]
    their_names = [[step[0] for step in steps] for steps in theirs]
    assert set(ours.names[applied]) == set(range(len(NAMES)))
    repeats = [np.mean([len(set(names)) < len(names) for names in side]) for side in (our_names, their_names)]
    assert repeats[0] == pytest.approx(repeats[1], rel=0.5)


@pytest.mark.parametrize("interpolation", ["bicubic", "random"])
def test_whole_images_get_what_timm_gives_for_the_same_draws(monkeypatch, interpolation):
    config, count = "rand-m9-mstd0.5-inc1-n3-p0.7", 60
    choices = our_choices(monkeypatch, config, count)
    got = run(np.stack([IMAGE] * count), t.RandAugment.from_timm(config, interpolation))
    by_name = {op.name.removesuffix("Increasing"): op for op in timms_stage(config).ops}
    for result, *own in zip(got, *choices, strict=True):
        image = Image.fromarray(IMAGE)
        for name, is_applied, magnitude, sign, is_cubic in zip(*own, strict=True):
            op = by_name[NAMES[name]]
            op.prob, op.magnitude, op.magnitude_std = float(is_applied), float(magnitude), 0
            op.kwargs["resample"] = 3 if is_cubic or interpolation == "bicubic" else 2
            monkeypatch.setattr(auto_augment, "_randomly_negate", lambda value, sign=sign: float(sign) * value)
            image = op(image)
        assert (distance(result, np.array(image)) > 0).mean() < 0.05


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("interpolation", ["nearest", "random"])
def test_a_gpu_gives_the_same_levels(gpu, interpolation, channels):
    stage = t.RandAugment.from_timm("rand-m9-mstd3-mmax20-inc1-n3-p0.9", interpolation, fill=(9, 99, 199)[:channels])
    for image in (IMAGE, IMAGE[:1, :2]):
        images = np.stack([image[..., :channels]] * 60)
        assert np.array_equal(run(images, t.ToDevice("cuda"), stage).cpu(), run(images, stage))


@pytest.mark.parametrize("shape", [(1, 1, 3), (3, 700, 3), (90, 2, 1), (40, 41, 3)])
def test_a_warp_stays_within_the_scratch_that_it_asks_for(shape):
    plan = np.zeros((40, 1), operations.OPERATION)
    plan["code"] = operations.PILLOW_BICUBIC
    plan["matrix"][:, 0] = np.random.default_rng(0).normal((1, 0, 0, 0, 1, 0), 0.4, (40, 6))
    plan["matrix"][::2, 0, 0::3] = 1, 0
    images = np.random.default_rng(0).integers(0, 256, (40, np.prod(shape)), np.uint8)
    shapes = np.array([shape], operations.SHAPE)
    needed = operations.apply_operations(images, shapes, plan, np.zeros(1, np.int64), np.empty(0, np.uint8))
    results = []
    for rubbish in (0, 255):  # As a float, the second is not a number.
        scratch, warped = np.full(needed + 4096, rubbish, np.uint8), images.copy()
        assert operations.apply_operations(warped, shapes, plan, np.zeros(1, np.int64), scratch[:needed]) == 0
        assert (scratch[needed:] == rubbish).all()
        results.append(warped)
    assert np.array_equal(*results)


def test_it_pickles_and_its_repr_makes_it():
    stage, images = t.RandAugment.from_timm(RECIPE, "bicubic", np.array([1.0, 2, 3])), np.stack([IMAGE] * 20)
    assert repr(stage) == f"RandAugment.from_timm('{RECIPE}', interpolation='bicubic', fill=[1.0, 2.0, 3.0])"
    wanted = run(images, stage)
    for copy in (pickle.loads(pickle.dumps(stage)), eval(repr(stage), vars(t).copy())):
        assert np.array_equal(run(images, copy), wanted)
    assert not np.array_equal(run(images, t.RandomApply([stage], p=1)), images)
    stage.config = "rand-n0"
    assert np.array_equal(run(images, stage), images)


@pytest.mark.parametrize("stage", [t.RandAugment.from_timm(RECIPE), t.Mixup()], ids=type)
def test_masks_refuse_it(path, stage):
    write(path, {"image": RGBImageField("raw"), "mask": MaskField()}, [(IMAGE, IMAGE[..., 0])] * 2)
    with pytest.raises(ValueError, match=r"cannot follow 'image', where (RandAugment\.from_timm|Mixup) moves"):
        Loader(path, 2, pipelines={"image": [stage]})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["augmix-m5"], "must start with 'rand'.*PerSample"),
        (["rand-m9-t3a"], "'t3a', which is refused.*PerSample"),
        (["rand-w0"], "now called tweights"),
        (["rand-mstdinf"], "'mstdinf', which is refused. The keys are m, n"),
        (["rand-m9.5"], "'m9.5', which is refused"),
        (["rand-m9-m7"], "gives m twice"),
        (["rand-p2"], "p must be from 0 to 1"),
        (["rand-n16-tweights"], "n may be 15"),
        (["rand", "lanczos"], "nearest, bilinear, bicubic, random"),
        (["rand", "bicubic", (0.485, 0.456, 0.406)], "0-255 scale"),
        (["rand", "bicubic", 256], "fill must be from 0 to 255"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(ValueError, match=message):
        t.RandAugment.from_timm(*arguments)
