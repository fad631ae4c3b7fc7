"""The examples of published recipes, from the commands that make their files into their real models."""

import json
import math
import re
import runpy
import sys

import numpy as np
import pytest
import torch
from helpers import ROOT, picture
from PIL import Image

from betonlite._cli import main

SIZES = [(60, 90), (90, 60), (70, 70), (50, 100)]


def example(name):
    return runpy.run_path(str(ROOT / "examples" / name))


@pytest.fixture
def run(monkeypatch, capsys):
    def printed(name, *arguments):
        torch.manual_seed(0)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        example(name)["main"]()
        return capsys.readouterr().out

    return printed


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Four images with a rectangle each, converted with their objects, their masks and their captions."""
    folder = tmp_path_factory.mktemp("recipes")
    (folder / "images").mkdir()
    (folder / "masks").mkdir()
    images, objects = [], []
    for number, (height, width) in enumerate(SIZES):
        Image.fromarray(picture(height, width, number)).save(folder / f"images/{number}.jpg")
        Image.fromarray(np.pad(np.ones((height - 20, width - 20), np.uint8), 10)).save(folder / f"masks/{number}.png")
        images.append({"id": 7 * number, "file_name": f"{number}.jpg", "height": height, "width": width})
        outline = [5, 8, width - 9, 8, width - 9, height - 4, 5, height - 4]
        shape = {"bbox": [5, 8, width - 14, height - 12], "segmentation": [outline], "area": 2000, "iscrowd": 0}
        objects.append({"id": number + 1, "image_id": 7 * number, "category_id": 3, **shape})
    coco = {"info": {}, "images": images, "annotations": objects, "categories": [{"id": 3, "name": "box"}]}
    (folder / "coco.json").write_text(json.dumps(coco))
    (folder / "captions.csv").write_text("image,caption\n" + "".join(f"images/{n}.jpg,photo {n}\n" for n in range(4)))
    for source, output, *options in (
        ("coco.json", "coco.beton", "--root", folder / "images", "--max-resolution", 80, "--renumber-from", 1),
        ("images", "masks.beton", "--masks", folder / "masks"),
        ("captions.csv", "captions.beton", "--no-labels", "--field", "caption:text"),
    ):
        assert main(["convert", *map(str, [folder / source, folder / output, *options]), "--num-workers=1"]) == 0
    return folder


def figures(name, output):
    return [float(figure) for figure in re.findall(rf"{name} (\S+?),?\s", output)]


@pytest.mark.parametrize("recipe", ["lsj", "multiscale"])
def test_mask_r_cnn_takes_a_step(run, data, recipe):
    output = run("detection.py", data / "coco.beton", "--recipe", recipe, "--shrink", 16, "--steps", 1)
    [mask_loss] = figures("loss_mask", output)
    assert 0 < mask_loss < math.inf


def test_a_multiscale_batch_reaches_the_model_whole_and_without_padding(data):
    detection = example("detection.py")
    sides = set()
    for batch in detection["make_loader"](data / "coco.beton", "multiscale", 1):
        [image], [target] = detection["for_the_model"](batch, "multiscale", "cpu")
        height, width = batch[2].original_size[0]
        assert image.shape[1:] == target["masks"].shape[1:]
        assert image.shape[1] / image.shape[2] == pytest.approx(height / width, abs=0.005)
        assert min(image.shape[1:]) in range(480, 801, 32) or max(image.shape[1:]) == 1333
        assert image.min() > 0
        rows, columns = target["masks"][0].nonzero().T
        around_the_mask = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(
            target["boxes"][0], around_the_mask, atol=image.shape[1] / height + 1
        )  # A stored pixel
        sides.add(min(image.shape[1:]))
    assert len(sides) > 1


def test_a_segmentation_model_learns(run, data):
    options = "--model", "lraspp_mobilenet_v3_large", "--base-size", 36, "--crop-size", 32, "--batch-size", 4
    losses = figures("loss", run("semantic_segmentation.py", data / "masks.beton", *options, "--steps", 6))
    assert losses[-1] < 0.8 * losses[0]


def test_letterboxed_boxes_are_scored_in_the_original_s_coordinates(run, data):
    letterbox = example("letterbox.py")
    loader = letterbox["make_loader"](data / "coco.beton", 3, side=128)
    truths = iter([targets for _, targets, *_ in loader])

    def knows_all(images):
        return [{**target, "scores": torch.ones(1)} for target in next(truths)]

    assert letterbox["average_precision"](knows_all, loader, data / "coco.json") == pytest.approx(1)
    output = run("letterbox.py", data / "coco.beton", data / "coco.json", "--untrained", "--side", 64)
    assert figures("average precision", output)[0] < 0.5


def test_diffusion_gets_each_caption_once_with_its_sizes_and_crop(run, data):
    lines = re.findall(r"'photo (\d)' with (.*)", run("diffusion.py", data / "captions.beton", "--side", 64))
    assert sorted(number for number, _ in lines) == list("0123")
    for number, conditioning in lines:
        height, width, top, left, target_height, target_width = json.loads(conditioning)
        assert (height, width) == SIZES[int(number)]
        assert target_height / target_width == pytest.approx(height / width, rel=0.1)
        scale = max(target_height / height, target_width / width)
        assert 0 <= top <= round(height * scale) - target_height
        assert 0 <= left <= round(width * scale) - target_width
