"""Import obstore so that it works in this process, even in one that was forked.

obstore's threads do not survive a fork, and it cannot start new ones. A child that used it anyway would hang, and would
hang its parent too, since the two share one queue of network events. So a child loads a second copy of the library.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import shutil
import sys
import tempfile
import threading
from typing import Any

from ...errors import StorageError

_PACKAGE = "obstore"
_EXTENSION = "obstore._obstore"

_is_inherited = False
_installed_file = ""  # A grandchild needs this, since the copy that its parent loaded has been removed.
_lock = threading.Lock()


def obstore() -> Any:
    """Return the module `obstore`."""
    with _lock:
        return _load(os.getpid())


@functools.cache
def _load(process_id: int) -> Any:
    """Each process gets its own module, and keeps those of its ancestors."""
    try:
        return _second_copy() if _is_inherited else importlib.import_module(_PACKAGE)
    except (ImportError, OSError) as error:
        remedy = "Start this process by 'spawn'" if _is_inherited else "Install it with `pip install obstore`"
        raise StorageError(f"Object storage needs obstore, which cannot be loaded ({error}). {remedy}.") from None


def _second_copy() -> Any:
    inherited = _take_modules()
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            # The system loads a library once for each file, so only a copy of the file gets a state of its own.
            path = shutil.copy(_installed_file, folder)
            spec: Any = importlib.util.spec_from_file_location(_EXTENSION, path)
            extension = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(extension)
        sys.modules[_EXTENSION] = extension
        return importlib.import_module(_PACKAGE)
    except BaseException:
        _take_modules()
        sys.modules.update(inherited)
        raise


def _take_modules() -> dict[str, Any]:
    names = [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]
    return {name: sys.modules.pop(name) for name in names}


def _after_fork() -> None:
    global _is_inherited, _installed_file, _lock
    _is_inherited = _is_inherited or _EXTENSION in sys.modules
    if _is_inherited and not _installed_file:
        _installed_file = str(sys.modules[_EXTENSION].__file__)
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
