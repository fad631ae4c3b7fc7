"""A Python transform of an image and its targets, held against the same transform called directly."""

import copy
import os
import random

import numpy as np
import pytest
import torch
from helpers import picture, run, write
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

from betonlite import Loader, OrderOption, PipelineSpec, SampleError
from betonlite import transforms as t
from betonlite._pipeline.ragged import map_parts, samples_of
from betonlite.decoders import (
    BoxesDecoder,
    GeometryDecoder,
    InstancesDecoder,
    MaskDecoder,
    RandomResizedCropRGBImageDecoder,
    ResizeRGBImageDecoder,
)
from betonlite.fields import BoxesField, InstancesField, MaskField, RGBImageField

COUNT = 12
RESIZE = ResizeRGBImageDecoder((40, 48))
LARGE = 2**40  # Values of this size would not survive albumentations' float32 columns.


def scene(number):
    """An image of its own size, with up to four objects. Object k has the label k, and is k + 1 in the mask."""
    generator, (height, width), count = np.random.default_rng(number), (50 + number, 80 - number), number % 5
    starts = generator.integers(0, (width - 16, height - 16), (count, 2))
    boxes = np.hstack([starts, starts + generator.integers(8, 16, (count, 2))]).astype(np.float32)
    mask, masks = np.zeros((height, width), np.uint8), np.zeros((count, height, width), np.uint8)
    for k, (left, top, right, bottom) in enumerate(boxes.astype(int)):
        mask[top:bottom, left:right], masks[k, top:bottom, left:right] = k + 1, 1
    keypoints = np.zeros((count, 3, 3), np.float32)  # The third of each object is not labelled.
    keypoints[:, 0, :2], keypoints[:, 1, :2], keypoints[:, :2, 2] = boxes[:, :2] + 1, boxes[:, 2:] - 2, (1, 2)
    objects = {"boxes": boxes, "labels": np.arange(count)}
    instances = {**objects, "masks": masks, "keypoints": keypoints, "id": LARGE + np.arange(count)}
    return picture(height, width, number), mask, objects, instances


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    fields = {"image": RGBImageField("raw"), "mask": MaskField(), "boxes": BoxesField(), "objects": InstancesField()}
    return write(tmp_path_factory.mktemp("scenes") / "scenes.beton", fields, list(map(scene, range(COUNT))))


@pytest.fixture(scope="module")
def albumentations():
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    return pytest.importorskip("albumentations")


def loader_of(path, stages, batch_size=COUNT, options=None, **pipelines):
    """It yields the image, the mask and the instances, or the boxes if those have a pipeline."""
    objects = None if pipelines.get("boxes") else [InstancesDecoder(flip_pairs=())]
    pipelines = {"image": stages, "mask": [MaskDecoder()], "boxes": None, "objects": objects, **pipelines}
    return Loader(path, batch_size, seed=3, pipelines=pipelines, **(options or {}))


def load(path, stages, **pipelines):
    return next(iter(loader_of(path, stages, **pipelines)))


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def seeds_of(path):
    """The seed of each sample, which `random` gives away: a Mersenne Twister is seeded before any draw."""
    seeds, seed = [], random.seed
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(random, "seed", lambda number: (seeds.append(number), seed(number)))
        load(path, [RESIZE, t.WithTargets(lambda *sample: sample, seed_globals=True)])
    assert len(set(seeds)) == COUNT
    return seeds


def inputs_of(path, stages):
    """What built-in stages make of each sample. Without any, it is the sample as it was written."""
    if stages:
        return list(zip(*load(path, stages), strict=True))
    return [(image, mask, instances) for image, mask, _, instances in map(scene, range(COUNT))]


def hidden_outside(points, visibility, height, width):
    keypoints = np.dstack([points, visibility])
    x, y = points[..., 0], points[..., 1]
    keypoints[(x < 0) | (x >= width) | (y < 0) | (y >= height) | (visibility == 0)] = 0
    return keypoints


STARTS = {"resized": [RandomResizedCropRGBImageDecoder((40, 48), (0.6, 1)), t.RandomHorizontalFlip()], "whole": []}


