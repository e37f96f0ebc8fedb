"""Removing whole channels."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from smd import SMD, compress, group_parameters
from smd.potentials import Sparse
from tests.cases import descend


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.branch = nn.Sequential(
            nn.Conv2d(8, 13, 1), nn.BatchNorm2d(13), nn.ReLU(), nn.Conv2d(13, 8, 1), nn.BatchNorm2d(8)
        )
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(8 * 16, 10), nn.GELU(), nn.Linear(10, 2))

    def forward(self, x):
        x = self.stem(x)
        return self.head(x + self.branch(x))


def train(model, optimizer, steps):
    for step in steps:
        x = torch.randn(16, 3, 4, 4, generator=torch.Generator().manual_seed(step)).to(
            next(model.parameters())
        )
        optimizer.zero_grad()
        (model(x) - x[:, :2, 0, 0]).square().mean().backward()
        optimizer.step()


def prepared(backend, **scope):
    model = Residual().to(backend.device)
    groups = group_parameters(model, example_input=torch.ones(2, 3, 4, 4, device=backend.device), **scope)
    return model, backend.optimizer(groups, lr=0.02, momentum=0.9, potential=Sparse(0.5, 20, by="channel"))


def gone(tensor, dim=0):
    return (tensor.movedim(dim, 0).reshape(tensor.shape[dim], -1) == 0).all(dim=1).tolist()


def test_half_of_each_layers_channels_go_with_all_that_is_tied_to_them(family, native):
    model, optimizer = prepared(native)
    train(model, optimizer, range(9))
    assert 0 < optimizer.progress()[0].share < 0.5
    assert not optimizer.progress()[0].reached
    train(model, optimizer, range(9, 11))
    for step in range(11, 20):
        train(model, optimizer, [step])
        assert optimizer.progress() == [(step + 1, 16 / 31, None, True)]
    stem, branch, head = model.stem, model.branch, model.head
    trunk = [*stem.parameters(), *branch[3:].parameters(), branch[0].weight.transpose(0, 1)]
    trunk.append(head[1].weight.view(10, 8, 16).transpose(0, 1))
    assert [gone(x) for x in trunk] == [gone(stem[0].weight)] * len(trunk)
    assert [sum(gone(x.weight)) for x in (stem[0], branch[0], head[1], head[3])] == [4, 7, 5, 0]

    x = torch.randn(5, 3, 4, 4, device=native.device)
    small = compress.shrink(model.eval(), x)
    assert small.branch[0].weight.shape == (6, 4, 1, 1)
    assert_close(small(x), model(x), rtol=1e-3, atol=1e-3)


def test_the_channels_that_matter_stay():
    model = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))
    model[0].weight.data[::4] *= 10
    model[2].weight.data[:] = 1
    model[0].weight.data[1] *= 20
    model[2].weight.data[:, 1] = 1e-3  # it is large, but hardly read
    groups = group_parameters(model, example_input=torch.ones(1, 4))
    start = model[0].weight.detach().clone()
    descend(SMD(groups, potential=Sparse(0.75, 30, by="channel")), list(model.parameters()), 30, size=0)
    assert_close(model[0].weight.detach(), start * (torch.arange(16) % 4 == 0)[:, None])


def test_an_excluded_layer_keeps_its_channels(native):
    model, optimizer = prepared(native, exclude=["first", "last"])
    train(model, optimizer, range(12))
    assert [sum(gone(x.weight)) for x in (model.stem[0], model.branch[0], model.head[1])] == [0, 7, 5]


def test_resuming_in_mid_schedule_is_bitwise(family, native):
    (model, optimizer), (twin, resumed) = prepared(native), prepared(native)
    train(model, optimizer, range(8))
    twin.load_state_dict(model.state_dict())
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert resumed.progress() == optimizer.progress()
    train(model, optimizer, range(8, 14))
    train(twin, resumed, range(8, 14))
    assert_close(twin.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_what_cannot_work_is_refused_at_construction():
    model, target = Residual(), Sparse(0.5, 9, by="channel")
    with pytest.raises(ValueError, match=r"group_parameters\(model, example_input=x\)"):
        SMD(group_parameters(model), potential=target)
    with pytest.raises(ValueError, match="no channels that can be removed"):
        SMD(
            group_parameters(
                model, exclude=["first", "branch", "head.1"], example_input=torch.ones(2, 3, 4, 4)
            ),
            potential=target,
        )
    with pytest.raises(ValueError, match="cannot be anchored"):
        SMD(model.parameters(), potential=target, anchored=True)
    with pytest.raises(ValueError, match="one target"):
        SMD(group_parameters(model, potential=Sparse(0.25, 9, by="channel")), potential=target)
