"""The config groups that belong to a command, for its `--help` and its messages.

All commands share one folder, so Hydra would list them all.
"""

import textwrap
from collections.abc import Iterable

from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import MissingConfigException
from omegaconf import OmegaConf

_PRESETS = {
    "linear": (
        "compression",
        "concentration",
        "convergence",
        "double_descent",
        "features",
        "figure2",
        "figure3",
        "histograms",
        "map",
    ),
    "kernel": ("descent_full", "ridge", "ridge_full"),
    "margin": ("margin_full",),
}
_OWNERS = {preset: command for command, presets in _PRESETS.items() for preset in presets}


def require_preset_of(command: str, arguments: Iterable[str]) -> None:
    """Raise if the command line names a preset of another command."""
    for preset in (
        argument.removeprefix("preset=") for argument in arguments if argument.startswith("preset=")
    ):
        if (owner := _OWNERS.get(preset, command)) != command:
            raise ValueError(f"preset={preset} belongs to smd-{owner}.")


def explain_missing(command: str, error: BaseException) -> str | None:
    """Return the message for an option that its group does not have, or None for any other error."""
    if not (isinstance(error, MissingConfigException) and error.missing_cfg_file):
        return None
    group, _, option = error.missing_cfg_file.rpartition("/")
    known = _options_of(command, group, error.options or [])
    extra = " The extra smd-torch[sweeps] has more." * (group in ("hydra/launcher", "hydra/sweeper"))
    return f"There is no {group or 'config'} {option!r}." + f" Choose from {known}." * bool(known) + extra


def _listing() -> str:
    hydra, loader = HydraConfig.get(), GlobalHydra.instance().config_loader()
    command = hydra.job.name.removeprefix("smd-")
    lines = [
        f"{group}: {_options_of(command, group, loader.get_group_options(group))}"
        for group in sorted(hydra.runtime.choices)
        if not group.startswith("hydra/")
    ]
    wrapped = [textwrap.fill(line, 100, subsequent_indent="  ") for line in lines]
    return "\n".join(["== Groups: choose with GROUP=NAME ==", *wrapped, "", ""]) if lines else ""


def _options_of(command: str, group: str, options: Iterable[str]) -> str:
    owners = _OWNERS if group == "preset" else {}
    return ", ".join(option for option in options if owners.get(option, command) == command)


OmegaConf.register_new_resolver("smd.groups", _listing, replace=True)
