"""Find the images in archives: in class folders, flat, or as WebDataset samples."""

from __future__ import annotations

import functools
import posixpath
from collections.abc import Sequence

from ..errors import BetonError
from .columns import Row, fill_listing
from .listing import Choices, Listing, is_hidden, is_image
from .members import COMPRESSED_TARS, Member, list_members, read_in_turn, reading


def list_archives(paths: Sequence[str], choices: Choices) -> Listing:
    listing, members = Listing(), []
    label = (choices.label_column or "cls").lower()
    sidecars = [label] * choices.with_labels + [name.lower() for name, _ in choices.extras]
    for path in paths:
        for member in list_members(path, tuple(f".{name}" for name in sidecars)):
            if not any(map(is_hidden, member.name.split("/"))):
                members.append(member)
            elif not member.name.endswith("/"):
                listing.passed_over += 1
    files = [member for member in members if not member.name.endswith("/")]
    if choices.extras or choices.label_column or any(_key(member)[1] in sidecars for member in files):
        _as_webdataset(files, sidecars, choices._replace(label_column=label), listing)
    else:
        listing.passed_over += sum(not is_image(member.name) for member in files)
        _as_folders(paths[0], members, choices.with_labels, listing)
        listing.warn_of_unread(member.name for member in files)
        if len(paths) > 1 and choices.with_labels and not listing.fields:
            listing.warnings.append("found no labels. If each archive is a class, unpack it into a folder of its own")
    if any(path.lower().endswith(COMPRESSED_TARS) for path in paths):
        turns = {path: turn for turn, path in enumerate(paths)}
        listing.samples.sort(key=lambda sample: (turns[sample[0].archive], sample[0].place))
        listing.stream = functools.partial(read_in_turn, listing.samples)
    return listing


def _as_folders(root: str, members: list[Member], with_labels: bool, listing: Listing) -> None:
    images = [member for member in members if is_image(member.name)]
    # People pack a dataset's folder, not its contents. So a folder that holds all other folders is no class.
    folders = {posixpath.dirname(member.name) for member in members} - {""}
    innermost = folders - {posixpath.dirname(folder) for folder in folders}
    wrapper = posixpath.commonpath([*innermost, *(posixpath.dirname(member.name) for member in images)] or [""])
    wrapper += "/" * bool(wrapper)
    inside = {member: member.name[len(wrapper) :] for member in members if member.name.startswith(wrapper)}
    names = sorted({name.partition("/")[0] for name in inside.values() if "/" in name} - {""})  # "" is the root
    classes: dict[str, list[Member]] = {name: [] for name in names}
    loose: list[Member] = []
    for member in sorted(images, key=lambda member: inside[member].rpartition("/")[::2]):
        folder, has_folder, _ = inside[member].partition("/")
        (classes[folder] if has_folder else loose).append(member)
    listing.label_by_folder(root, classes, loose, with_labels)


def _key(member: Member) -> tuple[tuple[str, str], str]:
    """A WebDataset sample is the files whose names agree up to the first dot. Returns that, and what follows."""
    folder, _, name = member.name.rpartition("/")
    stem, _, extension = name.partition(".")
    return (member.archive, f"{folder}/{stem}"), extension.lower()


def _as_webdataset(files: list[Member], sidecars: list[str], choices: Choices, listing: Listing) -> None:
    groups: list[dict[str, Member]] = []
    latest: dict[tuple[str, str], dict[str, Member]] = {}
    for member in files:
        key, extension = _key(member)
        if key not in latest or extension in latest[key]:  # shards that were joined repeat their keys
            latest[key] = {}
            groups.append(latest[key])
        latest[key][extension] = member
    rows = []
    for parts in groups:
        wanted = (choices.path_column or "").lower()
        images = [member for extension, member in parts.items() if is_image(member.name) and wanted in ("", extension)]
        if len(images) > 1:
            raise BetonError(f"{images[0]}: its sample has several images, {list(parts)}. Choose with --path-column.")
        if not images and any(name in parts for name in sidecars):
            listing.warnings.append(f"left out {next(iter(parts.values()))}, whose sample has no image")
        with reading(next(iter(parts.values())).archive):
            cells = {name: parts[name].read_bytes() if name in parts else b"" for name in sidecars}
        listing.passed_over += len(parts.keys() - cells.keys()) - len(images)
        if images:
            try:
                rows.append(Row(str(images[0]), images[0], {name: text.decode() for name, text in cells.items()}))
            except UnicodeDecodeError:
                raise BetonError(f"{images[0]}: one of its files {sidecars} is not text.") from None
    if not rows:
        raise BetonError(f"{files[0].archive if files else 'The archive'}: found no images.")
    extras = [(name, kind or {"json": "json", "txt": "text"}.get(name.lower())) for name, kind in choices.extras]
    label = choices.label_column if choices.with_labels else None
    fill_listing(listing, rows, label, {name: (name.lower(), kind) for name, kind in extras}, choices.label_type)
