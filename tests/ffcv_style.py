"""A user's script, written for FFCV. It must give the same results with betonlite in FFCV's place.

Usage: ffcv_style.py write|read FILE [OUT.pickle]
"""

import os
import pickle
import sys
from dataclasses import replace

import numpy as np
import torch
from ffcv.fields import Field, IntField, RGBImageField
from ffcv.fields.base import ARG_TYPE
from ffcv.fields.rgb_image import SimpleRGBImageDecoder
from ffcv.libffcv import memcpy
from ffcv.loader.loader import Loader
from ffcv.pipeline import PipelineSpec
from ffcv.pipeline.compiler import Compiler
from ffcv.pipeline.operation import AllocationQuery, Operation
from ffcv.transforms import Convert, ModuleWrapper, NormalizeImage, Poison, ReplaceLabel, ToTensor, ToTorchImage, View
from ffcv.transforms.common import Squeeze
from ffcv.writer import DatasetWriter

COUNT = 24


class PairDecoder(Operation):
    def declare_state_and_memory(self, previous_state):
        shape = (2, self.field.width)
        return replace(previous_state, jit_mode=True, shape=shape, dtype=np.dtype("<u1")), AllocationQuery(
            shape, np.dtype("<u1")
        )

    def generate_code(self):
        read, copy, my_range = self.memory_read, Compiler.compile(memcpy), Compiler.get_iterator()

        def decode(indices, destination, metadata, storage_state):
            destination[:] = 0
            for row in my_range(len(indices)):
                cell = metadata[indices[row]]
                copy(read(cell["first"], storage_state), destination[row, 0])
                copy(read(cell["second"], storage_state), destination[row, 1])
                destination[row, 1, -1] = cell["tag"]
            return destination[: len(indices)]

        decode.is_parallel = True
        return decode


class PairField(Field):
    """Two strings, each behind a pointer of its own, at odd offsets in the cell."""

    def __init__(self, width):
        self.width = width

    @property
    def metadata_type(self):
        return np.dtype([("tag", "u1"), ("first", "<u8"), ("second", "<u8")])

    @staticmethod
    def from_binary(binary):
        return PairField(int(binary[1023]))

    def to_binary(self):
        arguments = np.zeros(1, ARG_TYPE)[0]
        arguments[0][1023] = self.width
        return arguments

    def encode(self, destination, field, malloc):
        destination["tag"] = len(field[0])
        for name, text in zip(("first", "second"), field, strict=True):
            destination[name], room = malloc(len(text))
            room[:] = np.frombuffer(text.encode(), np.uint8)

    def get_decoder_class(self):
        return PairDecoder


class AddIndex(Operation):
    def declare_state_and_memory(self, previous_state):
        queries = AllocationQuery(previous_state.shape, np.dtype("<i4")), AllocationQuery((1,), np.dtype("<i4"))
        return replace(previous_state, dtype=np.dtype("<i4")), queries

    def generate_code(self):
        my_range = Compiler.get_iterator()

        def add(images, memory, indices):
            out, scratch = memory
            for row in my_range(len(images)):
                scratch[row, 0] = 1000 * indices[row]
                out[row] = images[row] + scratch[row, 0]
            return out

        add.is_parallel = add.with_indices = True
        return add


class Double(Operation):
    def declare_state_and_memory(self, previous_state):
        return previous_state, AllocationQuery(previous_state.shape, previous_state.dtype, previous_state.device)

    def generate_code(self):
        return lambda batch, out: torch.mul(batch, 2, out=out)


def sample(n):
    return ("n" * (n % 5 + 1), str(n)), np.random.RandomState(n).randint(0, 256, (6, 8, 3), np.uint8), n


def write(path):
    fields = {"pair": PairField(7), "image": RGBImageField(), "label": IntField()}
    DatasetWriter(path, fields, num_workers=2).from_indexed_dataset(list(map(sample, range(COUNT))), chunksize=5)


def read(path):
    decoder, poison = SimpleRGBImageDecoder(), Poison(np.full((6, 8, 3), 200), np.eye(6, 8) / 4, [3, 17], (10, 250))
    normalise = NormalizeImage(np.array([1.0, 2, 3]), np.array([2.0, 4, 8]), np.float16)
    pipelines = {
        "flat": PipelineSpec(
            poison, transforms=[ToTensor(), ToTorchImage(), ModuleWrapper(torch.nn.Flatten()), Convert(torch.float32)]
        ),
        "image": [decoder, poison, AddIndex()],
        "label": [ReplaceLabel([4, 5], 99), ToTensor(), Squeeze(), Double()],
        "again": PipelineSpec("image", transforms=[normalise, ToTensor(), View(torch.float16)]),
    }
    options = {"pipelines": pipelines, "custom_fields": {"pair": PairField}, "drop_last": False}
    loader = Loader(path, 10, num_workers=2, indices=list(range(2, COUNT)), **options)
    reader = loader.reader
    batches = [[np.array(torch.as_tensor(values).tolist()) for values in batch] for batch in loader]
    facts = (
        reader.metadata.dtype,
        reader.metadata["f2"].tolist(),
        sorted(reader.alloc_table[["sample_id", "size"]].tolist()),
    )
    return batches, facts, {name: type(field).__name__ for name, field in reader.handlers.items()}, loader.next_epoch


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(sys.argv[2])
    else:
        with open(sys.argv[3], "wb") as out:
            pickle.dump(read(sys.argv[2]), out)
    os._exit(0)  # FFCV raises from its finalisers
