"""Reading and checking the options that several commands have."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from omegaconf import DictConfig, ListConfig, OmegaConf

from smd.experiments.sweeps import worker_number
from smd.potentials import Lp, Potential
from smd.theory import Problem, optimal_potential


def as_list(config: DictConfig, key: str) -> list[Any]:
    """Return an option that takes one item or several."""
    items = list(config[key]) if isinstance(config[key], ListConfig) else [config[key]]
    if not items:
        raise ValueError(f"{key} is empty.")
    return items


def as_numbers(config: DictConfig, key: str) -> list[float]:
    """Return an option that takes one number or several."""
    if wrong := [item for item in as_list(config, key) if type(item) not in (int, float)]:
        raise ValueError(f"{key} must be a number or a list of them, got {wrong[0]!r}.")
    return list(map(float, as_list(config, key)))


def require_flags(config: DictConfig, *keys: str) -> None:
    """Check that these options are true or false."""
    for key in keys:
        require_choice(config, key, (True, False))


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


def choose_device(name: str, float64: bool = True) -> torch.device:
    """Return the named device. "auto" is a GPU if there is one, but not Apple's for work in `float64`.

    Unless the name has an index, the parallel workers of a sweep take turns at the CUDA GPUs.
    """
    if name == "auto":
        mps = torch.backends.mps.is_available() and not float64
        name = "cuda" if torch.cuda.is_available() else "mps" if mps else "cpu"
    if name == "cuda" and torch.cuda.device_count() > 1 and (number := worker_number()):
        name = f"cuda:{number % torch.cuda.device_count()}"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise ValueError(f"device={name} is not auto, cpu, cuda or another of torch's devices.") from error
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device={name}, but torch sees {torch.cuda.device_count()} CUDA GPUs.")
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if device.type not in ("cpu", accelerator and accelerator.type):
        raise ValueError(f"device={name}, but torch sees no such device.")
    if device.type == "mps" and float64:
        raise ValueError("This needs float64, which Apple's MPS lacks. Use device=cpu.")
    return device


def choose_potential(
    entry: float | str, problem: Problem, named: Mapping[str, Potential] | None = None
) -> tuple[str, Potential]:
    """Return the name and the potential for an entry of a `potentials` list."""
    named = named or {}
    if entry == "optimal":
        return "optimal", optimal_potential(problem)
    if not isinstance(entry, int | float):
        if isinstance(entry, str) and entry in named:
            return entry, named[entry]
        names = " or ".join(f'"{name}"' for name in ("optimal", *named))
        raise ValueError(f"Each of potentials must be a number p or {names}, got {entry!r}.")
    return f"l{entry:g}", Lp(entry)
