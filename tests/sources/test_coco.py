"""COCO's JSON as a source, held against pycocotools."""

import json
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import encode, picture
from PIL import Image
from pycocotools import mask as mask_api
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from betonlite import Loader, Reader
from betonlite._cli import main
from betonlite._sources.coco.segmentations import box_around, runs_of
from betonlite._sources.finding import list_source
from betonlite._sources.listing import Choices
from betonlite.decoders import GeometryDecoder, InstancesDecoder, ResizePadRGBImageDecoder
from betonlite.errors import BetonError

# pycocotools' `decode` gets this warning from NumPy 2.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")

SIZES = {139: (60, 90), 7: (80, 50), 2**40: (33, 47)}


def compressed(mask):
    rle = mask_api.encode(np.asfortranarray(mask, np.uint8))
    return {"size": rle["size"], "counts": rle["counts"].decode()}


def scenes():
    """Two images with every kind of segmentation between them, and one without objects."""
    speckles = np.zeros(SIZES[7], bool)
    speckles[10:70, 5:45] = np.random.default_rng(0).random((60, 40)) < 0.7
    objects = [
        (139, 18, [10.5, 5.25, 40, 30], [[10.5, 5.25, 50.5, 8, 30, 35.25]], 0),
        (7, 1, [5, 10, 40, 60], compressed(speckles), 0),
        (139, 1, [20, 10, 70.4, 50], [[20, 10, 60, 10, 40, 40], [30, 20, 90.4, 30, 50, 60]], 0),
        (7, 3, [2, 0, 2, 80], {"size": [80, 50], "counts": [170, 100, 3730]}, 1),
    ]
    keys = ("image_id", "category_id", "bbox", "segmentation", "iscrowd")
    return {
        "info": {},
        "images": [{"id": n, "file_name": f"{n}.jpg", "height": h, "width": w} for n, (h, w) in SIZES.items()],
        "annotations": [
            {"id": 101 + n, "area": 500.5 + n, **dict(zip(keys, values, strict=True))}
            for n, values in enumerate(objects)
        ],
        "categories": [{"id": 18, "name": "dog"}, {"id": 1, "name": "person"}, {"id": 3, "name": "car"}],
    }


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for image_id, size in SIZES.items():
        Path(f"{image_id}.jpg").write_bytes(encode(picture(*size)))


@pytest.fixture
def run(capsys):
    """Converts or appends a document. Gives a Reader, or the error."""

    def run(document, *options, command="convert", output="out.beton"):
        Path("coco.json").write_text(json.dumps(document), "utf-8-sig")
        status = main([command, "coco.json", output, "--num-workers", "1", *options])
        run.out, run.err = capsys.readouterr()
        return run.err.splitlines()[-1] if status else Reader(output)

    return run


def listed(document, name="coco.json", **choices):
    Path(name).write_text(json.dumps(document))
    return list_source([name], Choices(**choices))


def changed(key, number, **entries):
    document = scenes()
    document[key][number] |= entries
    return document


def turn(image_id, orientation, size):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Path(f"{image_id}.jpg").write_bytes(encode(picture(*size), exif=exif))


def test_the_objects_are_those_of_pycocotools(run):
    reader = run(scenes())
    truth = COCO()
    truth.dataset = scenes()
    truth.createIndex()
    assert [list(sample) for sample in reader] == [["image", "instances", "image_id"]] * 3
    assert [sample["image_id"] for sample in reader] == list(SIZES)
    for sample in reader:
        objects, annotations = sample["instances"], truth.imgToAnns[sample["image_id"]]
        assert objects["masks"].shape == (len(annotations), *SIZES[sample["image_id"]])
        for number, annotation in enumerate(annotations):
            left, top, width, height = annotation["bbox"]
            assert objects["boxes"][number].tolist() == pytest.approx([left, top, left + width, top + height])
            assert np.array_equal(objects["masks"][number], truth.annToMask(annotation))
            for key, own_key in {"category_id": "labels", "iscrowd": "iscrowd", "area": "area"}.items():
                assert objects[own_key][number] == annotation[key]
    assert reader.class_names[:4] == ["__background__", "person", "unused 2", "car"]
    assert reader.class_names[18:] == ["dog"]
    assert "1 = person: 2 objects" in run.out
    assert "instances (InstancesField)" in run.out


