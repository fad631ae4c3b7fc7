"""Turn samples into encoded chunks. The result depends on the samples and the seed, never on who does the work."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._format.encoded_chunk import ChunkPacker, EncodedChunk, Stored
from .._format.sample_table import sample_table_type
from .._format.schema import FieldSchema
from .._kernels.base.keyed import fill_uniform, key_of
from .._util.seeding import borrowing_generators, seed_generators
from .._util.text import describe
from ..errors import SampleError
from ..fields import Field
from ..fields._base import Unusable
from ..fields._targets import TargetField, WithImageChange
from .copying import StoredSamples
from .pickling import unpickle_sample
from .repeats import layout_of
from .samples import split_sample

CHUNK_BYTES = 1 << 21  # A chunk is handed over once its payload has reached this size.

# These stand in `Progress.field` when no field is being encoded.
NO_FIELD = -1  # The sample is being read.
NOT_STARTED = -2  # The worker has not reached its first sample.


class Progress(ctypes.Structure):
    """The numbers of the sample and of the field that a worker has in hand.

    A worker keeps this in shared memory, so that if it crashes, its parent can say where.
    """

    _fields_ = (("sample", ctypes.c_int64), ("field", ctypes.c_int64))


class Task(NamedTuple):
    """A run of consecutive samples for one worker to encode.

    Attributes:
        first_position: The position of the first sample.
        items: For each sample, its index in the dataset. If the source is a stream, the sample itself, as bytes from
            `pickle_sample` or as a tuple of its values.
    """

    first_position: int
    items: Sequence[Any]

    @property
    def positions(self) -> range:
        return range(self.first_position, self.first_position + len(self.items))


class _FieldToEncode(NamedTuple):
    number: int
    name: str
    field: Field
    image_number: int | None  # For a mask or boxes, this is the image field that has to be encoded first.


@dataclass(frozen=True)
class Encoder:
    """All that is needed to encode the samples of one file. Each worker process has its own copy.

    Attributes:
        path: The file that is being written.
        fields: The writer's fields, by name.
        seed: The writer's seed. With a sample's position, it fixes every random draw for that sample.
        skips_bad_samples: Whether a bad sample is noted in its chunk, rather than raised.
        dataset: What the tasks' indices refer to. It is None for a stream, whose samples travel in the tasks.
        is_for_shard: Whether the file is one shard of a set. A shard's encoder may run in a process or thread that
            belongs to the user, so it starts no workers, and leaves the global random generators as it found them.
        before_sample: A function to call before each sample, which may raise to stop the work.
    """

    path: str
    fields: dict[str, Field]
    seed: int
    skips_bad_samples: bool
    dataset: Any = None
    is_for_shard: bool = False
    before_sample: Callable[[], None] | None = None

    def encode_task(
        self, task: Task, progress: Progress | None = None, find_room: Callable[[], memoryview | None] | None = None
    ) -> Iterator[EncodedChunk]:
        """Yield the task's samples in order, as one or more chunks, and keep `progress` up to date meanwhile.

        `find_room` is called at the start of each chunk, and may give memory for its payload.
        """
        if progress is None:
            progress = Progress()
        if isinstance(self.dataset, StoredSamples) and self.dataset.needs_fetching:
            first_position = task.first_position
            for items, held in self.dataset.in_groups(task.items):
                encoder = dataclasses.replace(self, dataset=held)
                yield from encoder.encode_task(Task(first_position, items), progress, find_room)
                first_position += len(items)
            return
        fields = list(self.fields.values())
        packer = None
        seeds, draws = self._random_draws(task.positions)
        for position, item, seed in zip(task.positions, task.items, seeds, strict=True):
            if packer is None:
                packer = ChunkPacker(self.entry_type, self.schemas, find_room() if find_room else None)
                last_layout = None
            if self.before_sample is not None:
                self.before_sample()
            sample_number = position if self.dataset is None else item  # Errors name the sample by this number.
            progress.sample = sample_number
            progress.field = NO_FIELD
            try:
                values: Sequence[Any]
                if isinstance(item, tuple):
                    values = item
                elif self.dataset is None:
                    values = unpickle_sample(item, len(self.fields), self.path, position)
                # The global generators are seeded so that a random dataset gives the same in any worker.
                elif self.is_for_shard:
                    with borrowing_generators(seed):
                        values = self._read(item)
                else:
                    seed_generators(seed)
                    values = self._read(item)

                if last_layout and last_layout.matches(values):
                    packer.add_like_last(values, last_layout.scalar_types, last_layout.array_forms)
                else:
                    field_draws = draws[position - task.first_position].tolist()
                    packer.add(self._encode_values(sample_number, values, field_draws, progress))
                    last_layout = layout_of(fields, values)
            except SampleError as error:
                if not self.skips_bad_samples:
                    raise
                # A copy of the error has no traceback, whose frames would keep the sample in memory.
                packer.skipped[position] = SampleError(*error.args)
            if packer.payload.size >= CHUNK_BYTES:
                yield packer.finish()
                packer = None
        if packer is not None:
            yield packer.finish()

    def _random_draws(self, positions: range) -> tuple[list[int], NDArray[np.float64]]:
        """Return for each position a seed for the dataset, and a row of numbers from [0, 1), one for each field."""
        draws = np.empty((len(positions), 1 + len(self.fields)))
        fill_uniform(key_of(self.seed, "write"), np.arange(positions.start, positions.stop, dtype=np.int64), draws)
        return (draws[:, 0] * 2**32).astype(np.int64).tolist(), draws[:, 1:]

    def _read(self, index: int) -> Sequence[Any]:
        """Return the values of `dataset[index]`, in the order of the fields."""
        try:
            sample = self.dataset[index]
        except SampleError:  # The dataset is a .beton file, and this error already names the sample in that file.
            raise
        except Exception as error:
            problem = f"dataset[{index}] raised {describe(error)}. Repair that sample, or leave it out with `indices`."
            raise SampleError(self.path, index, None, problem) from error
        return split_sample(sample, self.fields, self.path, index)

    def _encode_values(
        self, sample_number: int, values: Sequence[Any], field_draws: list[float], progress: Progress
    ) -> list[Stored]:
        """Return the stored form of each of a sample's values, in the order of the fields."""
        stored: list[Any] = [None] * len(self.fields)
        for number, name, field, image_number in self._encoding_order:
            progress.field = number
            value = values[number]
            if isinstance(value, Unusable):
                raise SampleError(self.path, sample_number, name, f"{value.problem}.")
            try:
                if image_number is not None:
                    value = WithImageChange(value, stored[image_number].change)
                stored[number] = field._store(value, field_draws[number])
            except Exception as error:
                reason = str(error) or repr(error)
                raise SampleError(self.path, sample_number, name, f"{reason.rstrip('.')}.") from error
        return stored

    @functools.cached_property
    def schemas(self) -> list[FieldSchema]:
        return [field._schema(name) for name, field in self.fields.items()]

    @functools.cached_property
    def entry_type(self) -> np.dtype[Any]:
        """The dtype of a chunk's sample table."""
        return sample_table_type(self.schemas)

    @functools.cached_property
    def _encoding_order(self) -> list[_FieldToEncode]:
        """The fields, with masks and boxes last, since those need to know how their image was turned and shrunk."""
        numbers = {name: number for number, name in enumerate(self.fields)}
        entries = []
        for number, (name, field) in enumerate(self.fields.items()):
            image_number = numbers[field.image] if isinstance(field, TargetField) and field.image else None
            entries.append(_FieldToEncode(number, name, field, image_number))
        return sorted(entries, key=lambda entry: entry.image_number is not None)
