"""Where a recipe's images come from: a dataset, or memory."""

from __future__ import annotations

import abc
import ctypes
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from .._dataset.dataset import Dataset
from .._dataset.images import opened_jpeg, read_image
from .._format.column import Column, Ids, ImageShapes
from .._kernels.render.canvas import JOB
from .._storage.storage import Storage
from .._util.pillow import to_rgb
from .jobs import locate_images, survey_images
from .strips import TakeStrip, strips_of_image, strips_of_raw

# An Opener opens an encoded image by its number. An error within its `with` block becomes a SampleError.
Opener = Callable[[int], AbstractContextManager[Image.Image]]


class Survey(NamedTuple):
    """What some images have in common.

    Attributes:
        first_of_another_size: The position among them of the first whose size is not the first image's, if one is not.
        are_raw_of_one_size: Whether there is no such image, and no JPEG either.
    """

    first_of_another_size: int | None
    are_raw_of_one_size: bool


class Images(abc.ABC):
    """A collection of numbered images, each of which is a JPEG or contiguous (height, width, 3) uint8 pixels.

    Any number of threads may use one at once. The addresses that it gives are valid for as long as it lives.
    In every method, `ids` is a (B,) int64 array of the images' numbers.

    Attributes:
        device: The GPU whose memory holds the pixels, or None if the images are on the host.
        ready: For pixels on a GPU, the CUDA event after which they are complete.
    """

    device: torch.device | None = None
    ready: Any = None

    def fetch(self, ids: Ids, data: Storage | None) -> Images:
        """Return the same collection, with the images `ids` in memory.

        They are read from `data`, or with None from this collection's own storage. `locate` gives valid addresses only
        for images that have been fetched.
        """
        return self

    def read_through(self, data: Storage | None) -> Images:
        """Return the same collection with `data` as its own storage, and with no image fetched yet."""
        return self

    @abc.abstractmethod
    def shapes(self, ids: Ids) -> ImageShapes:
        """Return each image's height and width, and whether it is a JPEG. The images need not have been fetched."""

    def survey(self, ids: Ids) -> Survey:
        """Compare the images, which need not have been fetched. They may be all those of an epoch."""
        heights, widths, is_jpeg = self.shapes(ids)
        differs = (heights != heights[:1]) | (widths != widths[:1])
        return Survey(int(differs.argmax()), False) if differs.any() else Survey(None, not is_jpeg.any())

    @abc.abstractmethod
    def locate(self, ids: Ids) -> NDArray[Any]:
        """Return a (B,) array of JOB records, whose boxes and flips mean nothing yet. The caller must not change it."""

    @abc.abstractmethod
    def decode(self, sample: int) -> Image.Image:
        """Decode one whole image to RGB, through Pillow. Raise SampleError if it is damaged."""

    @abc.abstractmethod
    def decode_in_strips(self, sample: int, take: TakeStrip) -> None:
        """Decode one fetched image as `decode` does, and pass it to `take` a few rows at a time.

        This may raise after any strip.
        """

    @abc.abstractmethod
    def verify(self, ids: Ids) -> None:
        """Raise SampleError for the first image that is known to be damaged."""


def _bytes_of(job: Any) -> memoryview:
    """Return a view of the bytes of a JOB's image. The view is valid only for as long as the job's address is."""
    array_type = ctypes.c_ubyte * int(job["size"])
    array = array_type.from_address(int(job["address"]))
    return memoryview(array).cast("B")


class StoredImages(Images):
    """The images in one column of a dataset. Their bytes are read from `data`, which by default is the dataset's."""

    def __init__(self, dataset: Dataset, column: Column, data: Storage | None = None) -> None:
        self._dataset = dataset
        self._column = column
        self._data = dataset.data if data is None else data

    def fetch(self, ids: Ids, data: Storage | None) -> Images:
        if data is None:
            data = self._data
        return _FetchedImages(self._dataset, self._column, data, ids)

    def read_through(self, data: Storage | None) -> Images:
        return StoredImages(self._dataset, self._column, data)

    def shapes(self, ids: Ids) -> ImageShapes:
        return self._column.image_shapes(ids)

    def survey(self, ids: Ids) -> Survey:
        """This runs at every iter(), where NumPy would take as long as to load a tenth of an epoch of tiny images."""
        position, are_raw = survey_images(self._column.tables_for(ids).cells, ids)
        return Survey(None if position < 0 else position, are_raw)

    def locate(self, ids: Ids) -> NDArray[Any]:
        """Return the images' JOBs. Nothing has been fetched yet, so each address is an offset in the storage."""
        return self._make_jobs(ids, base_address=0)

    def _make_jobs(self, ids: Ids, base_address: int) -> NDArray[Any]:
        jobs = np.empty(len(ids), JOB)
        locate_images(*self._column.tables_for(ids), ids, base_address, jobs)
        return jobs

    def decode(self, sample: int) -> Image.Image:
        self.verify(np.array([sample]))  # Pillow would decode a damaged JPEG without complaint.
        return read_image(self._dataset.reading_from(self._data), self._column, sample)

    def decode_in_strips(self, sample: int, take: TakeStrip) -> None:
        ids = np.array([sample], np.int64)
        self.verify(ids)
        (job,) = self.locate(ids)
        if job["is_jpeg"]:
            with opened_jpeg(self._dataset, self._column, sample, _bytes_of(job)) as image:
                strips_of_image(image, take)
        else:
            strips_of_raw(_bytes_of(job), int(job["height"]), int(job["width"]), take)

    def verify(self, ids: Ids) -> None:
        self._dataset.check_samples(ids, self._column.schema.name, self._data)