def test_runs_and_their_boxes_are_those_of_pycocotools():
    generator = np.random.default_rng(0)
    for _ in range(200):
        height, width = generator.integers(1, 300, 2).tolist()
        mask = np.zeros((height, width), bool)
        for _ in range(generator.integers(4)):
            rows, columns = np.sort(generator.integers(0, [[height + 1], [width + 1]], (2, 2)))
            mask[slice(*rows), slice(*columns)] ^= True
        rle = compressed(mask)
        runs = runs_of(rle, height, width)
        assert np.array_equal((np.arange(len(runs)) % 2).repeat(runs), mask.T.ravel())
        assert (box_around(runs, height) or [0] * 4) == mask_api.toBbox(rle).tolist()


@pytest.mark.parametrize("options", [(), ("--max-resolution", "40", "--renumber-from", "0")])
def test_letterboxed_boxes_map_back_to_an_ap_of_one(run, options):
    category_ids = run(scenes(), *options).user_metadata["category_ids"]
    assert ("height and width are those of the originals" in run.out) == bool(options)
    pipelines = {
        "image": [ResizePadRGBImageDecoder(64, pad_evenly=True)],
        "instances": [InstancesDecoder()],
        "geometry": [GeometryDecoder(original_size=("height", "width") if options else None)],
    }
    results = []
    for _, targets, image_ids, *_, geometry in Loader("out.beton", 2, drop_last=False, pipelines=pipelines):
        for number, target in enumerate(targets):
            boxes = geometry.to_original(target["boxes"], number).tolist()
            for (left, top, right, bottom), label in zip(boxes, target["labels"].tolist(), strict=True):
                ids = {"image_id": image_ids[number].item(), "category_id": category_ids[label]}
                results.append({**ids, "bbox": [left, top, right - left, bottom - top], "score": 1})
    truth = COCO()
    truth.dataset = scenes()
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(1)


def test_what_can_be_left_out(run):
    reader = run(scenes(), "--no-crowds", "--no-empty", "--no-masks", "--renumber-from", "1", "--keep-paths")
    assert [sample["instances"]["labels"].tolist() for sample in reader] == [[3, 1], [1]]
    assert "masks" not in reader[0]["instances"]
    assert reader[1]["path"] == str(Path("7.jpg").absolute())
    assert reader.class_names == ["__background__", "person", "car", "dog"]
    assert reader.user_metadata["category_ids"] == [None, 1, 3, 18]


def test_irregular_annotations_that_have_one_meaning(run):
    document = scenes()
    first, second, third, fourth = document["annotations"]
    first |= {"image_id": 139.0, "category_id": 18.0, "segmentation": [[1, 1, 30, 30], [], [2, 2, 12, 2, 12, 7, 2, 7]]}
    second |= {"bbox": [5, 10, 0, 0], "segmentation": [[]], "id": first["id"]}
    third |= {"segmentation": [2, 2, 12, 2, 12, 7, 2, 7]}
    del first["area"], first["iscrowd"], second["area"], third["bbox"], fourth["id"]
    document["images"][0] |= {"file_name": ".\\139.jpg", "width": 90.0}
    document["images"][1] |= {"height": None}
    document["images"].append(document["images"][2])
    one, two, _ = (sample["instances"] for sample in run(document))
    assert one["masks"].sum(axis=(1, 2)).tolist() == [50, 50]
    assert (one["area"][0], one["iscrowd"][0], one["boxes"][1].tolist()) == (50, 0, [2, 2, 12, 7])
    assert (two["boxes"][0].tolist(), two["masks"][0].any(), two["area"][0]) == ([5, 10, 5, 10], False, 0)
    assert "annotation id 101 is used twice" in run.err
    assert "an empty mask is stored for 1 object" in run.err


BAD_OBJECTS = [
    ({"category_id": 2}, "category_id, 2, is not among"),
    ({"category_id": [1]}, "category_id, [1], is not among"),
    ({"iscrowd": "yes"}, "iscrowd must be 0 or 1"),
    ({"area": "big"}, "area must be a number"),
    ({"bbox": [1, 2, 3]}, "is not a left, a top, a width and a height"),
    ({"bbox": [9, 9, -1, 3]}, "is not a left, a top, a width and a height"),
    ({"bbox": [1, 2, float("nan"), 3]}, "finite numbers"),
    ({"bbox": [100, 2, 3, 3]}, "wholly outside the image of 90x60"),
    ({"bbox": [], "segmentation": []}, "has no bbox"),
    ({"segmentation": "mask.png"}, "neither a list of polygons, nor an RLE"),
    ({"segmentation": [[1, 1, 9, 1, 9, 9, 1]]}, "has 7 numbers"),
    ({"segmentation": [[[1, 1], [9, 1], [9, 9]]]}, "flat list"),
    ({"segmentation": [[1, 1, 9, 1, 9, 1e9]]}, "far from the image"),
    ({"segmentation": {"size": [90, 60], "counts": [5400]}}, "has the size [90, 60]"),
    ({"segmentation": {"size": [60, 90], "counts": [5000, 401]}}, "add up to 5,401"),
    ({"segmentation": {"size": [60, 90], "counts": [5401, -1]}}, "not negative"),
    ({"segmentation": {"size": [60, 90], "counts": "12"}}, "add up to 3,"),
    *(({"segmentation": {"size": [60, 90], "counts": text}}, "compressed form") for text in ("", "1o", "b'1'", "é")),
    ({"segmentation": {"size": [60, 90], "counts": "o" * 20 + "1"}}, "compressed form"),
    ({"keypoints": [1, 2, 2, 3]}, "have 4 numbers"),
    ({"keypoints": [1, 2, 0.9]}, "visibility must be 0, 1 or 2"),
]


