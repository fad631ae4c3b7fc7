"""Decoders for masks and boxes, which get the crop, resize and flips of an image pipeline."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._dataset.values import read_value, wrong_kind_error
from .._format.masks_and_boxes import BOX
from .._format.schema import Kind
from .._kernels.base.gather import gather_padded
from .._kernels.render.masks import HEADER, MASK, gather_masks
from .._pipeline.abilities import FollowsImages
from .._pipeline.context import Context
from .._pipeline.following import FollowedPipeline, check_no_other_image_moves, follow_as_target, followed_output
from .._pipeline.geometry import COLUMNS, ROWS, nearest_pixels
from .._pipeline.ragged import Boxes, RaggedSpec, samples_of
from .._pipeline.spec import Spec
from .._pipeline.stage import DatasetSource, Decoder, StagePlan
from .._util.lossless import convert
from ..errors import SampleError
from ._varying import VaryingDecoder


class FollowingDecoder(Decoder, FollowsImages):
    """A decoder whose values lie on the images of another pipeline, and so must move with them."""

    follows: str | bool

    def _plan_following(self, source: DatasetSource) -> FollowedPipeline | None:
        output = followed_output(checked_follows(self.follows), source.column.schema, source.dataset, source.pipelines)
        if output is not None:
            return follow_as_target(output, source)
        if self.follows is True:
            check_no_other_image_moves(source)
        return None


def checked_follows(follows: str | bool) -> str | bool:
    if not isinstance(follows, str | bool):
        raise TypeError(f"follows must be the name of an image pipeline, True or False, not {follows!r}.")
    return follows


class MaskDecoder(FollowingDecoder):
    """Yields (B, H, W) masks in the field's dtype, which lie on the images of another pipeline.

    Args:
        follows: That pipeline's name. True finds it, if the mask's image has only one. With False, or if the image
            is not loaded, the result is a list of the masks as they are stored.
        fill: The value where a stage pads the image with a constant. It is needed only then.
    """

    _kinds = (Kind.MASK,)

    def __init__(self, follows: str | bool = True, *, fill: float | None = None) -> None:
        self.follows = checked_follows(follows)
        self.fill = fill

    def _plan(self, source: DatasetSource) -> StagePlan:
        dtype = source.column.schema.dtype
        followed = self._plan_following(source)
        if followed is None:
            return StagePlan(RaggedSpec((-1, -1), dtype), _read_stored_masks, holds_gil=True)
        fill_bytes = self._checked_fill(followed, source)
        height, width = followed.size

        def run(_: None, context: Context) -> Any:
            offsets, sizes, _index_sizes = source.column.extents(context.ids)
            fetched = (context.batch.data or source.dataset.data).fetch(offsets, sizes)
            masks = np.zeros(len(context.ids), MASK)
            masks["address"] = fetched.addresses
            masks["size"] = sizes
            masks["height"], masks["width"], _is_jpeg = followed.stored_shapes(context)
            geometries = followed.geometries(context)
            rows = nearest_pixels(geometries, ROWS, masks["height"])
            columns = nearest_pixels(geometries, COLUMNS, masks["width"])
            out = context.buffer((height, width * dtype.itemsize), np.uint8)

            def work(counter: NDArray[np.int64]) -> None:
                gather_masks(masks, rows, columns, fill_bytes, out, counter)

            context.parallel_for(work, out.nbytes)
            if masks["fault"].any():
                at = masks["fault"].argmax()
                raise _mask_error(source, int(context.ids[at]), masks[at])
            return out.view(dtype)

        return StagePlan(Spec(followed.size, dtype), run, load=[gather_masks.load], needs=followed.geometry_key)

    def _checked_fill(self, followed: FollowedPipeline, source: DatasetSource) -> NDArray[np.uint8]:
        """Return the bytes of one fill value."""
        if followed.constant_padder and self.fill is None:
            raise ValueError(
                f"{source.where}: {followed.constant_padder} pads the images of {followed.output!r}. Say what the mask "
                "holds there, as MaskDecoder(fill=...) with a label that the loss ignores."
            )
        dtype = source.column.schema.dtype
        try:
            return convert(np.reshape(self.fill or 0, 1), dtype).view(np.uint8)
        except (TypeError, ValueError):
            raise ValueError(f"{source.where}: fill must be one {dtype} value, not {self.fill!r}.") from None


def _read_stored_masks(_: None, context: Context) -> list[Any]:
    source: DatasetSource = context.source
    dataset = source.dataset.reading_from(context.batch.data)
    return [read_value(dataset, source.column, sample) for sample in context.ids.tolist()]


def _mask_error(source: DatasetSource, sample: int, mask: Any) -> SampleError:
    """Say why the kernel refused the mask that this MASK record locates. If its checksum fails, that is raised."""
    source.dataset.check_samples(np.array([sample]), source.field)
    if mask["size"] >= HEADER.itemsize:
        header = np.frombuffer(ctypes.string_at(int(mask["address"]), HEADER.itemsize), HEADER)[0]
        height, width, _ = header.tolist()
        if (height, width) != (mask["height"], mask["width"]):
            problem = (
                f"it is {width}x{height}, but its image is stored at {mask['width']}x{mask['height']}. "
                "Write the two together, so that they are turned and shrunk alike."
            )
            return SampleError(source.origin, sample, source.field, problem)
    return wrong_kind_error(source.origin, source.column.schema, sample, "its runs do not fill it")


class BoxesDecoder(FollowingDecoder, VaryingDecoder):
    """Yields Boxes that lie on the images of another pipeline. They are clipped to those, and empty ones are dropped.

    Args:
        follows: As for MaskDecoder. Boxes that follow nothing are left as they are stored.
        as_list: Whether to yield a dict of "boxes" and "labels" for each image instead.
        length: How many boxes to pad to. By default it is the most in each batch.
    """

    _kinds = (Kind.BOXES,)

    def __init__(self, follows: str | bool = True, *, as_list: bool = False, length: int | None = None) -> None:
        super().__init__(as_list=as_list, length=length)
        self.follows = checked_follows(follows)

    def _plan(self, source: DatasetSource) -> StagePlan:
        read = self._plan_reading(source, BOX.itemsize)
        followed = self._plan_following(source)
        if followed is not None:
            check_no_objects_are_copied(followed, source)

        def run(_: None, context: Context) -> Any:
            rows, lengths = read(context)
            # The boxes of all samples go into one flat list, and `owners` says whose each one is.
            owners, numbers = np.nonzero(np.arange(lengths.max()) < lengths[:, None])
            boxes_in_a_row = rows.shape[1] // BOX.itemsize
            stored = rows.reshape(-1).view(BOX)[owners * boxes_in_a_row + numbers]
            corners = stored["corners"].reshape(-1, 2, 2)
            labels = stored["label"]
            if followed is not None:
                for geometry in followed.geometries(context):
                    corners = geometry.move_boxes(corners, owners)
                corners = corners.astype(np.float32)  # Rounding comes first, since it may make a sliver empty.
                is_kept = (corners[:, 1] > corners[:, 0]).all(1)
                corners, labels, owners = corners[is_kept], labels[is_kept], owners[is_kept]
            boxes = _padded(corners, labels, np.bincount(owners, minlength=len(rows)), self.length)
            return samples_of(boxes) if self.as_list else boxes

        return StagePlan(
            RaggedSpec((-1, 4), np.dtype(np.float32)),
            run,
            load=[gather_padded.load],
            holds_gil=self.as_list,
            needs=None if followed is None else followed.geometry_key,
        )


def check_no_objects_are_copied(followed: FollowedPipeline, source: DatasetSource) -> None:
    for stage in followed.stages:
        if stage.plan.padding_mode not in (None, "constant"):
            raise ValueError(
                f"{source.where}: it cannot follow {followed.output!r}, where {stage.name} pads with copies of "
                "the objects. Use padding_mode='constant'."
            )


def _padded(corners: NDArray[Any], labels: NDArray[np.int64], lengths: NDArray[Any], length: int | None) -> Boxes:
    """Deal a flat list of boxes out to their samples, of which sample n gets `lengths[n]`."""
    padded_length = lengths.max() if length is None else length
    is_box = np.arange(padded_length) < lengths[:, None]
    boxes = Boxes(np.zeros((*is_box.shape, 4), np.float32), np.zeros(is_box.shape, np.int64), lengths.astype(np.int64))
    boxes.boxes[is_box] = corners.reshape(-1, 4)
    boxes.labels[is_box] = labels
    return boxes
