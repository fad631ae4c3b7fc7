from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import torch

from .._pipeline.stage import Context, Spec, Transform, to_tensor


class ModuleWrapper(Transform):
    """Calls a torch module on each batch, as a tensor, one batch at a time and without gradients.

    A bare module in a pipeline is wrapped in this. It may change the batch's shape. Its randomness is torch's own, so
    the loader's seed does not fix it, and a torchvision transform draws once for the whole batch.
    """

    _is_foreign = _works_in_place = True
    _declares_output = False

    def __init__(self, module: Callable[[torch.Tensor], Any]) -> None:
        if not callable(module):
            raise TypeError(f"module must be a torch module, not {module!r}.")
        self.module = module

    def _plan(self, spec: Spec) -> Spec:
        self._turn = threading.Lock()  # a module may keep state
        return spec.as_tensor()

    def _run(self, batch: Any, context: Context) -> Any:
        with self._turn, torch.no_grad():
            return self.module(to_tensor(batch))
