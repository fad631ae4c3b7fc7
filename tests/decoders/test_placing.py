"""The decoders that keep the aspect ratio, and the geometry that they report, against Pillow and torchvision."""

import numpy as np
import pytest
import torch
from helpers import KINDS, decode, distance, encode, in_two_passes, jpeg_of_kind, picture, write
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional as F

from betonlite import ExternalSource, Loader, Pipeline, PipelineSpec, SampleError
from betonlite._render import cpu, huge
from betonlite.decoders import (
    BoxesDecoder,
    CenterCropRGBImageDecoder,
    GeometryDecoder,
    MaskDecoder,
    RandomCropRGBImageDecoder,
    RandomResizedCropRGBImageDecoder,
    ResizePadRGBImageDecoder,
)
from betonlite.fields import BoxesField, IntField, MaskField, RGBImageField
from betonlite.transforms import (
    NormalizeImage,
    RandomCrop,
    RandomHorizontalFlip,
    RandomVerticalFlip,
    ToTensor,
    ToTorchImage,
)

FILL = (124, 3, 250)
SIZES = [(37, 150), (150, 41), (96, 128), (200, 200), (1, 30), (64, 80), (301, 257), (17, 6)]
DECODERS = {
    "letterbox": lambda **more: ResizePadRGBImageDecoder((64, 80), fill=FILL, pad_evenly=True, **more),
    "jitter": lambda **more: ResizePadRGBImageDecoder((70, 53), (0.3, 3), FILL, flip_prob=0.5, **more),
    "crop": lambda **more: RandomCropRGBImageDecoder((48, 90), fill=FILL, **more),
    "resize and crop": lambda **more: RandomCropRGBImageDecoder(60, (20, 200), fill=FILL, flip_prob=0.5, **more),
    "cover": lambda **more: RandomCropRGBImageDecoder((33, 100), "cover", **more),
}


@pytest.fixture(scope="module")
def sources():
    """JPEGs of every kind and raw images, of many shapes."""
    jpegs = [jpeg_of_kind(kind, 90 + 17 * number, 190 - 23 * number) for number, kind in enumerate(KINDS)]
    return jpegs + [encode(picture(*size)) for size in SIZES]


@pytest.fixture(scope="module", params=["jpg", "raw"])
def images(request, sources, tmp_path_factory):
    return write(
        tmp_path_factory.mktemp("placing") / f"{request.param}.beton", {"image": RGBImageField(request.param)}, sources
    )


def load(path, *stages, epochs=1, **pipelines):
    """Yield each sample's number, and then its outputs, with its geometry last."""
    pipelines = {"image": stages, **pipelines, "geometry": [GeometryDecoder("image")]}
    loader = Loader(path, 5, 2, seed=3, drop_last=False, pipelines=pipelines)
    for _ in range(epochs):
        samples = (
            (*(output[n] for output in outputs), type(geometry)(*(part[n] for part in geometry)))
            for *outputs, geometry in loader
            for n in range(len(geometry.area))
        )
        yield from ((number, *sample) for number, sample in enumerate(samples))


def resized_size(geometry):
    return np.rint(geometry.original_size * geometry.scale).astype(int).tolist()


def by_pillow(pixels, geometry, size, interpolation="bilinear", fill=FILL):
    """Resize all of the image, flip it, and paste it."""
    resized = in_two_passes(pixels, (0, 0, *pixels.shape[:2]), resized_size(geometry), interpolation)
    canvas = Image.new("RGB", size[1::-1], fill)
    top, left = geometry.offset.astype(int).tolist()
    canvas.paste(Image.fromarray(resized[:, ::-1] if geometry.flip[1] else resized), (left, top))
    return np.asarray(canvas)


def padding_of(image, geometry):
    top, left, height, width = geometry.area
    is_padding = np.ones(image.shape[:2], bool)
    is_padding[top : top + height, left : left + width] = False
    return image[is_padding]


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest"])
@pytest.mark.parametrize("name", DECODERS)
def test_pixels_are_as_close_to_pillow_s_as_the_other_decoders(images, sources, kernels_only, name, interpolation):
    decoder = DECODERS[name](interpolation=interpolation)
    most = 1 if images.stem == "raw" else 4
    for number, image, geometry in load(images, decoder, RandomHorizontalFlip(), epochs=3):
        distances = distance(image, by_pillow(decode(sources[number]), geometry, image.shape, interpolation))
        assert distances.max() <= most, number
        assert (padding_of(image, geometry) == FILL).all()


