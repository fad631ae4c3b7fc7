"""A field's repr looks like the call that made it, and never raises."""

import pickle

import numpy as np
import pytest
import torch
from helpers import picture, write

from betonlite import DatasetWriter, Reader, fields

CALLS = [
    "IntField()",
    "FloatField()",
    "BytesField()",
    "JSONField()",
    "TextField()",
    "NDArrayField(dtype='float32', shape=(2, 3))",
    "TorchTensorField(dtype=torch.int16, shape=(2,))",
    "TorchTensorField(dtype=torch.bool, shape=(1,))",
    "RaggedField(dtype='int64')",
    "RaggedField(dtype='float32', shape=(17, 3))",
    "RGBImageField()",
    "RGBImageField(write_mode='jpg', max_resolution=500)",
    "RGBImageField(write_mode='smart', max_resolution=(4, 6), smart_threshold=9, exif_orientation=False)",
    "RGBImageField(write_mode='proportion', jpeg_quality=80, compress_probability=0.25)",
    "MaskField()",
    "MaskField(dtype='int16', image='left', exif_orientation=False)",
    "BoxesField()",
    "BoxesField(format='XYWH', image='left')",
    "InstancesField()",
    "InstancesField(format='XYWH', exif_orientation=False)",
]


@pytest.mark.parametrize("call", CALLS)
def test_a_repr_is_the_call(call):
    field = eval(call, {**vars(fields), "torch": torch})
    assert repr(field) == repr(pickle.loads(pickle.dumps(field))) == call


def test_every_public_field_is_tried():
    assert {call.partition("(")[0] for call in CALLS} == set(fields.__all__) - {"Field"}


def test_fields_that_are_read_from_a_file(path):
    given = {"image": fields.RGBImageField(), "mask": fields.MaskField(), "x": fields.TorchTensorField(torch.int8, [1])}
    write(path, given, [(picture(4, 4), np.zeros((4, 4), np.uint8), [1])])
    assert [repr(field) for field in Reader(path).handlers.values()] == [
        "RGBImageField()",
        "MaskField(image='image')",
        "TorchTensorField(dtype=torch.int8, shape=(1,))",
    ]


class Custom(fields.Field):
    metadata_type = from_binary = to_binary = encode = get_decoder_class = None


class Caption(Custom):
    def __init__(self, length, pad=" "):
        self.length = length
        self.pad = pad


class Forgetful(Custom):
    def __init__(self, length):
        self._length = length


class Raising(Forgetful):
    @property
    def length(self):
        raise RuntimeError


class Unfinished(fields.NDArrayField):
    def __init__(self):
        pass


class Unprintable:
    def __repr__(self):
        raise RuntimeError


def test_custom_fields():
    assert repr(Custom()) == "Custom()"
    assert repr(Caption(8)) == "Caption(length=8)"
    assert repr(Forgetful(8)) == "Forgetful(...)"
    assert repr(Raising(8)) == "Raising(...)"
    assert repr(Unfinished()) == "Unfinished(...)"
    assert repr(Caption(Unprintable())) == "Caption(...)"


def test_a_custom_field_that_holds_itself():
    field = Caption(8)
    field.pad = field
    assert repr(field) == "Caption(length=8, pad=Caption(...))"


def test_no_written_byte_depends_on_a_repr(tmp_path, monkeypatch):
    def written(folder):
        given = {"image": fields.RGBImageField("jpg"), "label": fields.IntField()}
        DatasetWriter(folder, given, num_workers=1, progress=False).write_shards([(picture(8, 8), 1)], 1)
        return [shard.read_bytes() for shard in folder.glob("*.beton")]

    before = written(tmp_path / "before")
    monkeypatch.setattr(fields.Field, "__repr__", lambda _: "another text")
    assert written(tmp_path / "after") == before
