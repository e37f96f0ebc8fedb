"""Checksums of the user's own code, so that runs from before and after an edit are never mixed.

Only the definitions that a `_target_` leads to count, without their comments and layout. So does a file
that an option names, such as a saved potential.
"""

import ast
import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import resolve_name
from pathlib import Path

from hydra.utils import instantiate

from smd.experiments.errors import is_users_file
from smd.experiments.runs import Settings, is_under

_GROUPS = ("model", "potential", "optimizer")  # the data have a checksum of their own


def checksums(options: Settings, began: float) -> dict[str, str]:
    """Return one for each `_target_` of the user's and each file, as first seen since the time `began`."""
    found = {}
    for key, text in options.items():
        if isinstance(text, str) and is_under(key, _GROUPS):
            checksum = _checksum if key.endswith("._target_") else _file_checksum
            found[f"{key.removesuffix('._target_')}.code"] = checksum(text, began)
    return {key: checksum for key, checksum in found.items() if checksum}


@lru_cache
def _file_checksum(path: str, began: float) -> str:
    with suppress(OSError), Path(path).open("rb") as file:  # most options that are text name no file
        return hashlib.file_digest(file, "sha256").hexdigest()[:8]
    return ""


@lru_cache
def _checksum(target: str, began: float) -> str:
    instantiate({"_target_": target, "_partial_": True})  # which imports all that it needs
    statements, seen, pending, parsed = set(), set(), [target], cache(_parsed)
    while pending:
        if (path := pending.pop()) not in seen:
            seen.add(path)
            module, name = _split(path)
            for statement in parsed(module):
                if isinstance(statement, ast.Import | ast.ImportFrom):
                    pending += (sources := list(_imported(statement, module, name)))
                    statements.update(sources)
                elif name.partition(".")[0] in ("", *_defined(statement)):
                    statements.add(ast.unparse(statement))
                    pending += (f"{module}.{used}" for used in _used(statement))
    return hashlib.sha256(" ".join(sorted(statements)).encode()).hexdigest()[:8] if statements else ""


def _split(path: str) -> tuple[str, str]:
    """Return the module at the start of a dotted name, and the rest."""
    module = path
    while module and module not in sys.modules:
        module = module.rpartition(".")[0]
    return module, path[len(module) + 1 :]


def _parsed(module: str) -> list[ast.stmt]:
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return ast.parse(Path(file).read_bytes()).body if file.endswith(".py") and is_users_file(file) else []


def _imported(statement: ast.Import | ast.ImportFrom, module: str, name: str) -> Iterator[str]:
    """Yield what a dotted name stands for, if this statement brings it in."""
    source = ""
    if isinstance(statement, ast.ImportFrom):
        relative = "." * statement.level + (statement.module or "")
        source = resolve_name(relative, sys.modules[module].__package__) + "."
    for alias in statement.names:
        if alias.name == "*":
            yield source + name
        elif is_under(name, [bound := alias.asname or alias.name]):
            yield source + alias.name + name.removeprefix(bound)


def _defined(statement: ast.AST) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Name) and isinstance(statement.ctx, ast.Store):
        return [statement.id]
    if isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test):
        return []
    return [name for child in ast.iter_child_nodes(statement) for name in _defined(child)]


def _used(node: ast.AST) -> Iterator[str]:
    """Yield the whole dotted names in some code."""
    if (
        isinstance(node, ast.Name | ast.Attribute)
        and (text := ast.unparse(node)).replace(".", "").isidentifier()
    ):
        yield text
    else:
        for child in ast.iter_child_nodes(node):
            yield from _used(child)
