"""A user's stage that returns more or fewer items than the batch has samples."""

import numpy as np
import pytest
from helpers import picture, run, write

from betonlite import Loader, PipelineSpec, Stage
from betonlite import transforms as T
from betonlite.decoders import SimpleRGBImageDecoder
from betonlite.fields import RGBImageField

IMAGES = np.stack([picture(16, 16, seed) for seed in range(4)])


class Picking(Stage):
    def __init__(self, items):
        self.items = items

    def run(self, batch, context):
        return batch[self.items]


@pytest.mark.parametrize("items", [[0, 1], [0, 1, 2, 3] * 50])
@pytest.mark.parametrize(
    "stage",
    [
        T.NormalizeImage([1] * 3, [2] * 3, np.float32),
        T.RandomHorizontalFlip(),
        T.RandomTranslate(1),
        T.Cutout(2),
        T.RandAugment(),
        T.ColorJitter(0.4),
        T.JpegDistortion((10, 90)),
        T.ImageMixup(1.0, False),
    ],
    ids=lambda stage: type(stage).__name__,
)
def test_a_stage_that_needs_the_samples_refuses(items, stage):
    with pytest.raises(ValueError, match="an earlier stage changed the batch's length"):
        run(IMAGES, Picking(items), stage)


def test_so_does_one_in_a_branch(path):
    write(path, {"image": RGBImageField()}, list(IMAGES))
    picking = Picking([0] * 9)
    pipelines = {"image": [SimpleRGBImageDecoder(), picking], "cut": PipelineSpec(picking, transforms=[T.Cutout(2)])}
    with pytest.raises(ValueError, match="'cut: Cutout' needs one item for each of its 4 samples"):
        next(iter(Loader(path, 4, pipelines=pipelines)))


def test_conversions_follow_it_and_so_does_anything_once_the_length_is_back():
    converted = run(IMAGES, Picking([3, 0] * 4), T.ToTensor(), T.ToTorchImage(), T.ToDevice("cpu"))
    assert np.array_equal(converted.permute(0, 2, 3, 1), IMAGES[[3, 0] * 4])
    flipped = run(IMAGES, Picking([0, 1, 2, 3] * 2), Picking([4, 5, 6, 7]), T.RandomHorizontalFlip(1))
    assert np.array_equal(flipped, IMAGES[:, :, ::-1])
