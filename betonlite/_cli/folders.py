"""Find the images in a folder."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..errors import BetonError

_TORCHVISION_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
_EXTENSIONS = (*_TORCHVISION_EXTENSIONS, ".gif", ".jpe", ".jfif", ".mpo", ".avif")


@dataclass
class Listing:
    samples: list[tuple[str, int]] | list[tuple[str]] = field(default_factory=list)  # path, and label if any
    class_names: list[str] | None = None  # None for a flat folder
    empty_classes: list[str] = field(default_factory=list)
    hidden_classes: list[str] = field(default_factory=list)  # which ImageFolder would have given labels
    unlabelled: int = 0  # images that lie beside the class folders
    passed_over: int = 0  # hidden entries, and files that are not images


def list_folder(root: str, with_labels: bool) -> Listing:
    """Class folders if any subfolder holds images, in the order and with the labels of torchvision's ImageFolder."""
    listing = Listing()
    classes, loose = _entries(root, listing)
    listing.hidden_classes = sorted(name for name in next(os.walk(root))[1] if _is_hidden(name))
    labelled = []
    for label, folder in enumerate(classes):
        paths = [path for _, paths in sorted(_walk(folder, listing, {os.path.realpath(root)})) for path in paths]
        labelled += [(path, label) for path in paths]
        if not paths:
            listing.empty_classes.append(os.path.basename(folder))
    if labelled and with_labels:
        listing.samples, listing.unlabelled = labelled, len(loose)
        listing.class_names = [os.path.basename(folder) for folder in classes]
    elif loose or labelled:
        listing.samples = [(path,) for path in (*loose, *(path for path, _ in labelled))]
        listing.empty_classes = listing.hidden_classes = []
    else:
        raise BetonError(f"{root}: found no images. Their names must end in one of {' '.join(_EXTENSIONS)}.")
    return listing


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _entries(folder: str, listing: Listing) -> tuple[list[str], list[str]]:
    """The sorted paths of a folder's subfolders, and of its images."""
    folders, images = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            is_hidden = _is_hidden(entry.name)
            if not is_hidden and entry.is_dir():
                folders.append(entry.path)
            elif not is_hidden and entry.name.lower().endswith(_EXTENSIONS):
                images.append(entry.path)
            else:
                listing.passed_over += 1
    return sorted(folders), sorted(images)


def _walk(folder: str, listing: Listing, ancestors: set[str]) -> Iterator[tuple[str, list[str]]]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a symlink that loops
        listing.passed_over += 1
        return
    folders, images = _entries(folder, listing)
    yield folder, images
    for inner in folders:
        yield from _walk(inner, listing, ancestors | {real})
