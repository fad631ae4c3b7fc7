"""Run code in a process of its own, since FFCV changes torch's thread count and raises at exit."""

from __future__ import annotations

import multiprocessing
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any


class Isolated:
    """A generator function, running in a new interpreter. Each `next` runs it to its next yield."""

    def __init__(self, log: Path, function: Callable[..., Iterator[Any]], *arguments: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        method = multiprocessing.get_all_start_methods()[0]
        self._process = context.Process(target=_serve, args=(theirs, log, method, function, arguments))
        with theirs:
            self._process.start()

    def __next__(self) -> Any:
        self._connection.send(None)
        failure, value = self._connection.recv()
        if failure:
            raise RuntimeError(failure)
        return value

    def __enter__(self) -> Isolated:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()
        self._process.join(10)
        self._process.kill()


def use_own_cache(folder: Path) -> None:
    if "numba" in sys.modules:
        raise RuntimeError("Numba has been imported already, so it would use its usual cache.")
    os.environ["NUMBA_CACHE_DIR"] = str(folder)


def _serve(connection: Any, log: Path, method: str, function: Callable[..., Iterator[Any]], arguments: Any) -> None:
    multiprocessing.set_start_method(method, force=True)  # the platform's default, as a user's script has
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)  # progress bars
    steps = function(*arguments)
    try:
        while True:
            connection.recv()
            connection.send((None, next(steps)))
    except EOFError:
        pass
    except Exception:
        connection.send((traceback.format_exc(), None))
