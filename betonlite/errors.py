"""Errors about data. A bad argument raises a plain ValueError or TypeError instead."""

from __future__ import annotations

__all__ = ["BetonError", "FormatError", "MixedSizesError", "SampleError"]


class BetonError(Exception):
    """The base of every error about a file or a sample."""


class FormatError(BetonError):
    """A file is not a complete, undamaged .beton file that this release can read."""


class SampleError(BetonError):
    """One sample could not be written or read. `field` is None when no single field is at fault."""

    def __init__(self, path: str, sample: int, field: str | None, problem: str) -> None:
        super().__init__(path, sample, field, problem)
        self.path, self.sample, self.field, self.problem = path, sample, field, problem

    def __str__(self) -> str:
        field = "" if self.field is None else f", field {self.field!r}"
        return f"{self.path}: sample {self.sample}{field}: {self.problem}"


class MixedSizesError(BetonError, TypeError):
    """Images of several sizes met a decoder that does not resize."""
