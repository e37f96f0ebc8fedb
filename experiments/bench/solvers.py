"""Time `predict` and `interpolate` beside their rivals, and show how far the answers differ."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product

import numpy as np
import torch
from matplotlib.figure import Figure
from omegaconf import DictConfig
from tqdm import tqdm

from smd import interpolate
from smd.experiments.bench.measure import describe, race
from smd.experiments.bench.rivals import interpolators, plain_risk
from smd.experiments.command import as_list, choose_device
from smd.experiments.report import Report
from smd.potentials import Lp
from smd.theory import Gaussian, Problem, Rademacher, SparseGaussian, Spectrum, predict

_PROBLEMS = {
    "sparse": Problem(0.3, 0.3, SparseGaussian(0.3)),
    "rademacher": Problem(0.7, 0.3, Rademacher()),
    "bilevel": Problem(0.5, 0.7, Gaussian(), Spectrum([4.0, 0.1], weights=[0.3, 0.7])),
}
_HEADER = ("case", "p", "smd ms", "fastest rival", "its ms", "rival/smd", "answers differ by")


@dataclass(frozen=True)
class Race:
    """Each contender's median `seconds` on one case, and its `answers`. Ours is "smd"."""

    case: str
    p: str
    seconds: dict[str, float]
    answers: dict[str, float]

    @property
    def rival(self) -> str:
        """The fastest of the others."""
        return min((who for who in self.seconds if who != "smd"), key=self.seconds.__getitem__)

    @property
    def ratio(self) -> float:
        """Its time over ours."""
        return self.seconds[self.rival] / self.seconds["smd"]

    def row(self) -> list[str]:
        """Return the cells under the header."""
        own, other = (f"{1e3 * self.seconds[who]:.1f}" for who in ("smd", self.rival))
        difference = abs(self.answers[self.rival] / self.answers["smd"] - 1)
        return [self.case, self.p, own, self.rival, other, f"{self.ratio:.1f}", f"{difference:.0e}"]


def run_theory(config: DictConfig, report: Report) -> None:
    """Time one point of a risk curve. The answer is the risk."""

    def risk(problem: Problem, p: float) -> float:
        return predict(problem, Lp(p)).risk

    races = []
    for (name, problem), p in tqdm(list(product(_PROBLEMS.items(), _norms(config))), unit="case"):
        contenders = {"smd": partial(risk, problem, p), "quad + brentq": partial(plain_risk, problem, p)}
        races.append(_race(name, p, contenders, config.rounds))
    _finish(report, races, describe(torch.device("cpu")))


def run_interpolate(config: DictConfig, report: Report) -> None:
    """Time one interpolator, from arrays on the host to weights on the host. The answer is their norm."""
    device, norms = choose_device(config.device), _norms(config)
    if missing := [p for p in norms if not interpolators(p)]:
        raise ValueError(f"The rival at p={missing[0]:g} is CVXPY. Install it, or pass norms=[1,inf].")

    def norm(solver: Callable[..., object], p: float, *data: object) -> float:
        return float(np.linalg.norm(np.asarray(solver(*data)), p))

    def ours(p: float, *data: object) -> object:
        features, labels = (torch.as_tensor(x, device=device) for x in data)
        return interpolate(features, labels, Lp(p)).weights.cpu()

    races = []
    for (m, n), p in tqdm(list(product(_shapes(config), norms)), unit="case"):
        data = Problem(m / n, 0.3, SparseGaussian(0.3)).sample(n)
        solvers: dict[str, Callable[..., object]] = {"smd": partial(ours, p), **interpolators(p)}
        contenders = {
            who: partial(norm, own, p, data.X.numpy(), data.y.numpy()) for who, own in solvers.items()
        }
        races.append(_race(f"{m} x {n}", p, contenders, config.rounds))
        report.save("running", races=[asdict(own) for own in races])
    _finish(report, races, describe(device))


def _norms(config: DictConfig) -> list[float]:
    return [Lp(p).p for p in as_list(config, "norms")]


def _shapes(config: DictConfig) -> list[list[int]]:
    shapes = as_list(config, "shapes")
    for shape in shapes:
        if np.shape(shape) != (2,) or not all(type(x) is int for x in shape) or not 0 < shape[0] < shape[1]:
            raise ValueError(f"Each of shapes must be [samples,weights] with fewer samples, got {shape}.")
    return shapes


def _race(case: str, p: float, contenders: Mapping[str, Callable[[], float]], rounds: int) -> Race:
    answers: dict[str, float] = {}

    def answer(who: str) -> None:
        answers[who] = contenders[who]()

    seconds = race(
        {who: partial(answer, who) for who in contenders}, lambda: None, torch.device("cpu"), rounds
    )
    return Race(case, f"{p:g}", seconds, answers)


def _finish(report: Report, races: list[Race], machine: str) -> None:
    print(f"\n{machine}")
    report.table("time", _HEADER, [own.row() for own in races])
    figure = Figure(figsize=(7, 1.2 + 0.25 * len(races)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([f"{own.case}, p = {own.p}" for own in races], [own.ratio for own in races])
    axes.bar_label(bars, fmt="%.0f", padding=2, fontsize=8)
    axes.set(title=machine, xscale="log", xlabel="the fastest rival's time / ours")
    axes.set_xlim(min(1, *(own.ratio / 2 for own in races)), 2 * max(own.ratio for own in races))
    axes.invert_yaxis()
    axes.margins(y=0.02)
    report.figure("speed", figure)
    for own in races:
        report.events.add_scalar(f"rival_over_smd/{own.case}/p={own.p}", own.ratio, 0)
    solved = all(math.isfinite(answer) for own in races for answer in own.answers.values())
    report.finish(
        "finished" if solved else "not_converged", machine=machine, races=[asdict(r) for r in races]
    )
