"""Defaults of Hydra's plugins that suit training.

A config file cannot set them, since its keys would have to exist in whichever launcher and sweeper is chosen.
"""

import re

from omegaconf import DictConfig, OmegaConf

_REQUEUES = 100


def set_defaults(config: DictConfig) -> None:
    """Have Optuna maximise, and Slurm give each job a GPU and requeue it, unless the user says otherwise."""
    hydra, defaults = config.hydra, dict[str, object]()
    if hydra.runtime.choices["hydra/sweeper"] == "optuna":
        defaults["hydra.sweeper.direction"] = "maximize"
    if hydra.runtime.choices["hydra/launcher"] == "submitit_slurm":
        defaults["hydra.launcher.max_num_timeout"] = hydra.launcher.max_num_timeout or _REQUEUES
        given = {**hydra.launcher, **hydra.launcher.additional_parameters}
        asks = any(re.search("gres|^gpus", key) and value is not None for key, value in given.items())
        if not asks and config.device != "cpu":
            defaults["hydra.launcher.gpus_per_node"] = 1
    typed = {override.partition("=")[0].lstrip("+") for override in hydra.overrides.hydra}
    for key in defaults.keys() - typed:
        OmegaConf.update(config, key, defaults[key])
