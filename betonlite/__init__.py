"""A dataset file format and a fast loader for PyTorch image training."""

from typing import TYPE_CHECKING, Any

from .errors import BetonError, FormatError, MixedSizesError, SampleError
from .order import OrderOption
from .reader import Reader
from .writer import DatasetWriter

if TYPE_CHECKING:
    from .loader import Loader

__version__ = "0.1.0"
__all__ = [
    "BetonError",
    "DatasetWriter",
    "FormatError",
    "Loader",
    "MixedSizesError",
    "OrderOption",
    "Reader",
    "SampleError",
]


def __getattr__(name: str) -> Any:
    # Only the loader needs torch, which would cost every spawned writer process seconds to import.
    if name == "Loader":
        from .loader import Loader

        return Loader
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