@pytest.mark.parametrize("huge_pixels", [1 << 24, 9000, 1])
@pytest.mark.parametrize("name", ["jitter", "crop"])
def test_images_that_go_through_pillow(monkeypatch, name, huge_pixels):
    """Progressive JPEGs are declined. With the lower limits they count as huge, and so may what is read of them."""
    for module in (cpu, huge):
        monkeypatch.setattr(module, "HUGE_PIXELS", huge_pixels)
    pictures = [picture(120, 140 + number, number) for number in range(12)]
    progressive = [encode(pixels, progressive=True) for pixels in pictures]

    def rendered(batch):
        with Pipeline({"x": [ExternalSource(), DECODERS[name](), RandomHorizontalFlip()]}, seed=1) as pipeline:
            return pipeline.run(x=batch)[0]

    assert distance(rendered(progressive), rendered(list(map(decode, progressive)))).max() <= 1


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest"])
@pytest.mark.parametrize("name", ["jitter", "crop"])
def test_the_gpu_gives_pillow_s_pixels(gpu, images, sources, name, interpolation):
    decoder = DECODERS[name](interpolation=interpolation, device="cuda", backend="betonlite")
    for number, image, geometry in load(images, decoder, RandomHorizontalFlip()):
        expected = by_pillow(decode(sources[number]), geometry, image.shape, interpolation)
        assert np.array_equal(image.cpu().numpy(), expected), number


def test_the_gpu_pads_what_pillow_decodes_for_it(gpu):
    progressive = [encode(picture(120, 140 + number, number), progressive=True) for number in range(6)]

    def rendered(**options):
        with Pipeline({"x": [ExternalSource(), DECODERS["jitter"](**options)]}, seed=1) as pipeline:
            return torch.as_tensor(pipeline.run(x=progressive)[0]).cpu().numpy()

    assert np.array_equal(rendered(device="cuda", backend="betonlite"), rendered())


def test_padding_is_normalised_and_views_share_a_decode(images):
    def views(normalise):
        stages = [NormalizeImage([1, 2, 3], [2, 4, 8], np.float32)] if normalise else []
        pipelines = {name: PipelineSpec("image", DECODERS[name](), stages) for name in ("jitter", "crop")}
        if normalise:
            return next(iter(Loader(images, 15, seed=0, pipelines={"image": None, **pipelines})))
        alone = ({"image": None, name: spec} for name, spec in pipelines.items())
        return [next(iter(Loader(images, 15, seed=0, pipelines=one)))[0] for one in alone]

    for together, alone in zip(views(normalise=True), views(normalise=False), strict=True):
        assert np.array_equal(together, (alone - np.float32([1, 2, 3])) / [2, 4, 8])


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    generator = np.random.default_rng(0)
    samples = []
    for height, width in SIZES * 2:
        corners = np.sort(generator.uniform(0, (width, height), (6, 2, 2)), axis=1).reshape(6, 4)
        boxes = {"boxes": corners, "labels": np.arange(6)}
        samples.append((picture(height, width), generator.integers(0, 20, (height, width), np.uint8), boxes))
    fields = {"image": RGBImageField("raw"), "mask": MaskField(), "boxes": BoxesField()}
    return write(tmp_path_factory.mktemp("scenes") / "scenes.beton", fields, samples), samples


def by_torchvision(target, geometry, size, flip_first):
    """Resize, and crop and pad. The flip comes between those or last, as the pipeline had it."""
    target = F.resize(target, resized_size(geometry), F.InterpolationMode.NEAREST_EXACT)
    top, left = geometry.offset.astype(int).tolist()
    if geometry.flip[1] and flip_first:
        target = F.horizontal_flip(target)
    elif geometry.flip[1]:
        left = size[1] - resized_size(geometry)[1] - left
    fill = 255 if isinstance(target, tv_tensors.Mask) else 0
    target = F.pad(target, [max(left, 0), max(top, 0), size[1], size[0]], fill)
    target = F.crop(target, max(-top, 0), max(-left, 0), *size)
    return F.horizontal_flip(target) if geometry.flip[1] and not flip_first else target


