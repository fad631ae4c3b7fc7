"""Instances are stored without loss, turned and shrunk with their image, and copied as they are."""

import hashlib
import io
import json

import numpy as np
import pytest
import torch
from golden import make
from helpers import ROOT, picture, write
from PIL import Image, ImageOps
from torchvision import tv_tensors

from betonlite import Loader, Mixture, Reader, SampleError, add_column, append, write_subset
from betonlite._cli import main
from betonlite.fields import InstancesField, RGBImageField

SIZE = (20, 72)
BOX = [[1, 2, 3, 4]]
EMPTY = np.zeros(SIZE, np.uint8)
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")


def fields(**options):
    return {"image": RGBImageField("raw"), "objects": InstancesField(**options)}


def stored(path, value, **options):
    return Reader(write(path, fields(**options), [(picture(*SIZE), value)]))[0]["objects"]


def assert_same(objects, expected):
    assert list(objects) == list(expected)
    for key, values in expected.items():
        np.testing.assert_array_equal(objects[key], values, strict=True)


def test_the_golden_file_reads_back(path):
    golden = ROOT / "tests" / "golden" / "v1-instances.beton"
    assert (
        hashlib.sha256(golden.read_bytes()).hexdigest()
        == "b9011e6895ed9c90447bf08d0ade2cf4724951980de40544e2170430582ba773"
    )
    write(path, fields(), [(picture(*SIZE), make.instances(n)) for n in range(3)])
    for file in (golden, path):
        for n, sample in enumerate(Reader(file)):
            assert_same(sample["objects"], make.instances(n))


def test_rles_and_derived_boxes_are_pycocotools(path):
    coco_mask = pytest.importorskip("pycocotools.mask")
    generator = np.random.default_rng(0)
    rles = [[1440], [0, 1440], [1439, 1], [0, 1, 1439], [45, 0, 0, 30, 1365], [45, 0, 1395]]
    rles += [
        np.diff(np.sort(generator.choice(1440, n, False)), prepend=0, append=1440).tolist() for n in (1, 2, 9, 700)
    ]
    rles = [{"size": list(SIZE), "counts": counts} for counts in rles]
    masks = coco_mask.decode(coco_mask.frPyObjects(rles, *SIZE))
    left, top, width, height = coco_mask.toBbox(coco_mask.encode(masks)).T
    expected = {
        "boxes": np.stack([left, top, left + width, top + height], axis=1),
        "labels": np.zeros(len(rles), np.int64),
        "masks": masks.transpose(2, 0, 1),
    }
    for given in (rles, expected["masks"], [rles[0], *expected["masks"][1:].astype(bool)]):
        assert_same(stored(path, {"masks": given}), expected)


@pytest.mark.usefixtures("recent_torchvision")
def test_tv_tensors_are_taken(path):
    given = {
        "boxes": tv_tensors.BoundingBoxes([[1, 2, 3, 4]], format="XYWH", canvas_size=SIZE),
        "labels": torch.tensor([5]),
        "masks": tv_tensors.Mask(make.instances(1)["masks"]),
        "keypoints": tv_tensors.KeyPoints([[[1.5, 2], [3, 4]]], canvas_size=SIZE),
        "area": torch.tensor([2.5], dtype=torch.float16),
    }
    expected = {"boxes": [[1.0, 2, 4, 6]], "labels": [5], "masks": given["masks"].numpy()}
    assert_same(stored(path, given), expected | {"keypoints": [[[1.5, 2, 1], [3, 4, 1]]], "area": np.float16([2.5])})


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("longest", [72, 36, 31])
def test_objects_are_turned_and_shrunk_with_their_image(path, orientation, longest):
    def tagged(pixels):
        exif, out = Image.Exif(), io.BytesIO()
        exif[0x112] = orientation
        Image.fromarray(pixels).save(out, "PNG", exif=exif)
        return out.getvalue()

    def upright(pixels):
        return np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(tagged(pixels)))))

    dot = EMPTY.copy()
    dot[3, 50] = 1
    masks = [*make.instances(2)["masks"], dot]
    columns = {"image": RGBImageField("raw", max_resolution=longest), "objects": InstancesField()}
    value = {"masks": masks, "area": [7, 8, 9], "keypoints": [[[50, 3, 2], [0, 0, 0]]] * 3}
    if orientation in (2, 4, 5, 7):
        with pytest.raises(SampleError, match=r"object 0 has keypoints.*mirrors it"):
            write(path, columns, [(tagged(picture(*SIZE)), value)])
        del value["keypoints"]
    image, objects = Reader(write(path, columns, [(tagged(picture(*SIZE)), value)]))[0].values()

    turned = np.stack([upright(mask) for mask in masks])
    # Pillow's nearest is exact where torch's single precision may fall on the other side of a tie.
    shrunk = [Image.fromarray(mask).resize(image.shape[1::-1], Image.Resampling.NEAREST) for mask in turned]
    assert np.array_equal(objects["masks"], shrunk)
    scale = np.divide(image.shape[1::-1], turned.shape[:0:-1])
    boxes = [Image.fromarray(mask).getbbox() for mask in turned]
    np.testing.assert_allclose(objects["boxes"], boxes * np.tile(scale, 2))
    assert objects["area"].tolist() == [7, 8, 9]
    if "keypoints" in value:
        np.testing.assert_allclose(objects["keypoints"][0], [[*(boxes[2][:2] * scale), 2], [0, 0, 0]])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (BOX, "expected a dict"),
        ({"labels": [1]}, "expected the key 'boxes' or 'masks'"),
        ({"boxes": [*BOX, [3, 2, 1, 4]]}, r"the box of object 1, \[3.0, 2.0, 1.0, 4.0\], is no finite XYXY box"),
        ({"boxes": [*BOX, [1, 2, 3]]}, r"object 1: 'boxes' has the shape \(3,\)"),
        ({"boxes": BOX[0]}, r"'boxes' of shape \(N, 4\)"),
        ({"boxes": BOX * 2, "labels": [1, 2.5]}, "object 1: its label, 2.5"),
        ({"boxes": BOX * 2, "labels": [1]}, "there are 2 objects, but 'labels' has the shape"),
        ({"boxes": BOX, "image_id": 7}, "a field of its own"),
        ({"boxes": BOX * 2, "area": [1, None]}, "object 1: 'area' must be numbers"),
        ({"boxes": BOX, 5: [1]}, "each key must be text"),
        ({"boxes": BOX * 2, "masks": [EMPTY]}, "2 boxes, but 1 masks"),
        ({"masks": EMPTY}, r"'masks' of shape \(N, height, width\)"),
        ({"masks": [EMPTY, EMPTY + 255]}, "object 1: its mask must hold only 0 and 1, not 255"),
        ({"masks": [EMPTY, EMPTY[1:]]}, "object 1: its mask has the height and width"),
        ({"masks": [EMPTY.T]}, "object 0 is 20x72, but its image is 72x20.*exif_orientation=False"),
        ({"masks": [EMPTY, {"size": SIZE, "counts": [5, 5]}]}, "object 1: the counts of its RLE"),
        ({"masks": [{"size": SIZE, "counts": [1441, -1]}]}, "object 0: the counts of its RLE"),
        ({"masks": [{"size": SIZE, "counts": "P]1"}]}, "object 0: its mask is a compressed RLE"),
        ({"boxes": BOX, "keypoints": [[1, 2, 2, 3, 4, 2]]}, r"'keypoints' of shape \(N, K, 3\)"),
        ({"boxes": BOX * 2, "keypoints": [[[np.nan, 1, 0]], [[np.nan, 1, 2]]]}, "object 1: keypoint 0"),
    ],
)
def test_bad_objects_are_named(path, value, message):
    with pytest.raises(SampleError, match=f"sample 0, field 'objects': .*{message}"):
        stored(path, value)


