"""Have torch's random functions draw from a private generator, on one thread."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_FUNCTIONS = (
    "_sample_dirichlet _standard_gamma bernoulli binomial multinomial normal poisson rand randint randn randperm"
)
_METHODS = "bernoulli bernoulli_ cauchy_ exponential_ geometric_ log_normal_ multinomial normal_ random_ uniform_"
_TAKE_GENERATOR = frozenset(
    [
        *(getattr(torch, name) for name in _FUNCTIONS.split()),
        *(getattr(torch.Tensor, name) for name in _METHODS.split()),
    ]
)
# These take none before torch 2.10, so their plain forms stand in.
_PLAIN_FORMS: dict[Any, Any] = {
    torch.rand_like: torch.rand,
    torch.randn_like: torch.randn,
    torch.randint_like: torch.randint,
}


class DrawingFrom(TorchFunctionMode):
    """A context. torch's global generator, which the training loop uses meanwhile, is not touched."""

    def __init__(self, generator: torch.Generator) -> None:
        self._generator = generator

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        options = dict(kwargs or {})
        if func in _PLAIN_FORMS and args and _is_for_cpu(args, options):
            like, *bounds = args
            bounds += [options.pop(name) for name in ("low", "high") if name in options]
            options.pop("memory_format", None)
            func, args, options = _PLAIN_FORMS[func], (*bounds, like.shape), {"dtype": like.dtype, **options}
        if func in _TAKE_GENERATOR and options.get("generator") is None and _is_for_cpu(args, options):
            options["generator"] = self._generator
        return func(*args, **options)


def _is_for_cpu(args: Sequence[Any], options: Mapping[str, Any]) -> bool:
    are_there = all(value.is_cpu for value in args if isinstance(value, torch.Tensor))
    return are_there and torch.device(options.get("device") or "cpu").type == "cpu"