@pytest.mark.parametrize(
    ("start", "input", "as_list"), [("resized", "tensor", False), ("whole", "tensor", True), ("whole", "pil", False)]
)
@pytest.mark.usefixtures("recent_torchvision")
def test_torchvision_gives_what_it_does_when_called_directly(scenes, start, input, as_list):
    parts = [
        v2.RandomIoUCrop(trials=3),
        v2.SanitizeBoundingBoxes(),
        v2.RandomRotation(30),
        v2.SanitizeBoundingBoxes(12),
    ]
    transform = v2.Compose(parts if as_list else [*parts, v2.Resize((24, 32))])
    images, masks, targets = load(scenes, [*STARTS[start], t.WithTargets(transform, input, as_list=as_list)])
    assert isinstance(images, list) == isinstance(masks, list) == as_list
    dropped = 0
    for number, (seed, sample) in enumerate(zip(seeds_of(scenes), inputs_of(scenes, STARTS[start]), strict=True)):
        image, mask, given = sample
        target = {
            "mask": tv_tensors.Mask(mask),
            "boxes": tv_tensors.BoundingBoxes(given["boxes"], format="XYXY", canvas_size=mask.shape),
            "labels": torch.arange(len(given["boxes"])),
            "masks": tv_tensors.Mask(given["masks"]),
            "points": tv_tensors.KeyPoints(given["keypoints"][..., :2], canvas_size=mask.shape),
        }
        image = Image.fromarray(image)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed ^ 2)
            image, target = transform(image if input == "pil" else v2.functional.to_image(image), target)
        target = map_parts(np.asarray, target)
        rows = target["labels"]
        dropped += len(given["boxes"]) - len(rows)
        expected = {
            "boxes": target["boxes"],
            "labels": given["labels"][rows],
            "masks": target["masks"],
            "keypoints": hidden_outside(target["points"][rows], given["keypoints"][rows, :, 2], *target["mask"].shape),
            "id": given["id"][rows],
        }
        assert_same(np.array(images[number].tolist()), np.array(np.asarray(image).tolist()))
        assert_same((masks[number], targets[number]), (target["mask"], expected))
    assert dropped > 2


@pytest.mark.parametrize(
    ("start", "format"), [("resized", "pascal_voc"), ("whole", "coco"), ("whole", "yolo"), ("whole", "albumentations")]
)
def test_albumentations_gives_what_it_does_when_called_directly(scenes, albumentations, start, format):
    a = albumentations
    parts = [a.RandomCrop(30, 32), a.HorizontalFlip(), a.Affine(rotate=(-20, 20)), a.RandomBrightnessContrast()]

    def compose(format, **keypoint_options):
        boxes = a.BboxParams(format, ["classes"], min_visibility=0.3)
        return a.Compose(parts, boxes, a.KeypointParams("xy", **keypoint_options), strict=True)

    images, masks, targets = load(scenes, [*STARTS[start], t.WithTargets(compose(format, label_fields=["joints"]))])
    transform, dropped = compose("pascal_voc", label_fields=["numbers"]), 0
    for number, (seed, sample) in enumerate(zip(seeds_of(scenes), inputs_of(scenes, STARTS[start]), strict=True)):
        image, mask, given = sample
        points = given["keypoints"].reshape(-1, 3)
        labelled = np.flatnonzero(points[:, 2])
        transform.set_random_state(np.random.default_rng(seed), random.Random(seed))
        result = transform(
            image=image,
            mask=mask,
            masks=list(given["masks"]),
            bboxes=given["boxes"],
            classes=list(range(len(given["boxes"]))),
            keypoints=points[labelled, :2].clip(min=0),
            numbers=labelled.tolist(),
        )
        rows, numbers = np.array(result["classes"], int), np.array(result["numbers"], int)
        dropped += len(given["boxes"]) - len(rows)
        keypoints = np.zeros_like(points)
        keypoints[numbers] = np.column_stack([result["keypoints"], points[numbers, 2]])
        expected = {
            "labels": given["labels"][rows],
            "masks": np.array(result["masks"], np.uint8).reshape(-1, 30, 32)[rows],
            "keypoints": keypoints.reshape(-1, 3, 3)[rows],
            "id": given["id"][rows],
        }
        np.testing.assert_allclose(targets[number].pop("boxes"), result["bboxes"].reshape(-1, 4), atol=1e-3)
        assert_same((images[number], masks[number], targets[number]), (result["image"], result["mask"], expected))
    assert dropped > 2


