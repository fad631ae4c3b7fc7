"""Any Python transform, on each sample."""

import random
import threading
import time

import numpy as np
import pytest
import torch
from helpers import distance, picture, run
from PIL import Image, ImageOps
from torchvision import transforms as v1
from torchvision.transforms import v2

from betonlite import Loader, OrderOption, Reader, SampleError
from betonlite import transforms as t
from betonlite.decoders import ResizeRGBImageDecoder, SampleIndex

IMAGES = np.stack([picture(12, 17, seed) for seed in range(16)])
COPIES = IMAGES[[0] * 16]


def draws_from_all(image):
    draws = [
        random.random(),
        np.random.rand(),  # noqa: NPY002
        torch.rand(()),
        torch.rand_like(torch.empty(()), device="cpu"),
        torch.empty(()).normal_(),
    ]
    return np.array([*draws, torch.distributions.Beta(1.0, 1.0).sample(), torch.randperm(1000)[0]], float)


@pytest.mark.parametrize("before", [[], [t.ToTensor()], [t.ToTorchImage()], [t.ToTorchImage(False)]], ids=range(4))
@pytest.mark.parametrize(
    ("fn", "input"), [(ImageOps.mirror, "pil"), (np.fliplr, "numpy"), (v2.RandomHorizontalFlip(1), "tensor")]
)
def test_each_input_in_each_place(fn, input, before):
    got = run(IMAGES, *before, t.PerSample(fn, input), t.ToTorchImage())
    assert np.array_equal(got.permute(0, 2, 3, 1), IMAGES[:, :, ::-1])


def test_the_batch_is_the_stack_of_the_results():
    recipe = v1.Compose([v1.Resize((5, 8)), v1.ToTensor(), v1.Normalize(0.5, 0.25)])
    assert torch.equal(run(IMAGES, t.PerSample(recipe)), torch.stack([recipe(Image.fromarray(own)) for own in IMAGES]))
    greys = run(IMAGES, t.PerSample(ImageOps.grayscale), t.PerSample(ImageOps.invert), t.RandomVerticalFlip(1))
    assert np.array_equal(greys, 255 - run(IMAGES, t.Grayscale())[:, ::-1])
    assert run(np.arange(3), t.PerSample(lambda label: label + 1, "tensor")).tolist() == [1, 2, 3]


@pytest.mark.parametrize(("module", "input"), [(v1, "pil"), (v2, "pil"), (v2, "tensor")])
def test_copies_of_one_image_differ_and_repeat_with_the_seed(module, input):
    stage = t.PerSample(module.Compose([module.RandomChoice([module.ColorJitter(0.9, 0.9, 0.9, 0.4)] * 2)]), input)
    got = np.asarray(run(COPIES, stage, num_workers=4))
    assert len(np.unique(got, axis=0)) == 16
    assert np.array_equal(run(COPIES, stage, num_workers=1), got)
    assert not np.array_equal(run(COPIES, stage, seed=1), got)


def test_every_generator_is_seeded_and_left_as_it_was(mixed_file):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    def loader(batch_size, workers):
        stages = [ResizeRGBImageDecoder(4), t.PerSample(draws_from_all)]
        return Loader(mixed_file, batch_size, workers, seed=0, pipelines={"image": stages, "label": None})

    before, wanted = states(), np.concatenate([draws for (draws,) in loader(5, 4)])
    assert states() == before
    assert len(np.unique(wanted[:, :6])) == 300
    next(batches := iter(stopped := loader(10, 1)))
    batches.close()
    (resumed := loader(2, 3)).load_state_dict(stopped.state_dict())
    assert np.array_equal(np.concatenate([draws for (draws,) in resumed]), wanted[10:])


def test_the_training_loops_own_torch_draws_are_undisturbed(mixed_file):
    stages = [ResizeRGBImageDecoder(8), t.PerSample(v2.ColorJitter(0.5))]
    loader = Loader(mixed_file, 2, pipelines={"image": stages})
    torch.manual_seed(0)
    drawn = [torch.rand(()) for _ in loader for _ in range(20)]
    torch.manual_seed(0)
    assert drawn == [torch.rand(()) for _ in range(500)]


def test_a_function_that_draws_nothing_leaves_the_loops_generators_alone():
    random.seed(0)
    wanted = random.getstate()
    assert run(IMAGES, t.PerSample(lambda _, look=random.getstate: look() == wanted)).all()


def test_threads_share_a_batch_unless_they_would_share_a_generator():
    meeting, threads = threading.Barrier(2, timeout=30), set()
    assert run(IMAGES, t.PerSample(lambda _: meeting.wait()), num_workers=2).sum() == 8
    run(IMAGES, t.PerSample(lambda _: threads.add(threading.get_ident()) or 0, seed_globals=True), num_workers=4)
    assert len(threads) == 1


