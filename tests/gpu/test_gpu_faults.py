"""What only an emulated GPU can show: what happens when nvJPEG misbehaves, or something is missing."""

import sys
import types

import numpy as np
import pytest
import torch
from helpers import decode, encode, picture, routes

from betonlite import ExternalSource, Loader, Pipeline, PipelineSpec, SampleError
from betonlite._cli import main
from betonlite.cuda import _slots
from betonlite.cuda._nvjpeg import triage
from betonlite.cuda._nvjpeg.session import nvjpeg_on
from betonlite.decoders import CenterCropRGBImageDecoder, RandomResizedCropRGBImageDecoder, SimpleRGBImageDecoder
from betonlite.transforms import RandomHorizontalFlip, ToDevice, ToTensor
from gpu.test_gpu_decoding import assert_near, images_of
from gpu.test_gpu_decoding import loader_of as any_loader_of

ODD_ONE = 105  # the width of sample 5


def loader_of(*arguments, backend="nvjpeg", **options):
    return any_loader_of(*arguments, backend=backend, **options)


def routes_of(path, **options):
    """Load on the GPU, and hold the pixels against the CPU's."""
    loader = loader_of(path, RandomHorizontalFlip(), **options)
    assert_near(images_of(loader), images_of(loader_of(path, RandomHorizontalFlip(), device="cpu")))
    return routes(loader)


@pytest.mark.parametrize("backwards", [False, True])
def test_regions_are_whole_mcus_in_one_batched_call(emulated, jpegs, backwards):
    emulated.cupy.backwards = backwards
    assert routes_of(jpegs) == {"region": 12}
    assert emulated.nvjpeg.noted("decode")[-1] == [12, True, 0]
    regions = emulated.nvjpeg.regions[-12:]
    for (image_width, image_height), (left, top, width, height) in regions:
        assert left % 16 == top % 16 == 0
        assert width % 16 == 0 or left + width == image_width
        assert height % 16 == 0 or top + height == image_height
    assert sum(np.prod(region[2:]) for _, region in regions) < 0.8 * sum(np.prod(size) for size, _ in regions)
    assert sum(count for _, count, *_ in emulated.memory.uploads[-2:]) < 4096  # Only tables: nvJPEG fetches the JPEGs.


def test_without_the_hardware_decoder(emulated, jpegs):
    emulated.nvjpeg.backends = {2}
    assert routes_of(jpegs) == {"whole": 12}


@pytest.mark.parametrize(("fault", "route"), [("refuses", "cpu"), ("skips", "cpu"), ("refuses_region", "whole")])
def test_one_image_falls_back_alone(emulated, jpegs, fault, route):
    setattr(emulated.nvjpeg, fault, lambda image: image.width == ODD_ONE)
    assert routes_of(jpegs) == {"region": 11, route: 1}


def test_a_failed_batch_is_retried_singly(emulated, jpegs):
    emulated.nvjpeg.fails = lambda image, *_: image.width == ODD_ONE
    with pytest.warns(UserWarning, match="EXECUTION_FAILED. That batch is decoded one image at a time"):
        assert routes_of(jpegs) == {"singly": 11, "cpu": 1}


def test_regions_are_given_up_if_they_only_fail(emulated, jpegs):
    emulated.nvjpeg.fails = lambda image, has_region, _: has_region
    assert routes_of(jpegs) == {"whole": 12}


def test_the_binding_hears_a_refusal_and_a_wrong_size(emulated):
    pixels = picture(40, 48)
    samples = [encode(pixels), encode(pixels, progressive=True), b"no JPEG", encode(pixels[:32])]
    requests = np.zeros(4, triage.REQUEST)
    requests["address"] = [np.frombuffer(sample, np.uint8).ctypes.data for sample in samples]
    requests["size"], requests["region"] = list(map(len, samples)), (16, 0, 16, 32)
    requests["height"], requests["width"] = 40, 48
    with nvjpeg_on(torch.device("cuda:0")).session() as session:
        session.triage(requests, roi=True)
    assert requests["verdict"].tolist() == [triage.REGION] + [triage.REFUSED] * 3


def test_nvjpeg_never_sees_odd_or_cut_files(emulated):
    good = encode(picture(64, 64))
    odd = [
        encode(picture(64, 64), progressive=True),
        encode(picture(64, 64), mode="CMYK"),
        encode(picture(64, 64), "PNG"),
    ]
    pipeline = Pipeline({"image": [ExternalSource(), SimpleRGBImageDecoder(device="cuda")]})
    (images,) = pipeline.run(image=[*odd, good])
    assert_near(images.cpu(), np.stack([decode(sample) for sample in (*odd, good)]))
    with pytest.raises(SampleError, match=r"sample 1, field 'image': the image file is truncated"):
        pipeline.run(image=[good, cut := good[:-200]])
    assert set(emulated.nvjpeg.parsed) & {good, cut, *odd} == {good}
    assert_near(pipeline.run(image=[good])[0].cpu(), decode(good)[None])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda pixels, _: pixels[..., ::-1], "a 4:2:0 test image came out wrong"),
        (lambda pixels, has_region: np.roll(pixels, has_region, 1), "came out wrong.* Try roi=False"),
        (lambda pixels, _: pixels + 2, "came out wrong: 2.0 levels"),
    ],
    ids=["bgr", "shifted", "brighter"],
)
def test_a_mismatch_at_first_use_is_an_error_every_time(emulated, jpegs, capsys, spoil, message):
    emulated.nvjpeg.spoil = spoil
    for _ in range(2):
        with pytest.raises(RuntimeError, match=f"On cuda:0, with nvJPEG 99.1.2, hardware backend.*{message}"):
            images_of(loader_of(jpegs))
    assert main(["doctor"]) == 1
    assert "came out wrong" in capsys.readouterr().out


