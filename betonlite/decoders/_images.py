"""Image decoders. Each only chooses a geometry. The recipe is rendered once later stages have added to it."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, ClassVar, cast

import numpy as np
import torch
from numpy.typing import NDArray

from .._format.records import MAX_SIDE
from .._format.schema import Kind
from .._kernels.render.crops import random_resized_boxes
from .._pipeline.abilities import TakesAnySize
from .._pipeline.context import Context
from .._pipeline.following import geometry_key
from .._pipeline.geometry import Geometry, Size
from .._pipeline.spec import Spec
from .._pipeline.stage import BranchPoint, RecipeDecoder, Source, StagePlan
from .._render.images import Images
from .._render.jobs import locate_images, whole_boxes
from .._render.recipe import INTERPOLATIONS, Recipe, is_small_enough_to_edit
from .._render.target import HOST
from .._util import checks
from ..cuda._devices import check_device, cpu_or_cuda
from ..cuda._options import BACKENDS, GpuOptions
from ..errors import MixedSizesError

_ANY_SIZE = (-1, -1)


class _ImageDecoder(RecipeDecoder):
    _kinds = (Kind.IMAGE,)
    _kernel_loaders: ClassVar[tuple[Callable[[], object], ...]] = (locate_images.load, whole_boxes.load)

    def __init__(
        self,
        *,
        device: torch.device | str | int | None = "cpu",
        backend: str = "auto",
        roi: bool = True,
        preallocate_width_hint: int = 0,
        preallocate_height_hint: int = 0,
    ) -> None:
        self.device = device
        self.backend = backend
        self.roi = roi
        self.preallocate_width_hint = preallocate_width_hint
        self.preallocate_height_hint = preallocate_height_hint
        self._check()

    def _check(self) -> None:
        if self.backend not in BACKENDS:
            raise ValueError(f"backend must be one of {', '.join(BACKENDS)}, not {self.backend!r}.")
        if cpu_or_cuda(self.device) is None and self.backend == "pynvjpeg":
            raise ValueError(f"backend={self.backend!r} decodes on a GPU, so it needs device='cuda'.")
        self._size_hint_for_the_gpu()

    def _size_hint_for_the_gpu(self) -> Size | None:
        height = checks.integer("preallocate_height_hint", self.preallocate_height_hint, 0, MAX_SIDE)
        width = checks.integer("preallocate_width_hint", self.preallocate_width_hint, 0, MAX_SIDE)
        return (height or width, width or height) if height or width else None

    @property
    def _decodes_on_a_gpu(self) -> bool:
        return cpu_or_cuda(self.device) is not None

    def _resize_filter(self) -> str:
        return "bilinear"

    def _yields_any_size(self, source: Source) -> bool:
        """Whether its images differ in size, and the next stage takes them so."""
        return False

    def _crop(self, boxes: NDArray[np.int64], context: Context) -> None:
        """Shrink (B, 4) boxes of top, left, height and width in place. Each starts as its whole image."""

    def _draw(self, whole: Recipe, size: Size, context: Context) -> tuple[Recipe, Geometry]:
        """Return the recipe for a batch and its geometry, given that for the whole images, which this may change."""
        self._crop(whole.boxes, context)
        return whole, Geometry(whole.boxes, size)

    def _plan(self, source: Source) -> StagePlan:
        self._check()
        images = cast(Images, source.images)
        gpu = self._gpu_options(images, source)
        size = _ANY_SIZE if gpu is None and self._yields_any_size(source) else self._output_size(source)
        interpolation = self._resize_filter()
        may_take_edits = gpu is None and self._keeps_whole_images and is_small_enough_to_edit(*size)
        takes_edits = may_take_edits and images.survey(source.indices).are_raw_of_one_size
        edits = () if takes_edits else None

        def run(_: None, context: Context) -> Recipe:
            data = context.batch.data
            # A renderer on a GPU fetches for itself, since its cache may spare it that.
            at_hand = images.read_through(data) if gpu else images.fetch(context.ids, data)
            boxes = np.empty((len(context.ids), 4), np.int64)
            whole_boxes(at_hand.locate(context.ids), boxes)
            whole = Recipe(at_hand, context.ids, boxes, interpolation, np.zeros(len(boxes), bool), edits=edits)
            recipe, context.batch.shared[geometry_key(context.key)] = self._draw(whole, size, context)
            return recipe

        if gpu is None:
            # Images of several sizes make no batch, so the next stage takes the recipe as it is.
            target = None if size == _ANY_SIZE else HOST
            output = Spec((*size, 3), np.dtype(np.uint8))
            return StagePlan(output, run, self._kernel_loaders, render_target=target, takes_edits=takes_edits)
        renderers = source.device_renderers
        target = renderers.target_for(source.output, source.field, gpu, images, source.indices, source.batch_size)
        return StagePlan(
            Spec((*size, 3), torch.uint8, device=gpu.device), run, self._kernel_loaders, render_target=target
        )

    def _gpu_options(self, images: Images, source: Source) -> GpuOptions | None:
        """Return None if the CPU is to render. Images that are on a GPU already are rendered there."""
        device = cpu_or_cuda(self.device)
        if images.device is not None:
            if device is not None and device.index not in (None, images.device.index):
                problem = f"the images are on {images.device}, but their decoder is for {device}."
                raise ValueError(f"{source.where}: {problem}")
            return GpuOptions(images.device, backend=None)
        if device is None:
            return None
        return GpuOptions(check_device(device), self.backend, bool(self.roi), self._size_hint_for_the_gpu())


class SimpleRGBImageDecoder(_ImageDecoder):
    """Yields whole images as (B, H, W, 3) uint8.

    All the images that the loader visits must be of one size, unless PerSample or WithTargets comes next.

    Args:
        device: "cpu", or the GPU that is to decode: "cuda", "cuda:1", a torch.device, or DALI's "mixed". A GPU yields
            a CUDA tensor. The other arguments matter only there.
        backend: What decodes JPEGs. "auto" takes betonlite's kernels, which give Pillow's pixels, for those with a
            seek index, and nvJPEG for others. "betonlite" takes those kernels for all, and has the CPU make any
            index that is missing. "nvjpeg" takes NVIDIA's batched decoder for all, and "pynvjpeg" the package of
            that name, which takes each image through the host. Pillow decodes whatever they decline.
        roi: Whether to decode only the region around a crop, where nvJPEG can.
        preallocate_width_hint: The image width to keep room for on the GPU, for each sample of a batch. By default
            the data's own sizes decide.
        preallocate_height_hint: The same, for the height.
    """

    _keeps_whole_images = True

    def _yields_any_size(self, source: Source) -> bool:
        transforms = source.pipelines[source.output].transforms
        if not transforms or not isinstance(transforms[0].stage, TakesAnySize):
            return False
        if source.branches_at(BranchPoint(source.output, 0)):  # A branch from the decoder needs a batch.
            return False
        return cast(Images, source.images).survey(source.indices).first_of_another_size is not None

    def _output_size(self, source: Source) -> Size:
        if not len(source.indices):
            return 1, 1
        images = cast(Images, source.images)
        other = images.survey(source.indices).first_of_another_size
        ids = source.indices[[0, other or 0]]
        heights, widths, _is_jpeg = images.shapes(ids)
        if other is not None:
            sizes = (f"sample {ids[at]} is {widths[at]}x{heights[at]}" for at in range(2))
            raise MixedSizesError(
                f"{source.where}: SimpleRGBImageDecoder needs images of one "
                f"size, but {' and '.join(sizes)}. Start its pipeline with RandomResizedCropRGBImageDecoder, "
                "CenterCropRGBImageDecoder or ResizeRGBImageDecoder."
            )
        return int(heights[0]), int(widths[0])


class CropDecoder(_ImageDecoder):
    """An image decoder that resizes its crops to one size."""

    output_size: int | tuple[int, int]
    interpolation: Any

    def _check(self) -> None:
        super()._check()
        checks.height_and_width("output_size", self.output_size, MAX_SIDE)
        self._resize_filter()

    def _output_size(self, source: Source) -> Size:
        if source.batch_shape is not None:
            return source.batch_shape.size
        return checks.height_and_width("output_size", self.output_size, MAX_SIDE)

    def _resize_filter(self) -> str:
        return checks.interpolation(self.interpolation, INTERPOLATIONS)


class ResizeRGBImageDecoder(CropDecoder):
    """Yields each whole image, stretched to (B, H, W, 3) uint8.

    Args:
        output_size: (height, width), or one side. Like the other arguments, it may be assigned between epochs.
        interpolation: "bilinear" or "bicubic", both antialiased, or "nearest".
        gpu_options: `device` and the other arguments of SimpleRGBImageDecoder.
    """

    def __init__(
        self, output_size: int | tuple[int, int], *, interpolation: Any = "bilinear", **gpu_options: Any
    ) -> None:
        self.output_size = output_size
        self.interpolation = interpolation
        super().__init__(**gpu_options)


class RandomResizedCropRGBImageDecoder(CropDecoder):
    """Yields a random crop of each image as (B, H, W, 3) uint8, sampled as torchvision's RandomResizedCrop does.

    Args:
        output_size: (height, width), or one side. Like the other arguments, it may be assigned between epochs.
        scale: The range of the crop's share of the image's area.
        ratio: The range of its width over its height. With a loader's `buckets`, the bucket's takes its place.
        num_attempts: Boxes to try before taking the largest centred one within `ratio`.
        interpolation: "bilinear" or "bicubic", both antialiased, or "nearest".
        gpu_options: `device` and the other arguments of SimpleRGBImageDecoder.
    """

    _kernel_loaders = (*CropDecoder._kernel_loaders, random_resized_boxes.load)

    def __init__(
        self,
        output_size: int | tuple[int, int],
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (0.75, 4 / 3),
        *,
        num_attempts: int = 10,
        interpolation: Any = "bilinear",
        **gpu_options: Any,
    ) -> None:
        self.output_size = output_size
        self.scale = scale
        self.ratio = ratio
        self.num_attempts = num_attempts
        self.interpolation = interpolation
        super().__init__(**gpu_options)

    def _check(self) -> None:
        super()._check()
        checks.crop_ranges(self.scale, self.ratio)
        checks.integer("num_attempts", self.num_attempts, 0)

    def _plan(self, source: Source) -> StagePlan:
        # The ranges may be lists, which the user could change during the epoch. So a copy with tuples is planned.
        frozen = copy.copy(self)
        frozen.scale, frozen.ratio = checks.crop_ranges(self.scale, self.ratio)
        if aspect_ratio := _aspect_ratio_of_bucket(source):
            frozen.ratio = (aspect_ratio, aspect_ratio)
        return CropDecoder._plan(frozen, source)

    def _crop(self, boxes: NDArray[np.int64], context: Context) -> None:
        # A box takes two draws for its position, and each attempt takes an area and a ratio.
        draws = context.uniform(2 + 2 * self.num_attempts)
        random_resized_boxes(boxes, draws, self.scale, self.ratio)


class CenterCropRGBImageDecoder(CropDecoder):
    """Yields the centred square of each image, resized to (B, H, W, 3) uint8.

    Args:
        output_size: (height, width), or one side. Like the other arguments, it may be assigned between epochs.
        ratio: The square's side is int(ratio x the image's shorter side). 224 / 256 matches torchvision's
            Resize(256) and CenterCrop(224). With a loader's `buckets`, the crop has the bucket's shape instead, and is
            `ratio` times the largest such box.
        interpolation: "bilinear" or "bicubic", both antialiased, or "nearest".
        gpu_options: `device` and the other arguments of SimpleRGBImageDecoder.
    """

    def __init__(
        self, output_size: int | tuple[int, int], ratio: float, *, interpolation: Any = "bilinear", **gpu_options: Any
    ) -> None:
        self.output_size = output_size
        self.ratio = ratio
        self.interpolation = interpolation
        super().__init__(**gpu_options)

    def _check(self) -> None:
        super()._check()
        if not 0 < checks.number("ratio", self.ratio) <= 1:
            raise ValueError(f"ratio is the crop's share of the shorter side: above 0 and at most 1, not {self.ratio}.")

    def _crop(self, boxes: NDArray[np.int64], context: Context) -> None:
        sizes = boxes[:, 2:]
        largest = sizes.min(axis=1, keepdims=True)
        if aspect_ratio := _aspect_ratio_of_bucket(context.source):
            largest = np.minimum(sizes, np.rint(sizes[:, ::-1] * (1 / aspect_ratio, aspect_ratio)))
        sides = np.maximum((float(self.ratio) * largest).astype(np.int64), 1)
        boxes[:, :2] = (sizes - sides) // 2
        boxes[:, 2:] = sides


def _aspect_ratio_of_bucket(source: Source) -> float | None:
    if source.batch_shape is None or not source.batch_shape.is_bucket:
        return None
    height, width = source.batch_shape.size
    return width / height
