"""Find the images in a folder."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ..errors import BetonError
from .listing import Listing, is_hidden, is_image


def list_folder(root: str, with_labels: bool) -> Listing:
    """In the order of torchvision's ImageFolder."""
    listing = Listing()
    folders, loose = _entries(root, listing)
    if hidden := sorted(name for name in next(os.walk(root))[1] if is_hidden(name)):
        listing.warnings.append(f"hidden folders get no label, unlike in ImageFolder: {hidden}")
    classes = {
        os.path.basename(folder): [
            path for _, paths in sorted(_walk(folder, listing, {os.path.realpath(root)})) for path in paths
        ]
        for folder in folders
    }
    listing.label_by_folder(root, classes, loose, with_labels)
    listing.warn_of_unread(os.listdir(root))
    return listing


def _entries(folder: str, listing: Listing) -> tuple[list[str], list[str]]:
    """The sorted paths of a folder's subfolders, and of its images."""
    folders, images = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not is_hidden(entry.name) and entry.is_dir():
                folders.append(entry.path)
            elif not is_hidden(entry.name) and is_image(entry.name):
                images.append(entry.path)
            elif not is_hidden(entry.name) and entry.is_symlink() and not os.path.exists(entry.path):
                raise BetonError(f"{entry.path} links to nothing, and may be a class or its images. Mend or remove it.")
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
