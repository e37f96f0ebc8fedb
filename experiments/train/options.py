"""A job's options: checked, and completed with what follows from them."""

from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from smd.experiments.checks import as_count, require_choice, require_counts, require_flags, require_number
from smd.experiments.compare.rows import tuned_config
from smd.experiments.report import plain
from smd.experiments.runs import is_under
from smd.experiments.train.precision import PRECISIONS

_MIRROR_OPTIMIZERS = ("smd.SMD", "smd.MirrorAdamW")


def overrides(config: DictConfig | None = None) -> list[Override]:
    """Return the command line's overrides: this job's, or those of a configuration with Hydra's part."""
    hydra = HydraConfig.get() if config is None else config.hydra
    return OverridesParser.create().parse_overrides(list(hydra.overrides.task))


def takes_potential(config: DictConfig) -> bool:
    """Return whether the optimizer is one of ours."""
    return OmegaConf.select(config, "optimizer._target_") in _MIRROR_OPTIMIZERS


def has_target(config: DictConfig) -> bool:
    """Return whether the potential trains to a sparsity or a grid, over a number of steps."""
    return config.potential is not None and "steps" in config.potential


def completed(config: DictConfig) -> DictConfig:
    """Return the options in effect: `tuned` is looked up, and an unused potential is dropped."""
    resolved = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    resolved = DictConfig(OmegaConf.to_container(resolved, resolve=True, throw_on_missing=True))
    if not takes_potential(resolved):
        resolved.potential = None
    if resolved.tuned is not None:
        best = tuned_config(
            Path(str(resolved.tuned)).expanduser(), plain(resolved), names(resolved)["potential"]
        )
        resolved.optimizer = best["optimizer"]
    return resolved


def names(config: DictConfig) -> dict[str, str]:
    """Return what to call the run's potential, model, data and recipe: the presets, with any changes."""
    given = overrides()
    found = {key: _name(key, given) for key in ("potential", "model", "data", "recipe")}
    optimizer = _name("optimizer", given)
    if config.baseline is not None:
        found["potential"] = f"{optimizer} {_name('baseline', given)}".removeprefix("sgd ")
    elif config.potential is None:
        found["potential"] = optimizer
    elif config.optimizer._target_ == "smd.MirrorAdamW":
        found["potential"] = f"mirror_adamw {found['potential']}"
    if "path" in config.data:
        found["data"] = Path(str(config.data.path)).name
    return found


def _name(group: str, given: list[Override]) -> str:
    changes: dict[str, Any] = {
        override.key_or_group.removeprefix(f"{group}."): override.get_value_element_as_str()
        for override in given
        if override.key_or_group.startswith(f"{group}.") and not override.is_delete()
    }
    name = changes.pop("_target_", "").rpartition(".")[2] or changes.pop("name", "")
    name = name or HydraConfig.get().runtime.choices.get(group) or group
    if group not in ("potential", "model", "baseline"):
        return str(name)
    return " ".join([name, *(f"{key}={changes[key]}" for key in sorted(changes))])


def check(config: DictConfig, swept: list[str]) -> None:
    """Raise for an option that is out of range, before any work is done."""
    require_counts(config, "epochs", "batch_size")
    for key in ("seed", "shift", "cutout"):
        if type(config[key]) is not int or not 0 <= config[key] < 2**32:
            raise ValueError(f"{key} must be a whole number from 0 up, got {config[key]!r}.")
    for key in ("warmup", "validation", "label_noise", "label_smoothing"):
        require_number(config, key, 0, 1)
    require_choice(config, "precision", PRECISIONS)
    require_choice(config, "schedule", ("linear", "constant"))
    require_choice(config, "potential_on", ("all", "weights"))
    require_choice(config, "compile", ("auto", True, False))
    require_choice(config, "flip", (True, False, "alternating"))
    require_flags(config, "augment")
    if config.samples is not None:
        require_counts(config, "samples")
    if config.minutes is not None:
        require_number(config, "minutes", 0)
    if config.fit is not None and not (isinstance(config.fit, int | float) and 0 < config.fit <= 1):
        raise ValueError(f"fit must be a training accuracy from 0 to 1, got {config.fit!r}.")
    for share in levels(config, "pruned"):
        if not (isinstance(share, int | float) and 0 <= share <= 1):
            raise ValueError(f"Each of pruned must be a share from 0 to 1, got {share!r}.")
    for bits in levels(config, "bits"):
        if as_count("Each of bits", bits) > 16:
            raise ValueError(f"Each of bits must be at most 16, got {bits}.")
    if not config.validation and HydraConfig.get().runtime.choices["hydra/sweeper"] == "optuna":
        raise ValueError("Optuna tunes the validation accuracy, so validation must be above 0.")
    named = any(
        is_under(override.key_or_group, ["potential"]) and override.value() != "l2"
        for override in overrides()
    )
    if config.potential is None and named and "optimizer" not in swept:
        raise ValueError(
            f"{config.optimizer._target_} takes no potential. Use optimizer=smd or mirror_adamw."
        )
    if config.baseline is not None and takes_potential(config):
        raise ValueError("A baseline runs on one of torch's optimizers. Use optimizer=sgd or adamw.")
    if not all(isinstance(name, str) for name in levels(config, "exclude")):
        raise ValueError(f"exclude must list layers, with a number in quotes, got {config.exclude}.")


def levels(config: DictConfig, key: str) -> list[Any]:
    """Return an option that takes one item, several or none."""
    value = config[key]
    return [] if value is None else list(value) if OmegaConf.is_list(value) else [value]
