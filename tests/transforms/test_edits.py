"""Flips, crops and boxes that fuse into one pass over small raw images."""

import itertools

import numpy as np
import pytest
import torch
from helpers import write

from betonlite import Loader, OrderOption, PipelineSpec, Stage
from betonlite import transforms as t
from betonlite._render import editing
from betonlite._render.cpu import CpuRenderer
from betonlite._render.images import StoredImages, Survey
from betonlite.decoders import CenterCropRGBImageDecoder, SimpleRGBImageDecoder
from betonlite.fields import RGBImageField

NORMALISE = t.NormalizeImage((120, 110, 100), (50, 60, 70), np.float16)


class Planar(Stage):
    """Ends the fusion, and lays the images out so that torch does the later stages, and no kernel of ours."""

    def run(self, batch, context):
        return batch.contiguous()


def noise_file(path, height, width, write_mode="raw", count=9):
    images = np.random.default_rng(0).integers(0, 256, (count, height, width, 3), np.uint8)
    return write(path, {"image": RGBImageField(write_mode)}, list(images))


def epoch(path, stages, batch_size=4, **others):
    pipelines = {"image": stages, **others}
    loader = Loader(path, batch_size, 2, order=OrderOption.RANDOM, seed=3, drop_last=False, pipelines=pipelines)
    return [torch.cat(list(map(torch.as_tensor, batches))) for batches in zip(*loader, strict=True)]


def check_against_torch(path, stages, batch_size=4):
    [fused] = epoch(path, [*stages, t.ToTorchImage()], batch_size)
    [by_torch] = epoch(path, [t.ToTorchImage(), Planar(), *stages], batch_size)
    assert torch.equal(fused, by_torch), stages


@pytest.fixture
def edit_counts(monkeypatch):
    """The number of edits in each render, or None for a render that takes none."""
    counts, render = [], CpuRenderer.render

    def counting(renderer, views, parallel_for):
        edits = views[0].recipe.edits
        counts.append(None if edits is None else len(edits))
        return render(renderer, views, parallel_for)

    monkeypatch.setattr(CpuRenderer, "render", counting)
    return counts


# The widths lie on each side of a vector of bytes, and of sixteen pixels.
@pytest.mark.parametrize("size", [(32, 32), (5, 7), (9, 11), (4, 16), (6, 37)])
def test_edits_in_any_order_equal_torchs(path, size):
    noise_file(path, *size)
    stages = [t.RandomHorizontalFlip(), t.RandomTranslate(3, (1, 2, 3)), t.Cutout(3, (9, 8, 7))]
    for order in itertools.permutations(stages):
        check_against_torch(path, order)
    erasing = t.RandomErasing(0.9, value=(4, 5, 6), max_count=3)
    far = t.RandomTranslate(20, (7, 0, 9))
    check_against_torch(path, [erasing, t.RandomVerticalFlip(), far, NORMALISE, t.RandomHorizontalFlip()])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_crops_may_grow_and_shrink_the_images(path, mode):
    noise_file(path, 12, 14)
    larger = t.RandomCrop((20, 40), (15, 4), fill=(1, 2, 3), padding_mode=mode)
    check_against_torch(path, [larger, t.RandomHorizontalFlip(), t.Cutout(5), t.RandomCrop((7, 13))])


def test_threads_may_share_a_batch(path, monkeypatch):
    monkeypatch.setattr(editing, "_CHEAPNESS", 1)
    noise_file(path, 64, 64, count=100)
    check_against_torch(path, [t.RandomTranslate(4), t.RandomHorizontalFlip(), t.Cutout(8)], batch_size=100)


@pytest.mark.parametrize(
    ("size", "write_mode", "renders"),
    [((32, 32), "raw", [3]), ((32, 32), "proportion", [None, 2]), ((257, 256), "raw", [None, None])],
    ids=["small", "some are JPEGs", "large"],
)
def test_how_many_passes_it_takes(path, edit_counts, size, write_mode, renders):
    noise_file(path, *size, write_mode)
    stages = [t.RandomHorizontalFlip(), t.RandomTranslate(2), t.Cutout(4), NORMALISE]
    epoch(path, [*stages, t.ToTensor(), t.ToTorchImage()], batch_size=9)
    assert edit_counts == renders
    check_against_torch(path, stages)


def test_a_jpeg_is_never_read_as_pixels(path, monkeypatch):
    """The kernel checks each image for itself, since a file's tables could change under its mapping."""
    monkeypatch.setattr(StoredImages, "survey", lambda images, ids: Survey(None, are_raw_of_one_size=True))
    with pytest.raises(RuntimeError, match="has changed since the epoch began"):
        epoch(noise_file(path, 32, 32, "jpg"), [t.Cutout(4)])


def test_a_branch_and_another_view_get_only_their_own_edits(path):
    noise_file(path, 16, 16)
    shift = t.RandomTranslate(2)
    images, branch, view = epoch(
        path,
        [SimpleRGBImageDecoder(), shift, t.Cutout(4)],
        branch=PipelineSpec(shift, None, [t.ToTensor()]),
        view=PipelineSpec("image", CenterCropRGBImageDecoder(16, 1), [t.ToTensor()]),
    )
    for got, stages in ((images, [shift, t.Cutout(4)]), (branch, [shift]), (view, [])):
        assert torch.equal(got.permute(0, 3, 1, 2), epoch(path, [t.ToTorchImage(), Planar(), *stages])[0])
