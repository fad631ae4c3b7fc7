"""Run code in a process of its own, since FFCV changes torch's thread count and raises at exit."""

from __future__ import annotations

import multiprocessing
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .data import Setting


class Isolated:
    """A generator function that runs in a new interpreter, and writes its stderr to `log`.

    Each `next` runs it to its next yield. Use it in a `with` block, at whose end the process is stopped.
    """

    def __init__(self, log: Path, function: Callable[..., Iterator[Any]], *arguments: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, childs_connection = context.Pipe()
        default_start_method = multiprocessing.get_all_start_methods()[0]
        self._process = context.Process(
            target=_serve, args=(childs_connection, log, default_start_method, function, arguments)
        )
        with childs_connection:
            self._process.start()

    def __next__(self) -> Any:
        self.resume()
        return self.result()

    def resume(self) -> None:
        """Let the generator run to its next yield, without waiting for it."""
        self._connection.send(None)

    def result(self) -> Any:
        """Wait for the value that `resume` asked for."""
        failure, value = self._connection.recv()
        if failure:
            raise RuntimeError(failure)
        return value

    def __enter__(self) -> Isolated:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()
        self._process.join(timeout=10)
        self._process.kill()


def once(probe: Callable[..., Iterator[Any]], *arguments: Any, setting: Setting) -> Any:
    """Run `probe(*arguments, setting)` in a new process, and return the first value that it yields."""
    with Isolated(setting.folder / "stderr.log", probe, *arguments, setting) as process:
        return next(process)


def use_own_cache(folder: Path) -> None:
    """Have Numba keep this process's compiled code in `folder`."""
    if "numba" in sys.modules:
        raise RuntimeError("Numba has been imported already, so it would use its usual cache.")
    os.environ["NUMBA_CACHE_DIR"] = str(folder)


def _serve(connection: Any, log: Path, method: str, function: Callable[..., Iterator[Any]], arguments: Any) -> None:
    """Answer each request with (None, the generator's next value), or with (a traceback, None) if it raises."""
    # A spawned process would spawn its own children too. It gets the platform's default, as a user's script has.
    multiprocessing.set_start_method(method, force=True)
    # Progress bars go to the log, and stay out of the report.
    stderr_descriptor = 2
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), stderr_descriptor)
    steps = function(*arguments)
    try:
        while True:
            connection.recv()
            connection.send((None, next(steps)))
    except EOFError:
        pass
    except Exception:
        connection.send((traceback.format_exc(), None))
