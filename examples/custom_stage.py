"""A stage of your own, compiled with Numba so that the loader's threads run it side by side.

python examples/custom_stage.py train.beton
"""

import sys
from dataclasses import replace
from typing import Any

import numba
import numpy as np

from betonlite import Loader, Stage
from betonlite.decoders import CenterCropRGBImageDecoder
from betonlite.stage import Context, Spec
from betonlite.transforms import ToTorchImage


@numba.njit(nogil=True)  # type: ignore[untyped-decorator]
def mix_channels(images: Any, weights: Any, grey: Any) -> None:
    for n, y, x in np.ndindex(*images.shape[:3]):
        red, green, blue = images[n, y, x]
        grey[n, y, x, 0] = red * weights[n, 0] + green * weights[n, 1] + blue * weights[n, 2] + 0.5


class RandomGrey(Stage):
    """Turns each image grey, by a mix of the channels that it draws for itself."""

    def plan(self, spec: Spec) -> Spec:
        if spec.dtype != np.uint8 or spec.shape[2:] != (3,):
            raise ValueError("it takes (H, W, 3) uint8 arrays. Put it before ToTensor and NormalizeImage")
        return replace(spec, shape=(*spec.shape[:2], 1))

    def run(self, batch: Any, context: Context) -> Any:
        weights = context.uniform(3) + 0.1  # fixed by the loader's seed, whichever thread asks
        grey = context.buffer((*batch.shape[1:3], 1), np.uint8)
        mix_channels(batch, weights / weights.sum(axis=1, keepdims=True), grey)
        return grey


if __name__ == "__main__":
    stages = [CenterCropRGBImageDecoder(64, 1), RandomGrey(), ToTorchImage()]
    images, *_ = next(iter(Loader(sys.argv[1], 16, seed=0, pipelines={"image": stages})))
    print(f"{tuple(images.shape)}, mean level {images.float().mean():.0f}")