class Blurring:
    def __call__(self, image):
        return self.radius()

    @staticmethod
    def radius():
        return [random.uniform(0, 1) for _ in "x"]


def test_use_of_the_global_generators_is_seen():
    for fn in (Blurring(), v2.RandomApply([v2.Lambda(lambda image: draws_from_all(image))]), v1.RandomOrder([])):
        assert t.PerSample(v2.Compose([fn])).seed_globals
    own = np.random.default_rng(0)
    for fn in (v2.RandomApply([v2.RandAugment()]), v1.ToTensor(), ImageOps.mirror, lambda _: own.random() + np.pi):
        assert not t.PerSample(v2.Compose([fn])).seed_globals


def test_closing_stops_a_batch_that_has_begun(mixed_file):
    calls, begun = [], threading.Event()

    def slow(image):
        calls.append(begun.set())
        time.sleep(0.2)
        return image

    stages = [ResizeRGBImageDecoder(4), t.PerSample(slow, seed_globals=True)]
    batches = iter(Loader(mixed_file, 50, pipelines={"image": stages}))
    assert begun.wait(60)
    batches.close()
    assert len(calls) < 50


def test_whole_images_of_any_size(mixed_file):
    recipe = v2.Compose([v2.Resize(32), v2.CenterCrop(30)])
    images, _ = next(iter(Loader(mixed_file, 50, pipelines={"image": [t.PerSample(recipe), t.ToTensor()]})))
    wanted = np.stack([recipe(Image.fromarray(sample["image"])) for sample in Reader(mixed_file)])
    assert distance(images, wanted).mean() < 0.3
    stages = [t.PerSample(np.fliplr, "numpy", as_list=True), t.ToTensor()]
    images, _ = next(iter(Loader(mixed_file, 3, pipelines={"image": stages})))
    assert [image.size() for image in images] == [(40, 150, 3), (43, 149, 3), (46, 148, 3)]


def test_an_error_reaches_the_loop_with_the_samples_id(mixed_file):
    def picky(index):
        return 1 // int(index[0] - 37)

    pipelines = {"image": None, "id": [SampleIndex(), t.PerSample(picky, "numpy")]}
    with pytest.raises(
        SampleError, match=r"mixed.beton: sample 37, .*PerSample\(picky\) raised ZeroDivisionError"
    ) as caught:
        list(Loader(mixed_file, 10, order=OrderOption.RANDOM, pipelines=pipelines))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_mistakes(gpu, mixed_file):
    with pytest.raises(SampleError, match=r"sample 1, .*shape \(43, 149, 3\).*End it with a crop"):
        list(Loader(mixed_file, 10, pipelines={"image": [t.PerSample(ImageOps.mirror)]}))
    with pytest.raises(SampleError, match="returned NoneType"):
        run(IMAGES, t.PerSample(lambda image: None))
    with pytest.raises(TypeError, match="needs uint8 images"):
        run(IMAGES.astype("f4"), t.PerSample(ImageOps.mirror))
    with pytest.raises(ValueError, match="before ToDevice"):
        run(IMAGES, t.ToDevice("cuda"), t.PerSample(ImageOps.mirror))
    with pytest.raises(TypeError, match=r"PerSample\(...\) calls it on each sample"):
        run(IMAGES, ImageOps.mirror)


def test_timm(mixed_file):
    data = pytest.importorskip("timm.data", reason="needs timm")
    recipe = data.create_transform(
        32, is_training=True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.5, re_mode="pixel"
    )

    def first(workers):
        pipelines = {"image": [t.PerSample(recipe)]}
        return list(Loader(mixed_file, 8, workers, seed=0, indices=[3, 4] * 8, pipelines=pipelines))[1][0]

    assert t.PerSample(recipe).seed_globals
    assert first(1).shape == (8, 3, 32, 32)
    assert len(first(1).unique(dim=0)) == 8
    assert torch.equal(first(1), first(4))


def test_albumentations(monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # or importing it asks PyPI for its version
    library = pytest.importorskip("albumentations", reason="needs albumentations")
    assert np.array_equal(run(IMAGES, t.PerSample(library.HorizontalFlip(p=1), "tensor")), IMAGES[:, :, ::-1])
    stage = t.PerSample(library.Compose([library.ColorJitter(p=1), library.GaussNoise(p=0.5)]), "numpy")
    got = run(COPIES, stage, num_workers=4)
    assert len(np.unique(got, axis=0)) == 16
    assert np.array_equal(run(COPIES, stage, num_workers=1), got)
    # The parts of a Compose draw apart, so one flip also comes without the other.
    flips = t.PerSample(library.Compose([library.HorizontalFlip(), library.VerticalFlip()]), "numpy")
    assert len(np.unique(run(COPIES, flips), axis=0)) == 4
