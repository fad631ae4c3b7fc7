"""Render every case on this CPU, real or emulated, and save the batches with what the writer's kernels make."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

from .assembly import saving_assembly
from .cases import BOXES, FLIPS, HEIGHT, JPEGS, MEANS, OUTPUTS, SCALES, SOURCES, WIDTH, Output
from .writing import write_all

if TYPE_CHECKING:
    from betonlite._render.images import Images


def _find(source: str, folder: Path) -> tuple[Images, int]:
    """Return the collection that holds a source, and the source's number in it."""
    from betonlite import Reader
    from betonlite._render.images import InMemoryImages, StoredImages, describe_in_memory

    name, _, index = source.rpartition("-")
    if index == "indexed":
        dataset = Reader(folder / "indexed.beton")._dataset
        return StoredImages(dataset, dataset.columns["image"]), list(JPEGS).index(name)
    data = np.load(folder / "raw.npy") if source == "raw" else np.fromfile(folder / f"{name}.jpg", np.uint8)
    return InMemoryImages.of([describe_in_memory(data, HEIGHT, WIDTH)]), 0


def _render(images: Images, number: int, output: Output) -> NDArray[Any]:
    import torch

    from betonlite._render import cpu
    from betonlite._render.recipe import ELEMENTS, Recipe
    from betonlite._render.renderer import View
    from betonlite._runtime.parallel import run_serially

    ids = np.full(len(BOXES), number, np.int64)
    recipe = Recipe(images.fetch(ids, None), ids, BOXES, output.interpolation, FLIPS)
    if output.dtype != "uint8":
        recipe = recipe._replace(means=MEANS, scales=SCALES)
    dtype = getattr(torch, output.dtype)
    _, array_dtype = ELEMENTS[dtype]
    batch = np.zeros((len(ids), output.height, output.width, 3), array_dtype)
    # An image that went through Pillow would pass every comparison.
    with mock.patch.object(cpu, "_through_pillow", side_effect=RuntimeError("The kernels declined an image.")):
        cpu.render_on_cpu([View(recipe, batch, dtype)], run_serially)
    return batch


def render_all(folder: Path) -> dict[str, Any]:
    batches = {}
    for source in SOURCES:
        images, number = _find(source, folder)
        for output in OUTPUTS:
            batches[output.name_for(source)] = _render(images, number, output)
    return batches


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder with the images, which also gets the batches")
    parser.add_argument("name", help="the name to save the batches under")
    parser.add_argument("--assembly", type=Path, help="a new folder for the assembly of what is compiled")
    options = parser.parse_args()
    # The renderer uses torch only to name dtypes, and importing it under emulation would take half a minute.
    sys.modules["torch"] = mock.Mock()
    with saving_assembly(options.assembly):
        np.savez(options.folder / f"{options.name}.npz", **render_all(options.folder), **write_all(options.folder))


if __name__ == "__main__":
    main()
