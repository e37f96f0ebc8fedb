"""The results files of `smd-train`, and what makes two runs the same."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from smd.experiments.results import NAME, ForeignResults, has_fields, load, parse

# Options that say where and how fast a run goes, or that only feed other options.
INCIDENTAL = (
    *("device", "compile", "minutes", "optimizer.fused", "data.root", "data.installed", "data.splits"),
    *("recipe", "study", "stage", "tuned"),
)

# Options that older runs lack, with the value that those had in effect. At that value, one is left out.
_ADDED = {
    "label_smoothing": 0.0,
    "label_noise": 0.0,
    "cutout": 0,
    "model.width": None,
    "baseline": None,
    "exclude": ["first", "last"],
}

_CHANNEL_BASELINES = ("narrow", "torch_pruning")
_ENDED = ("finished", "not_converged", "diverged")

Settings = dict[str, Any]


@dataclass(frozen=True)
class Run:
    """A folder, and the content of its results.json."""

    folder: Path
    results: dict[str, Any]

    @property
    def status(self) -> str:
        """One of running, failed, finished, not_converged and diverged."""
        return str(self.results["status"])

    @property
    def ended(self) -> bool:
        """Whether nothing is left to do."""
        return self.status in _ENDED

    @cached_property
    def settings(self) -> Settings:
        """The options that decide the result."""
        return settings(self.results["config"])

    @property
    def names(self) -> dict[str, str]:
        """What to call its potential, model, data and recipe."""
        return dict(self.results["names"])

    @property
    def device_type(self) -> str:
        """The kind of device that it last ran on, such as cuda."""
        return str(self.results.get("device", "cpu")).partition(":")[0]

    @property
    def precision(self) -> str:
        """What it trained in. Version 0.5.0 has only the option, whose auto is bfloat16 on recent GPUs."""
        if (recorded := self.results.get("precision", self.settings.get("precision", "auto"))) != "auto":
            return str(recorded)
        return "bfloat16" if self.device_type == "cuda" else "float32"


def read(folder: Path) -> Run | None:
    """Return the run in a folder, or None if none has begun there. Raise for another results.json."""
    return _as_run(folder / NAME, load(folder, "smd-train"))


def _as_run(path: Path, results: dict[str, Any] | None) -> Run | None:
    if results is None or (results["status"] == "failed" and "history" not in results):
        return None
    if not (
        has_fields(results, history=list, data_checksum=str, processes=int)
        and has_fields(results.get("names"), potential=str, model=str, data=str, recipe=str)
        and has_fields(results["config"], seed=int)
    ):
        raise ForeignResults(f"{path} lacks some of what smd-train writes.")
    return Run(path.parent, results)


def read_all(root: Path) -> list[Run]:
    """Return the runs in a file of `as_lines`, or in and below a folder. Print each results.json skipped."""
    if root.is_file():
        return _from_lines(root)
    if not root.is_dir():
        raise ValueError(f"There is no folder {root}, nor such a file.")
    runs = []
    for path in sorted(root.rglob(NAME)):
        try:
            if run := read(path.parent):
                runs.append(run)
            else:
                print(f"Skipped: {path} is from a job that failed before it could train.")
        except ForeignResults as error:
            if error.command not in ("smd-compare", "smd-study"):
                print(f"Skipped: {error}")
    if not runs:
        raise ValueError(f"{root} holds no results of smd-train.")
    return runs


def as_lines(runs: Iterable[Run]) -> str:
    """Return runs as JSON Lines: the results.json of each, with only the last epoch of its history."""
    short = (run.results | {"history": run.results["history"][-1:]} for run in runs)
    return "".join(json.dumps(results, separators=(",", ":")) + "\n" for results in short)


def _from_lines(path: Path) -> list[Run]:
    runs = []
    for number, line in enumerate(path.read_bytes().splitlines(), start=1):
        if line.strip() and (run := _as_run(path, parse(line, "smd-train", f"Line {number} of {path}"))):
            runs.append(run)
    if not runs:
        raise ValueError(f"{path} holds no results of smd-train.")
    return runs


def settings(config: Mapping[str, Any], prefix: str = "") -> Settings:
    """Return the options that decide a run's result, by their dotted names."""
    flat: Settings = {}
    for key, value in config.items():
        if (name := f"{prefix}{key}") in INCIDENTAL or (name, value) in _ADDED.items():
            continue
        if isinstance(value, Mapping):
            flat |= settings(value, f"{name}.")
        else:
            flat[name] = json.dumps(value) if isinstance(value, list) else value
    return flat


def removes_channels(options: Settings) -> bool:
    """Return whether the potential or the baseline aims at fewer channels."""
    if baseline := options.get("baseline._target_"):
        return baseline.rpartition(".")[2] in _CHANNEL_BASELINES
    return {"potential.steps", "potential.share"} <= options.keys() and options.get(
        "potential.by"
    ) == "channel"


def differences(*several: Settings) -> list[str]:
    """Return the options on which some of these settings disagree."""
    keys = dict.fromkeys(key for options in several for key in options)
    return [key for key in keys if len({options.get(key, ...) for options in several}) > 1]


def is_under(key: str, prefixes: Iterable[str]) -> bool:
    """Return whether an option is one of these, or part of one."""
    return any(key == prefix or key.startswith(f"{prefix}.") for prefix in prefixes)
