"""Each recipe's own way to load: a Dataset that does the published steps with the published library."""

from __future__ import annotations

import importlib
import json
import math
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torchvision
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from ..data import MEAN, STD, Setting, open_rgb
from . import targets


@dataclass(frozen=True)
class _Samples:
    load: Callable[[int], Any]
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, number: int) -> Any:
        return self.load(number)


def _data_loader(load: Callable[[int], Any], length: int, setting: Setting, **options: Any) -> Any:
    dataset: Any = _Samples(load, length)
    return DataLoader(
        dataset, num_workers=setting.threads, persistent_workers=True, multiprocessing_context="fork", **options
    )


def _pad_right_and_below(side: int, fill: Any, image: Any, target: Any) -> Any:
    height, width = functional.get_size(image)
    padding = [0, 0, max(side - width, 0), max(side - height, 0)]
    return v2.Pad(padding, fill)(image, target) if any(padding) else (image, target)


def _crop_to_at_most(side: int, image: Any, target: Any) -> Any:
    height, width = functional.get_size(image)
    return v2.RandomCrop((min(height, side), min(width, side)))(image, target)


def detection(recipe: str, length: int, batch_size: int, setting: Setting, *, as_tensors: bool) -> Any:
    """The detection reference with `--use-v2`. The reference's own FixedSizeCrop is a crop and then a pad."""
    coco = torchvision.datasets.CocoDetection(setting.folder, str(targets.coco_json(setting)))
    dataset = torchvision.datasets.wrap_dataset_for_transforms_v2(coco, target_keys=("boxes", "labels", "masks"))
    steps: list[Any] = [v2.ToImage()] if as_tensors else []
    if recipe == "lsj":
        fill = {tv_tensors.Mask: 0, "others": (123, 117, 104)}
        steps += [
            v2.ScaleJitter((1024, 1024)),
            lambda *sample: _pad_right_and_below(1024, fill, *_crop_to_at_most(1024, *sample)),
        ]
    else:
        steps.append(v2.RandomShortestSize(list(range(480, 801, 32)), max_size=1333))
    steps += [v2.RandomHorizontalFlip(), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    transform = v2.Compose([*steps, v2.SanitizeBoundingBoxes(), v2.ToPureTensor()])

    def collate(samples: Sequence[Any]) -> Any:
        return tuple(zip(*samples, strict=True))

    return _data_loader(
        lambda number: transform(*dataset[number]),
        length,
        setting,
        batch_size=batch_size,
        shuffle=True,
        collate_fn=collate,
    )


def segmentation(length: int, batch_size: int, setting: Setting, *, as_tensors: bool) -> Any:
    """The segmentation reference with `--use-v2`, on files as VOC has them."""
    images, masks = setting.jpeg_files("jpeg"), targets.mask_files(setting)
    transform = v2.Compose(
        [
            *([v2.ToImage()] if as_tensors else []),
            v2.RandomResize(260, 1040),
            v2.RandomHorizontalFlip(),
            lambda *sample: _pad_right_and_below(480, {tv_tensors.Mask: 255, "others": 0}, *sample),
            v2.RandomCrop(480),
            v2.ToImage(),
            v2.ToDtype({tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64}, scale=True),
            v2.Normalize((MEAN / 255).tolist(), (STD / 255).tolist()),
            v2.ToPureTensor(),
        ]
    )

    def load(number: int) -> Any:
        with Image.open(masks[number]) as mask:
            return transform(open_rgb(images[number]), tv_tensors.Mask(mask))  # type: ignore[arg-type]

    return _data_loader(load, length, setting, batch_size=batch_size, shuffle=True)


def letterbox(length: int, batch_size: int, setting: Setting) -> Any:
    """YOLO's validation loader, on OpenCV. It keeps the boxes in memory, and yields uint8 images."""
    cv2 = importlib.import_module("cv2")
    cv2.setNumThreads(0)
    files = setting.jpeg_files("jpeg")
    boxes = defaultdict(list)
    for found in json.loads(targets.coco_json(setting).read_text())["annotations"]:
        boxes[found["image_id"]].append(found["bbox"])

    def load(number: int) -> Any:
        image = cv2.imread(files[number % len(files)])
        scale = 640 / max(image.shape[:2])
        height, width = (round(side * scale) for side in image.shape[:2])
        top, left = (640 - height) // 2, (640 - width) // 2
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
        borders = top, 640 - height - top, left, 640 - width - left
        image = cv2.copyMakeBorder(image, *borders, cv2.BORDER_CONSTANT, value=(114, 114, 114))
        moved = np.array(boxes[number % len(files)]) * scale + (left, top, 0, 0)
        return np.ascontiguousarray(image.transpose(2, 0, 1)[::-1]), moved, (scale, top, left)

    return _data_loader(load, length, setting, batch_size=batch_size)


def diffusion(buckets: Sequence[tuple[int, int]], length: int, batch_size: int, setting: Setting) -> Any:
    """The steps of diffusers' SDXL script, with a bucket for its square. The sizes are read once, before any timing."""
    files = setting.jpeg_files("originals")
    bucket_of = []
    members = defaultdict(list)
    for number in range(length):
        width, height = targets.size_of(files[number])
        distances = [abs(math.log(bucket[0] / bucket[1] * width / height)) for bucket in buckets]
        bucket_of.append(buckets[int(np.argmin(distances))])
        members[bucket_of[-1]].append(number)
    batches = [
        each[first : first + batch_size] for each in members.values() for first in range(0, len(each), batch_size)
    ]
    random.Random(0).shuffle(batches)
    to_floats = v2.Compose(
        [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [0.5]), v2.ToPureTensor()]
    )

    def load(number: int) -> Any:
        image = open_rgb(files[number])  # type: ignore[arg-type]
        original_size = image.height, image.width
        bucket = bucket_of[number]
        scale = max(bucket[0] / image.height, bucket[1] / image.width)
        resized = v2.RandomHorizontalFlip()(functional.resize(image, [round(side * scale) for side in original_size]))
        top, left, height, width = v2.RandomCrop.get_params(resized, bucket)
        pixels = to_floats(functional.crop(resized, top, left, height, width))
        return pixels, targets.caption(number), original_size, (top, left)

    return _data_loader(load, length, setting, batch_sampler=batches)
