"""The file results.json: reading it, and telling whose it is."""

import json
from pathlib import Path
from typing import Any

NAME = "results.json"
VERSION = 1

# Version 0.5.0 does not name the command. Each has an option that the others lack.
_OWN_OPTION = {
    "smd-bench": "suite",
    "smd-compare": "runs",
    "smd-kernel": "kernel",
    "smd-linear": "solver",
    "smd-margin": "shrinkage",
    "smd-train": "epochs",
}


class ForeignResults(ValueError):
    """A results.json that is damaged, or that the expected `command` did not write."""

    def __init__(self, message: str, command: str | None = None) -> None:
        super().__init__(message)
        self.command = command


def load(folder: Path, command: str) -> dict[str, Any] | None:
    """Return the results of a command in a folder, or None if there is no results.json."""
    path = folder / NAME
    if not path.exists():
        return None
    try:
        return parse(path.read_bytes(), command, str(path))
    except OSError as error:
        raise ForeignResults(f"{path} cannot be read ({error.strerror}).") from error


def parse(content: bytes, command: str, source: str) -> dict[str, Any]:
    """Return the results of a command from their JSON. Errors name the `source`."""
    try:
        results = json.loads(content)
    except ValueError as error:
        raise ForeignResults(f"{source} is not whole JSON ({error}).") from error
    if (writer := _writer(results)) != command:
        raise ForeignResults(f"{source} was written by {writer or 'another program'}.", writer)
    if results["version"] != VERSION:
        raise ForeignResults(f"{source} has format version {results['version']}, from a newer smd-torch.")
    return dict(results)


def has_fields(content: object, **types: type) -> bool:
    """Return whether some JSON is an object with these keys, each of its type."""
    return isinstance(content, dict) and all(isinstance(content.get(key), types[key]) for key in types)


def _writer(results: Any) -> str | None:
    if not has_fields(results, version=int, status=str, config=dict):
        return None
    if "command" in results:
        return str(results["command"])
    return next((command for command, option in _OWN_OPTION.items() if option in results["config"]), None)