@pytest.mark.parametrize("name", DECODERS)
@pytest.mark.usefixtures("recent_torchvision")
def test_masks_and_boxes_follow_as_in_torchvision(scenes, name):
    path, samples = scenes
    decoder = DECODERS[name]()
    flip = RandomHorizontalFlip(0 if decoder.flip_prob else 0.5)
    targets = {"mask": [MaskDecoder(fill=255)], "boxes": [BoxesDecoder(as_list=True)]}
    for number, _, mask, boxes, geometry in load(path, decoder, flip, epochs=2, **targets):
        _, given_mask, given_boxes = samples[number]
        expected = by_torchvision(tv_tensors.Mask(given_mask), geometry, mask.shape, decoder.flip_prob)
        assert np.array_equal(mask, expected)
        given = tv_tensors.BoundingBoxes(given_boxes["boxes"], format="XYXY", canvas_size=given_mask.shape)
        expected = by_torchvision(given, geometry, mask.shape, decoder.flip_prob).numpy()
        is_kept = (expected[:, 2:] - expected[:, :2] > 1e-9).all(axis=1)
        assert boxes["labels"].tolist() == np.flatnonzero(is_kept).tolist()
        np.testing.assert_allclose(boxes["boxes"], expected[is_kept], atol=1e-3)


def test_a_mask_must_be_told_what_its_padding_holds(scenes):
    with pytest.raises(ValueError, match="ResizePadRGBImageDecoder pads the images of 'image'"):
        Loader(scenes[0], 2, pipelines={"image": [ResizePadRGBImageDecoder(8)]})


@pytest.mark.parametrize(
    "stages",
    [
        [ResizePadRGBImageDecoder((64, 80), (0.5, 2), flip_prob=0.5), RandomVerticalFlip(), RandomCrop(60, 9)],
        [RandomResizedCropRGBImageDecoder(40), RandomHorizontalFlip()],
        [CenterCropRGBImageDecoder(40, 0.9)],
    ],
)
def test_the_way_back_to_the_original_s_coordinates(scenes, stages):
    path, samples = scenes
    pipelines = {"image": stages, "mask": None, "boxes": [ToTensor()], "geometry": [GeometryDecoder(), ToTensor()]}
    images, boxes, geometry = next(iter(Loader(path, 16, seed=0, pipelines=pipelines)))
    all_at_once = geometry.to_original(boxes.boxes)
    for number, length in enumerate(boxes.lengths.tolist()):
        back = geometry.to_original(boxes.boxes[number, :length].numpy(), number)
        assert np.array_equal(back, all_at_once[number, :length])
        # A box comes back as far as it was shown.
        top, left, height, width = geometry.area[number].tolist()
        [shown] = geometry.to_original(np.array([[left, top, left + width, top + height]]), number)
        given = samples[number][2]["boxes"][boxes.labels[number, :length].numpy()]
        np.testing.assert_allclose(back, given.clip(np.tile(shown[:2], 2), np.tile(shown[2:], 2)), atol=1e-2)
    with pytest.raises(ValueError, match="the number of their sample"):
        geometry.to_original(torch.zeros(len(images), 4))


def test_a_letterbox_has_yolo_s_sizes_and_padding(scenes):
    decoder = ResizePadRGBImageDecoder(65, fill=114, pad_evenly=True)
    for number, _, geometry in load(scenes[0], decoder, mask=None, boxes=None):
        size = SIZES[number % len(SIZES)]
        height, width = (round(side * 65 / max(size)) for side in size)
        assert geometry.area.tolist() == [round((65 - height) / 2 - 0.1), round((65 - width) / 2 - 0.1), height, width]


@pytest.mark.parametrize(("side", "max_size"), [(50, None), (100, 133)])
def test_the_shorter_side_and_the_centre_are_torchvision_s(scenes, side, max_size):
    path, samples = scenes
    decoder = RandomCropRGBImageDecoder(4, side, max_size=max_size, center_crop=True, interpolation="nearest")
    for number, image, geometry in load(path, decoder, mask=None, boxes=None):
        resized = F.resize(Image.fromarray(samples[number][0]), [side], F.InterpolationMode.NEAREST, max_size)
        assert resized_size(geometry) == [resized.height, resized.width]
        assert np.array_equal(image, F.center_crop(resized, [4, 4]))


