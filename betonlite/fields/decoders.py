"""FFCV's import path for `betonlite.decoders`."""

from ..decoders import *  # noqa: F403
from ..decoders import __all__ as __all__
