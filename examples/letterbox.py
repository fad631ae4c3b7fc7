"""Validate a detector on letterboxed images, as YOLO does, and score it in the original's coordinates with COCOeval.

Make the file with: betonlite convert annotations/instances_val2017.json val.beton --root val2017
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torchvision
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from betonlite import Loader, Reader
from betonlite import transforms as t
from betonlite.decoders import GeometryDecoder, InstancesDecoder, ResizePadRGBImageDecoder

# This takes (B, 3, H, W) uint8 images, and returns the "boxes", "labels" and "scores" that it finds in each.
Detector = Callable[[torch.Tensor], list[dict[str, torch.Tensor]]]


def make_loader(path: Path, batch_size: int, side: int = 640, **options: Any) -> Loader:
    pipelines: dict[str, Any] = {
        "image": [ResizePadRGBImageDecoder(side, fill=114, pad_evenly=True), t.ToTorchImage()],
        "instances": [InstancesDecoder(keys=["boxes", "labels"]), t.ToTensor()],
        "geometry": [GeometryDecoder()],
    }
    if "height" in Reader(path).field_names:  # The images were shrunk, and these fields hold their former size.
        pipelines |= {"geometry": [GeometryDecoder(original_size=("height", "width"))], "height": None, "width": None}
    return Loader(path, batch_size, drop_last=False, pipelines=pipelines, **options)


def average_precision(detect: Detector, loader: Loader, annotations: Path) -> float:
    category_ids = dict(enumerate(loader.reader.user_metadata["category_ids"]))
    results = []
    for images, _targets, image_ids, geometry in loader:
        for number, found in enumerate(detect(images)):
            boxes = torchvision.ops.box_convert(geometry.to_original(found["boxes"], number), "xyxy", "xywh")
            image_id = image_ids[number].item()
            for box, label, score in zip(
                boxes.tolist(), found["labels"].tolist(), found["scores"].tolist(), strict=True
            ):
                if category_ids.get(label) is not None:
                    results.append(
                        {"image_id": image_id, "category_id": category_ids[label], "bbox": box, "score": score}
                    )
    if not results:  # COCOeval takes no empty list.
        return 0.0
    truth = COCO(str(annotations))
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return float(evaluation.stats[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("annotations", type=Path, help="the JSON that the file was made from")
    parser.add_argument("--model", default="fasterrcnn_mobilenet_v3_large_fpn", help="from torchvision")
    parser.add_argument("--untrained", action="store_true", help="download no weights")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--side", type=int, default=640)
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    weights = {"weights_backbone": None} if options.untrained else {"weights": "DEFAULT"}
    model = torchvision.models.get_model(options.model, min_size=options.side, max_size=options.side, **weights)
    model.to(device).eval()
    loader = make_loader(options.file, options.batch_size, options.side)
    with torch.inference_mode():
        precision = average_precision(lambda images: model(images.to(device) / 255), loader, options.annotations)
    print(f"average precision {precision:.3f}")


if __name__ == "__main__":
    main()
