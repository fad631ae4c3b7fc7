"""Objects follow their image as in torchvision, and are dropped whole."""

import contextlib
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from golden import make
from helpers import overwrite, picture, stored_bytes, write
from PIL import Image, ImageDraw
from torchvision import tv_tensors
from torchvision.models._meta import _COCO_PERSON_KEYPOINT_NAMES
from torchvision.transforms.v2 import functional as F

from betonlite import Loader, Reader, SampleError
from betonlite import transforms as t
from betonlite._cli import main
from betonlite._pipeline.stage import BatchShape
from betonlite._preview.grid import colour_of
from betonlite.decoders import (
    COCO_FLIP_PAIRS,
    CenterCropRGBImageDecoder,
    GeometryDecoder,
    InstancesDecoder,
    RandomCropRGBImageDecoder,
    RandomResizedCropRGBImageDecoder,
    ResizePadRGBImageDecoder,
    ResizeRGBImageDecoder,
)
from betonlite.fields import InstancesField, RGBImageField

SIZES = [(37, 150), (150, 41), (96, 128), (1, 30), (64, 80), (17, 6), (120, 120)]
PAIRS, SWAPPED = [(1, 4), (2, 3)], [0, 4, 3, 2, 1]
NEAREST_EXACT = F.InterpolationMode.NEAREST_EXACT
FIELDS = {"image": RGBImageField("raw"), "objects": InstancesField()}


def objects_in(size, count, generator):
    """Masks that overlap, have holes and touch the edges. Each object's label is its number."""
    height, width = size
    corners = np.sort(generator.uniform(0, (width, height), (count, 2, 2)), axis=1)
    corners[:1] = [[0, 0], [width, height]]
    y, x = np.indices(size)
    masks = np.zeros((count, *size), np.uint8)
    for mask, (left, top, right, bottom) in zip(masks, corners.reshape(-1, 4).astype(int), strict=True):
        mask[top:bottom, left:right] = ((x + 2 * y) % generator.integers(2, 40) > 0)[top:bottom, left:right]
    points = generator.uniform(0, (width - 1, height - 1), (count, 5, 2))
    return {
        "boxes": corners.reshape(-1, 4),
        "labels": np.arange(count),
        "masks": masks,
        "keypoints": np.concatenate([points, generator.integers(0, 3, (count, 5, 1))], axis=2),
        "iscrowd": generator.integers(0, 2, count, np.uint8),
        "pose": generator.random((count, 2, 3), np.float32),
    }


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    generator = np.random.default_rng(0)
    values = [objects_in(size, (3 * number) % 8, generator) for number, size in enumerate(SIZES * 2)]
    samples = [(picture(*size), value) for size, value in zip(SIZES * 2, values, strict=True)]
    return write(tmp_path_factory.mktemp("instances") / "scenes.beton", FIELDS, samples), values


def load(path, stages, decoder, *more):
    pipelines = {"image": stages, "objects": [decoder, *more]}
    return Loader(path, 5, 2, seed=1, drop_last=False, pipelines=pipelines)


def by_torchvision(target, geometry, number, size):
    """Resize, crop and pad, and then flip."""
    resized = np.rint(geometry.original_size[number] * geometry.scale[number]).astype(int)
    top, left = np.where(geometry.flip[number], size - resized - geometry.offset[number], geometry.offset[number])
    top, left = int(top), int(left)
    target = F.resize(target, resized.tolist(), NEAREST_EXACT)
    target = F.pad(target, [max(left, 0), max(top, 0), size[1], size[0]])
    target = F.crop(target, max(-top, 0), max(-left, 0), *size)
    target = F.vertical_flip(target) if geometry.flip[number, 0] else target
    return F.horizontal_flip(target) if geometry.flip[number, 1] else target


