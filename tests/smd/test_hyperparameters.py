"""Potentials whose numbers change during training."""

import copy

import pytest
import torch
from torch.testing import assert_close

from smd import SMD
from smd._codegen.program import build
from smd._engine.launch import FusedBatch
from smd.potentials import ElasticNet, Hypentropy, Lp, Potential, Weighted
from tests.cases import descend, distance

RECIPE = {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.01}


class Stiff(Potential):
    hyperparameter_names = ("k",)

    def __init__(self, k):
        self.k = k

    def value(self, w):
        return w**2 / 2 + self.k * w**4


# Each passes through values that have quick forms, or need a stored dual, and values that do not.
SCHEDULES = {
    "p": lambda step: Lp(3 - step / 10),
    "weighted p": lambda step: Weighted(Lp(3 - step / 10), 1 + step),
    "l1": lambda step: ElasticNet(step / 20),
    "beta": lambda step: Hypentropy(1 / (1 + step)),
    "a user's": lambda step: Stiff(1 + step / 10),
}


@pytest.fixture
def built(monkeypatch):
    """The main programs that have been compiled."""
    programs = []

    def counted(program, device):
        programs.extend([] if program.gate else [program])
        return build(program, device)

    monkeypatch.setattr("smd._engine.update.build", counted)
    return programs


def anneal(optimizer, param, schedule, steps):
    for step in steps:
        optimizer.param_groups[0]["potential"] = schedule(step)
        descend(optimizer, [param], 1, seed=step)


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_new_value_at_every_step_compiles_at_most_once_more_and_keeps_the_weights(kernel, built, name):
    schedule, param = SCHEDULES[name], kernel.param(torch.randn(200))
    optimizer = kernel.optimizer([param], lr=0.05, scale=0.7)
    for step in range(20):
        potential, weights = schedule(step), param.detach().cpu().double()
        unit = 0.7 / potential.unit_curvature()
        anneal(optimizer, param, schedule, [step])
        dual = unit * potential.mirror(weights / 0.7) - 0.05 * param.grad.cpu()
        # A weight that the elastic net holds at zero keeps its dual, so it may leave sooner.
        assert distance(param[weights != 0], 0.7 * potential.inverse(dual / unit)[weights != 0]) < 1e-5
    assert len(built) == (2 if name.endswith("p") else 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", SCHEDULES)
def test_under_the_default_scale_the_tables_stay_too(family, kernel, built, monkeypatch, name):
    param, exact = kernel.param(torch.linspace(-1, 2, 200)), torch.linspace(-1, 2, 200, dtype=torch.float64)
    optimizer = kernel.optimizer([param], **RECIPE)
    anneal(optimizer, param, SCHEDULES[name], range(3))
    monkeypatch.setattr(FusedBatch, "prepare", None)
    anneal(optimizer, param, SCHEDULES[name], range(3, 20))
    anneal(family.optimizer([exact], fused=False, **RECIPE), exact, SCHEDULES[name], range(20))
    assert len(built) <= 2
    assert distance(param, exact) < 1e-4


def test_an_edit_in_place_to_a_declared_number_compiles_nothing(built):
    param, twin, potential = torch.ones(5), torch.ones(5), Stiff(1.0)
    optimizer = SMD([param], potential=potential, **RECIPE)
    for step in range(4):
        potential.k = 1 + step
        descend(optimizer, [param], 1, seed=step)
    anneal(SMD([twin], fused=False, **RECIPE), twin, lambda step: Stiff(1 + step), range(4))
    assert len(built) == 1
    assert_close(param, twin)


def test_a_p_that_has_settled_gets_its_quick_form_back(built):
    param = torch.randn(5)
    optimizer = SMD([param], lr=1e-3)
    anneal(optimizer, param, lambda step: Lp(4 if step else 3), range(1001))
    assert "dual" in optimizer.state[param]
    descend(optimizer, [param], 1)
    assert "dual" not in optimizer.state[param]
    assert ["hyperparameter0" in program.coefficients for program in built] == [False, True, False]


@pytest.mark.parametrize("set_before_saving", [False, True])
@pytest.mark.parametrize("stop", [2, 3, 5])
def test_resuming_in_a_schedule_of_p_is_bitwise(family, native, stop, set_before_saving):
    def schedule(step):
        return Lp(3 - min(max(step - 1, 0), 3) / 2)

    param = native.param(torch.randn(200))
    optimizer = native.optimizer([param], **RECIPE)
    anneal(optimizer, param, schedule, range(stop))
    if set_before_saving:
        optimizer.param_groups[0]["potential"] = schedule(stop)
    resumed = native.optimizer([twin := native.param(param)])
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    anneal(optimizer, param, schedule, range(stop, 8))
    anneal(resumed, twin, schedule, range(stop, 8))
    assert torch.equal(twin, param)


def test_a_bad_value_is_refused_in_mid_schedule_before_any_change(native):
    optimizer = native.optimizer([param := native.param(torch.randn(5))], **RECIPE)
    anneal(optimizer, param, SCHEDULES["p"], range(5))
    before = param.detach().clone()
    with pytest.raises(ValueError, match="not strictly convex"):
        anneal(optimizer, param, SCHEDULES["p"], [20])
    assert torch.equal(param, before)