def test_the_parts_of_an_albumentations_compose_draw_apart_and_move_every_mask(scenes, albumentations):
    flips = albumentations.Compose([albumentations.HorizontalFlip(), albumentations.VerticalFlip()])
    again = PipelineSpec("mask", MaskDecoder())
    _, masks, second_masks = load(scenes, [t.WithTargets(flips, as_list=True)], objects=None, again=again)
    assert_same(masks, second_masks)
    stored = [scene(number)[1] for number in range(COUNT)]
    pairs = zip(masks, stored, strict=True)
    assert any(mask.any() and np.array_equal(mask, np.fliplr(original)) for mask, original in pairs)


def test_albumentations_is_refused_where_it_would_leave_targets_behind(scenes, albumentations):
    a = albumentations
    with pytest.raises(ValueError, match=r"to move 'objects'.*bbox_params"):
        loader_of(scenes, [RESIZE, t.WithTargets(a.Compose([a.HorizontalFlip()]))])
    with pytest.raises(SampleError, match=r"field 'objects'.*keypoint_params"):
        load(scenes, [RESIZE, t.WithTargets(a.Compose([a.HorizontalFlip()], a.BboxParams("coco")))])
    reflect = a.Compose([a.PadIfNeeded(120, 144, border_mode=2)], a.BboxParams("coco"), a.KeypointParams("xy"))
    with pytest.raises(SampleError, match="several objects of one"):
        load(scenes, [RESIZE, t.WithTargets(reflect)])


def mirror_and_keep_odd(image, target):
    is_odd = target["labels"] % 2 == 1
    boxes = (image.shape[1], 0, image.shape[1], 0) + target["boxes"][:, [2, 1, 0, 3]] * (-1, 1, -1, 1)
    changes = {"mask": target["mask"][:, ::-1], "boxes": boxes[is_odd], "labels": target["labels"][is_odd]}
    return image[:, ::-1], target | changes


def test_a_plain_function_feeds_the_later_stages_of_every_pipeline(scenes):
    decoder = MaskDecoder()
    normalise = [t.RandomSolarize(128, 1.0), t.NormalizeImage(100, 50, np.float32), t.ToTorchImage()]
    pipelines = {
        "mask": [decoder, t.Convert(torch.int64)],
        "boxes": [BoxesDecoder(length=5), t.ToTensor(), t.ToDevice("cpu")],
        "branch": PipelineSpec(decoder, transforms=[t.Convert(torch.int64)]),
    }
    images, masks, boxes, branch = load(scenes, [RESIZE, t.WithTargets(mirror_and_keep_odd), *normalise], **pipelines)
    expected = load(scenes, [RESIZE, t.RandomHorizontalFlip(1.0), *normalise], **pipelines)
    assert_same((images, masks, branch), (expected[0], expected[1], expected[1]))
    assert boxes.boxes.shape == (COUNT, 5, 4)
    for target, whole in zip(samples_of(boxes), samples_of(expected[2]), strict=True):
        torch.testing.assert_close(target, {key: value[1::2] for key, value in whole.items()})


@pytest.mark.parametrize("input", ["numpy", "tensor"])
@pytest.mark.parametrize("pick", [lambda labels: labels != 1, lambda labels: (-labels).argsort()])
@pytest.mark.usefixtures("recent_torchvision")
def test_what_belongs_to_an_object_goes_with_its_label(scenes, input, pick):
    def choose(image, target):
        target = copy.deepcopy(target) if pick(np.arange(2)).dtype == bool else target
        chosen = pick(target["labels"])
        target["boxes"], target["labels"] = target["boxes"][chosen], target["labels"][chosen]
        target["labels"] += 10
        return image, {**target, "count": len(target["boxes"])}

    _, _, targets = load(scenes, [RESIZE, t.WithTargets(choose, input, seed_globals=False)])
    for target, (_, _, given) in zip(targets, inputs_of(scenes, [RESIZE]), strict=True):
        expected = {key: value[pick(given["labels"])] for key, value in given.items()}
        assert_same(target, {**expected, "labels": expected["labels"] + 10, "count": len(expected["boxes"])})


def shake(image, target):
    return image, {**target, "boxes": target["boxes"] + random.random() + torch.rand(()).item()}


