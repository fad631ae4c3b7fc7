"""Tell what kind of source the user named, and pass it to the module that lists that kind."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Mapping, Sequence

from .._dataset.paths import without_index_folders
from .._dataset.versions.history import is_changed_folder
from .._storage.urls import is_url, shown
from .._util.text import counted
from .archives.lister import list_archives
from .coco.document import parse_coco
from .coco.lister import list_coco
from .file_kinds import ARCHIVES, CONTAINERS, OTHER_ARCHIVES, TABLES, is_hidden, is_image
from .folders import scan_folder
from .listing import Choices, Listing
from .manifests.lister import MANIFESTS, list_manifest
from .masks.lister import list_pairs
from .tables.layout import is_named_as_a_dataset
from .tables.lister import list_tables
from .text import WINDOWS_1252, read_text
from .trees import FoundFile, Tree, label_by_folder

_MOST_ILLUSTRATIONS = 20
_NUMBER_RANGE = re.compile(r"\{(?P<first>\d+)\.\.(?P<last>\d+)\}")


def expand(source: str) -> list[str]:
    """Return the paths that a SOURCE argument names.

    It may be a path, or a pattern that the shell left alone: a glob, or WebDataset's `shard-{000..099}.tar`.
    """
    if os.path.exists(source) or is_url(source):
        return [source]
    if paths := sorted(glob.glob(source, recursive=True)):
        return paths
    braces = _NUMBER_RANGE.search(source)
    if braces is None:
        raise ValueError(f"{source} is not a folder or a file. SOURCE comes first, and then the file to write.")
    num_digits = len(braces["first"])
    for number in range(int(braces["first"]), int(braces["last"]) + 1):
        paths += expand(source.replace(braces.group(), f"{number:0{num_digits}}", 1))
    return paths


def stored_dataset(sources: Sequence[str], paths: Sequence[str]) -> str | None:
    """Return the .beton file, or the folder or glob of them, that `sources` name. Return None for any other source.

    `sources` are the user's arguments, and `paths` are what those expand to.
    """
    if urls := [path for path in paths if is_url(path)]:
        if len(paths) > 1 or shown(urls[0]).lower().endswith((*CONTAINERS, *MANIFESTS)):
            raise ValueError(
                f"{shown(urls[0])}: only one .beton dataset can be read by its URL. Download anything else."
            )
        return urls[0]
    if len(paths) > 1:
        paths = without_index_folders(paths)
    if len(paths) == 1 and os.path.isdir(paths[0]):
        return paths[0] if is_changed_folder(paths[0]) or _holds_only_beton_files(paths[0]) else None
    if any(_may_hold_images(path) or path.lower().endswith(MANIFESTS) for path in paths):
        return None
    if len(paths) == 1:
        return paths[0]
    if any(is_image(path) for path in paths):
        return None
    if len(sources) == 1 and glob.glob(sources[0]):
        return sources[0]
    # If a shell expands `convert *.beton` with the output forgotten, the last file would be written over.
    raise ValueError("Give several .beton files as their folder, or as one glob in quotes.")


def _holds_only_beton_files(folder: str) -> bool:
    """Return whether the folder has .beton files, and nothing else that could hold samples."""
    paths = without_index_folders([os.path.join(folder, name) for name in os.listdir(folder) if not is_hidden(name)])
    has_beton_files = any(path.endswith(".beton") for path in paths)
    has_other_samples = any(is_image(path) or _may_hold_images(path) for path in paths)
    return has_beton_files and not has_other_samples


def _may_hold_images(path: str) -> bool:
    return os.path.isdir(path) or path.lower().endswith(CONTAINERS)


def list_source(paths: Sequence[str], choices: Choices) -> Listing:
    """List the samples in one folder, one manifest, COCO's JSON, any number of archives, or any number of tables."""
    if choices.mask_root is not None:
        return _list_folder_with_masks(paths, choices.mask_root, choices)
    _refuse_options(_mask_options(choices), "a source without --masks")
    if len(paths) == 1 and _is_file_of(paths[0], (".json",)):
        return _list_json(paths[0], choices)
    _refuse_coco_options(choices)
    if len(paths) == 1 and os.path.isdir(paths[0]):
        return _list_folder(paths[0], choices)
    if all(_is_file_of(path, TABLES) for path in paths):
        return list_tables(paths, choices, sources=paths)
    others = [path for path in paths if not _is_file_of(path, ARCHIVES)]
    if not others:
        _refuse_options({"--root": choices.root}, "an archive")
        return list_archives(paths, choices, sources=paths)
    if _is_file_of(others[0], OTHER_ARCHIVES):
        raise ValueError(f"{others[0]}: only zip, tar, and tar with gzip, bzip2 or xz can be read. Unpack it first.")
    if len(paths) > 1:
        raise ValueError(f"Several sources must all be archives, or all tables, and {others[0]} is not an archive.")
    return list_manifest(paths[0], choices)