def test_a_decoder_that_decodes_nothing_is_an_error(emulated, jpegs):
    emulated.nvjpeg.refuses = lambda image: True
    with pytest.raises(RuntimeError, match="could not decode a batch of plain JPEGs"):
        images_of(loader_of(jpegs))


def test_the_check_runs_once_and_objects_are_reused(emulated, jpegs):
    counts = []
    for _ in range(3):
        images_of(loader_of(jpegs))
        counts.append((len(emulated.nvjpeg.noted("decode")), len(emulated.nvjpeg.noted("create"))))
    assert np.diff(counts, axis=0).tolist() == [[1, 0], [1, 0]]


def test_nvjpeg_is_not_asked_for_a_huge_image_times_the_batch(emulated):
    pipeline = Pipeline({"image": [ExternalSource(), CenterCropRGBImageDecoder(8, 1, device="cuda")]})
    pipeline.run(image=[encode(picture(1500, 2000))])
    pipeline.run(image=[encode(picture(32, 32))] * 256)
    assert max(map(np.prod, emulated.nvjpeg.noted("preallocate"))) <= 1500 * 2000


def test_falling_back_for_most_images_gets_a_warning(emulated, jpegs):
    emulated.nvjpeg.refuses = lambda image: image.height == 150
    with pytest.warns(UserWarning, match="so the CPU decodes them"):
        images_of(loader_of(jpegs, size=4, batch_size=100, loading={"indices": [0] * 300}))


def test_nvjpeg_is_told_the_hints(emulated, jpegs):
    assert routes_of(jpegs, preallocate_width_hint=512, preallocate_height_hint=256) == {"region": 12}
    assert emulated.nvjpeg.noted("preallocate")[-1][1:] == [512, 256]


def test_views_share_one_decode(emulated, jpegs):
    def views(device):
        decoder = RandomResizedCropRGBImageDecoder(24, device=device, backend="nvjpeg")
        pipelines = {"image": None, **{name: PipelineSpec("image", decoder, [ToTensor()]) for name in "abc"}}
        return next(iter(Loader(jpegs, 12, seed=0, pipelines=pipelines)))

    for got, wanted in zip(views("cuda"), views("cpu"), strict=True):
        assert_near(got.cpu(), wanted)
    assert [count for count, *_ in emulated.nvjpeg.noted("decode")] == [60, 12]  # The first is the check's.


def test_the_emulation_catches_a_missing_wait_before_nvjpeg(emulated, jpegs, monkeypatch):
    launch = _slots.Slot.launch

    def and_skip_the_wait_for_the_marks(slot, file, name, *arguments):
        launch(slot, file, name, *arguments)
        if name == "set_marks":
            slot.wait = lambda: vars(slot).pop("wait")

    monkeypatch.setattr(_slots.Slot, "launch", and_skip_the_wait_for_the_marks)
    with pytest.raises(RuntimeError, match="could not decode"):
        images_of(loader_of(jpegs))


@pytest.fixture
def pynvjpeg(monkeypatch):
    """As the real package: BGR on the host, and ValueError for a failure."""

    class NvJpeg:
        def __init__(self):
            made.append(torch.cuda.current_device())

        def decode(self, jpeg):
            if (pixels := decode(jpeg)).shape[1] == ODD_ONE:
                raise ValueError
            return pixels[..., ::-1].copy()

    made = []
    monkeypatch.setitem(sys.modules, "nvjpeg", types.SimpleNamespace(NvJpeg=NvJpeg))
    return made


def test_pynvjpeg(emulated, pynvjpeg, jpegs):
    assert routes_of(jpegs, backend="pynvjpeg", device="cuda:1") == {"whole": 11, "cpu": 1}
    assert (pynvjpeg, emulated.nvjpeg.notes) == ([1], [])


@pytest.mark.parametrize("backend", ["auto", "betonlite", "nvjpeg", "pynvjpeg"])
def test_a_missing_gpu_is_reported_before_anything_is_constructed(pynvjpeg, jpegs, monkeypatch, backend):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    decoder = RandomResizedCropRGBImageDecoder(8, device="cuda", backend=backend)
    for build in (
        lambda: Loader(jpegs, 1, pipelines={"image": [decoder]}),
        lambda: Pipeline({"a": [ExternalSource(), decoder]}),
    ):
        with pytest.raises(RuntimeError, match=r"Cannot use cuda: .* Install"):
            build()
    assert pynvjpeg == []
    assert (main(["doctor"]), main(["doctor", "--device", "cuda"])) == (0, 1)


@pytest.mark.parametrize(
    ("module", "backend", "message"),
    [
        ("cupy", "auto", r"needs CuPy.*pip install '\.\[cuda1\d\]'"),
        ("cuda.pathfinder", "nvjpeg", r"needs nvJPEG.*\[cuda1\d\]"),
        ("nvjpeg", "pynvjpeg", r"needs pynvjpeg.*\[cuda1\d,pynvjpeg\].*--no-build-isolation"),
    ],
)
def test_a_missing_extra_is_named(emulated, jpegs, monkeypatch, module, backend, message):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(RuntimeError, match=message):
        loader_of(jpegs, backend=backend)
    assert images_of(loader_of(jpegs, ToDevice("cuda"), device="cpu")).shape == (12, 40, 52, 3)  # torch is enough


@pytest.mark.parametrize(
    "options",
    [
        {"device": "meta"},
        {"device": "gpu0"},
        {"backend": "dali"},
        {"backend": "pynvjpeg"},
        {"preallocate_width_hint": -1},
    ],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        CenterCropRGBImageDecoder(8, 1, **options)
