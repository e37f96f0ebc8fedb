"""What the printers share, and the folder in which printed kernels are kept for later processes."""

import atexit
import hashlib
import importlib.util
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from types import ModuleType

import torch

from smd.fused.trace import Value, needed_for


def dtype_name(dtype: torch.dtype) -> str:
    """Return "float32" for torch.float32."""
    return str(dtype).removeprefix("torch.")


def literal(constant: Value) -> str:
    """Return a constant as text, such as 0.5 or nan, rounded as its dtype rounds it."""
    number = torch.tensor(constant.detail, dtype=constant.dtype, device="cpu").item()
    return repr(number)


def program(results: Iterable[Value], expression: Callable[[Value], str]) -> list[str]:
    """Return the lines that compute these values. Both back ends write loops as Python does."""
    lines, margin = [], ""
    for value in needed_for(*results):
        if value.op == "loop":
            lines.append(f"{margin}for {value.name} in range({value.detail}):")
            margin += "    "
        elif value.op == "end":
            loop, *updates = value.args
            lines += [f"{margin}{old.name} = {new.name}" for old, new in zip(loop.args, updates, strict=True)]
            margin = margin[4:]
        else:
            text = value.args[0].name if value.op == "copy" else expression(value)
            lines.append(f"{margin}{value.name} = {text}")
    return lines


def indent(lines: Iterable[str], depth: int) -> str:
    """Join lines of code, so many levels deep."""
    return "\n".join("    " * depth + line for line in lines)


@cache
def load(source: str) -> ModuleType:
    """Import generated source from a file, which Triton needs to read it and Numba to cache it."""
    name = f"smd_kernel_{hashlib.sha256(source.encode()).hexdigest()[:24]}"
    path = _folder() / f"{name}.py"
    if not path.exists() or path.read_bytes() != source.encode():
        # Another process may be importing the same file, so it appears whole or not at all.
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(source.encode())
        Path(draft.name).replace(path)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None  # noqa: PT018
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _folder() -> Path:
    try:
        default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "smd-torch"
        folder = Path(os.environ.get("SMD_CACHE_DIR") or default).absolute()
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):
        # A read-only home, as in many containers, costs only the cache.
        folder = Path(tempfile.mkdtemp(prefix="smd-torch-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
