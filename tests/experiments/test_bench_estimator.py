"""`smd-bench suite=estimator`."""

import math

import numpy as np
import pytest
from sklearn.dummy import DummyRegressor

from smd.estimators import MirrorRegressor
from smd.experiments.bench.estimator import compare
from smd.experiments.bench.regression_data import simulate


def test_a_simulation_has_its_correlation_density_and_noise():
    _, _, X, y = simulate(10, 20, density=0.2, correlation=0.8, noise=0.3, seed=0)
    assert np.cov(X.T)[5, 3:8] == pytest.approx([0.64, 0.8, 1, 0.8, 0.64], abs=0.06)
    weights, squares, *_ = np.linalg.lstsq(X, y)
    assert squares[0] / len(y) == pytest.approx(0.3, rel=0.06)
    assert y.var() == pytest.approx(1, rel=0.06)
    assert (np.abs(weights) > 0.07).sum() <= 4


def test_a_comparison_holds_ours_against_the_best_rival_on_the_test_samples():
    split = simulate(30, 5, 1, 0, 0.1, seed=0)
    rivals = {f"always {x}": lambda x=x: DummyRegressor(strategy="constant", constant=x) for x in (3, 0)}
    found = compare("case", [split], {"smd": MirrorRegressor, **rivals})
    error = np.mean((MirrorRegressor().fit(split.X, split.y).predict(split.test_X) - split.test_y) ** 2)
    assert found.best_rival == "always 0"
    assert found.error_ratio == pytest.approx(error / np.mean(split.test_y**2))


def test_each_target_of_a_file_is_a_case_without_its_missing_labels(run, tmp_path):
    X, y, *_ = simulate(60, 4, 1, 0.5, 0.05, seed=0)
    np.savez(tmp_path / "mine.npz", X=X, Y=np.stack([y, np.where(y > 1, math.nan, 100 * y)], axis=1))
    output = run("bench", "suite=estimator", "datasets=mine.npz", "rounds=1")
    assert [case["case"] for case in output.results["cases"]] == ["mine, target 0", "mine, target 1"]
    assert all(error < 0.3 for case in output.results["cases"] for error in case["errors"].values())
    assert (output.folder / "test_error.png").exists()


@pytest.mark.slow
def test_the_simulations_are_every_combination(run):
    options = "shapes=[[40,10]] densities=[0.2,1] correlations=0.5 noises=0.2 rounds=1"
    results = run("bench", "suite=estimator", *options.split()).results
    ratios = [(errors := case["errors"]).pop("smd") / min(errors.values()) for case in results["cases"]]
    assert len(ratios) == 2
    assert results["mean_error_ratio"] == pytest.approx(math.prod(ratios) ** 0.5)


@pytest.mark.parametrize(
    ("option", "arrays", "message"),
    [
        ("datasets=absent.npz", {}, "must be an .npz file"),
        ("datasets=mine.npz", {"X": np.eye(20)}, "labels y or Y"),
        ("datasets=mine.npz", {"X": np.eye(20), "y": np.ones(3)}, "labels for each row"),
        ("datasets=mine.npz", {"X": np.eye(20), "y": np.ones(20)}, "not all equal"),
        ("correlations=1", {}, "correlations in"),
        ("shapes=[[4,4]]", {}, "at least 10 samples"),
    ],
)
def test_a_mistake_is_named(option, arrays, message, run, tmp_path):
    np.savez(tmp_path / "mine.npz", **arrays)
    with pytest.raises(SystemExit, match=message):
        run("bench", "suite=estimator", option)
