import numpy as np
import pytest
import torch
from scipy.optimize import LinearConstraint, minimize

from smd import SMD
from smd.experiments.linear.fit import fit
from smd.potentials import Lp
from smd.theory import Problem, SparseGaussian
from tests.cases import OPTIMAL, SKEWED, distance, slow

PROBLEM = Problem(0.4, 0.3, SparseGaussian(0.3))


def interpolator(data, potential):
    """Minimise the potential's value under the constraints, by SciPy's SLSQP on finite differences."""
    found = minimize(
        lambda w: potential.value(torch.from_numpy(w)).sum().item(),
        np.linalg.lstsq(data.X, data.y, rcond=None)[0],
        jac="3-point",
        constraints=LinearConstraint(data.X, data.y, data.y),
        method="SLSQP",
        options={"ftol": 1e-14, "maxiter": 2000},
    )
    assert found.success
    return found.x


@pytest.mark.parametrize("potential", [Lp(1.5), Lp(2), *slow(Lp(3), OPTIMAL, SKEWED)], ids=repr)
def test_smds_limit_is_the_minimum_potential_interpolator(potential):
    draws = [PROBLEM.sample(30, seed) for seed in range(3)]
    features, labels = (torch.stack([getattr(data, name) for data in draws]) for name in "Xy")
    trained = fit(features, labels, potential, momentum=0.99, tolerance=1e-9, max_steps=20_000)
    assert trained.converged.all()
    for data, weights in zip(draws, trained.weights, strict=True):
        assert distance(weights, interpolator(data, potential)) < 1e-5


def test_so_is_its_limit_on_single_samples_under_default_settings():
    data = PROBLEM.sample(20, seed=0)
    weights = torch.zeros(20, dtype=torch.float64, requires_grad=True)
    optimizer = SMD([weights], lr=0.3, potential=Lp(1.5))
    for row in torch.randint(8, [4000]):
        optimizer.zero_grad()
        ((data.X[row] @ weights - data.y[row]) ** 2 / 2).backward()
        optimizer.step()
    assert distance(weights, interpolator(data, Lp(1.5))) < 1e-5


@pytest.mark.slow
def test_the_default_run_converges_and_lands_on_the_prediction(run, capsys):
    output = run("linear")
    points = output.results["points"]
    assert (output.results["version"], output.results["status"]) == (1, "finished")
    assert {point["potential"] for point in points} == {"l1.5", "l2", "l3", "optimal"}
    assert len(points) == 16
    for point in points:
        assert point["converged"] == point["runs"]
        assert abs(point["risk"] - point["predicted"]) < 3.5 * point["standard_error"] < 0.1
        assert point["bound"] <= point["predicted"]
    assert f"{points[0]['predicted']:.4f}" in capsys.readouterr().out
    assert (output.folder / "risk.png").stat().st_size > 10_000
    assert "log10_residual/l3/delta=0.7" in output.tags["scalars"]


def test_one_delta_one_seed_and_another_prior(run):
    output = run("linear", "problem.delta=0.4", "seeds=1", "prior=rademacher", "potentials=2")
    (point,) = output.results["points"]
    assert (point["delta"], point["standard_error"]) == (0.4, None)
    assert point["predicted"] == pytest.approx(0.09 / 0.6 + 0.6)


def test_a_run_that_did_not_converge_is_reported(run, capsys):
    output = run("linear", "problem.delta=0.4", "seeds=3", "potentials=[3]", "max_steps=5")
    assert output.results["status"] == "not_converged"
    assert "NO: only 0 of 3" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("problem.delta=1.5", "between 0 and 1"),
        ("potentials=[1]", r"Use Lp\(1.1\)"),
        ("potentials=[best]", 'number p or "optimal"'),
        ("potentials=[]", "potentials is empty"),
        ("seeds=0", "seeds must be"),
        ("momentum=1", "momentum must be"),
        ("problem.prior.density=2", "share of non-zero"),
        ("n=1000000", "limit of 4 GiB"),
    ],
)
def test_a_mistake_gets_a_short_message(run, override, message):
    with pytest.raises(SystemExit, match=f"^smd-linear: .*{message}"):
        run("linear", override)