def assert_as_in_torchvision(loaded, given, move, flips, min_size=0):
    canvas = given["masks"].shape[1:]
    boxes = move(tv_tensors.BoundingBoxes(given["boxes"], format="XYXY", canvas_size=canvas))
    boxes = F.clamp_bounding_boxes(boxes)  # A rounding error may have left an edge outside, which would drop the box.
    is_kept = F.sanitize_bounding_boxes(boxes, min_size=max(min_size, 1e-6), min_area=0)[1].numpy()
    assert list(loaded) == list(given)
    for key in ("labels", "iscrowd", "pose"):
        np.testing.assert_array_equal(loaded[key], given[key][is_kept], strict=True)
    np.testing.assert_allclose(loaded["boxes"], boxes.numpy()[is_kept], atol=1e-3)
    assert loaded["boxes"].dtype == loaded["keypoints"].dtype == np.float32
    assert loaded["masks"].shape == (is_kept.sum(), *boxes.canvas_size)
    if not is_kept.any():
        assert loaded["keypoints"].shape == (0, 5, 3)
        return
    np.testing.assert_array_equal(loaded["masks"], move(tv_tensors.Mask(given["masks"])).numpy()[is_kept], strict=True)

    points = move(tv_tensors.KeyPoints(given["keypoints"][..., :2], canvas_size=canvas)).numpy()
    whole = [[0.0, 0, canvas[1], canvas[0]]]
    [area] = move(tv_tensors.BoundingBoxes(whole, format="XYXY", canvas_size=canvas)).numpy().round()
    on_pixels = points + flips[::-1]  # A flip moves a keypoint one less far than the pixel under it.
    is_shown = (given["keypoints"][..., 2] > 0) & ((on_pixels >= area[:2]) & (on_pixels < area[2:])).all(axis=2)
    keypoints = np.concatenate([points, given["keypoints"][..., 2:]], axis=2) * is_shown[..., None]
    keypoints = keypoints[:, SWAPPED] if flips.sum() == 1 else keypoints
    np.testing.assert_allclose(loaded["keypoints"], keypoints[is_kept], atol=1e-3)


PLACING = {
    "letterbox": [ResizePadRGBImageDecoder((64, 80), pad_evenly=True), t.RandomHorizontalFlip()],
    "jitter": [ResizePadRGBImageDecoder((70, 53), (0.1, 3), flip_prob=0.5)],
    "resize and crop": [RandomCropRGBImageDecoder(60, (20, 200)), t.RandomVerticalFlip(), t.RandomHorizontalFlip()],
}


@pytest.mark.parametrize(("name", "min_size"), [*((name, 0) for name in PLACING), ("jitter", 7.5)])
@pytest.mark.usefixtures("recent_torchvision")
def test_the_decoders_that_keep_the_aspect_ratio(scenes, name, min_size):
    path, values = scenes
    objects = [InstancesDecoder(flip_pairs=PAIRS, min_size=min_size)]
    pipelines = {"image": PLACING[name], "objects": objects, "geometry": [GeometryDecoder()]}
    loader = Loader(path, len(values), 2, seed=0, pipelines=pipelines)
    for images, batch, geometry in (batch for _ in range(2) for batch in loader):
        for number, (loaded, given) in enumerate(zip(batch, values, strict=True)):
            move = lambda target: by_torchvision(target, geometry, number, images.shape[1:3])  # noqa: B023, E731
            assert_as_in_torchvision(loaded, given, move, geometry.flip[number], min_size)


@pytest.mark.parametrize("decoder", [RandomResizedCropRGBImageDecoder((50, 90)), CenterCropRGBImageDecoder(40, 0.8)])
@pytest.mark.usefixtures("recent_torchvision")
def test_the_decoders_that_crop_and_then_resize(scenes, decoder):
    path, values = scenes
    objects = [InstancesDecoder(flip_pairs=PAIRS)]
    pipelines = {"image": [decoder, t.RandomHorizontalFlip()], "objects": objects, "geometry": [GeometryDecoder()]}
    [(images, batch, geometry)] = Loader(path, len(values), 2, seed=0, pipelines=pipelines)
    size = images.shape[1:3]
    for number, (loaded, given) in enumerate(zip(batch, values, strict=True)):
        [crop] = geometry.to_original(np.array([[0, 0, size[1], size[0]]]), number).round().astype(int).tolist()

        def move(target, crop=crop, is_flipped=geometry.flip[number, 1]):
            left, top, right, bottom = crop
            # F.resized_crop would ignore the interpolation for a mask.
            target = F.resize(F.crop(target, top, left, bottom - top, right - left), size, NEAREST_EXACT)
            return F.horizontal_flip(target) if is_flipped else target

        assert_as_in_torchvision(loaded, given, move, geometry.flip[number])


