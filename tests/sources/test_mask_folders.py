"""`convert --masks`, which pairs a folder of images with a folder of masks."""

from pathlib import Path

import numpy as np
import pytest
from helpers import encode, picture
from PIL import Image

from betonlite import Reader
from betonlite._cli import main
from sources.photos import folder_of

JPEG = encode(picture(12, 20))
MASK = np.random.default_rng(0).integers(0, 256, (12, 20), np.uint8)
DEEP = MASK.astype(np.uint16) * 200


def png(values):
    return encode(values, "PNG")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Writes the files, and converts or appends them. Gives the stored masks as lists, or the error."""
    monkeypatch.chdir(tmp_path)

    def run(files, *options, masks="masks", command="convert", output="out.beton"):
        folder_of(files, tmp_path)
        status = main([command, "images", output, "--masks", masks, "--num-workers", "1", *options])
        run.err = capsys.readouterr().err
        return run.err.splitlines()[-1] if status else [sample["mask"].tolist() for sample in Reader(output)]

    return run


def test_masks_keep_their_values(run):
    indexed = Image.fromarray(MASK)
    indexed.putpalette(bytes(range(255, -1, -1)) * 3)
    Path("masks").mkdir()
    indexed.save("masks/a.png")
    files = {f"images/{name}.jpg": JPEG for name in ("a", "b.v2", "c", "d", "deep/a", "unlabelled")} | {
        "masks/b.v2.PNG": png(MASK > 99),
        "masks/c.png": png(np.stack([MASK] * 3, axis=2)),
        "masks/d.tif": encode(MASK // 2, "TIFF"),
        "masks/deep/a.png": png(DEEP),
        "masks/stray.png": png(MASK),
    }
    assert run(files) == [mask.tolist() for mask in (MASK, MASK > 99, MASK, MASK // 2, DEEP)]
    assert Reader("out.beton")[0]["mask"].dtype == np.uint16
    assert "left out 1 image without a mask" in run.err
    assert "left out 1 mask without an image" in run.err
    assert "Pass a --mask-dtype" in run({}, "--mask-dtype", "uint8")


def test_the_suffixes_of_cityscapes_are_suggested(run):
    files = {"images/ulm/ulm_01_leftImg8bit.png": png(picture(12, 20))}
    files |= {f"masks/ulm/ulm_01_gtFine_{kind}.png": png(MASK // len(kind)) for kind in ("color", "labelIds")}
    advice = "Try --image-suffix=_leftImg8bit with --mask-suffix=_gtFine_color or --mask-suffix=_gtFine_labelIds."
    assert run(files).endswith(advice)
    assert run({}, "--image-suffix=_leftImg8bit", "--mask-suffix=_gtFine_labelIds") == [(MASK // 8).tolist()]


@pytest.mark.parametrize(
    ("name", "masks", "options"),
    [
        ("images/a_mask.png", "images", ["--mask-suffix", "_mask"]),
        ("images/a.png", "images", ["--mask-suffix", ".png"]),
        ("images/gt/a.png", "images/gt", []),
    ],
)
def test_masks_may_lie_among_the_images(run, name, masks, options):
    assert run({"images/a.jpg": JPEG, name: png(MASK)}, *options, masks=masks) == [MASK.tolist()]
    assert "left out" not in run.err


def test_a_bad_pair_is_named_and_can_be_skipped(run):
    bad = {
        "a.png": (png(picture(12, 20)), "holds RGB colours"),
        "b.jpg": (encode(MASK), "lossy JPEG"),
        "c.png": (png(MASK[:6]), "it is 20x6, but the image is 20x12"),
        "d.png": (png(MASK)[:99], "cannot use"),
        "e.png": (png(np.stack([MASK * 0, MASK], axis=2)), "its alpha varies"),
        "f.png": (png(MASK), "could be masks/f.bmp or masks/f.png"),
    }
    files = {f"masks/{name}": data for name, (data, _) in bad.items()} | {"masks/f.bmp": encode(MASK, "BMP")}
    files |= {f"images/{name}.jpg": JPEG for name in "abcdefgh"} | {"images/g.png": png(picture(12, 20))}
    files |= {"masks/g.png": png(MASK), "masks/h.png": png(MASK)}
    assert "holds RGB colours" in run(files)
    assert run({}, "--on-error", "skip") == [MASK.tolist()]
    skipped = [line for line in run.err.replace("\\\\", "/").replace("\\", "/").splitlines() if "skipped" in line]
    for line, (name, (_, message)) in zip(skipped[:6], bad.items(), strict=True):
        assert message in line
        assert f"masks/{name}" in line
        assert f"images/{name[0]}.jpg" in line
    assert ["could be the mask of images/g.jpg or images/g.png" in line for line in skipped[6:]] == [True, True]


def test_the_mask_of_a_turned_image_ends_upright(run):
    def turned(orientation):
        exif = Image.Exif()
        exif[0x0112] = orientation
        return encode(picture(12, 20), exif=exif)

    upright = np.rot90(MASK, -1)
    files = {"images/a.jpg": turned(6), "masks/a.png": png(MASK), "images/b.jpg": turned(6)}
    assert run(files | {"masks/b.png": png(upright)}) == [upright.tolist()] * 2
    assert "Pass --drawn-upright" in run({"images/a.jpg": turned(3)})
    assert run({}, "--drawn-upright") == [MASK.tolist(), upright.tolist()]


def test_an_append_takes_the_datasets_dtype_and_classes(run):
    files = {"images/a.jpg": JPEG, "masks/a.png": png(DEEP), "classes.txt": b"road\nsky\n"}
    run(files, "--classes", "classes.txt", command="append", output="set")
    assert run({"masks/a.png": png(MASK)}, command="append", output="set") == [DEEP.tolist(), MASK.tolist()]
    assert Reader("set").class_names == ["road", "sky"]
