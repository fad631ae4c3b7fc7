"""Tell from a transform's code whether it draws from `random` or from NumPy's global generator."""

from __future__ import annotations

import contextlib
import dis
import functools
import random
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

_GENERATORS = (vars(random)["random"].__self__, vars(np.random)["rand"].__self__)
_NEVER_DO = ("PIL", "builtins", "numpy", "torch")
_MOST_OBJECTS = 10_000


def draws_from_globals(fn: Any) -> bool:
    """Searches the functions that it names, and those of the objects that it holds. It may miss an indirect call."""
    seen: dict[int, Any] = {}
    waiting = [fn]
    while waiting and len(seen) < _MOST_OBJECTS:
        if id(value := waiting.pop(0)) not in seen:
            seen[id(value)] = value  # kept, so that its id is not used again
            if callable(value) and any(getattr(value, "__self__", None) is generator for generator in _GENERATORS):
                return True
            waiting += _parts_of(value)
    return False


def _parts_of(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | dict):
        return [part for part in (value.values() if isinstance(value, dict) else value) if callable(part)]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, types.FunctionType):
        return list(_named_by(value)) if _may_draw(value) else []
    if isinstance(value, type):
        return [
            vars(kind)[name] for kind in value.__mro__ if _may_draw(kind) for name in vars(kind) if name != "__init__"
        ]
    return [type(value), *getattr(value, "__dict__", {}).values()] if callable(value) or _may_draw(type(value)) else []


def _may_draw(defined: Any) -> bool:
    return str(defined.__module__).partition(".")[0] not in _NEVER_DO


def _named_by(function: types.FunctionType) -> Iterator[Any]:
    """Its globals and closed-over values, and what it takes from modules, as in `np.random.choice`."""
    known, codes = dict(function.__globals__), [function.__code__]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not yet assigned
            known[name] = cell.cell_contents
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
        value = None
        for step in dis.get_instructions(code):
            if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(value, types.ModuleType):
                value = vars(value).get(step.argval)
            elif step.opname != "EXTENDED_ARG":
                value = known.get(step.argval) if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") else None
            if not isinstance(value, types.ModuleType | None):
                yield value
