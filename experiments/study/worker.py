"""One run of `smd-train`, in a process that goes on to others and so keeps its data and compiled code."""

import gc
import logging
import traceback
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import torch
from hydra import compose, initialize_config_module
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import OmegaConf

from smd.experiments.cli import freeze_imports
from smd.experiments.errors import explain
from smd.experiments.report import Report
from smd.experiments.train import command, sweep


@dataclass(frozen=True)
class Site:
    """What all the runs of a study share.

    Attributes:
        folder: The study's own.
        began: The time from which `minutes` counts.
        config_dirs: Where the user's presets are.
    """

    folder: Path
    began: float
    config_dirs: list[str]


def start(threads: int) -> None:
    """Prepare a new process."""
    torch.set_num_threads(threads)
    freeze_imports()


def train(site: Site, folder: Path, overrides: list[str]) -> str | None:
    """Start, resume or skip a run, whose output goes to its log. Return the message if it fails."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "smd-train.log"
    with path.open("a", encoding="utf-8") as log, redirect_stdout(log), redirect_stderr(log):
        logging.basicConfig(stream=log, force=True)
        try:
            _train(site, folder, overrides)
        except Exception as error:
            traceback.print_exc()
            return explain(error)
        finally:
            gc.collect()  # a trainer's cycles hold its CUDA graph
    return None


def _train(site: Site, folder: Path, overrides: list[str]) -> None:
    search_path = f"hydra.searchpath={site.config_dirs}"
    with initialize_config_module("smd.conf", version_base="1.3", job_name="smd-train"):
        whole = compose("train", [*overrides, search_path], return_hydra_config=True)
    whole.hydra.mode, whole.hydra.runtime.output_dir = RunMode.MULTIRUN, str(folder)
    whole.hydra.sweep.dir = str(site.folder)  # where workers take turns at the GPUs
    HydraConfig.instance().set_config(whole)
    config = OmegaConf.masked_copy(whole, [str(key) for key in whole if key != "hydra"])
    sweep.join(config, site.folder.name, site.began)
    with Report(folder, config, "smd-train") as report:
        try:
            command.run(config, report)
        except Exception as error:
            report.fail(explain(error), even_unstarted=False)
            raise
