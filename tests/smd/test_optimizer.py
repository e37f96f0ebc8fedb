"""SMD as a replacement for torch.optim.SGD."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from smd import SMD
from smd.potentials import ElasticNet, Lp, Weighted
from tests.cases import OPTIMAL, Exponential, ValueOnly, descend

OPTIONS = [
    {
        "momentum": momentum,
        "dampening": dampening,
        "nesterov": nesterov,
        "weight_decay": decay,
        "maximize": up,
    }
    for momentum, dampening, nesterov, decay, up in itertools.product(
        (0, 0.9), (0, 0.3), (False, True), (0, 0.1), (False, True)
    )
    if not nesterov or (momentum and not dampening)
]


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(map(str, options.values())))
@pytest.mark.parametrize("scale", ["auto", None, 0.3])
def test_lp2_is_sgd_with_groups_closures_and_late_gradients(backend, options, scale):
    start = [torch.randn(shape, dtype=torch.float64) for shape in ((5, 3), (7,), ())]

    def run(make):
        params = [backend.param(x) for x in start]
        optimizer = make([{"params": params[:2]}, {"params": params[2:], "lr": 0.01}], lr=0.05, **options)
        losses = []
        for step in range(5):

            def closure(used=params if step in (2, 4) else params[::2]):
                optimizer.zero_grad()
                loss = sum(param.sin().sum() for param in used)
                loss.backward()
                return loss

            losses.append(optimizer.step(closure).item())
        return params, losses, [optimizer.state[param].get("momentum_buffer") for param in params]

    actual = run(lambda groups, **kwargs: backend.optimizer(groups, scale=scale, **kwargs))
    assert_close(actual, run(torch.optim.SGD), rtol=1e-13, atol=1e-14)


def test_lp2_keeps_a_mask_of_minus_infinity_as_sgd_does(backend):
    param = backend.param(torch.tensor([-math.inf, 1.0]))
    descend(backend.optimizer([param], momentum=0.9), [param], 2)
    assert param[0] == -math.inf


def test_each_group_has_its_own_potential_and_scale(backend):
    cubic, scaled, plain = params = [backend.param(torch.tensor([2.0])) for _ in range(3)]
    groups = [
        {"params": [cubic], "scale": None},
        {"params": [scaled], "scale": 2.0},
        {"params": [plain], "potential": Lp(2)},
    ]
    optimizer = backend.optimizer(groups, lr=0.5, potential=Lp(3))
    sum(params).backward()
    optimizer.step()
    # z is w², then w²/4, then w.
    assert [param.item() for param in params] == pytest.approx([math.sqrt(3.5), math.sqrt(2), 1.5])


@pytest.mark.parametrize("potential", [Lp(1.1), Lp(3), OPTIMAL], ids=repr)
def test_a_step_leaves_gradients_alone_and_is_seen_by_autograd(backend, potential):
    param = backend.param(torch.randn(9))
    param.grad = torch.randn_like(param)
    grad, loss = param.grad.clone(), param.square().sum()
    backend.optimizer([param], momentum=0.9, nesterov=True, weight_decay=0.1, potential=potential).step()
    assert torch.equal(param.grad, grad)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_decay_pulls_weights_to_the_minimum_of_a_potential_with_only_a_value():
    param = torch.randn(6, dtype=torch.float64, requires_grad=True)
    descend(SMD([param], lr=1.0, weight_decay=0.5, potential=ValueOnly(), scale=None), [param], 40, size=0)
    assert_close(param - 0.25 + 2 * (2 * param).sigmoid(), torch.zeros_like(param), rtol=0, atol=1e-10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lr": -1}, "lr must be finite and not negative"),
        ({"lr": math.nan}, "lr must be finite"),
        ({"lr": "0.1"}, "lr must be a number"),
        ({"momentum": -0.1}, "momentum must"),
        ({"weight_decay": -0.1}, "weight_decay must"),
        ({"nesterov": True}, "needs momentum"),
        ({"differentiable": True}, "differentiable"),
        ({"scale": 0}, "scale must"),
        ({"scale": "rms"}, "scale must"),
        ({"potential": 3}, r"such as Lp\(3\)"),
        ({"potential": Lp}, "Potential object"),
        ({"scale": True}, "scale must"),
        ({"scale": torch.ones(2)}, "scale must"),
        ({"lr": torch.ones(2)}, "lr must be a number"),
        ({"fused": "yes"}, "fused must be True or False"),
        ({"potential": Lp(1)}, r"Use Lp\(1.1\) or ElasticNet"),
        ({"potential": Weighted(Lp(1), 2)}, r"Use Lp\(1.1\)"),
        ({"potential": ElasticNet(torch.ones(3))}, r"shape \(3,\).*parameter 0 of shape \(2,\)"),
        ({"potential": Exponential(-1.0)}, "not convex"),
        ({"potential": Lp(math.inf)}, r"Use Lp\(10\)"),
    ],
)
def test_bad_options_fail_at_construction(options, message):
    params = [torch.zeros(2, requires_grad=True)]
    with pytest.raises((ValueError, TypeError), match=message):
        SMD(params, **options)
    with pytest.raises((ValueError, TypeError), match=message):
        SMD([{"params": params, **options}])


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (torch.tensor([1.0, 1e3]), OverflowError, r"Lp\(20\).*'late'"),
        (torch.tensor([1.0, math.nan]), ValueError, "'late'.*NaN"),
        (torch.ones(2, dtype=torch.complex64), TypeError, "'late'.*complex"),
    ],
)
def test_a_tensor_that_cannot_be_trained_stops_the_step_before_any_change(backend, bad, error, message):
    params = [backend.param(torch.ones(2)), backend.param(bad)]
    groups = [{"params": [pair]} for pair in zip(("early", "late"), params, strict=True)]
    with pytest.raises(error, match=message):
        descend(backend.optimizer(groups, potential=Lp(20), scale=None), params, 1)
    assert params[0].tolist() == [1, 1]


def test_a_potential_that_overflows_is_refused_in_mid_training_too(backend):
    param = backend.param(torch.tensor([1.0, 1e3]))
    optimizer = backend.optimizer([param], momentum=0.9, scale=None)
    descend(optimizer, [param], 2)
    before = param.detach().clone()
    optimizer.param_groups[0]["potential"] = Lp(20)
    with pytest.raises(OverflowError, match=r"Lp\(20\).*parameter 0"):
        optimizer.step()
    assert torch.equal(param, before)


def test_options_may_be_numpys_numbers():
    param = torch.tensor([2.0])
    param.grad = torch.ones(1)
    SMD([param], np.float32(0.5), np.float64(0.9), potential=Lp(np.int64(3)), scale=np.float32(2)).step()
    assert param.item() == pytest.approx(math.sqrt(2))


def test_a_group_that_is_refused_is_not_added():
    optimizer = SMD([torch.zeros(2)])
    with pytest.raises(TypeError, match=r"parameter 0 of shape \(2,\) is torch.complex64"):
        optimizer.add_param_group({"params": [torch.zeros(2, dtype=torch.complex64, requires_grad=True)]})
    assert len(optimizer.param_groups) == 1