def test_copies_changes_and_mixtures_keep_the_objects(tmp_path, capsys):
    quiet = {"num_workers": 1, "progress": False}
    values = [make.instances(n) for n in range(3)]
    samples = [(picture(*SIZE), value) for value in values]
    whole = write(tmp_path / "whole.beton", fields(), samples)
    write_subset(whole, tmp_path / "subset.beton", [2, 0], **quiet)
    assert_same(Reader(tmp_path / "subset.beton")[0]["objects"], values[2])

    images = write(tmp_path / "images.beton", {"image": RGBImageField("raw")}, [picture(*SIZE)] * 3)
    apart = write(tmp_path / "apart.beton", {"objects": InstancesField()}, values)
    assert (
        main(["merge", "--side-by-side", "--num-workers=1", *map(str, [images, apart, tmp_path / "merged.beton"])]) == 0
    )

    folder = tmp_path / "folder"
    append(folder, samples[:1], fields(), **quiet)
    with pytest.raises(ValueError, match=r"InstancesField\(\.\.\.\)"):
        append(folder, samples[1:], **quiet)
    append(folder, samples[1:], {"objects": InstancesField()}, **quiet)
    add_column(folder, "again", InstancesField(), values, **quiet)
    with pytest.raises(SampleError, match="but its image is 72x20"):
        add_column(folder, "misfit", InstancesField(), [{"masks": [EMPTY[1:]]}] * 3, **quiet)
    assert_same(Reader(folder)[2]["again"], values[2])

    mixture = Mixture([whole, tmp_path / "merged.beton", folder], [1, 1, 1], fields=["image", "objects"])
    [(_, loaded)] = Loader(mixture, 9, 1)
    assert sorted(len(objects["masks"]) for objects in loaded) == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert all(np.array_equal(objects["masks"], values[len(objects["masks"])]["masks"]) for objects in loaded)

    assert main(["verify", str(folder)]) == main(["info", str(whole)]) == 0
    assert "instances, on 'image'" in capsys.readouterr().out


def test_an_export_has_coco_s_rles_and_can_be_stored_again(tmp_path, path):
    coco_mask = pytest.importorskip("pycocotools.mask")
    value = make.instances(2)
    value["masks"][0, 0, 0] = 1
    write(path, fields(), [(picture(*SIZE), value)])
    assert main(["export", str(path), str(tmp_path / "out")]) == 0
    exported = json.loads((tmp_path / "out" / "manifest.jsonl").read_text())["objects"]
    masks = coco_mask.decode(coco_mask.frPyObjects(exported["masks"], *SIZE))
    assert np.array_equal(masks.transpose(2, 0, 1), value["masks"])
    np.testing.assert_equal(stored(path, exported), value)
