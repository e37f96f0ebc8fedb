"""Draw the three figures, and print their verdicts."""

from omegaconf import DictConfig

from smd.experiments.checks import require_choice
from smd.experiments.margin import boosting, convergence, limits
from smd.experiments.margin.shared import Setup
from smd.experiments.report import Report
from smd.experiments.verdict import conclude


def run(config: DictConfig, report: Report) -> None:
    """Run `smd-margin`."""
    require_choice(config, "experiment", ["margin"])
    setup = Setup(config, report)
    verdicts = limits.run(setup)
    verdicts += boosting.run(setup, verdicts)
    for own in verdicts:
        tag = f"{own.measure}/{own.labels['potential']}"
        report.events.add_scalar(tag, own.mean, round(own.labels["ratio"] * config.samples))
    conclude(
        report, "margin", verdicts, threshold=setup.problems[0].threshold, convergence=convergence.run(setup)
    )
