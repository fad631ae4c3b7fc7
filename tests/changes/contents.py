"""What a dataset holds, in the form in which tests give samples."""

import numpy as np

from betonlite import Reader

QUIET = {"num_workers": 1, "progress": False}


def contents(dataset, version=None):
    reader = Reader(dataset, version=version)
    held = reader._dataset.holding(np.arange(len(reader)))
    held.check_samples(np.arange(len(reader)))
    images = [held.value_bytes(held.columns["image"], sample).tobytes() for sample in range(len(reader))]
    others = [list(reader.column(name)) for name in reader.field_names[1:]]
    return list(zip(images, *others, strict=True))


def files_of(folder):
    return {file: file.read_bytes() for file in folder.rglob("*.beton")}
