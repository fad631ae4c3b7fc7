"""Write a dataset to a .beton file."""

from __future__ import annotations

import concurrent.futures
import contextlib
import hashlib
import json
import multiprocessing
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np
from tqdm import tqdm

from ._dataset.shard_sets import shard_name
from ._format import records
from ._format.encoded_chunk import EncodingReason
from ._format.schema import FieldSchema, Kind
from ._storage.folder import Folder, LocalFolder
from ._storage.remote.folder import RemoteFolder
from ._storage.urls import Url, is_url
from ._util import checks
from ._util.text import counted, printable
from ._writing import huggingface, huggingface_fields
from ._writing.encoder import Encoder, Task
from ._writing.fields import checked_fields
from ._writing.filling import Settings, fill_file, load_kernels
from ._writing.shard_executor import remove_stop_files, run_on_executor
from ._writing.shard_folder import check_not_changed, check_not_committed, index_shards
from ._writing.shard_pool import run_in_processes
from ._writing.sharding import ShardJob, existing_shards
from ._writing.tasks import Order, TaskSizer, indexed_tasks, listed_tasks, order_of, streamed_tasks
from ._writing.uploading import check_access
from ._writing.webdatasets import read_shards
from .errors import BetonError, SampleError
from .fields import Field, RGBImageField
from .fields._bytes import to_json

__all__ = ["DatasetWriter"]

_MAX_SHARDS = 99_999  # A shard's name has five digits, so more shards would not sort by name.


