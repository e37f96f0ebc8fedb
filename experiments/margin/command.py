"""Draw the three figures, and print their comparisons."""

from omegaconf import DictConfig

from smd.experiments.checks import require_choice
from smd.experiments.comparison import conclude
from smd.experiments.margin import boosting, convergence, limits
from smd.experiments.margin.shared import Setup
from smd.experiments.report import Report


def run(config: DictConfig, report: Report) -> None:
    """Run `smd-margin`."""
    require_choice(config, "experiment", ["margin"])
    setup = Setup(config, report)
    comparisons = limits.run(setup)
    comparisons += boosting.run(setup, comparisons)
    for comparison in comparisons:
        tag = f"{comparison.measure}/{comparison.labels['potential']}"
        report.events.add_scalar(tag, comparison.mean, round(comparison.labels["ratio"] * config.samples))
    conclude(
        report,
        "margin",
        comparisons,
        threshold=setup.problems[0].threshold,
        convergence=convergence.run(setup),
    )