@pytest.mark.parametrize(
    ("shorter_side", "expected"),
    [((8, 11), [8, 9, 10, 11]), (range(8, 17, 4), [8, 12, 16]), ({8, 20}, [8, 20]), ([9, 8, 30], [8, 9, 30])],
)
def test_sizes_places_and_flips_are_drawn_evenly(tmp_path, shorter_side, expected):
    path = write(tmp_path / "a.beton", {"image": RGBImageField("raw")}, [picture(10, 10)])
    decoder = RandomCropRGBImageDecoder(6, shorter_side, flip_prob=0.25)
    pipelines = {"image": [decoder], "geometry": [GeometryDecoder()]}
    _, geometry = next(iter(Loader(path, 6000, seed=0, indices=[0] * 6000, pipelines=pipelines)))
    sides = np.rint(geometry.scale[:, 0] * 10)
    values, counts = np.unique(sides, return_counts=True)
    assert values.tolist() == expected
    np.testing.assert_allclose(counts / 6000, 1 / len(expected), atol=0.025)
    places, counts = np.unique(geometry.offset[sides == 8], axis=0, return_counts=True)
    assert places.tolist() == [[top, left] for top in (-2, -1, 0) for left in (-2, -1, 0)]
    np.testing.assert_allclose(counts / counts.sum(), 1 / 9, atol=0.03)
    np.testing.assert_allclose(geometry.flip.mean(axis=0), [0, 0.25], atol=0.025)


def test_unpad_gives_each_image_at_its_own_size(scenes):
    stages = [RandomCropRGBImageDecoder(301, flip_prob=1), ToTorchImage()]
    pipelines = {"image": stages, "mask": None, "boxes": None, "geometry": [GeometryDecoder()]}
    images, geometry = next(iter(Loader(scenes[0], 16, pipelines=pipelines)))
    for image, sample in zip(geometry.unpad(images), scenes[1], strict=True):
        assert np.array_equal(image.permute(1, 2, 0), sample[0][:, ::-1])
    as_decoded = images.permute(0, 2, 3, 1)
    assert [view.shape[:2] for view in geometry.unpad(as_decoded, channels_last=True)] == SIZES * 2
    with pytest.raises(ValueError, match="pass channels_last=True"):
        geometry.unpad(as_decoded)


def test_the_original_size_of_images_that_the_writer_shrank(tmp_path):
    fields = {"image": RGBImageField("raw", max_resolution=50), "height": IntField(), "width": IntField()}
    path = write(tmp_path / "a.beton", fields, [(picture(100, 200), 100, 200)])

    def geometry_with(**options):
        pipelines = {"image": [ResizePadRGBImageDecoder(100)], "geometry": [GeometryDecoder(**options)]}
        return next(iter(Loader(path, 1, pipelines=pipelines)))[-1]

    with pytest.warns(UserWarning, match="may have been shrunk"):
        assert geometry_with().original_size.tolist() == [[25, 50]]
    geometry = geometry_with(original_size=("height", "width"))
    assert geometry.to_original(np.array([[10, 10, 20, 20]]), 0).tolist() == [[20, 20, 40, 40]]
    with pytest.raises(ValueError, match=r"among the int fields \['height', 'width'\]"):
        geometry_with(original_size="height")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ResizePadRGBImageDecoder(8, 0.5), "scale must be a range"),
        (lambda: ResizePadRGBImageDecoder(8, (2, 1)), "lower bound first"),
        (lambda: ResizePadRGBImageDecoder(8, (0, 1)), "above 0"),
        (lambda: ResizePadRGBImageDecoder(8, fill=0.5), "fill must be one whole number"),
        (lambda: ResizePadRGBImageDecoder(8, fill=(1, 2)), "fill must be one whole number"),
        (lambda: ResizePadRGBImageDecoder(8, fill=256), "fill must be from 0 to 255"),
        (lambda: RandomCropRGBImageDecoder(8, "fit"), "'cover' or None"),
        (lambda: RandomCropRGBImageDecoder(8, (9, 8)), "lower bound first"),
        (lambda: RandomCropRGBImageDecoder(8, (0.5, 2.0)), "shorter_side must be an integer"),
        (lambda: RandomCropRGBImageDecoder(8, []), "no size to draw from"),
        (lambda: RandomCropRGBImageDecoder(8, max_size=9), "give shorter_side as a size too"),
    ],
)
def test_arguments_that_make_no_sense(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_resize_past_the_limit_names_its_sample(tmp_path):
    path = write(tmp_path / "a.beton", {"image": RGBImageField("raw")}, [picture(8, 8), picture(1, 9000)])
    with pytest.raises(SampleError, match="sample 1, field 'image': it would be resized to 4,500,000x500"):
        list(Loader(path, 2, pipelines={"image": [RandomCropRGBImageDecoder(8, 500)]}))
