"""Checkpoints, and changes made between steps."""

import copy
import io
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from smd import SMD
from smd.potentials import Lp
from tests.cases import SKEWED, Exponential, descend

RECIPE = {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.01}


def saved_and_loaded(optimizer):
    file = io.BytesIO()
    torch.save(optimizer.state_dict(), file)
    file.seek(0)
    return torch.load(file, weights_only=True)


@pytest.mark.parametrize(
    ("potential", "dtype"),
    [(Lp(1.1), torch.float32), (Lp(3), torch.float32), (SKEWED, torch.float32), (Lp(3), torch.bfloat16)],
    ids=str,
)
def test_resuming_is_bitwise_equal_to_never_stopping(backend, potential, dtype):
    param = backend.param(torch.randn(100).to(dtype))
    optimizer = backend.optimizer([param], potential=potential, **RECIPE)
    descend(optimizer, [param], 5)

    twin = backend.param(torch.zeros_like(param))
    resumed = backend.optimizer([twin])
    resumed.load_state_dict(saved_and_loaded(optimizer))
    twin.data.copy_(param)

    descend(optimizer, [param], 5, seed=1)
    descend(resumed, [twin], 5, seed=1)
    assert torch.equal(twin, param)


def test_a_version_1_checkpoint_loads():
    saved = torch.load(Path(__file__).with_name("checkpoint_v1.pt"), weights_only=True)
    params = saved["weights"]
    optimizer = SMD([{"params": [param]} for param in params], potential=Exponential())
    optimizer.load_state_dict(saved["optimizer"])
    for param in params:
        param.grad = torch.ones_like(param)
    optimizer.step()
    assert_close(params, saved["weights_after_a_step_on_ones"])


def test_an_sgd_checkpoint_loads_with_its_momentum():
    param = torch.randn(5)
    sgd = torch.optim.SGD([param], dampening=0.5, **RECIPE)
    descend(sgd, [param], 3)
    twin = param.clone()
    optimizer = SMD([twin])
    optimizer.load_state_dict(sgd.state_dict())
    descend(sgd, [param], 3)
    descend(optimizer, [twin], 3)
    assert_close(twin, param)


def test_a_checkpoint_with_another_potential_of_the_users_is_refused():
    params = [torch.randn(3)]
    saved = saved_and_loaded(SMD(params, potential=Exponential(1.0)))
    with pytest.raises(ValueError, match="class Exponential, but the optimizer has Lp"):
        SMD(params).load_state_dict(saved)
    with pytest.raises(ValueError, match="another mirror map"):
        SMD(params, potential=Exponential(2.0)).load_state_dict(saved)
    saved["param_groups"][0]["potential"]["version"] += 1
    with pytest.raises(ValueError, match="Upgrade"):
        SMD(params, potential=Exponential(1.0)).load_state_dict(saved)


def test_a_deep_copy_trains_its_own_tensors():
    param = torch.randn(5)
    optimizer = SMD([param], potential=SKEWED, **RECIPE)
    descend(optimizer, [param], 3)
    twin, copied = copy.deepcopy((param, optimizer))
    descend(optimizer, [param], 3)
    descend(copied, [twin], 3)
    assert torch.equal(twin, param)


EDITS = {
    "prune": lambda param: param.data.mul_(param.abs() > 0.5),
    "assign": lambda param: setattr(param, "data", param.data.flip(0)),
    "transpose": lambda param: setattr(param, "data", param.data.T),
    "widen": lambda param: setattr(param, "data", param.data.double()),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("potential", [Lp(1.1), SKEWED], ids=repr)
def test_an_edit_to_the_weights_stands(backend, potential, edit):
    param = backend.param(torch.randn(12, 12))
    optimizer = backend.optimizer([param], lr=0.1, potential=potential, scale=None)
    descend(optimizer, [param], 3)
    EDITS[edit](param)
    edited = param.detach().double().clone()
    descend(optimizer, [param], 1)
    expected = potential.inverse(potential.mirror(edited) - 0.1 * param.grad.double())
    assert_close(param.detach().double(), expected, rtol=1e-5, atol=1e-6)


def test_replaced_or_cleared_state_is_noticed(backend):
    def run(make):
        param = backend.param(torch.ones(5))
        optimizer = make([param], dampening=0.5, **RECIPE)
        descend(optimizer, [param], 3)
        optimizer.state[param]["momentum_buffer"] = torch.full_like(param, 2)
        descend(optimizer, [param], 2)
        optimizer.state.clear()
        descend(optimizer, [param], 2)
        return param

    assert_close(run(backend.optimizer), run(torch.optim.SGD))


def test_a_changed_potential_takes_effect(backend):
    param, own = backend.param(torch.tensor([2.0])), Exponential(1.0)
    optimizer = backend.optimizer([param], lr=0.5, scale=None)

    def check(potential):
        optimizer.param_groups[0]["potential"] = potential
        param.grad = torch.ones_like(param)
        expected = potential.inverse(potential.mirror(param.detach()) - 0.5)
        optimizer.step()
        assert_close(param.detach(), expected)

    for potential in (Lp(3), Lp(1.1), own):
        check(potential)
    own.rate = 30.0
    check(own)