def test_a_bad_object_is_named_and_can_be_skipped(run):
    document = scenes()
    for number, (entries, _) in enumerate(BAD_OBJECTS, start=1000):
        document["images"].append({**document["images"][0], "id": number})
        document["annotations"].append({**document["annotations"][0], "id": -number, "image_id": number, **entries})
    assert "139.jpg (image id 1000), annotation id -1000: its category_id" in run(document)
    assert [sample["image_id"] for sample in run(document, "--on-error", "skip")] == list(SIZES)
    skipped = [line for line in run.err.splitlines() if line.startswith("betonlite: skipped")]
    for number, (line, (_, message)) in enumerate(zip(skipped, BAD_OBJECTS, strict=True), start=1000):
        assert f"139.jpg (image id {number}), annotation id {-number}: " in line
        assert message in line


@pytest.mark.parametrize(
    ("document", "message", "kept"),
    [
        (changed("images", 1, width=100), "7.jpg (image id 7): the JSON says 100x80, but the image is 50x80", 2),
        (changed("images", 1, file_name="gone.jpg"), "gone.jpg (image id 7)': there is no such file", 2),
        (changed("images", 2, id=7), "7.jpg (image id 7): the image '1099511627776.jpg' has that id too", 1),
        (changed("images", 2, id=None), "image number 3", 2),
        (changed("annotations", 1, image_id="7"), "annotation id 102 has the image_id '7', which no image has", 3),
    ],
)
def test_a_bad_image_is_named_and_can_be_skipped(run, document, message, kept):
    assert message in run(document)
    assert len(run(document, "--on-error", "skip")) == kept
    assert message in run.err


def test_a_turned_image_is_stored_as_the_json_has_it(run):
    expected = run(scenes())[1]["instances"]
    turn(7, 6, (50, 80))
    sample = run(scenes())[1]
    assert sample["image"].shape[:2] == (80, 50)
    assert all(np.array_equal(sample["instances"][key], expected[key]) for key in expected)

    turn(7, 6, (80, 50))
    assert "Pass --no-exif-orientation" in run(scenes())
    assert run(scenes(), "--no-exif-orientation")[1]["image"].shape[:2] == (80, 50)

    turn(7, 3, (80, 50))
    assert "Pass --drawn-upright" in run(scenes())
    assert np.array_equal(run(scenes(), "--drawn-upright")[1]["instances"]["masks"], expected["masks"])


def test_keypoints_and_their_pairs(run):
    document = changed("annotations", 2, keypoints=[30, 20, 2, 0, 0, 0, 40.5, 25, 1, 9, 9, 2, 8, 8, 2])
    document["categories"][1]["keypoints"] = ["nose", "left_eye", "RightEar", "right_eye", "LeftEar"]
    reader = run(document)
    keypoints = reader[0]["instances"]["keypoints"]
    assert keypoints.reshape(2, -1).tolist() == [[0] * 15, document["annotations"][2]["keypoints"]]
    assert reader.user_metadata["flip_pairs"] == [[1, 3], [4, 2]]
    document["annotations"][1]["keypoints"] = [1, 1, 2] * 6
    assert "each of the 5 that its category names" in run(document)


def test_ids_that_are_text_or_huge(run):
    document = json.loads(re.sub(r'(id": )(139|7|1099511627776)\b', r'\1"img\2"', json.dumps(scenes())))
    document["categories"][0]["id"] = document["annotations"][0]["category_id"] = 10**12
    assert "Pass --renumber-from 1" in run(document)
    reader = run(document, "--renumber-from", "0")
    assert (reader[0]["image_id"], reader[0]["instances"]["labels"].tolist()) == ("img139", [2, 0])
    assert reader.user_metadata["category_ids"] == [1, 3, 10**12]


