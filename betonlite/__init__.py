"""A dataset file format and a fast loader for PyTorch image training."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import BetonError, FormatError, MixedSizesError, SampleError
from .order import OrderOption
from .reader import Reader
from .writer import DatasetWriter

if TYPE_CHECKING:
    from .external import ExternalSource, Pipeline
    from .loader import Loader

__version__ = "0.1.0"
__all__ = [
    "BetonError",
    "DatasetWriter",
    "ExternalSource",
    "FormatError",
    "Loader",
    "MixedSizesError",
    "OrderOption",
    "Pipeline",
    "Reader",
    "SampleError",
]
# Imported on first use, since torch would cost every spawned writer process seconds.
_NEED_TORCH = {"ExternalSource": ".external", "Loader": ".loader", "Pipeline": ".external"}


def __getattr__(name: str) -> Any:
    if name in _NEED_TORCH:
        return getattr(importlib.import_module(_NEED_TORCH[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
