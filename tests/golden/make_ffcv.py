"""Write ffcv.beton.xz with real FFCV: every field type and write mode, from two processes. Run it in this folder."""

import lzma
import tempfile
from pathlib import Path

import numpy as np
import torch

COUNT = 12


def picture(n):
    y, x = np.indices((20 + n, 36 - n))
    return np.stack([60 + 3 * x, 60 + 4 * y, 100 + 8 * n + (x + y) % 7], axis=2).astype(np.uint8)


def sample(n):
    blob, array = np.arange(n % 4, dtype=np.uint8), np.full((2, 3), n, np.float32)
    return *[picture(n)] * 4, n - 5, n / 4, blob, {"n": n, "é": [None]}, array, torch.tensor([n, -n]).short()


def columns(fields):
    return {
        "jpg": fields.RGBImageField("jpg"),
        "raw": fields.RGBImageField("raw"),
        "proportion": fields.RGBImageField("proportion"),
        "smart": fields.RGBImageField("smart", smart_threshold=2300),
        "int": fields.IntField(),
        "float": fields.FloatField(),
        "bytes": fields.BytesField(),
        "json": fields.JSONField(),
        "array": fields.NDArrayField(np.dtype("f4"), (2, 3)),
        "tensor": fields.TorchTensorField(torch.int16, (2,)),
    }


def write(path, processes):
    import ffcv.fields

    writer = ffcv.DatasetWriter(str(path), columns(ffcv.fields), 1 << 21, processes)
    writer.from_indexed_dataset(list(map(sample, range(COUNT))), chunksize=1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write(made := Path(folder) / "ffcv.beton", 2)
        Path("ffcv.beton.xz").write_bytes(lzma.compress(made.read_bytes()))
