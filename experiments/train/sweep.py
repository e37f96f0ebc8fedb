"""Where runs go: a sweep's folder and its runs' names follow from the options, so that it can run again."""

import hashlib
import re
import time
from datetime import datetime
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from smd.experiments.report import plain
from smd.experiments.runs import INCIDENTAL, differences, is_under, read, settings
from smd.experiments.train import options, ranks

_LONGEST_NAME = 150


class Sweep(Callback):
    """Tells a sweep's jobs which options vary, and when it began.

    Hydra hands OmegaConf's cache on to every job, whatever the launcher.
    """

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        """Fill the cache."""
        given = options.overrides(config)
        keys = [*(config.hydra.sweeper.get("params") or {})]
        keys += [own.key_or_group for own in given if own.is_sweep_override()]
        swept = list(dict.fromkeys(key.lstrip("+") for key in keys))
        fixed = [own.input_line for own in given if not is_under(own.key_or_group, [*swept, *INCIDENTAL])]
        name = f"sweep-{_digest([config.hydra.job.config_name, *sorted(swept), *sorted(map(str, fixed))])}"
        OmegaConf.get_cache(config)["smd"] = {"name": name, "swept": swept, "began": time.time()}


def facts(config: DictConfig) -> dict[str, Any]:
    """Return the sweep's `name`, the `swept` options and the time when it `began`, or a single run's."""
    return OmegaConf.get_cache(config).get("smd") or {"name": "", "swept": [], "began": time.time()}


def _sweep_name(*, _root_: DictConfig) -> str:
    return str(facts(_root_)["name"])


def _run_name(*, _root_: DictConfig) -> str:
    """Return the swept options' values. A digest sets the run apart where another has that name."""
    values = {own.key_or_group: own.get_value_element_as_str() for own in options.overrides(_root_)}
    swept = facts(_root_)["swept"]
    try:
        config = options.completed(_root_)
        if config.potential is None:  # a baseline is one run, whichever potential it is paired with
            swept = [key for key in swept if not is_under(key, ["potential"])]
        elif "optimizer" in swept and "potential" in swept:
            swept = [key for key in swept if key != "optimizer"]
        wanted = settings(plain(config))
        name = _file_name(",".join(f"{key.removeprefix('optimizer.')}={values[key]}" for key in swept))
        other = read(Path(_root_.hydra.sweep.dir, name))
    except Exception:  # the job meets it again, and reports it
        return f"failed-{_root_.hydra.job.num}"
    taken = other is not None and bool(differences(other.settings, wanted))
    return f"{name},{_digest(sorted(wanted.items()))}" if ranks.from_first(taken) else name


def _file_name(text: str) -> str:
    safe = re.sub(r"[^\w.,=+-]", "_", text, flags=re.ASCII)[:_LONGEST_NAME]
    return (safe or "run") if safe == text else f"{safe},{_digest(text)}"


def _digest(item: object) -> str:
    return hashlib.sha256(repr(item).encode()).hexdigest()[:8]


def _started() -> str:
    return ranks.from_first(f"{datetime.now():%Y-%m-%d_%H-%M-%S.%f}")


OmegaConf.register_new_resolver("smd.sweep_name", _sweep_name, replace=True)
OmegaConf.register_new_resolver("smd.run_name", _run_name, replace=True)
OmegaConf.register_new_resolver("smd.started", _started, use_cache=True, replace=True)
