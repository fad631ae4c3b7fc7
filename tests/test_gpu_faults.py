"""What only an emulated GPU can show: its traffic, and what happens when nvJPEG misbehaves."""

import sys
import threading
import types

import numpy as np
import pytest
import torch
from helpers import decode, distance, encode, picture, routes, write
from test_gpu_decoding import MEAN, STD, assert_near, images_of, loader_of

from betonlite import ExternalSource, Loader, Pipeline, SampleError
from betonlite._cli import main
from betonlite.cuda import _nvjpeg, _transfer, _triage, _waves
from betonlite.decoders import CenterCropRGBImageDecoder, RandomResizedCropRGBImageDecoder, SimpleRGBImageDecoder
from betonlite.fields import RGBImageField
from betonlite.transforms import JpegDistortion, NormalizeImage, RandomHorizontalFlip, ToDevice

ODD_ONE = 105  # the width of sample 5


@pytest.fixture(scope="module")
def jpegs(tmp_path_factory):
    samples = [picture(150, 100 + number, number) for number in range(12)]
    return write(tmp_path_factory.mktemp("jpegs") / "jpegs.beton", {"image": RGBImageField("jpg")}, samples)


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
    assert {count for dtype, count, *_ in emulated.memory.uploads[-1:]} == {12 * _waves.CROP.itemsize}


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
    requests = np.zeros(4, _triage.REQUEST)
    requests["address"] = [np.frombuffer(sample, np.uint8).ctypes.data for sample in samples]
    requests["size"], requests["region"] = list(map(len, samples)), (16, 0, 16, 32)
    requests["height"], requests["width"] = 40, 48
    with _nvjpeg.nvjpeg_on(torch.device("cuda:0")).session() as session:
        session.triage(requests, roi=True)
    assert requests["verdict"].tolist() == [_triage.REGION] + [_triage.REFUSED] * 3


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


@pytest.fixture
def rooms(monkeypatch):
    """The room that a slot has after each time that it grew."""
    grown, reserve = [], _waves.Slot.reserve

    def watched(slot, room):
        before = slot.room
        reserve(slot, room)
        grown.extend([slot.room] * (slot.room != before))

    monkeypatch.setattr(_waves.Slot, "reserve", watched)
    return grown


@pytest.mark.parametrize("mode", ["jpg", "raw"])
def test_a_huge_image_takes_its_room_once_and_up_front(emulated, path, rooms, mode):
    write(path, {"image": RGBImageField(mode)}, [picture(32, 32, seed) for seed in range(63)] + [picture(900, 900)])
    loading = {"indices": [*range(64), 63, 63, 63]}
    loader = loader_of(path, size=8, batch_size=64, scale=(1, 1), loading={"indices": range(64)})
    images_of(loader)
    _, first, second = rooms  # the self-check's, and two slots'
    assert first == second
    assert 900 * 900 * 3 < first.scratch < 900 * 900 * 3 + 2 * 64 * 32 * 32 * 3
    images_of(loader)
    assert len(rooms) == 3
    # Three huge images in one batch take a wave each.
    options = {"size": 8, "batch_size": 8, "scale": (1, 1), "loading": loading}
    assert_near(images_of(loader_of(path, **options)), images_of(loader_of(path, device="cpu", **options)))
    assert rooms[-1].scratch < 2 * 900 * 900 * 3


def test_nvjpeg_is_not_asked_for_a_huge_image_times_the_batch(emulated):
    pipeline = Pipeline({"image": [ExternalSource(), CenterCropRGBImageDecoder(8, 1, device="cuda")]})
    pipeline.run(image=[encode(picture(1500, 2000))])
    pipeline.run(image=[encode(picture(32, 32))] * 256)
    assert max(map(np.prod, emulated.nvjpeg.noted("preallocate"))) <= 1500 * 2000


def test_falling_back_for_most_images_gets_a_warning(emulated, jpegs):
    emulated.nvjpeg.refuses = lambda image: image.height == 150
    with pytest.warns(UserWarning, match="so the CPU decodes them"):
        images_of(loader_of(jpegs, size=4, batch_size=100, loading={"indices": [0] * 300}))


def test_hints_size_the_scratch(emulated, jpegs, rooms):
    assert routes_of(jpegs, preallocate_width_hint=512, preallocate_height_hint=256) == {"region": 12}
    assert rooms[-1].scratch == 12 * 512 * 256 * 3
    assert emulated.nvjpeg.noted("preallocate")[-1][1:] == [512, 256]
    # Hints that are too small cost waves, and nothing else.
    decodes = len(emulated.nvjpeg.noted("decode"))
    assert routes_of(jpegs, preallocate_width_hint=8, preallocate_height_hint=8) == {"region": 12}
    assert len(emulated.nvjpeg.noted("decode")) > decodes + 2


@pytest.mark.parametrize("between", [[], [JpegDistortion(50)]], ids=["fused", "after pixels"])
def test_to_device_sends_bytes_from_pinned_memory_on_a_side_stream(emulated, jpegs, between):
    loader = loader_of(jpegs, *between, NormalizeImage(MEAN, STD, np.float32), ToDevice("cuda"), device="cpu")
    [(images,)] = loader
    assert images.dtype == torch.float32
    assert [upload[:3] for upload in emulated.memory.uploads if upload[1] > 3] == [(torch.uint8, images.numel(), True)]
    assert all(stream.cuda_stream for *_, stream in emulated.memory.uploads)
    assert emulated.machine.host_waits == []


def test_the_training_loop_never_waits_for_the_gpu(emulated, jpegs):
    stages = [JpegDistortion((5, 95)), RandomHorizontalFlip(), NormalizeImage(MEAN, STD, np.float16)]
    assert len(list(loader_of(jpegs, *stages, batch_size=4, size=16))) == 3
    assert threading.current_thread() not in emulated.machine.host_waits


def test_the_emulation_catches_a_missing_wait_before_nvjpeg(emulated, jpegs, monkeypatch):
    set_marks = _waves.Slot.set_marks

    def and_skip_the_next_wait(slot):
        set_marks(slot)
        slot.wait = lambda: vars(slot).pop("wait")

    monkeypatch.setattr(_waves.Slot, "set_marks", and_skip_the_next_wait)
    with pytest.raises(RuntimeError, match="could not decode"):
        images_of(loader_of(jpegs))


@pytest.mark.parametrize("left_out", ["wait_event", "record_stream"])
def test_the_emulation_catches_a_careless_handover(emulated, jpegs, monkeypatch, left_out):
    def land(sent):
        if left_out != "wait_event":
            torch.cuda.current_stream().wait_event(sent.ready)
        if left_out != "record_stream":
            sent.tensor.record_stream(torch.cuda.current_stream())
        return sent.tensor

    monkeypatch.setattr(_transfer.InFlight, "land", land)
    options = {"device": "cuda" if left_out == "record_stream" else "cpu", "loading": {"batches_ahead": 0}}
    kept = [images.clone() for (images,) in loader_of(jpegs, ToDevice("cuda"), batch_size=1, **options)]
    assert distance(torch.cat([images.cpu() for images in kept]), images_of(loader_of(jpegs, device="cpu"))).mean() > 5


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


@pytest.mark.parametrize("backend", ["nvjpeg", "pynvjpeg"])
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
        ("cupy", "nvjpeg", r"needs CuPy.*pip install '\.\[cuda1\d\]'"),
        ("cuda.pathfinder", "nvjpeg", r"needs nvJPEG.*\[cuda1\d\]"),
        ("nvjpeg", "pynvjpeg", r"needs pynvjpeg.*\[cuda1\d,pynvjpeg\]"),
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
