"""Run one suite of timings."""

from collections.abc import Callable
from functools import partial

from omegaconf import DictConfig

from smd.experiments.bench import epochs, estimator, regression, solvers, steps, targets
from smd.experiments.checks import require_choice, require_counts
from smd.experiments.report import Report

SUITES: dict[str, Callable[[DictConfig, Report], None]] = {
    "step": steps.run,
    "adamw": partial(steps.run, baseline="adamw"),
    "targets": targets.run,
    "epoch": epochs.run,
    "theory": solvers.run_theory,
    "interpolate": solvers.run_interpolate,
    "regress": regression.run,
    "estimator": estimator.run,
    "margin": solvers.run_margin,
    "kernel": solvers.run_kernel,
}


def run(config: DictConfig, report: Report) -> None:
    """Run `smd-bench`."""
    require_counts(config, "rounds")
    require_choice(config, "suite", list(SUITES))
    SUITES[config.suite](config, report)
