"""The console scripts: Hydra around each command's `run`.

Nothing here imports torch, so `--help` and a mistyped option answer at once.
"""

import argparse
import atexit
import gc
import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import env_override
from omegaconf import DictConfig

from smd.experiments import groups, sweeps
from smd.experiments.errors import explain

Command = Callable[..., float | None]

_FULL_ERROR = "HYDRA_FULL_ERROR"
_THRESHOLDS = gc.get_threshold()


def _script(name: str) -> Callable[[], None]:
    def main() -> None:
        short = os.environ.get(_FULL_ERROR) != "1"

        def stop(text: str) -> NoReturn:
            raise SystemExit(f"smd-{name}: {text}") from None

        @hydra.main(version_base="1.3", config_path="pkg://smd.conf", config_name=name)
        def job(config: DictConfig) -> float | None:
            try:
                return _run(name, config)
            except Exception as error:
                _log_traceback()
                if not short:
                    raise
                if not sweeps.outlives_failures(config):
                    stop(explain(error))
                print(f"This job failed: {explain(error)}", file=sys.stderr)
                sweeps.leave_failure(config, explain(error))
            gc.collect()  # the traceback's frames may hold most of a GPU's memory
            return None

        gc.set_threshold(10**6)  # imports make millions of objects, and next to no garbage
        message = ""
        try:
            groups.require_preset_of(name, sys.argv)
            with _help_as_text(), env_override({_FULL_ERROR: "1"}):  # so that Hydra passes its errors on
                job()
        except (Exception, KeyboardInterrupt) as error:
            if not short:
                raise
            message = groups.explain_missing(name, error) or explain(error, starting=True)
        finally:
            gc.set_threshold(*_THRESHOLDS)
            failures = sweeps.collect_failures()
        if message or failures:
            stop(f"{message}\n{failures}".strip())

    return main


@contextmanager
def _help_as_text() -> Iterator[None]:
    """Make Hydra 1.3's help for `--shell-completion` a string, without which argparse refuses the flag."""
    parser: Any = argparse.ArgumentParser
    add = parser.add_argument

    def add_argument(self: argparse.ArgumentParser, *flags: str, **options: Any) -> Any:
        if "--shell-completion" in flags:
            options["help"] = "Install or uninstall completion, as in: -sc install=bash"
        return add(self, *flags, **options)

    parser.add_argument = add_argument
    try:
        yield
    finally:
        del parser.add_argument  # which uncovers the inherited one


def _run(name: str, config: DictConfig) -> float | None:
    """Run a command, and return its score for a sweeper, if it has one."""
    from smd.experiments.report import Report

    run, runtime = _load(name), HydraConfig.get().runtime
    gc.set_threshold(*_THRESHOLDS)
    # Relative paths start where the command was typed, even under hydra.job.chdir.
    with chdir(runtime.cwd), Report(Path(runtime.output_dir), config, f"smd-{name}") as report:
        try:
            return run(config, report)
        except Exception as error:
            with suppress(OSError):  # a full disk must not hide the first error
                report.fail(explain(error), even_unstarted=sweeps.outlives_failures(config))
            raise


def _log_traceback() -> None:
    """Add the current error to the job's log. Hydra's logger would also print it."""
    hydra = HydraConfig.get()
    path = Path(hydra.runtime.output_dir, f"{hydra.job.name}.log")
    with suppress(OSError), path.open("a", encoding="utf-8") as log:
        log.write(f"[{datetime.now():%Y-%m-%d %H:%M:%S}] The job failed.\n{traceback.format_exc()}")


@cache
def _load(name: str) -> Command:
    run: Command = importlib.import_module(f"smd.experiments.{name}.command").run
    freeze_imports()
    return run


def freeze_imports() -> None:
    """Exclude the imported modules from garbage collection, which would otherwise traverse torch."""
    gc.freeze()
    atexit.register(gc.unfreeze)  # or Triton's bindings report their types as leaks


bench, compare, kernel, linear, margin, study, train = map(
    _script, ("bench", "compare", "kernel", "linear", "margin", "study", "train")
)
