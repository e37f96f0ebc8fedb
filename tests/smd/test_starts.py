"""`scale="auto"` with SGD's settings on real data. `pytest -m slow -s` prints the manual's table."""

from functools import partial
from statistics import fmean

import pytest
import torch

from smd import SMD
from smd.potentials import ElasticNet, Entropy, Hypentropy, Lp
from smd.theory import Problem, Rademacher, SparseGaussian, optimal_potential
from tests.smd.starts import CLASSIFIERS, STEPS, accuracy, diabetes_loss

pytestmark = pytest.mark.usefixtures("one_thread")

# Each with how many times SGD's steps it gets.
POTENTIALS = {Lp(1.1): 3, Lp(1.5): 1, Lp(3): 1, Lp(10): 3, Hypentropy(0.1): 3, ElasticNet(0.5): 1}
SPARSE = optimal_potential(Problem(0.3, 0.3, SparseGaussian(0.3)))
BINARY = optimal_potential(Problem(0.5, 0.3, Rademacher()))
ALL = POTENTIALS | {SPARSE: 1, BINARY: 1}
# These train but miss the 5 points, as the manual says. Each must keep the accuracy given here.
KNOWN_MISSES = {("all 0.001", Lp(1.1)): 85, ("LoRA", SPARSE): 85, ("transformer", BINARY): 50}


def mean(measure, potential, seeds, times=1, **options):
    make = partial(SMD, potential=potential) if potential else torch.optim.SGD
    return fmean(measure(make, times * STEPS, seed, **options) for seed in range(seeds))


@pytest.mark.slow
@pytest.mark.parametrize("start", CLASSIFIERS)
def test_each_potential_comes_within_5_points_of_sgd(start):
    measure = partial(accuracy, start)
    sgd, results = mean(measure, None, 5), {x: mean(measure, x, 5, times) for x, times in ALL.items()}
    print(f"\n| {start} |", *(f"{x:.1f} |" for x in (sgd, *results.values())))
    for potential, result in results.items():
        assert result > KNOWN_MISSES.get((start, potential), sgd - 5), potential


@pytest.mark.slow
def test_each_potential_comes_within_a_tenth_of_sgds_loss_on_raw_targets():
    sgd = mean(diabetes_loss, None, 5)
    results = [mean(diabetes_loss, x, 5, times) for x, times in ALL.items()]
    print("\n| diabetes |", *(f"{x:,.0f} |" for x in (sgd, *results)))
    assert all(result < 1.1 * sgd for result in results)


@pytest.mark.parametrize("potential", [Lp(1.1), Lp(10), Hypentropy(0.1)], ids=repr)
def test_one_seed_of_the_ends_of_the_range(potential):
    assert mean(partial(accuracy, "zero head"), potential, 1, times=2) > 92
    assert mean(diabetes_loss, potential, 1, times=3) < 1.1 * mean(diabetes_loss, None, 1)


@pytest.mark.slow
@pytest.mark.parametrize("potential", [Lp(1.01), Lp(20), Hypentropy(1e-3), *POTENTIALS], ids=repr)
@pytest.mark.parametrize("start", ["zero head", "all 0.001"])
def test_nothing_diverges_when_the_rate_jumps_after_a_warm_up(start, potential):
    assert mean(partial(accuracy, start), potential, 1, times=3, warm_up=100) > 30  # chance is 10


@pytest.mark.slow
@pytest.mark.parametrize("potential", POTENTIALS, ids=repr)
def test_nothing_turns_nan_near_the_rate_at_which_sgd_fails(potential):
    measure = partial(accuracy, "LoRA")
    assert mean(measure, None, 5, lr=0.1) > 90 > 50 > mean(measure, None, 5, lr=0.15)
    assert mean(measure, potential, 5, POTENTIALS[potential], lr=0.1) > 50


def test_entropy_grows_a_tiny_positive_start_a_millionfold():
    x = torch.randn(200, 10)
    truth, w = torch.rand(10) * 100, torch.full([10], 1e-4)
    optimizer = SMD([w], lr=0.01, momentum=0.9, potential=Entropy())
    for _ in range(3 * STEPS):
        w.grad = 2 * x.T @ (x @ (w - truth)) / len(x)
        optimizer.step()
    assert (w - truth).norm() < 0.01 * truth.norm()
