"""The console scripts: Hydra around each command's `run`.

Nothing here imports torch, so `--help` and a mistyped option answer at once.
"""

import gc
import importlib
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NoReturn

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import env_override
from omegaconf import DictConfig

from smd.experiments import groups
from smd.experiments.mistakes import Mistake, explain

_FULL_ERROR = "HYDRA_FULL_ERROR"
_THRESHOLDS = gc.get_threshold()


def _script(name: str) -> Callable[[], None]:
    def main() -> None:
        short = os.environ.get(_FULL_ERROR) != "1"

        def stop(text: str) -> NoReturn:
            raise SystemExit(f"smd-{name}: {text}") from None

        @hydra.main(version_base="1.3", config_path="pkg://smd.conf", config_name=name)
        def job(config: DictConfig) -> None:
            try:
                _run(name, config)
            except Exception as error:
                if not short:
                    raise
                if HydraConfig.get().runtime.choices["hydra/launcher"] == "basic":
                    stop(explain(error))  # Hydra would first try every other job of a sweep
                raise Mistake(explain(error)) from None  # which pickles, whatever the error was

        gc.set_threshold(10**6)  # imports make millions of objects, and next to no garbage
        try:
            groups.require_own_preset(name, sys.argv)
            with env_override({_FULL_ERROR: "1"}):  # so that Hydra passes its errors on
                job()
        except (Exception, KeyboardInterrupt) as error:
            if not short:
                raise
            stop(groups.explain_missing(name, error) or explain(error, starting=True))
        finally:
            gc.set_threshold(*_THRESHOLDS)

    return main


def _run(name: str, config: DictConfig) -> None:
    from smd.experiments.report import Report

    run = _load(name)
    gc.set_threshold(*_THRESHOLDS)
    with Report(Path(HydraConfig.get().runtime.output_dir), config) as report:
        run(config, report)


@cache
def _load(name: str) -> Callable[..., None]:
    run: Callable[..., None] = importlib.import_module(f"smd.experiments.{name}.command").run
    gc.freeze()  # which spares every later collection, and the exit, a walk through torch
    return run


bench, compare, kernel, linear, margin, train = map(
    _script, ("bench", "compare", "kernel", "linear", "margin", "train")
)
