"""Run the experiment that the preset names, and print its comparisons."""

from collections.abc import Callable

from omegaconf import DictConfig

from smd.experiments.checks import require_choice
from smd.experiments.comparison import Comparison, conclude
from smd.experiments.linear import convergence, double_descent, finite, landscape, risk, shapes, weights
from smd.experiments.linear.study import Study
from smd.experiments.report import Report

EXPERIMENTS: dict[str, Callable[[Study], list[Comparison]]] = {
    "risk": risk.run,
    "shapes": shapes.run,
    "convergence": convergence.run,
    "concentration": finite.concentration,
    "features": finite.features,
    "histograms": weights.histograms,
    "compression": weights.compression,
    "double_descent": double_descent.run,
    "map": landscape.run,
}


def run(config: DictConfig, report: Report) -> None:
    """Run `smd-linear`."""
    require_choice(config, "experiment", list(EXPERIMENTS))
    study = Study(config, report)
    comparisons = EXPERIMENTS[config.experiment](study)
    conclude(report, config.experiment, comparisons, **study.extras)
