"""Run the experiment that the preset names, and print its table."""

from hydra.utils import instantiate
from omegaconf import DictConfig

from smd.experiments.checks import choose_device, require_choice, require_counts, require_number
from smd.experiments.comparison import conclude
from smd.experiments.kernel import descent, ridge
from smd.experiments.report import Report
from smd.solvers.ridge import MOST_SAMPLES

EXPERIMENTS = {"descent": descent.run, "ridge": ridge.run}


def run(config: DictConfig, report: Report) -> None:
    """Run `smd-kernel`."""
    require_choice(config, "experiment", list(EXPERIMENTS))
    require_counts(config, "n", "seeds")
    require_number(config, "n", 2, MOST_SAMPLES + 1)
    require_number(config, "seed", 0)
    kernel, device = instantiate(config.kernel, _convert_="all"), choose_device(config.device)
    comparisons, extras = EXPERIMENTS[config.experiment](config, report, kernel, device)
    conclude(report, config.experiment, comparisons, **extras)
