"""Label images by the folders that they lie in, on a disk or in archives, and warn where that is doubtful."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._util.text import counted
from ..errors import BetonError
from ..fields import IntField
from .file_kinds import UNREAD_CONTAINER, UNREADABLE_IMAGE, extension_of, reason_to_leave_out
from .listing import Choices, Listing
from .splits import MOST_SPLITS, is_training, split_commands, split_in, warn_of_own_numbers

_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}")
# Folders of these names hold the parts of each sample, and not classes.
_PART_OF_A_SAMPLE = re.compile(r"(jpeg)?(images?|imgs?)|masks?|labels?|annotations?|segmentation\w*|gt|ground_?truth")
_LABEL_FILE_EXTENSIONS = (".csv", ".tsv", ".json", ".jsonl", ".txt", ".mat", ".xml")
_NOT_LABELS = re.compile(r"readme|licen[cs]e|copying|citation")
_NAMES_SHOWN = 5


class FoundFile(NamedTuple):
    """A file in a tree. `folder` is its folder's path from the tree's root, with slashes, and is empty for the root."""

    folder: str
    name: str
    image: Any = None  # For an image, this is its path or its NamedFile.

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}" if self.folder else self.name


@dataclass
class Tree:
    """All that is not hidden in a folder, or in archives as they would unpack.

    Attributes:
        sources: The folder or the archives, for messages.
        folders: The path of every folder from the root, empty ones too.
        images: The images, in any order.
        others: The files that are not images.
    """

    sources: Sequence[str]
    folders: set[str] = field(default_factory=set)
    images: list[FoundFile] = field(default_factory=list)
    others: list[FoundFile] = field(default_factory=list)

    @property
    def top_folders(self) -> list[str]:
        return sorted({_top(folder) for folder in self.folders} - {""})

    def below(self, folder: str) -> Tree:
        """Return the part of the tree that lies in one of its folders."""
        prefix = f"{folder}/"

        def moved_up(files: list[FoundFile]) -> list[FoundFile]:
            inside = (file for file in files if f"{file.folder}/".startswith(prefix))
            return [file._replace(folder=file.folder[len(prefix) :]) for file in inside]

        folders = {path[len(prefix) :] for path in self.folders if path.startswith(prefix)}
        return Tree(self.sources, folders, moved_up(self.images), moved_up(self.others))


def label_by_folder(listing: Listing, tree: Tree, choices: Choices) -> None:
    """Set the listing's samples, with the labels and in the order that torchvision's ImageFolder would give them.

    If no subfolder holds an image, or no labels are wanted, every image is taken without a label.
    """
    if choices.split is None:
        _label_tree(listing, tree, choices)
        return
    _label_tree(listing, _take_split(listing, tree, choices.split), choices)
    training = [name for name in tree.top_folders if split_in(name) and is_training(name)]
    warn_of_own_numbers(listing, choices.split, _split_folder(tree, training[0]).top_folders if training else None)


def _label_tree(listing: Listing, tree: Tree, choices: Choices) -> None:
    for file in tree.others:
        listing.leave_out(reason_to_leave_out(file.name), file.name)
    if not tree.images:
        raise BetonError(f"{tree.sources[0]}: found no images. {_why_no_images(tree)}")

    classes: dict[str, list[FoundFile]] = {name: [] for name in tree.top_folders}
    loose: list[FoundFile] = []
    for file in sorted(tree.images, key=lambda file: (file.folder, file.name)):
        (classes[_top(file.folder)] if file.folder else loose).append(file)
    filled = [name for name, files in classes.items() if files]

    has_labels = choices.with_labels and bool(filled)
    are_splits = _warn_of_splits(listing, tree, classes, has_labels=has_labels)
    if has_labels:
        _set_labelled(listing, tree, classes, choices.label_type)
        _warn_of_loose_images(listing, loose)
        if not are_splits:
            _warn_of_doubtful_classes(listing, classes, filled)
    else:
        listing.samples = [(file.image,) for files in (loose, *classes.values()) for file in files]
        listing.labels_from = "none, as no subfolder holds an image" if choices.with_labels else "none, as asked"
    _warn_of_unread(listing, tree, lacks_classes=choices.with_labels and len(filled) < 2)


def _top(folder: str) -> str:
    return folder.partition("/")[0]


def _take_split(listing: Listing, tree: Tree, split: str) -> Tree:
    names = tree.top_folders
    matching = [split] if split in names else [name for name in names if split_in(name) == split.lower()]
    if len(matching) != 1:
        raise BetonError(f"{tree.sources[0]}: --split takes one of its top folders, {_some(names)}, and not {split!r}.")
    part = _split_folder(tree, matching[0])
    listing.images_from += f", in the split {matching[0]!r}"
    if len(part.images) < len(tree.images):
        listing.leave_out("images outside the split", count=len(tree.images) - len(part.images))
    return part


def _split_folder(tree: Tree, name: str) -> Tree:
    part = tree.below(name)
    # Some datasets repeat the split's name, as in train/train/cat.
    if part.top_folders == [name] and all(file.folder for file in part.images):
        return part.below(name)
    return part


def _set_labelled(listing: Listing, tree: Tree, classes: dict[str, list[FoundFile]], label_type: str | None) -> None:
    listing.fields = {"label": IntField()}
    if label_type == "numbers":
        labels = _numbers_in(tree, [name for name, files in classes.items() if files])
        listing.labels_from = "the subfolders' names, as numbers"
    else:
        labels = {name: label for label, name in enumerate(classes)}
        listing.class_names = list(classes)
        listing.labels_from = "the subfolders' names, numbered in sorted order"
        if empty := [name for name, files in classes.items() if not files]:
            listing.warnings.append(f"these class folders hold no images, but keep their labels: {_some(empty)}")
    listing.samples = [(file.image, labels[name]) for name, files in classes.items() for file in files]

    if label_type is None and all(_WHOLE_NUMBER.fullmatch(name) for name, files in classes.items() if files):
        renumbered = [name for name, files in classes.items() if files and labels[name] != int(name)]
        if renumbered:
            name = min(renumbered, key=int)
            listing.numbering_warnings.append(
                f"the class folders are named by numbers, but are numbered in sorted order, as in ImageFolder. So the "
                f"folder {name!r} gets the label {labels[name]}. Pass --label-type numbers to give it {int(name)}, or "
                "--label-type names to keep this"
            )


def _numbers_in(tree: Tree, names: Sequence[str]) -> dict[str, int]:
    names_by_number: dict[int, str] = {}
    for name in names:
        if not _WHOLE_NUMBER.fullmatch(name):
            raise BetonError(
                f"{tree.sources[0]}: the class folder {name!r} is no whole number. Rename it, or drop --label-type."
            )
        other = names_by_number.setdefault(int(name), name)
        if other != name:
            raise BetonError(f"{tree.sources[0]}: the class folders {other!r} and {name!r} are one number. Join them.")
    return {name: number for number, name in names_by_number.items()}


def _warn_of_splits(listing: Listing, tree: Tree, classes: dict[str, list[FoundFile]], *, has_labels: bool) -> bool:
    """Warn if the top folders are splits, and return whether they are."""
    filled = [name for name, files in classes.items() if files]
    splits = [name for name in filled if split_in(name)]
    if splits and len(filled) <= MOST_SPLITS:
        splits += _folders_with_the_classes_of(splits, classes)
    with_classes = [name for name in splits if any("/" in file.folder for file in classes[name])]
    # CIFAR-100 has the class "train", and ImageNet "bullet train" and "test tube". So most folders must be splits.
    if 2 * len(splits) <= len(filled) or (len(splits) == 1 and not (with_classes and has_labels)):
        return False
    problem = "they are taken as the classes" if has_labels else "their images are mixed"
    commands = split_commands(tree.sources, splits, with_classes)
    listing.warnings.append(
        f"the folders {_some(splits)} look like splits, but {problem}. To convert each split, run {commands}"
    )
    return True


def _folders_with_the_classes_of(splits: Sequence[str], classes: dict[str, list[FoundFile]]) -> list[str]:
    """Return the other top folders that have subfolders as the splits do, such as extra/cat beside train/cat."""
    subfolders = {
        name: {_top(file.folder.partition("/")[2]) for file in files} - {""} for name, files in classes.items()
    }
    in_splits = {subfolder for split in splits for subfolder in subfolders[split]}
    if len(in_splits) < 2:  # Each class may keep its files in a folder such as "images".
        return []
    return [name for name in classes if name not in splits and subfolders[name] & in_splits]


def _warn_of_loose_images(listing: Listing, loose: Sequence[FoundFile]) -> None:
    for file in loose:
        listing.leave_out("beside the class folders", file.name)
    if loose:
        images = counted(len(loose), "image")
        listing.warnings.append(f"left out {images} beside the class folders, for want of a class. See --no-labels")


def _warn_of_doubtful_classes(listing: Listing, classes: dict[str, list[FoundFile]], filled: list[str]) -> None:
    if len(filled) == 1:
        has_subfolders = any("/" in file.folder for file in classes[filled[0]])
        remedy = "If the classes are the folders within it, convert that one" if has_subfolders else "See --no-labels"
        listing.warnings.append(f"every image lies in the folder {filled[0]!r}, and so has the same label. {remedy}")
    elif all(_PART_OF_A_SAMPLE.fullmatch(name.lower()) for name in filled):
        listing.warnings.append(
            f"the folders {_some(filled)} look like the parts of each sample, but they are taken as the classes. "
            "To store masks with their images, give the images' folder as the source, and the masks' as --masks"
        )
    spellings = defaultdict(list)
    for name in filled:
        spellings[unicodedata.normalize("NFKC", name).casefold().strip()].append(name)
    for names in spellings.values():
        if len(names) > 1:
            listing.warnings.append(f"the folders {names!a} differ only in case or the like, but are separate classes")


def _warn_of_unread(listing: Listing, tree: Tree, *, lacks_classes: bool) -> None:
    """Warn of the files that were left out, but look as if they hold samples or labels."""
    containers = _paths_left_out_as(tree, UNREAD_CONTAINER)
    if containers:
        listing.warnings.append(
            f"did not read {len(containers):,} archives or tables, such as {containers[0]!r}. "
            "To convert those, give them as the source, after unpacking any archive that holds them"
        )
    unreadable = _paths_left_out_as(tree, UNREADABLE_IMAGE)
    if unreadable:
        images = counted(len(unreadable), "image")
        listing.warnings.append(f"left out {images} that Pillow cannot read, such as {unreadable[0]!r}")

    label_files = [file.path for file in tree.others if extension_of(file.name) == ".cls"]
    if lacks_classes:
        label_files += [
            file.path
            for file in tree.others
            if extension_of(file.name) in _LABEL_FILE_EXTENSIONS and not _NOT_LABELS.search(file.name.lower())
        ]
    if label_files:
        listing.warnings.append(
            f"did not read {counted(len(label_files), 'file')} that may hold labels, such as {min(label_files)!r}. If "
            "that lists the images, convert it instead. In an archive, --label-column or --field reads such a file "
            "beside each image"
        )


def _why_no_images(tree: Tree) -> str:
    if containers := _paths_left_out_as(tree, UNREAD_CONTAINER):
        return (
            f"It holds {len(containers):,} archives or tables, such as {containers[0]!r}. Unpack it, or those, first."
        )
    if unreadable := _paths_left_out_as(tree, UNREADABLE_IMAGE):
        return f"Pillow cannot read files such as {unreadable[0]!r}. Save them as JPEG or PNG first."
    if tree.others:
        return f"It holds {counted(len(tree.others), 'other file')}, such as {min(tree.others).path!r}."
    return "It holds no files but hidden ones."


def _paths_left_out_as(tree: Tree, reason: str) -> list[str]:
    return sorted(file.path for file in tree.others if reason_to_leave_out(file.name) == reason)


def _some(names: Sequence[str]) -> str:
    """Return a list of names as text, cut short if it is long."""
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return f"{list(names[:_NAMES_SHOWN])}{more}"
