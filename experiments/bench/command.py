"""Run one suite of timings."""

from omegaconf import DictConfig

from smd.experiments.bench import epochs, solvers, steps
from smd.experiments.command import command, require_counts
from smd.experiments.report import Report

SUITES = {
    "step": steps.run,
    "epoch": epochs.run,
    "theory": solvers.run_theory,
    "interpolate": solvers.run_interpolate,
    "margin": solvers.run_margin,
    "kernel": solvers.run_kernel,
}


@command("bench")
def main(config: DictConfig, report: Report) -> None:
    """Run `smd-bench`."""
    require_counts(config, "rounds")
    if config.suite not in SUITES:
        raise ValueError(f"There is no suite {config.suite!r}. Choose from {', '.join(SUITES)}.")
    SUITES[config.suite](config, report)
