"""What every kind of source is boiled down to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..errors import BetonError
from ..fields import Field, IntField

_TORCHVISION_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
IMAGE_EXTENSIONS = (*_TORCHVISION_EXTENSIONS, ".gif", ".jpe", ".jfif", ".mpo", ".avif")


class Choices(NamedTuple):
    """What the user said about the source."""

    with_labels: bool = True
    label_column: str | None = None
    label_type: str | None = None  # "numbers" or "names"
    path_column: str | None = None
    root: str | None = None
    extras: Sequence[tuple[str, str | None]] = ()  # the name of each further field, and its type if given


@dataclass
class Listing:
    """A sample is an image, then a value for each of `fields`."""

    samples: list[tuple[Any, ...]] = field(default_factory=list)
    fields: dict[str, Field] = field(default_factory=dict)
    class_names: list[str] | None = None
    passed_over: int = 0  # hidden entries, and files that are not images
    warnings: list[str] = field(default_factory=list)
    stream: Callable[[], Iterator[tuple[Any, ...]]] | None = None  # if the images can only be read in one order

    def warn_of_unread(self, names: Iterable[str]) -> None:
        """Of files that were passed over, but look as if they hold samples or labels."""
        if unread := [name for name in names if name.lower().endswith((".zip", ".tar", ".tgz", ".tar.gz", ".cls"))]:
            self.warnings.append(f"did not read {len(unread):,} archives or label files, such as {unread[0]!r}")

    def label_by_folder(self, root: str, classes: dict[str, list[Any]], loose: list[Any], with_labels: bool) -> None:
        """Class folders if any holds images, with the labels of torchvision's ImageFolder. `classes` is sorted."""
        labelled = [(image, label) for label, images in enumerate(classes.values()) for image in images]
        if labelled and with_labels:
            self.samples, self.fields, self.class_names = [*labelled], {"label": IntField()}, list(classes)
            if empty := [name for name, images in classes.items() if not images]:
                self.warnings.insert(0, f"these class folders hold no images, but keep their labels: {empty}")
            if loose:
                self.warnings.append(
                    f"left out {len(loose):,} image{'s' * (len(loose) > 1)} beside the class folders, "
                    "for want of a class. See --no-labels"
                )
        elif loose or labelled:
            self.samples, self.warnings = [(image,) for image in (*loose, *(image for image, _ in labelled))], []
        else:
            raise BetonError(f"{root}: found no images. Their names must end in one of {' '.join(IMAGE_EXTENSIONS)}.")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_EXTENSIONS)
