"""What the figures of `smd-margin` share: the problems, the norms and the draws."""

from collections.abc import Iterator
from dataclasses import replace

from hydra.utils import instantiate
from omegaconf import DictConfig
from scipy.special import expit, ndtr

from smd import Classifier, NotSeparableError, max_margin
from smd.experiments.checks import as_numbers, require_choice, require_counts, require_number
from smd.experiments.margin.learners import LOG_LOSSES
from smd.experiments.report import Report
from smd.memory import require_memory
from smd.potentials import Lp
from smd.theory import Classification, LabelledData
from smd.theory.classification.labels import Link

_LINKS: dict[str, Link] = {"logistic": expit, "probit": ndtr, "sign": lambda score: score > 0}
_MOST_FEATURES = 2**27  # 1 GiB, of which the solver holds several copies


class Setup:
    """One run of the command.

    Attributes:
        problems: One for each ratio at which the data are separable.
        potentials: The norms, by name.
    """

    def __init__(self, config: DictConfig, report: Report) -> None:
        require_counts(config, "samples", "seeds", "rounds", "steps")
        require_number(config, "seed", 0)
        require_number(config, "problem.strength", 0)
        require_choice(config, "problem.link", list(_LINKS))
        require_choice(config, "loss", list(LOG_LOSSES))
        if not (isinstance(config.shrinkage, int | float) and 0 < config.shrinkage <= 1):
            raise ValueError(f"shrinkage must be above 0 and at most 1, got {config.shrinkage!r}.")
        self.config, self.report, options = config, report, config.problem
        prior, spectrum = (instantiate(options[key], _convert_="all") for key in ("prior", "spectrum"))
        base = Classification(1.0, options.strength, prior, spectrum, _LINKS[options.link])
        problems = [replace(base, ratio=ratio) for ratio in sorted(as_numbers(options, "ratio"))]
        self.problems = [problem for problem in problems if problem.ratio > base.threshold]
        if len(self.problems) < len(problems):
            text = f"The data are not separable up to a ratio of {base.threshold:.4f}"
            if not self.problems:
                raise ValueError(f"{text}. Choose a larger problem.ratio.")
            print(f"{text}, so those ratios are left out.")
        if config.samples**2 * (problems[-1].ratio + 1) > _MOST_FEATURES:
            raise ValueError(
                f"{config.samples} samples at ratio {problems[-1].ratio:g} pass the limit of 1 GiB."
            )
        require_memory(f"samples={config.samples}", 8 * 4 * config.samples**2 * problems[-1].ratio)
        self.potentials = {f"l{Lp(p).p:g}": Lp(p) for p in as_numbers(config, "norms")}

    def draws(self, problem: Classification) -> Iterator[LabelledData]:
        """Yield the data of each seed. The samples are as many at every ratio."""
        n = max(1, round(problem.ratio * self.config.samples))
        return (problem.sample(n, (int(self.config.seed), n, run)) for run in range(self.config.seeds))


def classifier(data: LabelledData, potential: Lp) -> Classifier | None:
    """Return the maximum-margin classifier, or None if this draw happens not to be separable."""
    try:
        return max_margin(data.X, data.y, potential)
    except NotSeparableError:
        return None
