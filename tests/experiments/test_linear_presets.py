"""Each preset of `smd-linear`, at a small size."""

import pytest

from tests.experiments.toys import first_quick

SMALL = {
    "figure2": ("risk", ["n=100", "problem.delta=[0.3,0.5]", "problem.sigma=0.7", "seeds=12"], 18),
    "figure3": ("shapes", ["n=100", "seeds=12", "spectrum=bilevel", "problem.sigma=0.7"], 6),
    "convergence": ("convergence", ["n=40", "seeds=12", "potentials=[1.5,optimal]", "problem.sigma=0.7"], 6),
    "concentration": ("concentration", ["n=[50,200]", "seeds=12", "prior=laplace"], 8),
    "histograms": ("histograms", ["n=200", "seeds=12", "prior=mixture", "potentials=[1,3,inf,optimal]"], 12),
    "compression": ("compression", ["n=200", "seeds=12", "prior=uniform", "potentials=[1,optimal]"], 18),
    "features": ("features", ["n=200", "seeds=12", "potentials=[1.5]"], 6),
    "map": ("map", ["n=100", "seeds=12", "resolution=4", "problem.delta=0.3", "problem.sigma=0.5"], 6),
}


@pytest.mark.parametrize("preset", first_quick(list(SMALL)))
def test_a_preset_draws_its_figure_and_agrees_with_the_theory(preset, run, capsys):
    figure, overrides, count = SMALL[preset]
    output = run("linear", f"preset={preset}", *overrides)
    points, printed = output.results["points"], capsys.readouterr().out
    assert (output.results["status"], len(points)) == ("finished", count)
    for point in points:
        distance = (point[point["measure"]] - point["predicted"]) / point["standard_error"]
        assert abs(distance) < 4
        assert f"{point['predicted']:.4f}" in printed
        assert f"{distance:+.1f}" in printed
    assert (output.folder / f"{figure}.png").stat().st_size > 10_000
    assert figure in output.tags["images"]
    for cell in output.results.get("map", []):
        assert cell["fisher"] <= cell["bound"] <= cell["best_lp"] * (1 + 1e-6) <= cell["l2"] * (1 + 2e-6)


@pytest.mark.slow
def test_the_best_penalty_removes_the_peak_of_double_descent(run):
    output = run("linear", "preset=double_descent", "n=100", "seeds=12", "problem.delta=[0.5,0.8,1,1.25]")
    points = {(own["penalty"], own["potential"], own["delta"]): own for own in output.results["points"]}
    assert (output.results["status"], len(points)) == ("finished", 19)
    assert all(abs(own["off_by"]) < 4 for own in points.values())
    assert points["none", "l2", 0.8]["predicted"] == pytest.approx(0.09 / 0.2 + 0.2)
    assert points["none", "least squares", 1.25]["predicted"] == pytest.approx(0.09 * 1.25 / 0.25)
    for name in ("l1", "l2", "optimal"):
        risks = [points["best", name, delta]["risk"] for delta in (0.5, 0.8, 1, 1.25)]
        assert risks == sorted(risks, reverse=True)
    # Ridge's best penalty is the noise's variance over the prior's.
    assert points["best", "l2", 1]["lambda"] == pytest.approx(0.09, rel=0.02)
    assert "double_descent" in output.tags["images"]


@pytest.mark.slow
def test_one_override_takes_the_points_from_smd_and_they_are_the_same(run, capsys):
    options = ["preset=figure2", "n=40", "problem.delta=0.3", "problem.sigma=0.3", "seeds=2"]
    exact, trained = (
        {
            (point["panel"], point["potential"]): point["risk"]
            for point in run("linear", *options, *more).results["points"]
        }
        for more in ([], ["solver=smd"])
    )
    assert exact.keys() - trained.keys() == {("sparse", "l1"), ("rademacher", "linf")}
    assert trained == pytest.approx({key: exact[key] for key in trained}, rel=1e-3)
    assert "SMD cannot train l1 or linf" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["solver=cvxpy"], "solver must be"),
        (["experiment=other"], "experiment must be risk, .* got 'other'"),
        (["preset=histograms", "problem.delta=[0.1,0.2]"], "takes one delta"),
        (["preset=double_descent", "solver=smd"], "takes no solver=smd"),
        (["preset=double_descent", "problem.sigma=0"], "sigma must be positive"),
        (["preset=convergence", "batch_sizes=[0]"], "batch_sizes must be"),
        (["preset=concentration", "n=[50,1.5]"], "n must be"),
        (["spectrum=bilevel", "problem.spectrum.values=[1,-1]"], "positive, finite eigenvalues"),
    ],
)
def test_a_mistake_gets_a_short_message(run, overrides, message):
    with pytest.raises(SystemExit, match=f"^smd-linear: .*{message}"):
        run("linear", *overrides)
