"""Find the image files that COCO's JSON names."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._util.text import path_argument
from ...errors import BetonError
from ...fields._image_source import NamedFile
from ..manifests.listed_paths import advice_for_missing, find_file, matching_files
from .document import Id

_IMAGES_TO_LOOK_FOR = 20


@dataclass(frozen=True)
class CocoImage(NamedFile):
    root: str
    file_name: str  # This is spelled as in the JSON.
    id: Id

    def __str__(self) -> str:
        return f"{os.path.join(self.root, self.file_name)} (image id {self.id!r})"

    def read_bytes(self) -> bytes:
        return Path(find_file(self.root, self.file_name)).read_bytes()

    def source_path(self) -> str:
        files = matching_files(self.root, self.file_name)
        return os.path.abspath(files[0] if files else os.path.join(self.root, self.file_name))


def file_name_of(entry: Any) -> str | None:
    """Return the path in an entry of "images", or None if it has none."""
    if not isinstance(entry, dict):
        return None
    file_name, url = entry.get("file_name"), entry.get("coco_url")
    if isinstance(file_name, str) and file_name:
        return file_name
    # LVIS gives only COCO's address of each image, which ends as in train2017/000000391895.jpg.
    return "/".join(url.split("/")[-2:]) if isinstance(url, str) and url else None


def find_root(path: str, given_root: str | None, file_names: Sequence[str], warnings: list[str]) -> str:
    """Return the folder that the file names start from. Only a few of the images are looked for."""
    if not file_names:
        raise BetonError(f"{path}: none of its images has a 'file_name'. Give each the path of its file.")
    sought = file_names[:: len(file_names) // _IMAGES_TO_LOOK_FOR + 1]
    folders = _usual_folders(path) if given_root is None else [given_root]
    missing = {folder: [name for name in sought if not matching_files(folder, name)] for folder in folders}
    fewest = min(map(len, missing.values()))
    root, *rivals = [folder for folder in folders if len(missing[folder]) == fewest]

    if fewest == len(sought):
        advice = advice_for_missing(root, sought[:5]) or "Pass the folder that their names start from as --root"
        place = "beside it or where COCO has them" if given_root is None else f"in {given_root}"
        raise BetonError(f"{path}: its images, such as {sought[0]!r}, are not {place}. {advice}.")
    if rivals and root != folders[0]:
        options = " or ".join(f"--root {path_argument(folder)}" for folder in (root, rivals[0]))
        raise BetonError(f"{path}: several folders have images such as {sought[0]!r}. Pass {options}.")
    if fewest:
        warnings.append(
            f"did not find {fewest} of the {len(sought)} images looked for so far, such as "
            f"{os.path.join(root, missing[root][0])}"
        )
    return root


def _usual_folders(path: str) -> list[str]:
    """Return the JSON's own folder, and then those in which COCO, CVAT, FiftyOne and others put the images."""
    own = os.path.dirname(path)
    parent = os.path.normpath(os.path.join(own, os.pardir))
    # The images of instances_val2017.json are in val2017, and those of image_info_test-dev2017.json in test2017.
    split = Path(path).stem.rpartition("_")[2].replace("-dev", "")
    places = (split, os.path.join("images", split), "images", "data", "")
    others = [os.path.normpath(os.path.join(base, place)) for base in (own, parent) for place in places]
    folders: dict[str, str] = {}
    for folder in (own, *filter(os.path.isdir, others)):
        folders.setdefault(os.path.realpath(folder), folder)
    return list(folders.values())
