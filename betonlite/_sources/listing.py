"""The `Listing` that every kind of source is turned into, and the user's `Choices` that guide this."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tqdm import tqdm

from ..fields import Field
from ..fields._targets import TargetField

Sample = tuple[Any, ...]
_SECONDS_BEFORE_A_BAR = 1


class KnownClasses(NamedTuple):
    """The classes that the labels of objects or masks must fit, from `--classes` or from the dataset of an append.

    Attributes:
        names: The name of each label.
        origin: Where they come from, for messages.
        category_ids: COCO's category id for each label, if the dataset records those.
        may_grow: Whether a class that is not among them is added, rather than refused.
    """

    names: Sequence[str]
    origin: str
    category_ids: Sequence[Any] | None = None
    may_grow: bool = False


class Choices(NamedTuple):
    """What the user said about the source, with the options of `betonlite convert`.

    Attributes:
        with_labels: Whether to store labels. `--no-labels` makes this False.
        label_column: The column that holds the labels, or their extension in WebDataset shards.
        label_type: "numbers" or "names", for labels that could be either.
        path_column: The column that holds the images or their paths, or their extension in WebDataset shards.
        root: The folder that listed paths start from. None means that of the file which lists them.
        extras: For each `--field`, its name, and its type if one was given.
        encoding: The encoding of text files. None means UTF-8, UTF-16 or Windows-1252, whichever fits.
        split: The split to take, such as "train", from a source that has several.
        shows_progress: Whether a listing that takes long shows a progress bar.
        skips_bad_samples: Whether `--on-error skip` was given.
        known_classes: The classes that objects or masks must fit.
        is_drawn_upright: Whether objects or masks are said to lie on the images as EXIF turns them.
        keeps_sizes: Whether COCO's images are stored with their original height and width.
        first_label: The label from which COCO's categories are numbered. None keeps their ids.
        with_masks: Whether COCO's segmentations are stored.
        with_crowds: Whether COCO's crowds are stored.
        with_empty_images: Whether COCO's images without objects are stored.
        mask_root: The folder of masks to pair a folder of images with.
        image_suffix: What ends the images' names, and not those of their masks.
        mask_suffix: What ends the masks' names, and not those of their images.
        mask_dtype: The dtype in which those masks are stored. None means that of their files.
    """

    with_labels: bool = True
    label_column: str | None = None
    label_type: str | None = None
    path_column: str | None = None
    root: str | None = None
    extras: Sequence[tuple[str, str | None]] = ()
    encoding: str | None = None
    split: str | None = None
    shows_progress: bool = False
    skips_bad_samples: bool = False
    known_classes: KnownClasses | None = None
    is_drawn_upright: bool = False
    keeps_sizes: bool = False
    first_label: int | None = None
    with_masks: bool = True
    with_crowds: bool = True
    with_empty_images: bool = True
    mask_root: str | None = None
    image_suffix: str = ""
    mask_suffix: str = ""
    mask_dtype: str | None = None

    @property
    def names_columns(self) -> bool:
        """Whether any option speaks of a table's columns, so that the user takes the source for a manifest."""
        return bool(self.path_column or self.label_column or self.label_type or self.extras or not self.with_labels)


class LeftOut(NamedTuple):
    """A kind of thing that is not converted. `reason` is a phrase such as "hidden", and `extension` may be empty."""

    reason: str
    extension: str


@dataclass
class Listing:
    """The samples that were found in a source, and all that `convert` reports about how it understood them.

    Attributes:
        kind: What the source is, as in "a manifest in UTF-8, with 3 columns".
        images_from: Where the images come from, as in "the column 'path', under photos/".
        labels_from: Where the labels come from, or why there are none.
        samples: Each sample is an image, as a path or a `NamedFile`, and then a value for each of `fields`. This is a
            list, or any picklable object that has a length and makes a sample when it is indexed.
        fields: The fields that follow the image. If there are labels, "label" comes first.
        class_names: The name of each label, if the labels have names.
        label_counts: How many samples have each label. A source whose `samples` are slow to go through gives it.
        object_counts: How many objects have each label, if the samples have objects.
        contents: What the images are stored with, as in "with masks", if that is no label.
        field_notes: What the report says about the fields, a line each.
        user_metadata: What the file records of the source, as its `user_metadata`.
        left_out: How many files or rows of each kind are not converted.
        warnings: What the user should know, each without its full stop.
        numbering_warnings: Warnings about how the classes are numbered, which `--classes` makes needless.
        hidden_classes: The hidden folders that lie where class folders do.
        stream: A function that yields the samples in order, if that is the faster or the only way to read them.
        shuffle_obstacle: Why the samples cannot be read in a random order, and what to do instead. It is a sentence.
        shard_obstacle: Why they cannot be written as shards.
        digest: A text that changes with the source, by which a rerun knows its own shards. None means a checksum of
            the reprs of all `samples`.
    """

    kind: str = ""
    images_from: str = ""
    labels_from: str = ""
    samples: Sequence[Sample] = field(default_factory=list)
    fields: dict[str, Field] = field(default_factory=dict)
    class_names: list[str] | None = None
    label_counts: Counter[int] | None = None
    object_counts: Counter[int] | None = None
    contents: str = ""
    field_notes: list[str] = field(default_factory=list)
    user_metadata: dict[str, Any] = field(default_factory=dict)
    left_out: Counter[LeftOut] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    numbering_warnings: list[str] = field(default_factory=list)
    hidden_classes: list[str] = field(default_factory=list)
    stream: Callable[[], Iterator[Sample]] | None = None
    shuffle_obstacle: str | None = None
    shard_obstacle: str | None = None
    digest: str | None = None

    @property
    def has_targets(self) -> bool:
        """Whether each image is followed by its objects or its mask, which hold the labels."""
        return any(isinstance(field, TargetField) for field in self.fields.values())

    def leave_out(self, reason: str, name: str = "", count: int = 1) -> None:
        """Count something that is not converted. If it is a file, give its `name`, for its extension."""
        _, extension = os.path.splitext(name)
        self.left_out[LeftOut(reason, extension.lower())] += count

    def count_labels(self) -> Counter[int]:
        """Return how many samples have each label. One whose label is `Unusable` is not counted."""
        if self.label_counts is None:
            self.label_counts = Counter(sample[1] for sample in self.samples if isinstance(sample[1], int))
        return self.label_counts

    def change_samples(self, change: Callable[[Sample], Sample], description: str) -> None:
        """Pass each sample through a picklable function. `description` must differ for one that does otherwise."""
        if isinstance(self.samples, list):
            self.samples = list(map(change, self.samples))
        else:
            self.samples = _ChangedSamples(self.samples, change)
        if self.stream is not None:
            stream = self.stream
            self.stream = lambda: map(change, stream())
        if self.digest is not None:
            self.digest += description


@dataclass(frozen=True)
class _ChangedSamples(Sequence[Sample]):
    samples: Sequence[Sample]
    change: Callable[[Sample], Sample]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, number: Any) -> Any:
        return self.change(self.samples[number])


def listing_bar(is_shown: bool) -> tqdm[None]:
    """Return a progress bar that counts the files listed so far. It appears only if the listing takes a while."""
    bar: Any = tqdm(desc="listing", unit=" files", delay=_SECONDS_BEFORE_A_BAR, leave=False, disable=not is_shown)
    return bar  # type: ignore[no-any-return]
