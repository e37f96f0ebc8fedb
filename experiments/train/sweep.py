"""Where runs go: a sweep's folder and its runs' names follow from the options, so that it can run again."""

import hashlib
import re
import time
from datetime import datetime
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from smd.experiments.report import plain
from smd.experiments.results import ForeignResults
from smd.experiments.runs import INCIDENTAL, Settings, differences, is_under, read, settings
from smd.experiments.sweeps import SweepCallback
from smd.experiments.train import options, plugins, ranks
from smd.experiments.train.hparams import mixed_options

_LONGEST_NAME = 150


class Sweep(SweepCallback):
    """Also tells a sweep's jobs which options vary, and when it began."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        """Fill the cache, and adapt the launcher and the sweeper."""
        given, params = options.overrides(config), config.hydra.sweeper.get("params") or {}
        planned = OverridesParser.create().parse_overrides([f"{key}={params[key]}" for key in params])
        varying = [*planned, *(override for override in given if override.is_sweep_override())]
        swept = list(dict.fromkeys(override.key_or_group for override in varying))
        fixed = [
            override.input_line
            for override in given
            if not is_under(override.key_or_group, [*swept, *INCIDENTAL])
        ]
        name = f"sweep-{digest([config.hydra.job.config_name, *sorted(swept), *sorted(map(str, fixed))])}"
        known = {"name": name, "swept": swept, "mixed": mixed_options(varying), "began": time.time()}
        OmegaConf.get_cache(config)["smd"] = known
        super().on_multirun_start(config, **kwargs)
        plugins.set_defaults(config)


def facts(config: DictConfig) -> dict[str, Any]:
    """Return the sweep's `name`, its `swept` and `mixed` options and when it `began`, or a single run's."""
    single_run = {"name": "", "swept": [], "mixed": [], "began": time.time()}
    return OmegaConf.get_cache(config).get("smd") or single_run


def join(config: DictConfig, name: str, began: float) -> None:
    """Make a single run share its deadline and its data with the others that began at that time."""
    OmegaConf.get_cache(config)["smd"] = facts(config) | {"name": name, "began": began}


def _sweep_name(*, _root_: DictConfig) -> str:
    return str(facts(_root_)["name"])


def _run_name(*, _root_: DictConfig) -> str:
    """Return the swept options' values. A digest sets the run apart where another has that name."""
    values = {
        override.key_or_group: override.get_value_element_as_str() for override in options.overrides(_root_)
    }
    swept = facts(_root_)["swept"]
    if not options.takes_potential(_root_):  # it is one run, whichever potential it is paired with
        swept = [key for key in swept if not is_under(key, ["potential"])]
    elif "optimizer" in swept and "potential" in swept:
        swept = [key for key in swept if key != "optimizer"]
    name = file_name(",".join(f"{key.removeprefix('optimizer.')}={values[key]}" for key in swept))
    try:
        wanted = settings(plain(options.completed(_root_)))
    except Exception:  # the job meets it again, and reports it
        return name
    folder, other_name = Path(_root_.hydra.sweep.dir), f"{name},{digest(sorted(wanted.items()))}"
    taken = (folder / other_name).exists() or _holds_another(folder / name, wanted)
    return other_name if ranks.from_first(taken) else name


def _holds_another(folder: Path, wanted: Settings) -> bool:
    try:
        other = read(folder)
    except ForeignResults:
        return True
    return other is not None and bool(differences(other.settings, wanted))


def file_name(text: str) -> str:
    """Return a text as the name of a folder, with a digest if it had to change."""
    safe = re.sub(r"[^\w.,=+-]", "_", text, flags=re.ASCII)[:_LONGEST_NAME]
    return (safe or "run") if safe == text else f"{safe},{digest(text)}"


def digest(item: object) -> str:
    """Return eight characters that stand for an item."""
    return hashlib.sha256(repr(item).encode()).hexdigest()[:8]


def _started() -> str:
    return ranks.from_first(f"{datetime.now():%Y-%m-%d_%H-%M-%S.%f}")


OmegaConf.register_new_resolver("smd.sweep_name", _sweep_name, replace=True)
OmegaConf.register_new_resolver("smd.run_name", _run_name, replace=True)
OmegaConf.register_new_resolver("smd.started", _started, use_cache=True, replace=True)
