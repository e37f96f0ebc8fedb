"""Compare `MirrorRegressor` with scikit-learn's cross-validated linear models, in test error and in time."""

import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from statistics import fmean, geometric_mean
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from omegaconf import DictConfig
from tqdm import tqdm

from smd.experiments.bench.measure import describe
from smd.experiments.bench.regression_data import Split, chosen_cases
from smd.experiments.report import Report

_OURS, _TIMED_RIVAL = "smd", "ElasticNetCV"
_HEADER = ("case", "smd error", "best rival", "smd/best", "estimated/held out", "smd ms", "ElasticNetCV/smd")


@dataclass(frozen=True)
class Comparison:
    """One case's means over its splits. Errors are shares of the labels' variance.

    Attributes:
        case: Its name.
        errors: Each model's squared error on the test samples.
        seconds: The time of each model's fit.
        estimated_error: `MirrorRegressor`'s `estimated_risk_`.
    """

    case: str
    errors: dict[str, float]
    seconds: dict[str, float]
    estimated_error: float

    @property
    def best_rival(self) -> str:
        """The rival with the least test error, chosen in hindsight."""
        return min((who for who in self.errors if who != _OURS), key=self.errors.__getitem__)

    @property
    def error_ratio(self) -> float:
        """Our test error over the best rival's."""
        return self.errors[_OURS] / self.errors[self.best_rival]

    @property
    def estimate_ratio(self) -> float:
        """Our estimated error over our test error."""
        return self.estimated_error / self.errors[_OURS]

    @property
    def speedup(self) -> float:
        """`ElasticNetCV`'s time over ours."""
        return self.seconds[_TIMED_RIVAL] / self.seconds[_OURS]

    def row(self) -> list[str]:
        """Return the cells under the header."""
        error, milliseconds = f"{self.errors[_OURS]:.3g}", f"{1e3 * self.seconds[_OURS]:.0f}"
        ratios = f"{self.error_ratio:.3f}", f"{self.estimate_ratio:.2f}"
        return [self.case, error, self.best_rival, *ratios, milliseconds, f"{self.speedup:.1f}"]


def run(config: DictConfig, report: Report) -> None:
    """Fit every model to the same splits of each case, one split for each round."""
    models, comparisons = _models(), []
    for case, draw in tqdm(chosen_cases(config).items(), unit="case"):
        comparisons.append(compare(case, map(draw, range(config.rounds)), models))
        report.save("running", cases=[asdict(each) for each in comparisons])
    machine = describe(torch.device("cpu"))
    summary = {
        "mean_error_ratio": geometric_mean(each.error_ratio for each in comparisons),
        "worst_error_ratio": max(each.error_ratio for each in comparisons),
        "mean_estimate_miss": fmean(abs(each.estimate_ratio - 1) for each in comparisons),
        "mean_speedup": geometric_mean(each.speedup for each in comparisons),
    }
    print(f"\n{machine}")
    report.table("test_error", _HEADER, [each.row() for each in comparisons])
    report.table(
        "summary", [name.replace("_", " ") for name in summary], [[f"{x:.3f}" for x in summary.values()]]
    )
    report.figure("test_error", _figure(comparisons))
    report.finish("finished", machine=machine, cases=[asdict(each) for each in comparisons], **summary)


def compare(case: str, splits: Iterable[Split], models: dict[str, Callable[[], Any]]) -> Comparison:
    """Return the means over the splits, on each of which the models take turns."""
    errors: dict[str, list[float]] = {who: [] for who in models}
    seconds: dict[str, list[float]] = {who: [] for who in models}
    estimates = []
    for split in splits:
        for who, make in models.items():
            start = time.perf_counter()
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Objective did not converge")  # at the least penalties
                model = make().fit(split.X, split.y)
            seconds[who].append(time.perf_counter() - start)
            errors[who].append(float(np.mean((model.predict(split.test_X) - split.test_y) ** 2)))
            if who == _OURS:
                estimates.append(model.estimated_risk_)
    mean_errors, mean_seconds = ({who: fmean(x) for who, x in each.items()} for each in (errors, seconds))
    return Comparison(case, mean_errors, mean_seconds, fmean(estimates))


def _models() -> dict[str, Callable[[], Any]]:
    """Return the makers of the models. The rivals get standardised features, as ours does for itself."""
    from smd.estimators import MirrorRegressor  # first, as its error names the extra to install

    # isort: split
    from sklearn.linear_model import ElasticNetCV, LassoCV, RidgeCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return {
        _OURS: MirrorRegressor,
        "RidgeCV": lambda: make_pipeline(StandardScaler(), RidgeCV(np.logspace(-4, 6, 61))),
        "LassoCV": lambda: make_pipeline(StandardScaler(), LassoCV()),
        _TIMED_RIVAL: lambda: make_pipeline(StandardScaler(), ElasticNetCV(l1_ratio=[0.1, 0.5, 0.9])),
    }


def _figure(comparisons: list[Comparison]) -> Figure:
    figure = Figure(figsize=(10, 1.4 + 0.25 * len(comparisons)), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    cases = [each.case for each in comparisons]
    bars = left.barh(cases, [100 * (each.error_ratio - 1) for each in comparisons])
    left.bar_label(bars, fmt="%+.1f", padding=2, fontsize=8)
    left.axvline(0, color="black", linewidth=0.8)
    left.set(xlabel="test error above the best rival's, %")
    left.margins(x=0.15, y=0.02)
    left.use_sticky_edges = False
    left.invert_yaxis()
    speedups = [each.speedup for each in comparisons]
    right.bar_label(right.barh(cases, speedups), fmt="%.3g", padding=2, fontsize=8)
    right.set(xscale="log", xlabel="ElasticNetCV's time / ours")
    right.set_xlim(min(1, min(speedups) / 2), 2 * max(speedups))
    return figure
