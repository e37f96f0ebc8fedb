"""The results files of `smd-train`, and what makes two runs the same."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from smd.experiments.report import VERSION

# Options that say where and how fast a run goes, or that only feed other options.
INCIDENTAL = (
    *("device", "compile", "minutes", "optimizer.fused", "data.root", "data.installed", "data.splits"),
    *("recipe", "study", "stage", "tuned"),
)

Settings = dict[str, Any]


@dataclass(frozen=True)
class Run:
    """A folder, and the content of its results.json."""

    folder: Path
    results: dict[str, Any]

    @property
    def status(self) -> str:
        """One of running, finished, not_converged and diverged."""
        return str(self.results["status"])

    @property
    def ended(self) -> bool:
        """Whether nothing is left to do."""
        return self.status != "running"

    @cached_property
    def settings(self) -> Settings:
        """The options that decide the result."""
        return settings(self.results["config"])

    @cached_property
    def names(self) -> dict[str, str]:
        """What to call its potential, model, data and recipe. Files from before 0.4.0 do not say."""
        if "names" in self.results:
            return dict(self.results["names"])
        potential, data = (self.results["config"][key] for key in ("potential", "data"))
        presets = [name for name, preset in _potential_presets().items() if preset == potential]
        return {
            "potential": presets[0] if presets else potential["_target_"].rpartition(".")[2],
            "model": "resnet18",
            "data": Path(str(data.get("path", "cifar10"))).name,
            "recipe": "fast",
        }


def read(folder: Path) -> Run | None:
    """Return the run in a folder, if `smd-train` has written one there."""
    path = folder / "results.json"
    if not path.is_file():
        return None
    try:
        results = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not whole JSON: {error}") from error
    if not (isinstance(results, dict) and {"version", "status", "config", "history"} <= results.keys()):
        return None
    if results["version"] != VERSION:
        raise ValueError(f"{path} has format version {results['version']}. Upgrade smd-torch to read it.")
    return Run(folder, results)


def read_all(root: Path) -> list[Run]:
    """Return the runs in a folder and those below it."""
    if not root.is_dir():
        raise ValueError(f"There is no folder {root}.")
    runs = [run for path in sorted(root.rglob("results.json")) if (run := read(path.parent))]
    if not runs:
        raise ValueError(f"{root} holds no results of smd-train.")
    return runs


def settings(config: Mapping[str, Any], prefix: str = "") -> Settings:
    """Return the options that decide a run's result, by their dotted names."""
    flat: Settings = {}
    for key, value in config.items():
        if (name := f"{prefix}{key}") in INCIDENTAL:
            continue
        if isinstance(value, Mapping):
            flat |= settings(value, f"{name}.")
        else:
            flat[name] = json.dumps(value) if isinstance(value, list) else value
    return flat


def differences(*several: Settings) -> list[str]:
    """Return the options on which some of these settings disagree."""
    keys = dict.fromkeys(key for own in several for key in own)
    return [key for key in keys if len({own.get(key, ...) for own in several}) > 1]


def is_under(key: str, prefixes: Iterable[str]) -> bool:
    """Return whether an option is one of these, or part of one."""
    return any(key == prefix or key.startswith(f"{prefix}.") for prefix in prefixes)


@cache
def _potential_presets() -> dict[str, Any]:
    return {
        path.name.removesuffix(".yaml"): OmegaConf.to_container(OmegaConf.create(path.read_text("utf-8")))
        for path in (files("smd.conf") / "potential").iterdir()
    }
