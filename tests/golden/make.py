"""Write the golden file of a new format version: python tests/golden/make.py tests/golden/vN.beton

A name with "varying" in it gets the masks, boxes, ragged arrays and text, and one with "instances" gets those.
A committed golden file is never written again. It stands for the files that users have.
"""

import io
import sys

import numpy as np
import torch
from PIL import Image

from betonlite import DatasetWriter, fields

CLASS_NAMES, USER_METADATA = ["zéro", "one", "two"], {"purpose": "golden"}


def pixels(n):
    y, x = np.indices((20, 72))
    return np.stack([60 + 2 * x, 60 + 5 * y, 60 + x + y + 20 * n], axis=-1).astype(np.uint8)


def plain_values(n):
    return {
        "label": n,
        "a_name_of_over_16_bytes_float": n / 4,
        "a_name_of_over_16_bytes_json": {"n": [n]},
        "bytes": b"ab" * n,
        "array": np.arange(6, dtype=np.float32).reshape(2, 3) + n,
        "tensor": np.array([n, -n], np.int16),
    }


def jpeg(n):
    out, options = io.BytesIO(), [{}, {"subsampling": 0, "restart_marker_blocks": 3}, {"optimize": True}][n]
    Image.fromarray(pixels(n)).convert("L" if n == 2 else "RGB").save(out, "JPEG", quality=95, **options)
    return out.getvalue()


def write(path):
    plain = [fields.IntField(), fields.FloatField(), fields.JSONField(), fields.BytesField()]
    plain += [fields.NDArrayField("f4", (2, 3)), fields.TorchTensorField(torch.int16, (2,))]
    columns = {"jpeg": fields.RGBImageField("jpg"), "raw": fields.RGBImageField("raw")}
    columns |= dict(zip(plain_values(0), plain, strict=True))
    samples = [{"jpeg": jpeg(n), "raw": pixels(n)[:2, :3], **plain_values(n)} for n in range(3)]
    DatasetWriter(path, columns, class_names=CLASS_NAMES, user_metadata=USER_METADATA).from_indexed_dataset(samples)
    return path


def varying_values(n):
    y, x = np.indices((20, 72))
    return {
        "mask": (x // 20 + y // 7 + n).astype(np.uint8),
        "depth": (x * y + n).astype(np.float16),
        "boxes": {"boxes": np.arange(4.0 * n).reshape(n, 4) * 2.5, "labels": np.arange(n) - 1},
        "points": np.arange(2 * n, dtype=np.int16).reshape(n, 2),
        "text": "é" * n,
    }


def write_varying(path):
    varying = [fields.MaskField(), fields.MaskField("f2"), fields.BoxesField(), fields.RaggedField("i2", (2,))]
    columns = dict(zip(varying_values(0), [*varying, fields.TextField()], strict=True))
    samples = [{"jpeg": jpeg(n), **varying_values(n)} for n in range(3)]
    DatasetWriter(path, {**columns, "jpeg": fields.RGBImageField("jpg")}).from_indexed_dataset(samples)
    return path


def instances(n):
    y, x = np.indices((20, 72))
    masks = [(abs(x - 20 - 9 * k) < y - 3) & (x != 22) for k in range(n)]
    return {
        "boxes": np.arange(4.0 * n).reshape(n, 4) * 2.5,
        "labels": np.arange(n) - 1,
        "masks": np.array(masks, np.uint8).reshape(n, 20, 72),
        "keypoints": np.arange(6.0 * n).reshape(n, 2, 3),
        "iscrowd": np.arange(n) == 1,
        "pose": np.arange(2 * n, dtype=np.float32).reshape(n, 2),
    }


def write_instances(path):
    columns = {"jpeg": fields.RGBImageField("jpg"), "objects": fields.InstancesField()}
    DatasetWriter(path, columns).from_indexed_dataset([(jpeg(n), instances(n)) for n in range(3)])
    return path


if __name__ == "__main__":
    name = sys.argv[1]
    (write_varying if "varying" in name else write_instances if "instances" in name else write)(name)