def _list_json(path: str, choices: Choices) -> Listing:
    content = read_text(path, choices.encoding)
    document = parse_coco(content.text, path, choices)
    if document is None:
        _refuse_coco_options(choices)
        return list_manifest(path, choices, content)
    encoding = content.encoding
    del content  # The text is as large as all that is kept of it.
    _refuse_options(_label_options(choices), "COCO's JSON")
    listing = list_coco(path, document, choices)
    if encoding == WINDOWS_1252 and choices.encoding is None:
        listing.warnings.append(
            f"{path} is not UTF-8, so it was read as Windows-1252. Check any accents in its names, or pass --encoding"
        )
    return listing


def _list_folder_with_masks(paths: Sequence[str], mask_root: str, choices: Choices) -> Listing:
    if len(paths) > 1 or not os.path.isdir(paths[0]):
        raise ValueError(f"--masks needs one folder of images as the source, and not {paths[-1]}.")
    others = {"--root": choices.root, **_label_options(choices), **_coco_options(choices)}
    _refuse_options(others, "a folder with --masks")
    return list_pairs(paths[0], mask_root, choices)


def _label_options(choices: Choices) -> dict[str, object]:
    return {
        "--no-labels": not choices.with_labels,
        "--path-column": choices.path_column,
        "--label-column": choices.label_column,
        # With --classes, "numbers" lets several classes have one name.
        "--label-type": choices.label_type and not (choices.known_classes and choices.label_type == "numbers"),
        "--field": choices.extras,
        "--split": choices.split,
    }


def _mask_options(choices: Choices) -> dict[str, object]:
    return {
        "--image-suffix": choices.image_suffix,
        "--mask-suffix": choices.mask_suffix,
        "--mask-dtype": choices.mask_dtype,
    }


def _coco_options(choices: Choices) -> dict[str, object]:
    return {
        "--renumber-from": choices.first_label is not None,
        "--no-masks": not choices.with_masks,
        "--no-crowds": not choices.with_crowds,
        "--no-empty": not choices.with_empty_images,
    }


def _refuse_coco_options(choices: Choices) -> None:
    _refuse_options(_coco_options(choices), "any source but COCO's JSON")
    _refuse_options({"--drawn-upright": choices.is_drawn_upright}, "a source without objects or masks")


def _is_file_of(path: str, extensions: tuple[str, ...]) -> bool:
    return path.lower().endswith(extensions) and not os.path.isdir(path)


def _list_folder(root: str, choices: Choices) -> Listing:
    """List a folder's images. If it has none, list the archives that lie anywhere in it, or else the tables."""
    listing = Listing(kind="a folder", images_from="the files in it")
    tree = scan_folder(root, listing, shows_progress=choices.shows_progress)
    if _is_illustrated_repository(root, tree):
        for image in tree.images:
            listing.leave_out("images beside the tables", image.name)
        tree.images.clear()
    for extensions, list_files in () if tree.images else ((ARCHIVES, list_archives), (TABLES, list_tables)):
        files = sorted(file for file in tree.others if file.name.lower().endswith(extensions))
        if files:
            if extensions == ARCHIVES:
                _refuse_options({"--root": choices.root}, "an archive")
            paths = [os.path.join(root, *file.path.split("/")) for file in files]
            inner = list_files(paths, choices, [root])
            inner.left_out += listing.left_out
            _report_other_files(inner, sorted(set(tree.others) - set(files)))
            return inner

    not_for_folders = {
        "--root": choices.root,
        "--path-column": choices.path_column,
        "--label-column": choices.label_column,
        "--field": choices.extras,
    }
    _refuse_options(not_for_folders, "a folder of images")
    label_by_folder(listing, tree, choices)
    if listing.hidden_classes and listing.class_names and choices.split is None:
        hidden = counted(len(listing.hidden_classes), "hidden folder")
        listing.warnings.append(f"unlike in ImageFolder, {hidden} got no label: {sorted(listing.hidden_classes)}")
    return listing


def _report_other_files(listing: Listing, others: Sequence[FoundFile]) -> None:
    """Count the files that lie beside the archives or tables that were read, and warn if they may hold samples."""
    for file in others:
        listing.leave_out("other files in the folder", file.name)
    unread = [file.path for file in others if file.name.lower().endswith(CONTAINERS)]
    if unread:
        listing.warnings.append(
            f"did not read {len(unread):,} archives or tables of another kind, such as {unread[0]!r}. "
            "To convert those, give them as the source"
        )


def _is_illustrated_repository(root: str, tree: Tree) -> bool:
    """Return whether the folder is a dataset of tables from the Hub, whose few images only adorn its README."""
    if not 0 < len(tree.images) <= _MOST_ILLUSTRATIONS:
        return False
    tables = [file.path for file in tree.others if file.name.lower().endswith(TABLES)]
    if not tables or not any(file.path == "README.md" for file in tree.others):
        return False

    def total_size(paths: Iterable[str]) -> int:
        full_paths = [os.path.join(root, path) for path in paths]
        return sum(map(os.path.getsize, filter(os.path.isfile, full_paths)))

    outweigh_images = total_size(tables) > total_size(image.path for image in tree.images)
    return outweigh_images or any(map(is_named_as_a_dataset, tables))


def _refuse_options(options: Mapping[str, object], kind_of_source: str) -> None:
    """Raise ValueError if any of these options has been given a value."""
    for option, value in options.items():
        if value:
            raise ValueError(f"{option} does not apply to {kind_of_source}.")
