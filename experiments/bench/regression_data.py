"""The data on which estimators are compared: simulations, or random splits of a user's .npz files."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from omegaconf import DictConfig
from scipy.signal import lfilter

from smd.experiments.bench.solvers import chosen_shapes
from smd.experiments.checks import as_list, as_numbers
from smd.theory.priors.base import Array, Indices

_SHAPES = [[200, 400]]
_TEST_SAMPLES = 4000  # of a simulation
_TEST_SHARE = 0.2  # of a file's samples
_FEWEST_SAMPLES = 10  # for five-fold cross-validation and a test


class Split(NamedTuple):
    """Training and test samples, with labels of variance 1."""

    X: Array
    y: Array
    test_X: Array
    test_y: Array


Draw = Callable[[int], Split]  # from the round's number


def chosen_cases(config: DictConfig) -> dict[str, Draw]:
    """Return each target of the files in `datasets`, or else each simulation, by name."""
    if config.datasets is not None:
        return dict(case for path in as_list(config, "datasets") for case in _targets(Path(str(path))))
    shapes = _SHAPES if config.shapes is None else chosen_shapes(config)
    densities, correlations, noises = (
        as_numbers(config, key) for key in ("densities", "correlations", "noises")
    )
    cases: dict[str, Draw] = {}
    for (m, n), density, correlation, noise in product(shapes, densities, correlations, noises):
        if not (0 < density <= 1 and 0 <= correlation < 1 and 0 < noise < 1):
            raise ValueError(
                "densities must be in (0, 1], correlations in [0, 1) and noises in (0, 1), got "
                f"{density:g}, {correlation:g} and {noise:g}."
            )
        if m < _FEWEST_SAMPLES:
            raise ValueError(
                f"The estimators need at least {_FEWEST_SAMPLES} samples, got the shape {[m, n]}."
            )
        name = f"{m} x {n}, density {density:g}, correlation {correlation:g}, noise {noise:g}"
        cases[name] = partial(simulate, m, n, density, correlation, noise)
    return cases


def simulate(m: int, n: int, density: float, correlation: float, noise: float, seed: int) -> Split:
    """Draw a linear model with Gaussian features, noise and non-zero weights.

    Args:
        m: The training samples.
        n: The features.
        density: The share of the weights that are not zero.
        correlation: That of neighbouring features. At a distance of k it is the kth power of that.
        noise: The noise's share of the labels' variance.
        seed: With the others, it decides the draw.
    """
    rng = np.random.default_rng([seed, m, n, *(round(1e6 * x) for x in (density, correlation, noise))])
    innovations = rng.standard_normal((m + _TEST_SAMPLES, n))
    innovations[:, 1:] *= math.sqrt(1 - correlation**2)
    X = np.asarray(lfilter([1], [1, -correlation], innovations, axis=1))
    weights = rng.standard_normal(n) * (rng.permutation(n) < max(round(density * n), 1))
    signal = X @ weights
    y = signal * math.sqrt(1 - noise) / signal.std() + math.sqrt(noise) * rng.standard_normal(len(X))
    return Split(X[:m], y[:m], X[m:], y[m:])


def _targets(path: Path) -> Iterator[tuple[str, Draw]]:
    """Yield a case for each column of labels, on the samples whose label is not NaN."""
    if not (path.is_file() and path.suffix == ".npz"):
        raise ValueError(f"Each of datasets must be an .npz file, and {path} is not one.")
    with np.load(path) as archive:
        if "X" not in archive or not (key := next((key for key in "yY" if key in archive), None)):
            raise ValueError(f"{path} must hold features X and labels y or Y, but has {archive.files}.")
        X, labels = archive["X"], archive[key]
    if X.ndim != 2 or labels.ndim not in (1, 2) or len(labels) != len(X):
        raise ValueError(
            f"{path} needs a matrix X and labels for each row, got {X.shape} and {labels.shape}."
        )
    for column, y in enumerate(targets := labels.reshape(len(X), -1).T.astype(np.float64)):
        name = path.stem + f", target {column}" * (len(targets) > 1)
        rows = np.flatnonzero(~np.isnan(y))
        if len(rows) < _FEWEST_SAMPLES or not np.ptp(y[rows]):
            raise ValueError(f"{name} needs at least {_FEWEST_SAMPLES} labels, which are not all equal.")
        yield name, partial(_split, X, y / y[rows].std(), rows)


def _split(X: Array, y: Array, rows: Indices, seed: int) -> Split:
    test, train = np.split(np.random.default_rng(seed).permutation(rows), [round(_TEST_SHARE * len(rows))])
    return Split(X[train].astype(np.float64), y[train], X[test].astype(np.float64), y[test])