class _FetchedImages(StoredImages):
    """The stored images of one batch, which stay in memory for as long as this object lives.

    Their jobs are made only once, because for tiny images that is much of the work.
    """

    def __init__(self, dataset: Dataset, column: Column, data: Storage | None, ids: Ids) -> None:
        super().__init__(dataset, column, data)
        self._ids = ids
        self._jobs = self._make_jobs(ids, base_address=self._data.address)
        if not self._data.address:  # The storage is not one mapping, so the jobs have only offsets so far.
            offsets = self._jobs["address"]
            sizes = self._jobs["size"] + self._jobs["index_size"]
            fetched = self._data.fetch(offsets, sizes)
            self._jobs["address"] = fetched.addresses
            self._owner = fetched.owner  # It keeps the addresses valid.

    def locate(self, ids: Ids) -> NDArray[Any]:
        """Return the JOBs of the batch, or of any part of it."""
        if ids is self._ids:
            return self._jobs
        order = np.argsort(self._ids)
        positions = order[np.searchsorted(self._ids, ids, sorter=order)]
        return self._jobs[positions]


class InMemoryImage(NamedTuple):
    """One image in memory.

    Attributes:
        owner: The object that keeps `address` valid.
        address: Where the JPEG or the contiguous (height, width, 3) pixels start.
        size: Their bytes. A JPEG is given a size of 0 if only Pillow may read it.
        index_size: The bytes of a seek index that follows the JPEG.
    """

    owner: Any
    address: int
    size: int
    height: int
    width: int
    is_jpeg: bool
    index_size: int = 0


def describe_in_memory(data: NDArray[np.uint8], height: int, width: int) -> InMemoryImage:
    """Describe a contiguous array: a JPEG's bytes if it has one axis, and otherwise (height, width, 3) pixels."""
    return InMemoryImage(data, data.ctypes.data, data.size, height, width, is_jpeg=data.ndim == 1)


class InMemoryImages(Images):
    """Images that are in memory already, numbered from 0.

    Args:
        jobs: A JOB for each image.
        owner: The object that keeps the jobs' addresses valid.
        opener: Opens an image for Pillow. It is asked only for JPEGs, and for what Pillow alone may read.
    """

    def __init__(self, jobs: NDArray[Any], owner: Any, opener: Opener | None = None) -> None:
        self._jobs = jobs
        self._owner = owner
        self._opener = opener

    @classmethod
    def of(cls, held: Sequence[InMemoryImage], opener: Opener | None = None) -> InMemoryImages:
        """Collect separate images, which may differ in size."""
        jobs = np.zeros(len(held), JOB)
        for name in ("address", "size", "height", "width", "is_jpeg", "index_size"):
            jobs[name] = [getattr(image, name) for image in held]
        return cls(jobs, owner=held, opener=opener)

    @classmethod
    def of_batch(cls, pixels: NDArray[np.uint8]) -> InMemoryImages:
        """Take each image of a contiguous (B, H, W, 3) array, without a copy."""
        image_bytes = math.prod(pixels.shape[1:])
        jobs = np.zeros(len(pixels), JOB)
        jobs["address"] = pixels.ctypes.data + image_bytes * np.arange(len(pixels))
        jobs["size"] = image_bytes
        jobs["height"], jobs["width"] = pixels.shape[1:3]
        return cls(jobs, owner=pixels)

    def shapes(self, ids: Ids) -> ImageShapes:
        jobs = self._jobs
        return ImageShapes(jobs["height"][ids], jobs["width"][ids], is_jpeg=jobs["is_jpeg"][ids] != 0)

    def locate(self, ids: Ids) -> NDArray[Any]:
        return self._jobs[ids]

    def decode(self, sample: int) -> Image.Image:
        job = self._jobs[sample]
        if job["is_jpeg"] and self._opener:
            with self._opener(sample) as image:
                image.load()
                return to_rgb(image)
        pixel_bytes = ctypes.string_at(int(job["address"]), int(job["size"]))
        return Image.frombytes("RGB", (int(job["width"]), int(job["height"])), pixel_bytes)

    def decode_in_strips(self, sample: int, take: TakeStrip) -> None:
        job = self._jobs[sample]
        if job["is_jpeg"] and self._opener:
            with self._opener(sample) as image:
                strips_of_image(image, take)
        else:
            strips_of_raw(_bytes_of(job), int(job["height"]), int(job["width"]), take)

    def verify(self, ids: Ids) -> None:
        """Do nothing, since images in memory come with no checksums."""
