"""Importing printed source, and the folder in which Numba's kernels are kept for later processes."""

import hashlib
import linecache
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType

from smd.potentials.atomic import replacing


def from_memory(source: str) -> ModuleType:
    """Import source that needs no file. Triton reads it back through `inspect`."""
    filename = f"{_name(source)}.py"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    return _execute(source, filename, cached=False)


@cache
def from_cache(source: str) -> ModuleType:
    """Import source that compiles as it runs, and keeps the result beside its file if `CACHED` is true.

    A damaged entry is deleted and compiled again. A full disk or a read-only home costs only the cache.
    """
    with suppress(OSError, RuntimeError):  # the second is for a user without a home
        default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "smd-torch"
        path = Path(os.environ.get("SMD_CACHE_DIR") or default).absolute() / f"{_name(source)}.py"
        _write(path, source.encode())
        with suppress(Exception):  # unpickling a damaged file raises all kinds
            return _execute(source, str(path), cached=True)
        for entry in path.parent.glob(f"__pycache__/{path.stem}.*"):
            entry.unlink(missing_ok=True)
        with suppress(Exception):
            return _execute(source, str(path), cached=True)
    return from_memory(source)


def _name(source: str) -> str:
    return f"smd_kernel_{hashlib.sha256(source.encode()).hexdigest()[:24]}"


def _write(path: Path, content: bytes) -> None:
    if path.exists() and path.read_bytes() == content:
        return
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    # Another process may be reading the same file, so it appears whole or not at all.
    with replacing(path) as draft:
        draft.write_bytes(content)


def _execute(source: str, filename: str, cached: bool) -> ModuleType:
    module = sys.modules[_name(source)] = ModuleType(_name(source))
    vars(module).update(__file__=filename, CACHED=cached)
    exec(compile(source, filename, "exec"), vars(module))
    return module
