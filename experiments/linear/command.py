"""Run the experiment that the preset names, and print its verdicts."""

from collections.abc import Callable

from omegaconf import DictConfig

from smd.experiments.checks import require_choice
from smd.experiments.linear import convergence, double_descent, finite, landscape, risk, shapes, weights
from smd.experiments.linear.study import Study
from smd.experiments.report import Report
from smd.experiments.verdict import Verdict, conclude

EXPERIMENTS: dict[str, Callable[[Study], list[Verdict]]] = {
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
    verdicts = EXPERIMENTS[config.experiment](study)
    conclude(report, config.experiment, verdicts, **study.extras)
