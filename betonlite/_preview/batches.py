"""Draw what a loader yields."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from .._dataset.dataset import Dataset
from .._dataset.values import parse_json
from .._format.schema import Kind
from .._pipeline.following import followed_output
from .._pipeline.image_geometry import ImageGeometry
from .._pipeline.ragged import map_parts, samples_of
from .._pipeline.stage import FieldPipeline
from ..decoders._targets import FollowingDecoder
from ..transforms import NormalizeImage, ToTorchImage
from .grid import Tile, draw_grid
from .tiles import Captioner


def draw_batches(
    dataset: Dataset, pipelines: Mapping[str, FieldPipeline], batches: Iterable[Sequence[Any]], count: int
) -> Image.Image:
    """Draw the first `count` samples, with a tile for each output that is an image."""
    samples = (values for batch in batches for values in zip(*map(samples_of, batch), strict=True))
    rows = []
    for values in itertools.islice(samples, count):
        by_output = {output: map_parts(_on_host, value) for output, value in zip(pipelines, values, strict=True)}
        rows.append(_tiles(dataset, pipelines, by_output))
    if not rows:
        raise ValueError(f"{dataset.path}: the loader has no samples to draw.")
    return draw_grid(rows)


def _tiles(dataset: Dataset, pipelines: Mapping[str, FieldPipeline], values: dict[str, Any]) -> list[Tile]:
    captioner = Captioner.of(dataset)
    images = [
        name
        for name, value in values.items()
        if _is_image(value) and not isinstance(pipelines[name].decoder.stage, FollowingDecoder)
    ]
    tiles = {name: Tile(_levels(values[name], pipelines[name])) for name in images}
    if not tiles:
        raise ValueError(f"{dataset.path}: none of the outputs {list(values)} is an image with 1 or 3 channels.")
    for name, tile in tiles.items():
        tile.captions.append(f"{name}: {tile.pixels.shape[1]}x{tile.pixels.shape[0]}")
    for name, value in values.items():
        if isinstance(value, ImageGeometry):
            next(iter(tiles.values())).captions.append(_geometry_caption(name, value))
            continue
        decoder = pipelines[name].decoder.stage
        schema = dataset.columns[pipelines[name].field].schema
        followed = None
        if isinstance(decoder, FollowingDecoder):
            followed = followed_output(decoder.follows, schema, dataset, pipelines)
        if name in tiles or (followed in tiles and captioner.overlay(tiles[followed], value)):
            continue
        if schema.kind == Kind.JSON and getattr(value, "dtype", None) == np.uint8:
            value = parse_json(value)
        next(iter(tiles.values())).captions.append(captioner.caption(name, schema.name, value))
    return list(tiles.values())


def _geometry_caption(name: str, geometry: ImageGeometry) -> str:
    height, width = geometry.original_size
    return f"{name}: {width}x{height} times {geometry.scale[1]:.2f}{', flipped' if geometry.flip.any() else ''}"


def _on_host(values: Any) -> Any:
    if not isinstance(values, torch.Tensor):
        return values
    return (values.float() if values.is_floating_point() else values).detach().cpu().numpy()


def _is_image(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 3 and bool({value.shape[0], value.shape[2]} & {1, 3})


def _levels(image: NDArray[Any], pipeline: FieldPipeline) -> NDArray[np.uint8]:
    """Return an image as (H, W, 3) levels. This undoes those of the pipeline's normalising stages that it knows."""
    stages = [placed.stage for placed in pipeline.transforms]
    was_transposed = any(isinstance(stage, ToTorchImage) for stage in stages)
    if image.shape[0] in (1, 3) and (image.shape[2] not in (1, 3) or was_transposed):
        image = image.transpose(1, 2, 0)
    levels = np.nan_to_num(image.astype(np.float64))
    if image.dtype != np.uint8:
        levels = _undo_normalising(levels, stages)
    return np.broadcast_to(np.rint(levels).clip(0, 255), (*levels.shape[:2], 3)).astype(np.uint8, order="C")


def _undo_normalising(levels: NDArray[Any], stages: Sequence[Any]) -> NDArray[Any]:
    is_scale_known = False
    for stage in reversed(list(_unwrapped(stages))):
        is_ours = isinstance(stage, NormalizeImage)
        if (is_ours or type(stage).__name__ == "Normalize") and np.size(stage.mean) in (1, levels.shape[2]):
            levels = levels * np.ravel(stage.std) + np.ravel(stage.mean)
            is_scale_known = is_ours
    if is_scale_known:
        return levels
    # The scale must be guessed. Noise that is added after normalising may lie outside it, so the extremes are left out.
    low, high = np.percentile(levels, (2, 98))
    if low > -0.2 and high < 255.5:
        return levels * 255 if high < 1.3 else levels
    stretched: NDArray[Any] = (levels - low) * 255 / (high - low or 1)
    return stretched


def _unwrapped(stages: Iterable[Any]) -> Iterator[Any]:
    """Yield each stage, or instead the transforms inside a PerSample, a module or a Compose."""
    for stage in stages:
        inner = getattr(stage, "fn", None) or getattr(stage, "module", None)
        if inner:
            yield from _unwrapped([inner])
        elif isinstance(stage, torch.nn.Sequential):
            yield from _unwrapped(stage)
        elif isinstance(getattr(stage, "transforms", None), Iterable):
            yield from _unwrapped(stage.transforms)
        else:
            yield stage
