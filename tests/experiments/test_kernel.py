import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge

from tests.experiments.toys import arrays


def test_the_risk_peaks_where_the_polynomials_number_n(run):
    output = run("kernel", "preset=descent_full", "n=465", "dimensions=[19,29,90,464,1000]", "degrees=2")
    before, second, valley, first, after = (point["excess_risk"] for point in output.results["points"])
    assert output.results["peaks"] == pytest.approx([464, 29])
    assert min(second / before, second / valley, first / valley, first / after) > 1.5
    assert (output.results["status"], output.tags["scalars"]) == ("finished", ["excess_risk"])
    assert (output.folder / "descent.png").exists()


@pytest.mark.parametrize("kernel", ["ntk", "compositional"])
def test_the_grid_includes_each_peak(run, kernel):
    results = run("kernel", f"kernel={kernel}", "n=56", "points=3", "seeds=1").results
    assert {5, 9, 55} <= {point["dimension"] for point in results["points"]}


def test_the_ridge_preset_gives_scikit_learns_errors_on_any_data(run, archive):
    source, names = arrays(), np.array(["$\\a$", "_b", "c"])
    path = archive(y_train=names[source["y_train"]], y_test=names[source["y_test"]])
    options = ["preset=ridge_full", "data=npz", f"data.path={path}", "ridges=[0,2]"]
    assert {point["pair"] for point in run("kernel", *options).results["points"]} == {"$\\a$ / _b"}
    output = run("kernel", *options, "pairs=[[c,_b]]")

    mean, std = (f(source["x_train"], axis=(0, 1, 2)) for f in (np.mean, np.std))
    (X, y), (Z, labels) = (
        (((source[f"x_{split}"] - mean) / std).reshape(-1, 192)[own > 0], 2 * own[own > 0] - 3)
        for split, own in (("train", source["y_train"]), ("test", source["y_test"]))
    )
    fits = (KernelRidge(own, kernel="precomputed").fit(np.exp(X @ X.T / 192), y) for own in (0, 2))
    expected = [np.mean((fit.predict(np.exp(Z @ X.T / 192)) - labels) ** 2) for fit in fits]
    found = [point["squared_error"] for point in output.results["points"] if "squared_error" in point]
    assert found == pytest.approx(expected, rel=1e-4)
    assert (output.folder / "ridge.png").exists()
    with pytest.raises(SystemExit, match="Each of pairs must be"):
        run("kernel", *options, "pairs=[[c,d]]")


@pytest.mark.parametrize(
    ("override", "message"),
    [("n=1000000", "n must be"), ("experiment=ridge", "needs data"), ("dimensions=0", "Each of dimensions")],
)
def test_a_mistake_gets_a_short_message(run, override, message):
    with pytest.raises(SystemExit, match=f"^smd-kernel: .*{message}"):
        run("kernel", override)
