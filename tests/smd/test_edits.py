"""Changes made between steps: to the weights, the state and the potential."""

import weakref

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.testing import assert_close

from smd.potentials import ElasticNet, Lp, Potential, Weighted
from tests.cases import SKEWED, Exponential, descend

RECIPE = {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.01}


def assign(model, weight):
    model.weight.data = weight


EDITS = {
    "mask": lambda model: model.weight.data.mul_(model.weight.abs() > 0.5),
    "prune": lambda model: prune.remove(prune.l1_unstructured(model, "weight", 0.5), "weight"),
    "clamp": lambda model: model.weight.detach().clamp_(-0.3, 0.3),
    "assign": lambda model: assign(model, model.weight.data.flip(0)),
    "transpose": lambda model: assign(model, model.weight.data.transpose(0, 1)),
    "load": lambda model: model.load_state_dict({"weight": torch.randn(4, 4, 3, 3)}),
    "widen": lambda model: model.to(torch.float64),
    "channels last": lambda model: model.to(memory_format=torch.channels_last),
    "to the CPU": lambda model: model.to("cpu"),
}


def convolution(device):
    model = nn.Conv2d(4, 4, 3, bias=False)
    nn.init.normal_(model.weight)
    return model.to(device)


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("potential", [Lp(1.1), Lp(3), SKEWED, ElasticNet(0.1)], ids=repr)
def test_an_edit_to_the_weights_stands(family, backend, potential, edit):
    model = convolution(backend.device)
    param = model.weight
    param.data += param.sign()  # so that no weight is at ElasticNet's zero, where its dual is hidden
    optimizer = backend.optimizer([param], lr=0.1, potential=potential, scale=None)
    descend(optimizer, [param], 3)
    EDITS[edit](model)
    edited = param.detach().double().clone()
    descend(optimizer, [param], 1)
    expected = potential.inverse(potential.mirror(edited) - 0.1 * family.direction(param.grad.double()))
    assert_close(param.detach().double(), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("dtypes", [(torch.float32, torch.bfloat16), (torch.float16, torch.float32)], ids=str)
def test_a_model_changes_its_precision_and_keeps_its_momentum(family, native, dtypes):
    model = convolution(native.device).to(dtypes[0])
    exact = model.weight.detach().double()
    optimizer, reference = (
        native.optimizer(model.parameters(), **RECIPE),
        family.counterpart([exact], **RECIPE),
    )
    for dtype in (*dtypes, dtypes[0]):
        model.to(dtype)
        descend(optimizer, [model.weight], 3)
        descend(reference, [exact], 3)
    assert_close(model.weight.double(), exact, rtol=2 * max(torch.finfo(x).eps for x in dtypes), atol=5e-3)
    assert optimizer.state[model.weight][family.momentum_key].dtype == torch.float32


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_swapping_an_average_in_and_out_leaves_no_trace(family, backend, dtype):
    def run(swap):
        param = backend.param(torch.linspace(-1, 1, 50).to(dtype))
        optimizer = backend.optimizer([param], potential=ElasticNet(), **RECIPE)
        for seed in range(3):
            descend(optimizer, [param], 2, seed=seed)
            if swap:
                trained, param.data = param.data, param.data / 2
                param.data = trained.clone()
        return param

    assert torch.equal(run(True), run(False))


def test_weights_loaded_before_the_first_step_set_the_scale(backend):
    model = convolution(backend.device)
    optimizer = backend.optimizer(model.parameters(), potential=Lp(3))
    model.load_state_dict({"weight": 0.25 * torch.randn(4, 4, 3, 3).sign()})
    descend(optimizer, [model.weight], 1)
    assert optimizer.state[model.weight]["scale"].item() == pytest.approx(0.25)


def test_a_parameter_that_is_replaced_gets_the_steps_and_the_old_one_is_freed(family, backend):
    optimizer = backend.optimizer([backend.param(torch.randn(5))], potential=Lp(3), **RECIPE)
    params = optimizer.param_groups[0]["params"]
    descend(optimizer, params, 2)
    del optimizer.state[params[0]]
    old, params[0] = weakref.ref(params[0]), backend.param(torch.ones(7))
    descend(optimizer, params, 2)
    assert old() is None
    assert (params[0] != 1).all()


def test_state_that_is_offloaded_is_freed_at_once(family, kernel):
    param = kernel.param(torch.randn(5))
    optimizer = kernel.optimizer([param], **RECIPE)
    descend(optimizer, [param], 2)
    state = optimizer.state[param]
    old, state[family.momentum_key] = (
        weakref.ref(state[family.momentum_key]),
        state[family.momentum_key].cpu().clone(),
    )
    assert old() is None
    descend(optimizer, [param], 1)
    assert state[family.momentum_key].device == param.device


def test_a_change_of_potential_keeps_the_weights(family, backend):
    param = backend.param(torch.randn(50))
    optimizer = backend.optimizer([param], potential=Lp(1.1), **RECIPE)
    descend(optimizer, [param], 3)
    before = param.detach().clone()
    for potential in (SKEWED, Lp(3), ElasticNet(), Lp(2)):
        optimizer.param_groups[0].update(potential=potential, lr=1e-9)
        descend(optimizer, [param], 1)
        assert_close(param.detach(), before, rtol=0, atol=1e-4)


class Buffered(nn.Module, Potential):
    def __init__(self, factors):
        super().__init__()
        self.register_buffer("factors", factors)

    def value(self, w):
        return self.factors * w**2 / 2

    def mirror(self, w):
        return self.factors * w

    def inverse(self, z):
        return z / self.factors


@pytest.mark.parametrize(
    "make", [lambda factors: Weighted(Lp(2), factors), Buffered], ids=["built in", "module"]
)
def test_an_edit_to_a_tensor_inside_the_potential_takes_effect(backend, make):
    param, potential = backend.param(torch.zeros(2, 2)), make(torch.tensor([1.0, 2.0], device=backend.device))
    param.grad = torch.ones_like(param)
    optimizer = backend.optimizer([param], lr=1, potential=potential, scale=None)
    optimizer.step()
    potential.factors.mul_(2)
    optimizer.step()
    assert param.tolist() == [[-1.5, -0.75]] * 2


def test_replaced_or_cleared_state_is_noticed(family, backend):
    def run(make):
        param = backend.param(torch.ones(5))
        optimizer = make([param], dampening=0.5, **RECIPE)
        descend(optimizer, [param], 3)
        optimizer.state[param][family.momentum_key] = torch.full_like(param, 2)
        descend(optimizer, [param], 2)
        optimizer.state.clear()
        descend(optimizer, [param], 2)
        return param

    assert_close(run(backend.optimizer), run(family.counterpart))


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
