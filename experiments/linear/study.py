"""What every experiment of `smd-linear` shares: its problems, its potentials, and simulating them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import torch
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf
from torch import Tensor
from tqdm import tqdm

from smd import interpolate
from smd.experiments.checks import (
    as_count,
    as_list,
    as_numbers,
    choose_potential,
    require_choice,
    require_counts,
    require_flags,
    require_number,
)
from smd.experiments.comparison import Comparison
from smd.experiments.linear.fit import fit
from smd.experiments.report import Report
from smd.memory import require_memory
from smd.potentials import Potential
from smd.theory import Data, Prediction, Prior, Problem, predict

_LOG_EVERY = 50
_MOST_FEATURES = 2**29  # 4 GiB, and as much again while they are stacked


@dataclass(frozen=True)
class Setting:
    """A problem at one size, in the named `panel` of a figure, with the entries of its `potentials`."""

    panel: str
    problem: Problem
    n: int
    potentials: list[float | str]
    features: Prior | None = None
    more_labels: dict[str, Any] = field(default_factory=dict)

    @property
    def labels(self) -> dict[str, Any]:
        """What the table shows of it."""
        general = {"panel": self.panel, "sigma": self.problem.sigma, "delta": self.problem.delta, "n": self.n}
        return general | self.more_labels

    @cached_property
    def named(self) -> dict[str, Potential]:
        """Its potentials by name."""
        return dict(choose_potential(entry, self.problem) for entry in self.potentials)


@dataclass(frozen=True)
class Runs:
    """The weights that one potential, with any penalty, gives on each draw of a setting."""

    setting: Setting
    name: str
    potential: Potential
    draws: list[Data]
    weights: Sequence[Tensor]
    converged: int
    notes: dict[str, float]
    penalty: float = 0.0

    @cached_property
    def prediction(self) -> Prediction:
        """What the theory says of them."""
        return predict(self.setting.problem, self.potential, self.penalty)

    def comparison(
        self, measure: str, samples: Sequence[float], predicted: float, **labels: Any
    ) -> Comparison:
        """Return the comparison on any measure."""
        every = {**self.setting.labels, "potential": self.name, **labels}
        return Comparison(every, measure, samples, predicted, self.converged, dict(self.notes))

    def risk(self, **labels: Any) -> Comparison:
        """Return the comparison on the risk."""
        risks = [data.risk(weights) for data, weights in zip(self.draws, self.weights, strict=True)]
        return self.comparison("risk", risks, self.prediction.risk, **labels)


class Study:
    """One run of the command.

    Attributes:
        settings: Each panel at each σ, δ and n.
        extras: What else an experiment wants in results.json.
    """

    def __init__(self, config: DictConfig, report: Report) -> None:
        require_counts(config, "seeds", "max_steps")
        require_number(config, "seed", 0)
        require_number(config, "momentum", 0, 1)
        require_number(config, "tolerance", 0, 1)
        require_choice(config, "solver", ("smd", "interpolate"))
        require_flags(config, "excess")
        if not (config.panels is None or OmegaConf.is_dict(config.panels)):
            raise ValueError(f"panels must be null, or hold each panel by its name, got {config.panels!r}.")
        self.config, self.report = config, report
        self.extras: dict[str, Any] = {}
        self.settings = list(self._settings())
        for setting in self.settings:
            if setting.problem.delta >= 1 and config.experiment != "double_descent":
                raise ValueError(
                    f"To interpolate, delta must be between 0 and 1, got {setting.problem.delta:g}. "
                    "preset=double_descent goes beyond."
                )
            if (count := config.seeds * setting.problem.delta * setting.n**2) > _MOST_FEATURES:
                raise ValueError(
                    f"The features of {config.seeds} seeds at n={setting.n} pass the limit of 4 GiB."
                )
            copies = 2 if config.solver == "smd" else 1 + 3 / config.seeds
            require_memory(f"n={setting.n} with {config.seeds} seeds", 8 * count * copies)

    @property
    def method(self) -> str:
        """How the points were found, for a figure's title."""
        sizes = {setting.n for setting in self.settings}
        size = f"n = {min(sizes)}, " if len(sizes) == 1 else ""
        return f"{'SMD' if self.config.solver == 'smd' else 'interpolate'}, {size}{self.config.seeds} seeds"

    def by_panel(self) -> dict[str, list[Setting]]:
        """Return each panel's settings."""
        return {s.panel: [other for other in self.settings if other.panel == s.panel] for s in self.settings}

    def single(self) -> Setting:
        """Return the setting, for an experiment that takes only one."""
        if len(self.settings) > 1:
            raise ValueError(
                f"The {self.config.experiment} experiment takes one delta, sigma and n. Sweep with -m."
            )
        return self.settings[0]

    def draws(self, setting: Setting) -> list[Data]:
        """Return the data, which all potentials share."""
        stream = (int(self.config.seed), round(setting.problem.delta * setting.n))
        return [
            setting.problem.sample(setting.n, (*stream, run), setting.features)
            for run in range(self.config.seeds)
        ]

    def solvable(self, setting: Setting) -> dict[str, Potential]:
        """Return the setting's potentials by name, less those that SMD is to train but cannot."""
        named = setting.named
        if self.config.solver != "smd":
            return named
        kinked = [p for p in named.values() if p.homogeneous_degree() in (1, math.inf)]
        if len(kinked) == len(named):
            kinked[0].require_invertible()
        return {name: potential for name, potential in named.items() if potential not in kinked}

    def simulate(self, settings: Sequence[Setting]) -> Iterator[Runs]:
        """Yield the runs of each setting and potential."""
        potentials = [self.solvable(setting) for setting in settings]
        if any(len(named) < len(setting.named) for setting, named in zip(settings, potentials, strict=True)):
            print("SMD cannot train l1 or linf, so they get no points. solver=interpolate gives them.")
        with tqdm(total=sum(map(len, potentials)), unit="fit") as self._progress:
            for setting, named in zip(settings, potentials, strict=True):
                draws = self.draws(setting)
                for name, potential in named.items():
                    self._progress.set_description(f"delta={setting.problem.delta:g} {name}")
                    tag = self._tag(name, setting, settings)
                    runs = Runs(setting, name, potential, draws, *self._solve(draws, potential, tag))
                    self.report.events.add_scalar(f"risk/{tag}", runs.risk().mean, runs.notes.get("steps", 0))
                    yield runs
                    self._progress.update()

    def _solve(
        self, draws: list[Data], potential: Potential, tag: str
    ) -> tuple[list[Tensor], int, dict[str, float]]:
        if self.config.solver == "interpolate":
            return interpolated(draws, potential), len(draws), {}

        def log(step: int, residuals: Tensor) -> None:
            if step % _LOG_EVERY == 0:
                worst, refresh = residuals.max(), step % (10 * _LOG_EVERY) == 0
                self.report.events.add_scalar(f"log10_residual/{tag}", worst.log10(), step)
                self._progress.set_postfix(step=step, residual=f"{worst:.0e}", refresh=refresh)

        features, labels, variances = stacked(draws)
        trained = fit(
            features,
            labels,
            potential.bind(variances),
            momentum=self.config.momentum,
            tolerance=self.config.tolerance,
            max_steps=self.config.max_steps,
            on_step=log,
        )
        return list(trained.weights), int(trained.converged.sum()), {"steps": trained.steps}

    @staticmethod
    def _tag(name: str, setting: Setting, settings: Sequence[Setting]) -> str:
        varied = [
            key for key in setting.labels if key == "delta" or len({s.labels[key] for s in settings}) > 1
        ]
        return f"{name}/" + ",".join(f"{key}={setting.labels[key]}" for key in varied)

    def _settings(self) -> Iterator[Setting]:
        config = self.config
        for name, panel in (config.panels or {None: {}}).items():
            merged = OmegaConf.create({**config.problem, "potentials": config.potentials, **panel})
            prior, spectrum = (instantiate(merged[key], _convert_="all") for key in ("prior", "spectrum"))
            title = str(name or type(prior).__name__)
            for sigma, delta, n in product(
                as_numbers(merged, "sigma"), as_numbers(merged, "delta"), as_list(config, "n")
            ):
                problem = Problem(delta, sigma, prior, spectrum)
                yield Setting(title, problem, as_count("n", n), as_list(merged, "potentials"))


def interpolated(draws: Sequence[Data], potential: Potential) -> list[Tensor]:
    """Return the exact interpolator's weights for each draw."""
    return [interpolate(data.X, data.y, potential.bind(data.variances)).weights for data in draws]


def stacked(draws: Sequence[Data]) -> tuple[Tensor, Tensor, Tensor]:
    """Return the features, labels and variances of all the draws, along a new first dimension."""
    features, labels, variances = (
        torch.stack([getattr(d, key) for d in draws]) for key in ("X", "y", "variances")
    )
    return features, labels, variances