class DatasetWriter:
    """Packs the samples of a dataset into a .beton file, for a `Loader` or a `Reader` to read.

    Make a writer, then call one of `from_indexed_dataset`, `from_iterable`, `from_huggingface`, `from_webdataset` and
    `write_shards`:

    ```python
    fields = {"image": RGBImageField("jpg"), "label": IntField()}
    DatasetWriter("train.beton", fields).from_indexed_dataset(dataset)
    ```

    A sample is a tuple or list in the order of `fields`, or a dict or named tuple with the fields' names, whose other
    entries are ignored. If there is only one field, a sample may be the bare value. A value is converted to its field's
    type when nothing in it changes, and is refused otherwise.

    The writer fills a hidden temporary file beside `fname`, and renames it once it is complete. So a write that fails
    leaves the old file as it was.

    Worker processes encode the samples. Where processes are spawned (macOS, Windows, Python 3.14), the dataset must be
    picklable, and the script must write under `if __name__ == "__main__":`.

    Args:
        fname: The file to write, or for `write_shards` the folder. It may be a URL that starts with s3://, gs:// or
            az://. Each file is then built in the system's temporary folder, and uploaded once it is complete.
        fields: The name of each value in a sample, and the field from `betonlite.fields` that says how to store it.
            There may be 1 to 65,534. Only `from_huggingface` can do without them.
        page_size: The size in bytes of the pages that the file's data is divided into: a power of two from 2 MiB to
            2 GiB. A sample that fits in a page never straddles two.
        num_workers: How many processes encode samples. A number below 1 means one for each core. The file is the same
            for any number.
        seed: The seed for `shuffle_indices`, for the images that "proportion" mode compresses, and for the global
            generators that a dataset may draw from.
        max_resolution: A default for each `RGBImageField` that leaves its own `max_resolution` unset.
        jpeg_quality: A default for each `RGBImageField` that leaves its own `jpeg_quality` unset.
        class_names: The name of each label, starting with label 0. `Reader.class_names` gives them back.
        user_metadata: A dict to keep in the file, which `Reader.user_metadata` gives back. It must be strict JSON, with
            str keys and without NaN or infinity.
        progress: Whether to show a progress bar.
        start_method: How the workers are started: "fork", "spawn" or "forkserver". None takes the choice of
            `multiprocessing`.
        on_error: What to do about a sample with a value that is refused, or for which the dataset raises. "raise" stops
            at once with a `SampleError`. "skip" leaves the sample out, lists it in `skipped`, and warns at the end.
            A dead worker, a stream that raises, a full disk, or a source with no good sample stops the work either way.
        storage_options: The settings of the object store, such as `{"region": "eu-west-1"}`.

    Attributes:
        fname: The output's path, as a str.
        fields: Copies of the given fields, with the writer's defaults filled in. If none were given, these are the ones
            that `from_huggingface` last chose.
        page_size: The size of a page in bytes.
        num_workers: The number of worker processes, which is at least 1.
        skipped: A `SampleError` for each sample that the latest write left out. After `write_shards`, it covers the
            whole set, whichever run wrote each shard.
    """

    def __init__(
        self,
        fname: str | os.PathLike[str],
        fields: Mapping[str, Field] | None = None,
        page_size: int = 8 << 20,
        num_workers: int = -1,
        *,
        seed: int = 0,
        max_resolution: int | tuple[int, int] | None = None,
        jpeg_quality: int | None = None,
        class_names: Sequence[str] | None = None,
        user_metadata: Mapping[str, Any] | None = None,
        progress: bool = True,
        start_method: str | None = None,
        on_error: str = "raise",
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if on_error not in ("raise", "skip"):
            raise ValueError(f"on_error must be 'raise' or 'skip', not {on_error!r}.")
        self.fname = os.fspath(fname)
        self._bucket: RemoteFolder | None = None
        if is_url(self.fname):
            self._bucket = RemoteFolder(Url.parse(self.fname), storage_options)
            self._bucket.check_writable()
            self.fname = self._bucket.path
        self._image_defaults = RGBImageField(max_resolution=max_resolution, jpeg_quality=jpeg_quality)
        self._has_own_fields = fields is not None
        self.fields = {} if fields is None else checked_fields(fields, self._image_defaults)
        self.page_size = _checked_page_size(page_size)
        self.num_workers = checks.worker_count(num_workers)
        self.skipped: list[SampleError] = []
        self._seed = checks.integer("seed", seed)
        self._progress = progress
        self._start_method = _checked_start_method(start_method)
        self._skips = on_error == "skip"
        # This counts the JPEGs that the latest write encoded, which `convert` reports.
        self._encoding_reasons: Counter[EncodingReason] = Counter()

        # The commands and the changes to a dataset set the next four after they have made a writer.
        self._title = ""
        self._recorded = _entries_to_record(class_names, user_metadata)
        self._warns_of_skips = True
        self._source_digest = ""  # This tells the shards of one source from those of another.

    def from_indexed_dataset(
        self,
        dataset: Any,
        indices: Iterable[int] | None = None,
        chunksize: int | None = None,
        shuffle_indices: bool = False,
    ) -> None:
        """Write the samples of a map-style dataset, such as a list or a `torch.utils.data.Dataset`.

        Each worker reads from its own copy of the dataset. Forked workers on Linux get their own position in files
        that are open read-only. Open any other handle or connection inside `__getitem__`, or use `from_iterable`.

        Before each `dataset[i]`, the worker seeds `random`, NumPy's global generator and, if it has been imported,
        torch's. So a dataset that draws from those gives the same file for any number of workers.

        Args:
            dataset: An object with `__getitem__`. It needs `__len__` too, unless `indices` is given.
            indices: The indices of the samples to write, in order. They may repeat. None means every sample.
            chunksize: The most samples that a worker is given at a time. It has no effect on the file. None means
                100, or up to 1,000 for samples that take very little time.
            shuffle_indices: Whether to store the samples in a random order, which the writer's `seed` fixes.

        Raises:
            SampleError: A value was refused, the dataset raised an exception, or a worker died.
            BetonError: With `on_error="skip"`, every sample was bad.
        """
        self._require_fields()
        sizer = TaskSizer(chunksize)
        order = order_of(dataset, indices, shuffle=shuffle_indices, seed=self._seed)
        encoder = Encoder(self.fname, self.fields, self._seed, skips_bad_samples=self._skips, dataset=dataset)
        self._write_file(encoder, indexed_tasks(order, sizer), sizer, total=len(order))

    def from_iterable(self, iterable: Iterable[Any], chunksize: int | None = None) -> None:
        """Write every sample of a stream, such as a generator or a `torch.utils.data.IterableDataset`.

        The stream is read once, in this process, and in bounded memory. Each sample is copied as soon as it comes, so
        the stream may reuse its buffers.

        Args:
            iterable: The samples. It need not know its length. Its values must be picklable, since they are sent to
                the workers, but the iterable itself need not be.
            chunksize: The most samples that a worker is given at a time. It has no effect on the file. None means
                100, or up to 1,000 for samples that take very little time.

        Raises:
            SampleError: A value was refused, the iterable raised an exception, or a worker died. The stream may have
                been read a little further by then.
            BetonError: With `on_error="skip"`, every sample was bad.
        """
        self._require_fields()
        sizer = TaskSizer(chunksize)
        encoder = Encoder(self.fname, self.fields, self._seed, skips_bad_samples=self._skips)
        self._write_file(encoder, streamed_tasks(iterable, encoder, sizer), sizer, total=None)

    def _from_listed_stream(self, samples: Iterable[tuple[Any, ...]], total: int) -> None:
        """Write `total` samples that are tuples of our own making, such as those that `betonlite convert` reads."""
        sizer = TaskSizer()
        encoder = Encoder(self.fname, self.fields, self._seed, skips_bad_samples=self._skips)
        self._write_file(encoder, listed_tasks(samples, sizer), sizer, total=total)

    def from_huggingface(
        self, dataset: Any, *, columns: Sequence[str] | None = None, overrides: Mapping[str, Field] | None = None
    ) -> None:
        """Write a Hugging Face `datasets.Dataset` or `datasets.IterableDataset`, with fields from its features.

        ```python
        DatasetWriter("train.beton").from_huggingface(load_dataset("AI-Lab-Makerere/beans", split="train"))
        ```

        Each column becomes a field of the same name, and a `ClassLabel` gives the file its class names, unless the
        writer has some. If the writer was made with `fields`, exactly those columns are stored, in those fields.

        Images are not decoded, so a JPEG is kept as it is. Steps that choose or change rows, such as `select`,
        `shuffle`, `filter` and `map`, are followed. A format or a transform is not, and `dataset` is left unchanged.

        Args:
            dataset: One split of a dataset.
            columns: The columns to store, in the order that a `Loader` will yield them. None means all.
            overrides: Fields to use in place of those that the features suggest, by column. An `Image` column that may
                hold masks needs one, such as `MaskField()`.

        Raises:
            SampleError: A value is null or was refused, or a `ClassLabel` is -1, which marks a row without a label.
            BetonError: With `on_error="skip"`, every sample was bad.
        """
        is_stream = huggingface.is_stream(dataset)
        if self._has_own_fields and (columns is not None or overrides is not None):
            raise ValueError("The writer's fields say what is stored. Leave them out to use columns or overrides.")
        features, rows = huggingface.streamed_rows(dataset) if is_stream else (dataset.features, iter(()))
        if self._has_own_fields:
            huggingface_fields.check_columns(self.fields, features)
        else:
            fields = huggingface_fields.fields_for(features, columns, overrides or {})
            self.fields = checked_fields(fields, self._image_defaults)
        convert = huggingface.RowConverter.of(self.fields, features)

        own_entries = self._recorded
        if own_entries["class_names"] is None:
            self._recorded = {**own_entries, "class_names": huggingface_fields.class_names_for(features, self.fields)}
        try:
            if is_stream:
                self.from_iterable(convert.stream(rows))
            else:
                stored_rows = huggingface.stored_rows(dataset, self.fields)
                self.from_indexed_dataset(huggingface.IndexedSamples(stored_rows, convert))
        finally:
            self._recorded = own_entries

    def from_webdataset(self, shards: Iterable[str | os.PathLike[str]], pipeline: Callable[[Any], Any]) -> None:
        """Write the samples of WebDataset shards, one shard after another. This needs the `webdataset` package.

        The shards are read once, in this process, as by `from_iterable`. So leave images encoded where you can, and the
        workers will decode them. Every sample is read, whatever rank or worker this process is, so call this on one
        rank only.

        Args:
            shards: The path or URL of each shard.
            pipeline: A function that is given the `webdataset.WebDataset` of one shard, and returns an iterable of
                samples, such as `lambda shard: shard.to_tuple("jpg")`.
        """
        self.from_iterable(read_shards(shards, pipeline))

    def write_shards(
        self,
        dataset: Any,
        shards: int,
        executor: concurrent.futures.Executor | None = None,
        indices: Iterable[int] | None = None,
        shuffle_indices: bool = False,
    ) -> None:
        """Write a map-style dataset as several files, called shards, in the folder `fname`.

        Together the shards hold the samples that `from_indexed_dataset` would write, and a `Loader` opens their folder
        as one dataset. Each shard is written by one task, on one core. Last comes the folder's index, in `index/`.

        If a run stops, call this again with the same arguments. Shards that are there already are kept, unless a sample
        that one of them skipped is good now.

        Args:
            dataset: As for `from_indexed_dataset`. It is sent to each task, so it must be picklable to reach another
                process.
            shards: How many files to write: at most 99,999, and no more than there are samples.
            executor: Any `concurrent.futures.Executor` to run the tasks on, such as Dask's
                `client.get_executor(pure=False)`. All of its workers must see the same folder. With None,
                `num_workers` local processes do the work.
            indices: As for `from_indexed_dataset`.
            shuffle_indices: Whether to shuffle the samples, across all of the shards.

        Raises:
            SampleError: A value was refused, or the dataset raised an exception.
            BetonError: The folder holds a .beton file that is not of this set, a worker died, or with
                `on_error="skip"` every sample was bad.
        """
        self._require_fields()
        order = order_of(dataset, indices, shuffle=shuffle_indices, seed=self._seed)
        folder = self._bucket or LocalFolder(os.path.abspath(self.fname))
        max_count = max(min(len(order), _MAX_SHARDS), 1)
        count = checks.integer("shards", shards, 1, max_count)
        self.skipped = []
        if self._bucket:
            check_access(self._bucket)
        else:
            os.makedirs(folder.path, exist_ok=True)
        jobs = list(self._shard_jobs(dataset, order, folder, count))
        check_not_changed(folder, jobs)
        self.skipped = self._run_shard_jobs(jobs, executor, folder.path, count)
        if self.skipped and len(self.skipped) == len(order):
            for job in jobs:  # These shards are all empty, and would open as a dataset.
                folder.remove(os.path.basename(job.encoder.path))
            message = f"{folder.path}: every sample is bad, so nothing was written. The first: {self.skipped[0]}"
            raise BetonError(message)
        if all(schema.kind != Kind.CUSTOM for schema in self._schemas()):  # Such shards can only be loaded apart.
            index_shards(folder, has_new_shards=bool(jobs))
        self._warn_of_skips(stacklevel=3)

    def _schemas(self) -> list[FieldSchema]:
        return [field._schema(name) for name, field in self.fields.items()]

    def _require_fields(self) -> None:
        if not self.fields:
            raise TypeError("DatasetWriter needs fields, such as {'image': RGBImageField('jpg'), 'label': IntField()}.")

    def _write_file(self, encoder: Encoder, tasks: Iterator[Task], sizer: TaskSizer, total: int | None) -> None:
        settings = Settings(
            page_size=self.page_size,
            workers=self.num_workers,
            start_method=self._start_method,
            shows_progress=self._progress,
            meta=self._meta_section(),
            bucket=self._bucket,
            title=self._title,
        )
        if self._bucket:
            if not self._bucket.url.name:
                raise ValueError(f"{self.fname} is a bucket. Name a file in it, as in {self.fname}/train.beton.")
            check_access(self._bucket.at(self._bucket.url.parent))
        check_not_committed(self._bucket or LocalFolder(self.fname))
        skipped: dict[int, SampleError] = {}
        try:
            self._encoding_reasons = fill_file(encoder, tasks, sizer, total, settings, skipped)
        finally:
            self.skipped = list(skipped.values())
        self._warn_of_skips(stacklevel=4)

    def _shard_jobs(self, dataset: Any, order: Order, folder: Folder, count: int) -> Iterator[ShardJob]:
        """Yield a job for each shard that is missing, or that lacks some of its samples."""
        shared_meta = self._meta_section()
        set_digest = self._shard_set_digest(shared_meta, order)
        existing = existing_shards(folder, set_digest, count)
        for number in range(count):
            start = (len(order) * number) // count
            stop = (len(order) * (number + 1)) // count
            if number in existing and existing[number].samples == stop - start:
                continue
            indices = order[start:stop]
            # A plain list can be cut up, so that a task is sent only its own samples.
            samples = {index: dataset[index] for index in indices} if type(dataset) is list else dataset
            path = folder.path_of(shard_name(number, count))
            encoder = Encoder(
                path, self.fields, self._seed, skips_bad_samples=self._skips, dataset=samples, is_for_shard=True
            )
            meta = {**shared_meta, "shard": {"set": set_digest, "number": number, "count": count}}
            settings = Settings(
                self.page_size, workers=1, start_method=None, shows_progress=False, meta=meta, bucket=self._bucket
            )
            yield ShardJob(encoder, settings, indices, start, existing.get(number))

    def _shard_set_digest(self, meta: dict[str, Any], order: Order) -> str:
        """Return the text that every shard of one set records, by which a later run knows which shards it may keep.

        What is hashed must never change, or a set that an earlier release began could not be finished. That covers the
        order of the keys in `meta` and the repr of a `FieldSchema`. The repr of a `Field` plays no part.
        """
        settings = (meta, self._schemas(), self.page_size)
        digest = hashlib.blake2b(repr((settings, self._source_digest)).encode(), digest_size=12)
        digest.update(np.asarray(order, np.int64).tobytes())
        return digest.hexdigest()

    def _run_shard_jobs(
        self, jobs: list[ShardJob], executor: concurrent.futures.Executor | None, folder: str, count: int
    ) -> list[SampleError]:
        """Write some of a set's `count` shards. Return an error for each skipped sample, in the order of the set."""
        remove_stop_files(folder)
        if executor is None:
            load_kernels(self.fields)
            results = run_in_processes(jobs, self.num_workers, self._start_method)
        else:
            results = run_on_executor(jobs, executor, folder)
        skipped_by_start = {}
        self._encoding_reasons = Counter()
        title = printable(os.path.basename(folder))
        bar = tqdm(total=count, initial=count - len(jobs), desc=title, unit=" shards", disable=not self._progress)
        with bar, contextlib.closing(results):
            for job, result in results:
                skipped_by_start[job.start] = result.skipped
                self._encoding_reasons.update(result.encoding_reasons)
                bar.update()
        return [error for job in jobs for error in skipped_by_start[job.start]]

    def _meta_section(self) -> dict[str, Any]:
        """Return the writer's entries of the file's META section, as plain JSON values."""
        image_settings = {
            name: field._settings() for name, field in self.fields.items() if isinstance(field, RGBImageField)
        }
        write_settings = json.loads(to_json({"seed": self._seed, "fields": image_settings}))
        return {"write_settings": write_settings, **self._recorded}

    def _warn_of_skips(self, stacklevel: int) -> None:
        if self.skipped and self._warns_of_skips:
            count = counted(len(self.skipped), "sample")
            message = f"Skipped {count}, listed in writer.skipped. The first: {self.skipped[0]}"
            warnings.warn(message, stacklevel=stacklevel)


def _checked_page_size(page_size: int) -> int:
    size = checks.integer("page_size", page_size, records.MIN_PAGE_SIZE, records.MAX_PAGE_SIZE)
    if size.bit_count() != 1:
        raise ValueError(f"page_size must be a power of two, not {page_size}.")
    return size


def _checked_start_method(start_method: str | None) -> str | None:
    methods = multiprocessing.get_all_start_methods()
    if start_method not in (None, *methods):
        raise ValueError(f"start_method must be one of {methods}, not {start_method!r}.")
    return start_method


def _entries_to_record(class_names: Sequence[str] | None, user_metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    """Check the user's entries of the META section, and return a copy of them as plain JSON values."""
    names = None if class_names is None else list(class_names)
    is_no_sequence_of_names = isinstance(class_names, str | Mapping | Set)
    if is_no_sequence_of_names or not all(isinstance(name, str) for name in names or ()):
        raise TypeError("class_names must be a sequence of str, with the name of label 0 first.")
    text = to_json({"class_names": names, "user_metadata": dict(user_metadata or {})})
    entries: dict[str, Any] = json.loads(text, parse_constant=_refuse_nan_or_infinity)
    return entries


def _refuse_nan_or_infinity(name: str) -> None:
    raise ValueError(f"user_metadata must be strict JSON, which has no {name}. Use None or text.")