def test_what_one_stage_cuts_off_stays_off_when_the_next_pads(path):
    """Each mask is a channel of its image, and each keypoint lies on a pixel that only it marks."""
    generator = np.random.default_rng(1)
    image = np.zeros((40, 40, 3), np.uint8)
    image[..., :2] = generator.integers(0, 2, (40, 40, 2))
    x, y = generator.permutation(40)[:30], generator.permutation(40)[:30]
    image[y, x, 2] = np.arange(1, 31)
    keypoints = [np.stack([x, y, np.ones(30)], axis=1)] * 2
    value = {"boxes": [[0, 0, 40, 40]] * 2, "masks": image.transpose(2, 0, 1)[:2], "keypoints": keypoints}
    write(path, FIELDS, [(image, value)] * 10)
    stages = [
        t.RandomCrop(24),
        t.RandomHorizontalFlip(),
        t.RandomCrop(30, 8),
        t.RandomVerticalFlip(),
        t.RandomTranslate(4),
    ]
    for images, batch in load(path, stages, InstancesDecoder(flip_pairs=())):
        for shown, loaded in zip(images, batch, strict=True):
            assert np.array_equal(loaded["masks"], shown.transpose(2, 0, 1)[:2])
            expected = np.zeros((30, 3))
            for y, x in np.argwhere(shown[..., 2]):
                expected[shown[y, x, 2] - 1] = x, y, 1
            assert np.array_equal(loaded["keypoints"][0], expected)


def test_objects_that_follow_nothing_are_as_stored(scenes):
    path, values = scenes
    batches = list(load(path, None, InstancesDecoder(follows=False), t.ToDevice("cpu")))
    for loaded, given in zip((objects for [batch] in batches for objects in batch), values, strict=True):
        for key, array in given.items():
            expected = array.astype(np.float32) if key in ("boxes", "keypoints") else array
            torch.testing.assert_close(loaded[key], torch.from_numpy(expected), rtol=0, atol=0)


def test_images_without_objects_look_like_the_others_and_layouts_may_differ(path):
    full = make.instances(2)
    values = [{key: [] for key in full}, full, {}, {"masks": full["masks"][:1], "area": [2.5]}]
    write(path, FIELDS, [(picture(20, 72), value) for value in values])
    [(_, batch)] = load(path, [ResizeRGBImageDecoder((40, 72))], InstancesDecoder())
    for empty in (batch[0], batch[2]):
        assert list(empty) == list(full)
        for key, array in batch[1].items():
            np.testing.assert_array_equal(empty[key], array[:0], strict=True)
    assert list(batch[3]) == ["boxes", "labels", "masks", "area"]
    assert np.array_equal(batch[3]["masks"], full["masks"][:1].repeat(2, axis=1))
    assert np.array_equal(batch[1]["masks"], full["masks"].repeat(2, axis=1))

    [(_, batch)] = load(path, [], InstancesDecoder(keys=["labels", "boxes"]))
    assert all(list(objects) == ["labels", "boxes"] for objects in batch)
    with pytest.raises(SampleError, match="sample 3, field 'objects': its objects have no 'pose'"):
        list(load(path, [], InstancesDecoder(keys=["pose"])))


def test_masks_take_the_shape_that_the_loader_gives_a_batch(scenes, monkeypatch):
    for decoder in (ResizePadRGBImageDecoder, InstancesDecoder):

        def plan(self, source, plan=decoder._plan):
            return plan(self, replace(source, batch_shape=BatchShape((24, 56), is_bucket=False)))

        monkeypatch.setattr(decoder, "_plan", plan)
    for images, batch in load(scenes[0], [ResizePadRGBImageDecoder(8)], InstancesDecoder()):
        assert {objects["masks"].shape[1:] for objects in batch} == {images.shape[1:3]} == {(24, 56)}


def test_keypoints_need_their_pairs_if_the_image_may_flip(scenes, path):
    crop = ResizeRGBImageDecoder(8)
    for stages in ([crop, t.RandomVerticalFlip(1e-9)], [ResizePadRGBImageDecoder(8, flip_prob=1e-9)]):
        with pytest.raises(ValueError, match=f"{type(stages[-1]).__name__} flips the images of 'image'"):
            load(scenes[0], stages, InstancesDecoder())
        list(load(scenes[0], stages, InstancesDecoder(keys=["boxes"])))
    list(load(scenes[0], [ResizePadRGBImageDecoder(8), t.RandomHorizontalFlip(0)], InstancesDecoder()))
    with pytest.raises(ValueError, match="names keypoint 16, but its objects have only 5"):
        list(load(scenes[0], [crop], InstancesDecoder(flip_pairs=COCO_FLIP_PAIRS)))
    write(path, FIELDS, [(picture(20, 72), value) for value in ({}, make.instances(1))])
    with pytest.raises(ValueError, match="flip_pairs="):
        list(load(path, [t.RandomHorizontalFlip()], InstancesDecoder()))


