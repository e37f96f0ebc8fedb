"""What every command shares on the way in: Hydra, short error messages, and common options."""

import functools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import hydra
import torch
from hydra.core.hydra_config import HydraConfig
from hydra.errors import InstantiationException
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from smd.experiments.report import Report
from smd.potentials import Lp, Potential
from smd.theory import Problem, optimal_potential

MISTAKES = (ValueError, TypeError, OverflowError, OSError, InstantiationException, OmegaConfBaseException)


def command(config_name: str) -> Callable[[Callable[[DictConfig, Report], None]], Callable[[], None]]:
    """Make a console script of a function that takes its configuration and a `Report`."""

    def decorate(run: Callable[[DictConfig, Report], None]) -> Callable[[], None]:
        @hydra.main(version_base="1.3", config_path="pkg://smd.conf", config_name=config_name)
        @functools.wraps(run)
        def main(config: DictConfig) -> None:
            try:
                with Report(Path(HydraConfig.get().runtime.output_dir), config) as report:
                    run(config, report)
            except MISTAKES as error:
                if os.environ.get("HYDRA_FULL_ERROR") == "1":
                    raise
                cause = error.__cause__ if isinstance(error, InstantiationException) else None
                raise SystemExit(f"smd-{config_name}: {cause or error}") from error

        script: Callable[[], None] = main
        return script

    return decorate


def as_list(config: DictConfig, key: str) -> list[Any]:
    """Return an option that takes one item or several."""
    items = list(config[key]) if isinstance(config[key], ListConfig) else [config[key]]
    if not items:
        raise ValueError(f"{key} is empty.")
    return items


def require_counts(config: DictConfig, *keys: str) -> None:
    """Check that these options are positive whole numbers."""
    for key in keys:
        as_count(key, config[key])


def as_count(key: str, value: object) -> int:
    """Return an option, or one of its items, if it is a positive whole number."""
    if type(value) is not int or value < 1:
        raise ValueError(f"{key} must be a whole number from 1 up, got {value!r}.")
    return value


def require_number(config: DictConfig, key: str, low: float, high: float = math.inf) -> None:
    """Check that an option is a number from `low` up to, but not including, `high`."""
    if not (isinstance(value := OmegaConf.select(config, key), int | float) and low <= value < high):
        raise ValueError(f"{key} must be a number in [{low:g}, {high:g}), got {value!r}.")


def require_choice(config: DictConfig, key: str, choices: Sequence[object]) -> None:
    """Check that an option is one of a few values."""
    if (value := OmegaConf.select(config, key)) not in choices:
        listed = " or ".join(", ".join(map(str, choices)).lower().rsplit(", ", 1))
        raise ValueError(f"{key} must be {listed}, got {value!r}.")


def choose_device(name: str) -> torch.device:
    """Return the named device, where "auto" is the GPU if there is one."""
    try:
        device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
    except RuntimeError as error:
        raise ValueError(f"device={name} is not auto, cpu, cuda or another of torch's devices.") from error
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device={name}, but torch sees {torch.cuda.device_count()} CUDA GPUs.")
    return device


def choose_potential(
    entry: float | str, problem: Problem, named: Mapping[str, Potential] | None = None
) -> tuple[str, Potential]:
    """Return the name and the potential for an entry of a `potentials` list."""
    named = named or {}
    if entry == "optimal":
        return "optimal", optimal_potential(problem)
    if isinstance(entry, str):
        if entry in named:
            return entry, named[entry]
        names = " or ".join(f'"{name}"' for name in ("optimal", *named))
        raise ValueError(f"Each of potentials must be a number p or {names}, got {entry!r}.")
    return f"l{entry:g}", Lp(entry)
