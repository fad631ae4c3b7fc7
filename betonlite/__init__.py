"""A dataset file format and a fast loader for PyTorch image training."""

import importlib
from typing import TYPE_CHECKING, Any

from ._util import aliases as _aliases
from .errors import BetonError, FormatError, MixedSizesError, SampleError, StorageError, VersionError

if TYPE_CHECKING:
    from .changes import Version, add_column, append, compact, delete_samples, list_versions, prune
    from .external import ExternalSource, Pipeline
    from .loader import Loader
    from .mixture import Mixture
    from .order import OrderOption
    from .reader import Reader
    from .stage import PipelineSpec, Stage
    from .subsets import write_split, write_subset
    from .writer import DatasetWriter

__version__ = "0.1.0"
__all__ = [
    "BetonError",
    "DatasetWriter",
    "ExternalSource",
    "FormatError",
    "Loader",
    "MixedSizesError",
    "Mixture",
    "OrderOption",
    "Pipeline",
    "PipelineSpec",
    "Reader",
    "SampleError",
    "Stage",
    "StorageError",
    "Version",
    "VersionError",
    "add_column",
    "append",
    "compact",
    "delete_samples",
    "list_versions",
    "prune",
    "write_split",
    "write_subset",
]
# Each module is imported at the first use of one of its names. So a program that only writes, and each of its spawned
# workers, waits neither for torch nor for the code that lists sources.
_NAMES_BY_MODULE = {
    "changes": ("Version", "add_column", "append", "compact", "delete_samples", "list_versions", "prune"),
    "external": ("ExternalSource", "Pipeline"),
    "loader": ("Loader",),
    "mixture": ("Mixture",),
    "order": ("OrderOption",),
    "reader": ("Reader",),
    "stage": ("PipelineSpec", "Stage"),
    "subsets": ("write_split", "write_subset"),
    "writer": ("DatasetWriter",),
}
_SUBMODULES = (*_NAMES_BY_MODULE, "compat", "decoders", "fields", "pipeline", "transforms", "traversal_order")

_aliases.register()


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f".{module}", __name__), name)
    if name in _SUBMODULES:
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_NAMES_BY_MODULE, "fields"})
