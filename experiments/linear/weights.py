"""The distribution of the weights (Remark 3.3), and what it says about pruning and quantisation."""

import numpy as np
import torch
from matplotlib.axes import Axes

from smd.experiments.checks import as_list
from smd.experiments.comparison import Comparison
from smd.experiments.drawing import colour, label, panels, points
from smd.experiments.linear.study import Runs, Study
from smd.theory import prune, quantize

_BINS = 61


def histograms(study: Study) -> list[Comparison]:
    """Draw each potential's weights over their predicted density, and compare three of its statistics."""
    setting, comparisons = study.single(), []
    count = len(study.solvable(setting))
    columns = min(count, 3)
    title = f"Simulated weights (bars) and their predicted density (line): {study.method}"
    figure, grid = panels(-(-count // columns), columns, title)
    for runs, axes in zip(study.simulate([setting]), grid.flat, strict=False):
        theory = runs.prediction.weights
        _histogram(axes, runs)
        size = theory.expect(lambda w, beta, variance: np.abs(w))
        overlaps = [float((w * data.beta).mean()) for w, data in zip(runs.weights, runs.draws, strict=True)]
        small = [float((w.abs() <= size / 2).double().mean()) for w in runs.weights]
        comparisons += [
            runs.comparison("mean_size", [float(w.abs().mean()) for w in runs.weights], size),
            runs.comparison(
                "share_under_half_that", small, float(np.diff(theory.cdf([-size / 2, size / 2]))[0])
            ),
            runs.comparison("overlap", overlaps, theory.expect(lambda w, beta, variance: w * beta)),
        ]
    for axes in grid.flat[count:]:
        axes.remove()
    study.report.figure("histograms", figure)
    return comparisons


def _histogram(axes: Axes, runs: Runs) -> None:
    theory, pooled = runs.prediction.weights, torch.cat(list(runs.weights)).numpy()
    reach = 1.1 * np.quantile(np.abs(pooled), 0.998) or 1.0
    counts, edges = np.histogram(pooled, _BINS, (-reach, reach))
    width = edges[1] - edges[0]
    axes.stairs(counts / len(pooled) / width, edges, fill=True, alpha=0.4)
    w = np.linspace(-reach, reach, 600)
    axes.plot(w, theory.density(w), color="black", linewidth=1)
    heights = np.array(list(theory.atoms.values())) / width
    if theory.atoms:
        axes.plot(list(theory.atoms), heights, "v", color="C3", label="atom, spread over one bar")
        axes.legend(fontsize=8, loc="lower center")
    top = 3 * max([counts.max() / len(pooled) / width, *heights])
    axes.set(title=label(runs.name), xlabel="w", ylabel="density", yscale="log", ylim=(1e-3 / reach, top))


def compression(study: Study) -> list[Comparison]:
    """Draw the risk after magnitude pruning, and after quantisation."""
    setting, shares, bits = study.single(), as_list(study.config, "pruned"), as_list(study.config, "bits")
    title = f"Theory (lines) and simulation (points, ± standard error): {study.method}"
    figure, ((pruning, rounding),) = panels(1, 2, title, sharey=True)
    names, comparisons = list(study.solvable(setting)), []
    for runs in study.simulate([setting]):
        theory, pairs = runs.prediction.weights, list(zip(runs.draws, runs.weights, strict=True))
        pruned = [
            runs.comparison("risk", [d.risk(prune(w, x)) for d, w in pairs], theory.pruned_risk(x), pruned=x)
            for x in shares
        ]
        rounded = [
            runs.comparison(
                "risk", [d.risk(quantize(w, x)) for d, w in pairs], theory.quantized_risk(x), bits=x
            )
            for x in bits
        ]
        shade, fine = colour(runs.name, names), np.linspace(0, 1, 51)
        pruning.plot(fine, [theory.pruned_risk(share) for share in fine], color=shade)
        rounding.plot(bits, [comparison.predicted for comparison in rounded], color=shade)
        points(pruning, shares, pruned, color=shade, label=label(runs.name))
        points(rounding, bits, rounded, color=shade)
        comparisons += pruned + rounded
    pruning.set(xlabel="share of the weights pruned", ylabel="risk")
    rounding.set(xlabel="bits", xticks=bits)
    figure.legend(loc="outside right center")
    study.report.figure("compression", figure)
    return comparisons