def test_coco_s_pairs_are_its_left_and_right():
    names = _COCO_PERSON_KEYPOINT_NAMES
    lefts = [name for name in names if name.startswith("left")]
    assert list(COCO_FLIP_PAIRS) == [(names.index(name), names.index(name.replace("left", "right"))) for name in lefts]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"flip_pairs": [1, 2]}, "must be pairs"),
        ({"flip_pairs": [(1, 2), (3,)]}, "must be pairs"),
        ({"flip_pairs": [(1, -2)]}, "must be pairs"),
        ({"flip_pairs": [(1, 2), (2, 1)]}, "at most once"),
        ({"min_size": -1}, "min_size must be"),
        ({"keys": "boxes"}, "keys must be a list"),
    ],
)
def test_arguments_that_make_no_sense(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        InstancesDecoder(**options)


def test_padding_with_copies_and_an_image_of_another_size_are_refused(scenes, tmp_path):
    with pytest.raises(ValueError, match="pads with copies"):
        load(scenes[0], [ResizeRGBImageDecoder(8), t.RandomCrop(8, 2, padding_mode="reflect")], InstancesDecoder())
    images = write(tmp_path / "images.beton", {"image": RGBImageField("raw")}, [picture(10, 36)])
    apart = write(tmp_path / "apart.beton", {"objects": InstancesField()}, [make.instances(1)])
    assert (
        main(["merge", "--side-by-side", "--num-workers=1", *map(str, [images, apart, tmp_path / "merged.beton"])]) == 0
    )
    with pytest.raises(SampleError, match="lie on 72x20 pixels, but its image is stored at 36x10"):
        list(Loader(tmp_path / "merged.beton", 1))


def test_damaged_bytes_give_a_sample_error_or_masks_of_zeros_and_ones(path):
    write(path, FIELDS, [(picture(20, 72), make.instances(2))])
    good = stored_bytes(Reader(path), 0, "objects")
    offset = path.read_bytes().index(good)
    loader = load(path, [ResizeRGBImageDecoder((30, 50)), t.RandomHorizontalFlip()], InstancesDecoder(flip_pairs=()))
    generator = random.Random(0)
    masks_start = len(good) - 4 * (
        2 + int.from_bytes(good[12:16], "little") + 1 + int.from_bytes(good[16:20], "little")
    )
    loaded = 0
    for at in [*range(24), *range(masks_start, masks_start + 16), *generator.sample(range(masks_start, len(good)), 80)]:
        overwrite(path, offset, good[:at] + bytes([good[at] ^ generator.choice([1, 0x80, 0xFF])]) + good[at + 1 :])
        with contextlib.suppress(SampleError):
            [(_, [objects])] = loader
            assert objects["masks"].max(initial=0) <= 1
            loaded += 1
    assert 0 < loaded < 40


def test_previews_draw_masks_keypoints_and_further_values(path, tmp_path, monkeypatch):
    masks = np.zeros((2, 224, 224), np.uint8)
    masks[0, 20:100, 20:100] = masks[1, 60:150, 60:150] = 1
    keypoints = [[[200, 30, 2], [200, 60, 2]], [[200, 90, 0], [200, 120, 1]]]
    value = {"masks": masks, "labels": [4, 4], "keypoints": keypoints, "iscrowd": [0, 1]}
    write(path, FIELDS, [(np.zeros((224, 224, 3), np.uint8), value)])
    texts, text = [], ImageDraw.ImageDraw.text
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda *given: texts.append(given[2]) or text(*given))

    assert main(["preview", str(path), "-o", str(tmp_path / "stored.png")]) == 0
    flipped = load(path, [t.RandomHorizontalFlip(1)], InstancesDecoder(flip_pairs=[(0, 1)]), t.ToTensor()).preview()
    sheets = [np.array(Image.open(tmp_path / "stored.png"))[6:230, 6:230], np.array(flipped)[6:230, 6:230][:, ::-1]]
    first, second = np.array([colour_of(1), colour_of(2)])
    for sheet, numbers in zip(sheets, [(0, 1), (1, 0)], strict=True):
        assert np.array_equal(
            sheet[[50, 90, 130], [50, 90, 130]], [first // 2, (first // 2 + second) // 2, second // 2]
        )
        assert np.array_equal(sheet[[30, 60, 90], 200], [*map(colour_of, numbers), (0, 0, 0)])
        assert tuple(sheet[149, 100]) == colour_of(4)
    assert texts.count("iscrowd: [0, 1]") == 2
