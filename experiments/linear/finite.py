"""How far the theory's assumptions can be relaxed: to small n, and to features that are not Gaussian."""

from dataclasses import replace

import numpy as np
from hydra.utils import instantiate

from smd.experiments.comparison import Comparison
from smd.experiments.drawing import by_potential, colour, label, panels, points
from smd.experiments.linear.study import Study


def concentration(study: Study) -> list[Comparison]:
    """Draw the mean risk, and one run's spread, against n."""
    if len({(setting.panel, setting.problem) for setting in study.settings}) > 1:
        raise ValueError("The concentration experiment takes one delta and sigma. Sweep with -m.")
    comparisons = [runs.risk() for runs in study.simulate(study.settings)]
    figure, ((means, spreads),) = panels(1, 2, f"The risk concentrates on its prediction: {study.method}")
    groups = by_potential(comparisons)
    for name, simulated in groups.items():
        sizes, shade = [comparison.labels["n"] for comparison in simulated], colour(name, list(groups))
        means.axhline(simulated[0].predicted, color=shade, linewidth=1)
        points(means, sizes, simulated, color=shade, label=label(name))
        spreads.plot(
            sizes,
            [comparison.standard_deviation for comparison in simulated],
            "o-",
            color=shade,
            markersize=4,
        )
        for comparison in simulated:
            comparison.notes["spread"] = comparison.standard_deviation
    spreads.plot(
        sizes,
        simulated[0].standard_deviation * np.sqrt(sizes[0] / np.array(sizes)),
        ":",
        color="grey",
        label="1/√n",
    )
    means.set(xscale="log", xlabel="n", ylabel="mean risk ± standard error")
    spreads.set(xscale="log", yscale="log", xlabel="n", ylabel="standard deviation of one run")
    means.legend(fontsize=8, ncols=2)
    spreads.legend(fontsize=8)
    study.report.figure("concentration", figure)
    return comparisons


def features(study: Study) -> list[Comparison]:
    """Draw the risk for each distribution of the features, over the prediction for Gaussian ones."""
    setting, shapes = study.single(), study.config.features
    settings = [
        replace(setting, features=instantiate(shape, _convert_="all"), more_labels={"features": name})
        for name, shape in shapes.items()
    ]
    comparisons = [runs.risk() for runs in study.simulate(settings)]
    figure, ((axes,),) = panels(1, 1, f"Other features (points) and Gaussian theory (lines): {study.method}")
    groups = by_potential(comparisons)
    for number, (name, simulated) in enumerate(groups.items()):
        shade, shift = colour(name, list(groups)), 0.05 * (number - (len(groups) - 1) / 2)
        axes.axhline(simulated[0].predicted, color=shade, linewidth=1)
        points(axes, np.arange(len(simulated)) + shift, simulated, color=shade, label=label(name))
    axes.set_xticks(range(len(shapes)), list(shapes), parse_math=False)
    axes.set(xlabel="distribution of the features", ylabel="risk ± standard error")
    figure.legend(loc="outside right center")
    study.report.figure("features", figure)
    return comparisons
