from itertools import islice

import numpy as np
import pytest
import torch

from smd import max_margin
from smd.experiments.margin.learners import LOG_LOSSES, adaboost, mirror_descent
from smd.experiments.margin.shared import classifier
from smd.potentials import Lp
from smd.theory import Classification

SMALL = ["samples=40", "seeds=6", "rounds=20000", "steps=2000"]


def test_on_signs_adaboost_is_freund_and_schapires():
    rows = np.random.default_rng(0).choice([-1.0, 1.0], (30, 50))
    attention, expected = np.full(30, 1 / 30), np.zeros(50)
    for weights, _ in islice(adaboost(rows), 40):
        errors = attention @ (rows < 0)
        (tied,) = np.nonzero(np.abs(errors - 0.5) > np.abs(errors - 0.5).max() - 1e-12)
        best = tied[np.abs(weights - expected)[tied].argmax()]
        expected[best] += (step := np.log((1 - errors[best]) / errors[best]) / 2)
        attention *= np.exp(-step * rows[:, best])
        attention /= attention.sum()
        assert weights == pytest.approx(expected)


@pytest.mark.parametrize(("p", "loss"), [(1, None), (1.3, "logistic"), (2, "exponential"), (3, "logistic")])
def test_each_learner_heads_for_its_own_norms_maximum(p, loss):
    data = Classification(3).sample(60)
    rows = data.y[:, None] * data.X
    iterates, count = (mirror_descent(rows, Lp(p), loss), 2000) if loss else (adaboost(rows.numpy()), 20000)
    weights, margins = next(islice(iterates, count, None))
    own, other = (
        margins.min() / np.linalg.norm(weights, q) / max_margin(data.X, data.y, Lp(q)).margin
        for q in (p, 8 if p <= 2 else 1)
    )
    assert other < 0.95 < 0.98 < own <= 1


def test_the_logistic_loss_does_not_underflow():
    margins = torch.tensor([-800, -1, 0, 30, 50, 5000], dtype=torch.float64)
    expected = [np.log(800), *np.log(np.log1p(np.exp([1, 0, -30, -50]))), -5000]
    assert LOG_LOSSES["logistic"](margins).tolist() == pytest.approx(expected)


@pytest.mark.slow
def test_the_command_draws_the_slides(run, capsys):
    output = run(
        "margin", *SMALL, "problem.ratio=[0.2,1.5,6]", "norms=[1,3,inf]", "prior=sparse", "spectrum=bilevel"
    )
    assert "not separable up to a ratio of 0.4389" in capsys.readouterr().out
    points = output.results["points"]
    assert output.results["status"] == "finished"
    assert all(abs(point["off_by"]) < 4 for point in points if point["measure"] in ("margin", "error"))
    for measure in ("rounds", "active"):
        fewer, more = (x[measure] for x in points if (x["potential"], x["measure"]) == ("AdaBoost", measure))
        assert more < fewer
    assert [(x["potential"], x["share"] > 0.9) for x in output.results["convergence"]] == [
        ("l1", True),
        ("l3", True),
    ]
    assert {path.stem for path in output.folder.glob("*.png")} == {"margin", "convergence", "boosting"}
    assert {"margin/l1", "share_of_max_margin/SMD/l3"} <= set(output.tags["scalars"])


def test_draws_that_are_not_separable_are_counted(run):
    results = run(
        "margin", "preset=margin_full", *SMALL, "problem.ratio=0.45", "norms=2", "rounds=50"
    ).results
    margin, error, *_ = results["points"]
    assert results["status"] == "not_converged"
    assert 0 < margin["separable"] == error["runs"] < margin["runs"] == 6


def test_only_a_draw_that_is_not_separable_counts_as_such():
    data = Classification(0.1).sample(5)
    assert classifier(data, Lp(2)) is None
    data.X[0, 0] = torch.nan
    with pytest.raises(ValueError, match="X holds NaN"):
        classifier(data, Lp(2))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("problem.ratio=0.3", "not separable"),
        ("problem.link=tanh", "problem.link must be logistic, probit or sign"),
        ("norms=0.5", "p >= 1"),
        ("samples=100000", "limit of 1 GiB"),
        ("experiment=risk", "experiment must be margin"),
    ],
)
def test_a_mistake_gets_a_short_message(run, override, message):
    with pytest.raises(SystemExit, match=f"^smd-margin: .*{message}"):
        run("margin", override)
