"""The `betonlite` command.

Each subcommand is a module with a `SUMMARY` for the help, `add_arguments(parser)` and `run(options)`. A `run` that
fails raises an error, which `main` prints.
"""

from __future__ import annotations

import argparse
import io
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from .. import BetonError, __version__
from .._util.text import printable
from . import (
    append,
    bench,
    compact,
    convert,
    delete,
    doctor,
    export,
    index,
    info,
    merge,
    preview,
    prune,
    split,
    subset,
    verify,
    versions,
    warm,
)

_COMMANDS = {
    "convert": convert,
    "merge": merge,
    "append": append,
    "delete": delete,
    "versions": versions,
    "compact": compact,
    "prune": prune,
    "index": index,
    "subset": subset,
    "split": split,
    "export": export,
    "info": info,
    "preview": preview,
    "verify": verify,
    "bench": bench,
    "warm": warm,
    "doctor": doctor,
}
_FAILED = 1
_INTERRUPTED = 130  # This is the status that a shell gives a process that Ctrl-C ended.


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command that `arguments` give, or else `sys.argv`. Return its exit status."""
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack the letters of a class name.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Schedulers stop a job with SIGTERM. Treating it as Ctrl-C removes the temporary file.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            options.run(options)
    except (BetonError, MemoryError, OSError, ValueError) as error:
        _report(f"error: {error}")
        return _FAILED
    except KeyboardInterrupt:
        _report("interrupted")
        return _INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="betonlite", description="Make, inspect and time .beton image datasets.")
    parser.add_argument("--version", action="version", version=f"betonlite {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        # Abbreviations are refused, since a later flag could make one ambiguous, and break a script.
        command = commands.add_parser(name, help=module.SUMMARY, description=module.SUMMARY, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    """Print a warning without its file and line, which mean nothing to the user of a command."""
    _report(f"warning: {message}")


def _report(message: str) -> None:
    print(f"betonlite: {printable(message)}", file=sys.stderr)
