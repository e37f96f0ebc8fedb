"""SMD's distance to the exact interpolator over time, for several batch sizes and potentials."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from smd import SMD
from smd.experiments.checks import as_count, as_list, require_counts
from smd.experiments.comparison import Comparison
from smd.experiments.drawing import label, panels
from smd.experiments.linear.study import Runs, Study, interpolated, stacked
from smd.potentials import Potential

_GROWTH, _CUT = 1.3, 0.4


def run(study: Study) -> list[Comparison]:
    """Train without momentum until every run is within `tolerance` of `interpolate`'s weights."""
    config, setting, comparisons = study.config, study.single(), []
    require_counts(config, "max_epochs")
    if config.solver != "smd":
        raise ValueError("The convergence experiment compares the two solvers, so leave solver=smd.")
    draws, named = study.draws(setting), study.solvable(setting)
    features, labels, variances = stacked(draws)
    sizes = [
        labels.shape[1] if size == "full" else as_count("batch_sizes", size)
        for size in as_list(config, "batch_sizes")
    ]

    title = f"SMD's distance to the exact interpolator: median and range, n = {setting.n}, {len(draws)} seeds"
    figure, (row,) = panels(1, len(named), title, sharey=True)
    for axes, (name, potential) in zip(row, named.items(), strict=True):
        exact = torch.stack(interpolated(draws, potential))
        for size in sizes:
            epochs, history = _epochs(features, labels, potential.bind(variances), size, config.seed), []
            for weights in tqdm(
                islice(epochs, config.max_epochs), desc=f"{name}, batch {size}", unit="epoch"
            ):
                history.append(((weights - exact).norm(dim=1) / exact.norm(dim=1)).numpy())
                tag = f"log10_distance/{name}/batch={size}"
                study.report.events.add_scalar(tag, np.log10(history[-1].max() + 1e-17), len(history))
                if history[-1].max() <= config.tolerance:
                    break
            notes = {"epochs": len(history), "distance": float(history[-1].max())}
            converged = int((history[-1] <= config.tolerance).sum())
            comparisons.append(
                Runs(setting, name, potential, draws, list(weights), converged, notes).risk(batch=size)
            )
            low, middle, high = np.quantile(history, [0, 0.5, 1], axis=1)
            axes.plot(counts := np.arange(len(history)) + 1, middle, label=f"batch of {size}")
            axes.fill_between(counts, low, high, alpha=0.15)
        axes.set(title=label(name), xlabel="epochs", xscale="log", yscale="log")
    row[0].set(ylabel="relative distance", ylim=(max(config.tolerance, 1e-14) / 10, 2))
    row[0].legend(fontsize=8)
    study.report.figure("convergence", figure)
    return comparisons


def _epochs(features: Tensor, labels: Tensor, potential: Potential, size: int, seed: int) -> Iterator[Tensor]:
    """Yield all runs' weights after each pass over shuffled batches, from the potential's minimum.

    Each run's rate is a stochastic Polyak step (Loizou et al., 2021), found by backtracking, so no potential
    needs tuning. The rate that `fit` takes from the curvature needs momentum: without any, it takes up to
    15 times as many epochs. This one in turn is too slow for `fit`'s problems at δ = 0.7.
    """
    runs, m, n = features.shape
    weights = potential.inverse(features.new_zeros(runs, n))
    optimizer = SMD([weights], lr=1.0, potential=potential, scale=None)
    rates, generator = features.new_ones(runs, 1), torch.Generator().manual_seed(int(seed))
    while True:
        for batch in torch.randperm(m, generator=generator).split(size):
            rows = features[:, batch]
            errors = (rows @ weights[..., None])[..., 0] - labels[:, batch]
            grad, dual = (errors[:, None] @ rows)[:, 0], potential.mirror(weights)
            allowed, rates = 1.5 * errors.square().sum(1, keepdim=True), (_GROWTH * rates).clamp(max=1e12)
            for _ in range(40):
                moved = weights - potential.inverse(dual - rates * grad)
                if not (overshot := (moved * grad).sum(1, keepdim=True) > allowed).any():
                    break
                rates = torch.where(overshot, _CUT * rates, rates)
            weights.grad = rates * grad
            optimizer.step()
        yield weights