def test_a_test_set_has_no_objects(run):
    document = scenes()
    del document["annotations"]
    assert [(sample["image_id"], len(sample["instances"]["boxes"])) for sample in run(document)][:1] == [(139, 0)]
    assert "has no annotations" in run.err


def test_manifests_with_cocos_keys_stay_manifests():
    images = scenes()["images"]
    labelled = {"images": [{**image, "label": 4} for image in images], "categories": [{"id": 4, "name": "cat"}]}
    assert list(listed(labelled).fields) == ["label"]
    assert list(listed({"images": images, "categories": []}, with_labels=False).fields) == []
    entries = [{"image_id": 7, "path": "7.jpg", "label": 1, "images": [], "annotations": []}]
    assert list(listed(entries).fields) == ["label"]


@pytest.mark.parametrize(
    ("document", "choices", "message"),
    [
        ([{"image_id": 7, "category_id": 1, "bbox": [1, 1, 2, 2], "score": 1}], {}, "COCO's results"),
        ({**scenes(), "annotations": [{"id": 1, "image_id": 7, "caption": "A cat"}]}, {}, "COCO's captions"),
        ({**scenes(), "annotations": [{"image_id": 7, "file_name": "7.png", "segments_info": []}]}, {}, "panoptic"),
        ({**scenes(), "images": []}, {}, "lists no images"),
        ({**scenes(), "annotations": {"7": []}}, {}, "'annotations' is a list"),
        (changed("categories", 0, id=1), {}, "'dog' and 'person' both have the id 1"),
        (scenes(), {"split": "train"}, "--split does not apply"),
        (["7.jpg"], {"with_crowds": False}, "--no-crowds does not apply"),
    ],
)
def test_a_refusal_names_the_cause(document, choices, message):
    with pytest.raises((BetonError, ValueError), match=message):
        listed(document, **choices)


def test_only_polygons_need_pycocotools(monkeypatch):
    monkeypatch.setitem(sys.modules, "pycocotools.mask", None)
    with pytest.raises(BetonError, match="pip install pycocotools"):
        listed(scenes())
    assert len(listed(scenes(), with_masks=False).samples) == 3


def test_finding_the_images():
    name = "annotations/instances_val2017.json"
    for folder in ("annotations", "val2017", "images"):
        Path(folder).mkdir()
    for image_id in SIZES:
        Path(f"{image_id}.jpg").rename(f"val2017/{image_id}.jpg")
    assert listed(scenes(), name).samples[1][0].read_bytes() == Path("val2017/7.jpg").read_bytes()
    with pytest.raises(BetonError, match=r"are not in images\. .* --root val2017"):
        listed(scenes(), name, root="images")
    for image_id in SIZES:
        Path(f"images/{image_id}.jpg").touch()
    with pytest.raises(BetonError, match="Pass --root val2017 or --root images"):
        listed(scenes(), name)


def test_shards_are_known_by_their_annotations():
    listing = listed(scenes())
    assert pickle.loads(pickle.dumps((listing.samples, listing.fields)))[0] == listing.samples
    assert listing.digest == listed(scenes()).digest
    assert listing.digest != listed(changed("annotations", 0, bbox=[1, 2, 3, 4])).digest
    assert listing.digest != listed(scenes(), with_masks=False).digest


def test_classes_and_appends_match_categories_by_name(run):
    other = scenes()
    other["categories"] = [{"id": 1, "name": "dog"}, {"id": 18, "name": "person"}, {"id": 3, "name": "car"}]
    run(scenes(), output="train.beton")
    assert run(other, "--classes", "train.beton")[0]["instances"]["labels"].tolist() == [1, 18]

    other["categories"][2] = {"id": 20, "name": "bus"}
    other["annotations"][3]["category_id"] = 20
    assert "train.beton lacks 1 class" in run(other, "--classes", "train.beton")
    run(scenes(), "--max-resolution", "40", command="append", output="set")
    reader = run(other, command="append", output="set")
    assert [sample["instances"]["labels"].tolist() for sample in reader] == [[18, 1], [1, 3], [], [1, 18], [18, 20], []]
    assert reader.class_names[18:] == ["dog", "unused 19", "bus"]
    assert reader.user_metadata["category_ids"][18:] == [18, None, 20]
    assert (reader[4]["height"], reader[4]["instances"]["masks"].shape) == (80, (2, 40, 25))
    assert "the categories are matched by name" in run.err
    run(scenes(), "--no-masks", command="append", output="set")
    assert "the new objects have ['boxes', 'labels', 'iscrowd', 'area']" in run.err
