"""A run's row in TensorBoard's HParams table, which sorts and filters only a column of one type."""

from collections.abc import Iterable
from typing import Any

from hydra.core.override_parser.types import ChoiceSweep, Override
from omegaconf import DictConfig, OmegaConf

from smd.experiments.runs import INCIDENTAL, is_under
from smd.experiments.train import options

_MAIN = ("optimizer.lr", "optimizer.weight_decay", "seed")
# Each takes a number or a flag, and also a word or a list.
_ALWAYS_TEXT = ("optimizer.scale", "pruned", "bits", "potential.bits", "baseline.bits", "flip")


def hyperparameters(config: DictConfig, names: dict[str, str], mixed: Iterable[str]) -> dict[str, Any]:
    """Return the main options and any other that the command line sets, the `mixed` ones as text."""
    shown: dict[str, Any] = {"potential": names["potential"]}
    for key in (*_MAIN, *(override.key_or_group for override in options.overrides())):
        value = names.get(key, OmegaConf.select(config, key))
        if OmegaConf.is_dict(value) or is_under(key, INCIDENTAL):
            continue
        if key in (*_ALWAYS_TEXT, *mixed) or _column_type(value) is str:
            value = "null" if value is None else str(value)
        if value is not None:
            shown[key.removeprefix("optimizer.")] = value
    return shown


def mixed_options(overrides: Iterable[Override]) -> list[str]:
    """Return the options that are swept over values of several types. A null only leaves its cell empty."""
    return [
        override.key_or_group
        for override in overrides
        if isinstance(sweep := override.value(), ChoiceSweep)
        and len({_column_type(value) for value in sweep.list} - {None}) > 1
    ]


def _column_type(value: object) -> type | None:
    if value is None:
        return None
    return bool if isinstance(value, bool) else float if isinstance(value, int | float) else str