@pytest.mark.parametrize("kind", ["torchvision", "albumentations", "function"])
def test_batches_are_the_same_for_any_threads_and_after_a_resume(scenes, request, kind):
    fn = v2.RandomRotation(40) if kind == "torchvision" else shake
    if kind == "albumentations":
        a = request.getfixturevalue("albumentations")
        fn = a.Compose([a.Affine(rotate=(-40, 40))], a.BboxParams("pascal_voc"))

    def loader(threads):
        options = {"num_workers": threads, "order": OrderOption.RANDOM}
        return loader_of(scenes, [RESIZE, t.WithTargets(fn)], 4, options, boxes=[BoxesDecoder()])

    first, second, resumed = loader(1), loader(3), loader(2)
    batches = list(first)
    epoch = iter(second)
    assert_same(next(epoch), batches[0])
    resumed.load_state_dict(second.state_dict())
    assert_same(list(epoch), batches[1:])
    assert_same(list(resumed), batches[1:])


def test_each_view_takes_its_own_targets(scenes):
    stages = [RESIZE, t.WithTargets(mirror_and_keep_odd), t.ToTensor()]
    pipelines = {
        "mask": [MaskDecoder("late")],
        "boxes": [BoxesDecoder("image")],
        "late": PipelineSpec(stages[1], transforms=[t.ToTorchImage()]),
        "early": PipelineSpec(RESIZE, transforms=[t.RandomHorizontalFlip(1.0)]),
        "early_mask": PipelineSpec("mask", MaskDecoder("early")),
    }
    images, masks, boxes, _, early, early_masks = load(scenes, stages, **pipelines)
    assert_same((images.numpy(), masks), (early, early_masks))
    assert boxes.lengths.tolist() == [number % 5 // 2 for number in range(COUNT)]


def replacing(key, change):
    """A function that changes one value of sample 3, which is the first with three objects."""
    return lambda image, target: (image, {**target, key: change(target[key])} if len(target["id"]) == 3 else target)


def relabel_and_drop(image, target):
    return image, {**target, "boxes": target["boxes"][:2], "labels": target["labels"][:2] + 1}


@pytest.mark.parametrize(
    ("fn", "input", "message"),
    [
        (replacing("mask", lambda mask: mask[1:]), "numpy", r"3, field 'mask'.*\(39, 48\).*\(40, 48\)"),
        (replacing("mask", lambda mask: mask / 2), "numpy", "3, field 'mask'.*float64.*uint8.*another sample"),
        (
            replacing("masks", lambda masks: masks[:, 1:]),
            "numpy",
            r"3, field 'objects'.*'masks' of shape \(3, 39, 48\)",
        ),
        (replacing("boxes", lambda boxes: boxes[1:]), "numpy", "3, field 'objects'.*2 boxes, but 3 rows of 'labels'"),
        (replacing("labels", lambda labels: labels[1:]), "tensor", "3, field 'objects'.*3 boxes, but 2 rows of"),
        (replacing("labels", lambda labels: labels / 2), "numpy", "3, field 'objects'.*int64 cannot hold"),
        (replacing("boxes", lambda boxes: boxes[:, :3]), "numpy", r"3, field 'objects'.*\(N, 4\)"),
        (replacing("boxes", lambda boxes: boxes + np.inf), "numpy", "3, field 'objects'.*finite"),
        (replacing("id", lambda _: None), "numpy", "3, field 'objects'.*NoneType as 'id'"),
        (replacing("keypoints", lambda points: points[1:]), "tensor", "3, field 'objects'.*keypoint_visibility"),
        (replacing("id", lambda _: 1 / 0), "numpy", "3, field 'image'.*raised ZeroDivisionError"),
        (relabel_and_drop, "numpy", "3, field 'objects'.*2 boxes, but 3 rows of.*index every value"),
        (lambda image, target: (image, {}), "numpy", "0, field 'mask'.*returned no 'mask'"),
        (lambda image, target: (image, {"mask": target["mask"]}), "tensor", "0, field 'objects'.*returned no"),
        (lambda image, target: (image[:, 1:], target), "tensor", "0, field 'objects'.*canvas of 48x40"),
        (lambda image, target: image, "numpy", "0, field 'image'.*Return the image and the target"),
        (lambda image, target: (None, target), "numpy", "0, field 'image'.*NoneType as the image"),
    ],
)
@pytest.mark.usefixtures("recent_torchvision")
def test_an_inconsistent_result_names_the_sample_and_the_field(scenes, fn, input, message):
    with pytest.raises(SampleError, match=f"scenes.beton: sample {message}"):
        load(scenes, [RESIZE, t.WithTargets(fn, input)], options={"num_workers": 1})


def test_what_does_not_fit_the_decoders_is_refused(scenes):
    def triple(image, target):
        return image, {**target, **{key: np.repeat(target[key], 3, axis=0) for key in ("boxes", "labels")}}

    with pytest.raises(SampleError, match=r"sample 4, field 'boxes'.*12 boxes.*length=4"):
        load(scenes, [RESIZE, t.WithTargets(triple)], boxes=[BoxesDecoder(length=4)])
    with pytest.raises(SampleError, match="Add them to the decoder's `keys`"):
        load(scenes, [RESIZE, SAME], objects=[InstancesDecoder(keys=["masks"])])
    with pytest.raises(SampleError, match=r"field 'mask'.*needs the key 'masks'"):
        load(scenes, [RESIZE, SAME], masks=PipelineSpec("mask", MaskDecoder()))
    with pytest.raises(SampleError, match=r"sample 1, field 'image'.*as_list=True"):
        load(scenes, [SAME])
    with pytest.raises(TypeError, match="only in a Loader"):
        run(np.zeros((1, 4, 4, 3), np.uint8), SAME)


SAME = t.WithTargets(lambda image, target: (image, target))


@pytest.mark.parametrize(
    ("stages", "pipelines", "message"),
    [
        ([RESIZE, SAME, t.RandomHorizontalFlip()], {}, "RandomHorizontalFlip moves pixels after WithTargets. Do that"),
        ([SAME, t.PerSample(np.copy)], {}, "PerSample moves pixels after WithTargets.*moves_pixels"),
        ([RESIZE, SAME, copy.copy(SAME)], {}, "WithTargets moves pixels after WithTargets"),
        ([RESIZE, t.RandAugment(), SAME], {}, "RandAugment moves pixels in a way of its own"),
        ([t.PerSample(np.copy)], {}, r"PerSample moves pixels.*use WithTargets\(fn\)"),
        ([SAME], {"geometry": [GeometryDecoder()]}, "'geometry': it cannot follow 'image', where WithTargets moves"),
        ([SAME], {"mask": None, "objects": [InstancesDecoder(False)]}, "no masks, boxes or instances follow"),
        ([SAME], {"boxes": [BoxesDecoder()], "objects": [InstancesDecoder()]}, r"\['boxes', 'objects'\] all follow"),
    ],
)
def test_a_pipeline_that_would_be_wrong_is_refused_at_once(scenes, stages, pipelines, message):
    with pytest.raises(ValueError, match=message):
        loader_of(scenes, stages, **pipelines)


def test_explain_and_preview(scenes, capsys):
    pipelines = {"mask": [MaskDecoder(), t.ToTensor()], "boxes": [BoxesDecoder()]}
    loader = loader_of(scenes, [RESIZE, t.WithTargets(v2.RandomHorizontalFlip(1))], **pipelines)
    loader.explain()
    table = capsys.readouterr().out
    assert table.count("[hand to WithTargets in 'image']") == table.count("[take back from WithTargets]") == 2
    assert "ToTensor()" in table
    built_in = loader_of(scenes, [RESIZE, t.RandomHorizontalFlip(1)], **pipelines)
    assert np.array_equal(loader.preview(5), built_in.preview(5))


def test_objects_that_are_reordered_keep_their_masks_or_are_refused(scenes):
    def reverse(image, target, is_in_place=False, flips=False):
        order = np.arange(len(target["labels"]))[::-1]
        if is_in_place:
            target["masks"][:] = target["masks"][order]
        masks = target["masks"][..., ::-1] if flips else target["masks"].copy()
        return image, {**target, "boxes": target["boxes"][order], "labels": target["labels"][order], "masks": masks}

    expected = [{key: value[::-1].copy() for key, value in each.items()} for each in load(scenes, [RESIZE])[2]]
    assert_same(load(scenes, [RESIZE, t.WithTargets(reverse)])[2], expected)
    assert_same(load(scenes, [RESIZE, t.WithTargets(lambda *both: reverse(*both, is_in_place=True))])[2], expected)
    with pytest.raises(SampleError, match="reordered the objects and changed their 'masks'"):
        load(scenes, [RESIZE, t.WithTargets(lambda *both: reverse(*both, flips=True))])


@pytest.mark.usefixtures("recent_torchvision")
def test_boxes_in_another_format_are_refused(scenes):
    with pytest.raises(SampleError, match="returned boxes as XYWH"):
        load(scenes, [RESIZE, t.WithTargets(v2.ConvertBoundingBoxFormat("XYWH"))])
