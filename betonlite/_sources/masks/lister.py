"""List a sample for each image that has a mask of the same name."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from ..._util.text import counted, shell_word
from ...errors import BetonError
from ...fields._base import Unusable
from ..file_kinds import is_image, reason_to_leave_out
from ..folders import scan_folder
from ..listing import Choices, Listing, Sample
from ..splits import split_in
from ..trees import FoundFile
from .mask_files import MaskFile, MaskFileField, dtype_for

_LAST_PART = re.compile(r"[-_. ]+[^-_. ]*$")
_SUFFIXES_SHOWN = 4


def list_pairs(image_root: str, mask_root: str, choices: Choices) -> Listing:
    """Pair files by their paths below the two folders, without their suffixes and extensions."""
    if not os.path.isdir(mask_root):
        raise BetonError(f"--masks takes the folder of the masks, and {mask_root} is not a folder.")
    listing = Listing(kind="a folder, with masks", images_from="the files in it", contents="with masks")
    images, masks = _images_and_masks(image_root, mask_root, choices, listing)
    images_by_key = _by_key(images, choices.image_suffix, "--image-suffix", listing)
    masks_by_key = _by_key(masks, choices.mask_suffix, "--mask-suffix", listing)
    keys = [key for key in images_by_key if key in masks_by_key]
    if not keys:
        raise BetonError(
            f"{image_root}: no image has a mask of its name in {mask_root}. The images are like {images[0].path!r}, "
            f"and the masks like {masks[0].path!r}. {_advice_for_no_pairs(images[0], masks)}."
        )
    listing.samples = [
        _pair(image, images_by_key[key], masks_by_key[key]) for key in keys for image in images_by_key[key]
    ]
    _leave_out_single(images_by_key, masks_by_key, "image", "a mask", listing)
    _leave_out_single(masks_by_key, images_by_key, "mask", "an image", listing)
    _warn_of_splits(keys, listing)

    dtype = choices.mask_dtype or dtype_for([masks_by_key[key][0].image for key in keys])
    listing.fields = {"mask": MaskFileField(dtype, choices.is_drawn_upright)}
    listing.labels_from = f"the masks under {mask_root}, as {dtype}"
    if choices.known_classes:
        listing.class_names = list(choices.known_classes.names)
        listing.labels_from += f", with the classes of {choices.known_classes.origin}"
    return listing


def _images_and_masks(
    image_root: str, mask_root: str, choices: Choices, listing: Listing
) -> tuple[list[FoundFile], list[FoundFile]]:
    """Return the files of each kind, in order. One folder may lie within the other, or be the other."""
    real_images, real_masks = os.path.realpath(image_root), os.path.realpath(mask_root)
    files = _scan(image_root, choices, listing)
    if real_images == real_masks:
        if not choices.mask_suffix:
            raise BetonError(
                f"{mask_root} holds both the images and the masks. Say how the masks' names end, as with "
                "--mask-suffix _mask or --mask-suffix .png."
            )
        images = [file for file in files if _key_of(file, choices.mask_suffix) is None]
        masks = [file for file in files if _key_of(file, choices.mask_suffix) is not None]
    else:
        images = _outside(real_masks, files, real_images)
        masks = _outside(real_images, _scan(mask_root, choices, listing), real_masks)
    if not images:
        raise BetonError(f"{image_root}: found no images, other than any masks.")
    if not masks:
        ending = f" whose names end in {choices.mask_suffix!r}" if choices.mask_suffix else ""
        raise BetonError(f"{mask_root}: found no masks{ending}. They must be image files, such as PNGs.")
    return images, masks


def _scan(root: str, choices: Choices, listing: Listing) -> list[FoundFile]:
    tree = scan_folder(root, listing, shows_progress=choices.shows_progress)
    for file in tree.others:
        listing.leave_out(reason_to_leave_out(file.name), file.name)
    return sorted(tree.images)


def _outside(other_root: str, files: list[FoundFile], root: str) -> list[FoundFile]:
    """Return those of the files below `root` that are not in `other_root`, if that lies within it."""
    prefix = os.path.join(root, "")
    if not other_root.startswith(prefix):
        return files
    inner = other_root.removeprefix(prefix).replace(os.sep, "/")
    return [file for file in files if not file.path.startswith(f"{inner}/")]


def _stem_of(path: str) -> str:
    return os.path.splitext(path)[0] if is_image(path) else path


def _key_of(file: FoundFile, suffix: str) -> str | None:
    """Return what a file's path shares with its partner's, or None if it lacks the suffix."""
    name = file.path if is_image(suffix) else _stem_of(file.path)
    # macOS stores accents in another Unicode form.
    return unicodedata.normalize("NFC", name.removesuffix(suffix)) if name.endswith(suffix) else None


def _by_key(files: Sequence[FoundFile], suffix: str, option: str, listing: Listing) -> dict[str, list[FoundFile]]:
    by_key = defaultdict(list)
    for file in files:
        key = _key_of(file, suffix)
        if key is None:
            listing.leave_out(f"files without the {option}", file.name)
        else:
            by_key[key].append(file)
    return dict(by_key)


def _pair(image: FoundFile, namesakes: Sequence[FoundFile], masks: Sequence[FoundFile]) -> Sample:
    if len(masks) > 1:
        problem = f"the mask of {image.image} could be {masks[0].image} or {masks[1].image}"
        return image.image, Unusable(f"{problem}. Remove one, or give the other's extension in --mask-suffix")
    if len(namesakes) > 1:
        problem = f"{masks[0].image} could be the mask of {namesakes[0].image} or {namesakes[1].image}"
        return image.image, Unusable(f"{problem}. Remove one, or give the other's extension in --image-suffix")
    return image.image, MaskFile(masks[0].image, image.image)


def _leave_out_single(
    files: dict[str, list[FoundFile]], partners: dict[str, list[FoundFile]], noun: str, partner: str, listing: Listing
) -> None:
    single = [file for key, namesakes in files.items() if key not in partners for file in namesakes]
    for file in single:
        listing.leave_out(f"{noun}s without {partner}", file.name)
    if single:
        listing.warnings.append(f"left out {counted(len(single), noun)} without {partner}, such as {single[0].image}")


def _warn_of_splits(keys: Sequence[str], listing: Listing) -> None:
    folders = sorted({key.partition("/")[0] for key in keys if "/" in key})
    splits = [folder for folder in folders if split_in(folder)]
    if len(splits) > 1 and 2 * len(splits) > len(folders):
        listing.warnings.append(
            f"the folders {splits} look like splits, but their images are mixed. To convert one, give its folder of "
            "images as the source, and its folder of masks as --masks"
        )


def _advice_for_no_pairs(image: FoundFile, masks: Sequence[FoundFile]) -> str:
    """Look for masks whose names start as the image's does, and say which suffixes would pair them."""
    stem = _stem_of(image.path)
    mask_stems = [_stem_of(mask.path) for mask in masks]
    shared = stem
    while os.path.basename(shared):
        endings = [other.removeprefix(shared) for other in mask_stems if other.startswith(shared)]
        endings = [ending for ending in endings if not ending[:1].isalnum() and "/" not in ending]
        if 0 < len(endings) <= _SUFFIXES_SHOWN:
            options = [f"--image-suffix={shell_word(stem.removeprefix(shared))}"] * (shared != stem)
            if any(endings):
                options.append(" or ".join(f"--mask-suffix={shell_word(ending)}" for ending in endings if ending))
            if options:
                return f"Try {' with '.join(options)}"
        if endings or not _LAST_PART.search(shared):
            break
        shared = _LAST_PART.sub("", shared)
    return "Give two folders with the same subfolders, and any endings that differ as --image-suffix and --mask-suffix"
