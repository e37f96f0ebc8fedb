"""The total potential, the Bregman divergence, and the groups for biases and gains."""

import copy

import pytest
import torch
from torch import nn

from smd import SMD, bregman_divergence, group_parameters, total_potential
from smd.potentials import Entropy, Lp, Weighted
from tests.cases import SKEWED, descend


def network():
    return nn.Sequential(nn.Linear(400, 400), nn.LayerNorm((2, 200)), nn.BatchNorm1d(2), nn.Embedding(3, 4))


def flat(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach().double()


def test_the_sums_of_one_potential(native):
    model, start = network().to(native.device, torch.bfloat16), network()
    w, r = flat(model).cpu(), flat(start)
    assert total_potential(model, Lp(3)) == pytest.approx(w.abs().pow(3).sum().item() / 3, rel=1e-12)
    for reference in (start, start.state_dict(), start.parameters()):
        assert bregman_divergence(model, reference, Lp(2)) == pytest.approx(
            w.dist(r).item() ** 2 / 2, rel=1e-12
        )
    assert bregman_divergence(model, model, SKEWED) == 0
    assert total_potential(torch.ones(5, 2), Weighted(Lp(2), [2, 4])) == 15


def test_an_optimizer_gives_each_tensor_its_potential_and_scale():
    cubic, plain, frozen = torch.tensor([2.0, -2.0]), torch.tensor([3.0]), torch.tensor([100.0])
    optimizer = SMD([{"params": [cubic]}, {"params": [plain], "potential": Lp(2)}], potential=Lp(3))
    assert total_potential([frozen, plain, cubic], optimizer) == pytest.approx(2 * (4 / 3) / 2 + 4.5)
    assert not optimizer.state


@pytest.mark.parametrize("potential", [Lp(1.5), Lp(4), SKEWED, Entropy()], ids=repr)
def test_the_divergence_there_and_back_is_the_work_that_the_steps_did(potential):
    """D(w, r) + D(r, w) = (z(w) − z(r))·(w − r), and the duals' change is the sum of the steps."""
    param = 0.1 * torch.rand(50, dtype=torch.float64)
    start, optimizer = param.clone(), SMD([param], lr=0.1, potential=potential)
    descend(optimizer, [param], 1)
    end, there = param.clone(), bregman_divergence(param, start, optimizer)
    back = bregman_divergence(param.copy_(start), end, optimizer)
    assert there + back == pytest.approx((-0.1 * param.grad @ (end - start)).item(), rel=1e-9)


def test_a_zero_tensors_divergence_is_that_of_the_potential_that_it_trains_with():
    zero = torch.zeros(50, dtype=torch.float64)
    optimizer = SMD([zero], lr=1, potential=Lp(1.1))
    descend(optimizer, [zero], 1, size=0.3)
    end, there = zero.clone(), total_potential(zero, optimizer)
    back = bregman_divergence(zero.zero_(), end, optimizer)
    assert there + back == pytest.approx((-zero.grad @ end).item(), rel=1e-9)


def test_mistakes_are_named():
    model = nn.Linear(2, 3)
    optimizer = SMD(model.parameters())
    for call, message in [
        (lambda: total_potential(copy.deepcopy(model), optimizer), "trains none of these"),
        (
            lambda: total_potential(model, torch.optim.SGD(model.parameters())),
            "or one of our optimizers, got SGD",
        ),
        (
            lambda: bregman_divergence(model, nn.Linear(3, 3), Lp(2)),
            r"shape \(3, 2\), its reference \(3, 3\)",
        ),
        (lambda: bregman_divergence(model, [model.weight], Lp(2)), "2 tensors of weights, but 1"),
        (lambda: bregman_divergence(model, {"weight": model.weight}, Lp(2)), "has no 'bias'"),
        (lambda: group_parameters(model.parameters()), "the model itself"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_biases_and_norm_gains_go_on_lp2():
    optimizer = SMD(group_parameters(network(), weight_decay=0), weight_decay=0.1, potential=Lp(1.1))
    assert [(x["param_names"], x["potential"], x["weight_decay"]) for x in optimizer.param_groups] == [
        (["0.weight", "3.weight"], Lp(1.1), 0.1),
        (["0.bias", "1.weight", "1.bias", "2.weight", "2.bias"], Lp(2), 0),
    ]
    assert len(group_parameters(nn.Linear(2, 2, bias=False))) == 1
