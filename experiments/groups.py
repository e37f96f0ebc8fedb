"""The config groups that belong to a command, for its `--help` and its messages.

All commands share one folder, so Hydra would list them all. A preset says whose it is in a comment.
"""

import re
import textwrap
from collections.abc import Iterable
from importlib.resources import files

from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import MissingConfigException
from omegaconf import OmegaConf


def require_own_preset(command: str, arguments: Iterable[str]) -> None:
    """Raise if the command line names a preset of another command."""
    for preset in (own.removeprefix("preset=") for own in arguments if own.startswith("preset=")):
        if (owner := _owners().get(preset, command)) != command:
            raise ValueError(f"preset={preset} belongs to smd-{owner}.")


def explain_missing(command: str, error: BaseException) -> str | None:
    """Return the message for an option that its group does not have, or None for any other error."""
    if not (isinstance(error, MissingConfigException) and error.missing_cfg_file):
        return None
    group, _, option = error.missing_cfg_file.rpartition("/")
    known = _own(command, group, error.options or [])
    extra = " The extra smd-torch[sweeps] has more." * (group in ("hydra/launcher", "hydra/sweeper"))
    return f"There is no {group or 'config'} {option!r}." + f" Choose from {known}." * bool(known) + extra


def _listing() -> str:
    hydra, loader = HydraConfig.get(), GlobalHydra.instance().config_loader()
    command = hydra.job.name.removeprefix("smd-")
    lines = [
        f"{group}: {_own(command, group, loader.get_group_options(group))}"
        for group in sorted(hydra.runtime.choices)
        if not group.startswith("hydra/")
    ]
    wrapped = [textwrap.fill(line, 100, subsequent_indent="  ") for line in lines]
    return "\n".join(["== Groups: choose with GROUP=NAME ==", *wrapped, "", ""]) if lines else ""


def _own(command: str, group: str, options: Iterable[str]) -> str:
    owners = _owners() if group == "preset" else {}
    return ", ".join(option for option in options if owners.get(option, command) == command)


def _owners() -> dict[str, str]:
    return {
        path.name.removesuffix(".yaml"): re.findall(r"# For smd-(\w+)", path.read_text("utf-8"))[0]
        for path in (files("smd.conf") / "preset").iterdir()
        if path.name.endswith(".yaml")
    }


OmegaConf.register_new_resolver("smd.groups", _listing, replace=True)
