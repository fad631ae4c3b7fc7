from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .._pipeline.spec import Spec, to_tensor
from .._pipeline.stage import Context, Transform, one_at_a_time


class ModuleWrapper(Transform):
    """Calls a torch module on each batch, as a tensor, one batch at a time and without gradients.

    A bare module in a pipeline is wrapped in this. It may change the batch's shape. Its randomness is torch's own, so
    the loader's seed does not fix it, and a torchvision transform draws once for the whole batch: see PerSample.
    Pass `moves_pixels=False` if masks and boxes still lie on the images afterwards.
    """

    moves_pixels = True
    _is_foreign = _works_in_place = True
    _declares_output = False

    def __init__(self, module: Callable[[torch.Tensor], Any], *, moves_pixels: bool = True) -> None:
        if not callable(module):
            raise TypeError(f"module must be a torch module, not {module!r}.")
        self.module, self.moves_pixels = module, moves_pixels

    def _moves_pixels(self) -> bool:
        return self.moves_pixels

    def _plan(self, spec: Spec) -> Spec:
        return spec.as_tensor()

    def _run(self, batch: Any, context: Context) -> Any:
        with one_at_a_time, torch.no_grad():
            result = self.module(to_tensor(batch))
        # A crop or an expanded view: later stages expect memory without gaps, and may write to it.
        is_view = (
            isinstance(result, torch.Tensor) and torch.empty_like(result, device="meta").stride() != result.stride()
        )
        return result.clone() if is_view else result
