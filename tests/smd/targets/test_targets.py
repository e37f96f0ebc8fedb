"""What holds for every target."""

import copy
import io
import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from smd import SMD, group_parameters, interpolate, total_potential
from smd.potentials import Lp, Quantized, Sparse, Weighted, load_potential, save_potential
from tests.cases import descend, distance, slow

RECIPE = {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.01}
TARGETS = [
    Sparse(0.8, 20),
    Sparse(0.5, 20, block=4),
    Quantized("ternary", 20),
    Quantized(4, 20, by="channel"),
]
each_target = pytest.mark.parametrize("target", [TARGETS[0], *slow(*TARGETS[1:])], ids=repr)


@each_target
@pytest.mark.parametrize("dtype", [torch.float32, *slow(torch.bfloat16)], ids=str)
def test_resuming_at_every_step_changes_no_bit(family, native, target, dtype):
    start = [torch.randn(shape).to(dtype) for shape in ((30, 200), (8, 8), (9,))]
    params, twins = ([native.param(x) for x in start] for _ in range(2))
    optimizer, resumed = (native.optimizer(x, potential=target, **RECIPE) for x in (params, twins))
    for step in range(22):
        descend(optimizer, params, 1, seed=step)
        descend(resumed, twins, 1, seed=step)
        torch.save(resumed.state_dict(), file := io.BytesIO())
        if step == 9:
            resumed = native.optimizer(twins)
        resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert_close(twins, params, rtol=0, atol=0)


@each_target
def test_a_copy_goes_on_alike(native, target):
    optimizer = native.optimizer([param := native.param(torch.randn(8, 40))], potential=target, **RECIPE)
    descend(optimizer, [param], 9)
    twin, copied = copy.deepcopy((param, optimizer))
    descend(optimizer, [param], 5)
    descend(copied, [twin], 5)
    assert torch.equal(twin, param)


@each_target
def test_the_first_step_leaves_pretrained_weights_as_they_are(native, target):
    param = native.param(start := torch.randn(8, 40) ** 3)
    descend(native.optimizer([param], potential=target, **RECIPE | {"lr": 0}), [param], 1)
    assert torch.equal(param.cpu(), start)


@each_target
def test_an_edit_to_the_weights_stands(native, target):
    optimizer = native.optimizer([param := native.param(torch.randn(40, 40))], potential=target, **RECIPE)
    descend(optimizer, [param], 20)
    param.data[::2] *= -1
    edited = param.detach().clone()
    optimizer.param_groups[0]["lr"] = 0
    optimizer.step()
    # A grid's scale follows the duals, and so moves a little.
    assert distance(param[::2], edited[::2]) < 0.2
    changed = edited[::2] != 0
    assert torch.equal(param[::2][changed].sign(), edited[::2][changed].sign())


@pytest.mark.slow
def test_a_group_goes_from_one_target_to_another_and_back_to_a_fixed_potential(native):
    optimizer = native.optimizer([param := native.param(torch.randn(40, 40))], potential=Lp(1.1), **RECIPE)
    descend(optimizer, [param], 3)
    before = param.detach().clone()
    optimizer.param_groups[0].update(potential=Sparse(0.5, 4), lr=0)
    optimizer.step()
    assert torch.equal(param, before)
    for potential, check in (
        (Sparse(0.75, 4), lambda: 399 <= param.count_nonzero() <= 400),
        (Quantized(1, 4), lambda: len(param.unique()) == 2),
        (Sparse(0.5, 4), lambda: 799 <= param.count_nonzero() <= 800),
        (Lp(3), lambda: optimizer.progress() == [] and "target" not in optimizer.state[param]),
    ):
        optimizer.param_groups[0].update(potential=potential, lr=0.05)
        descend(optimizer, [param], 3)
        assert check()


def test_weights_that_are_not_finite_are_refused():
    with pytest.raises(ValueError, match="holds NaN"):
        descend(SMD(params := [torch.full([2, 2], math.nan)], potential=TARGETS[0]), params, 1)


@pytest.mark.parametrize("target", [*TARGETS, Sparse(0.5, 3, by="channel")], ids=repr)
def test_a_target_is_plain_data(target, tmp_path):
    save_potential(target, tmp_path / "target.json")
    torch.save(target, tmp_path / "target.pt")
    assert load_potential(tmp_path / "target.json") == torch.load(tmp_path / "target.pt") == target
    assert eval(repr(target)) == target


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Sparse(95, 10), "from 0 to below 1"),
        (lambda: Sparse(math.nan, 10), "from 0 to below 1"),
        (lambda: Sparse("0.5", 10), "must be a number"),
        (lambda: Sparse(0.5, 0), "steps must be from 1"),
        (lambda: Sparse(0.5, 10.5), "whole number of optimizer steps"),
        (lambda: Sparse(0.3, 10, block=4), "no whole number"),
        (lambda: Sparse(0.5, 10, block=6), "block must be one of"),
        (lambda: Sparse(0.5, 10, block=4, by="channel"), "not both"),
        (lambda: Sparse(0.5, 10, by="row"), "by must be"),
        (lambda: Quantized(5, 10), "bits must be"),
        (lambda: Quantized(True, 10), "bits must be"),
        (lambda: Quantized(4, 10, by="weight"), "by must be"),
        (lambda: SMD([torch.ones(9)], potential=TARGETS[0]), r"no group under it has one.*shape \(1, n\)"),
        (
            lambda: SMD(group_parameters(nn.Linear(2, 2), exclude="first"), potential=TARGETS[0]),
            "no group under it",
        ),
        (lambda: Weighted(TARGETS[0], 2), "only an optimizer"),
        (lambda: interpolate(torch.eye(2), torch.ones(2), TARGETS[0]), "only an optimizer"),
        (lambda: total_potential(torch.ones(2), TARGETS[2]), "no fixed ψ"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.parametrize(
    ("exclude", "left_out"),
    [
        ("first", ["0.weight"]),
        (["embeddings", "1.1"], ["0.weight", "1.1.weight"]),
        ("last", ["0.weight"]),  # which is tied to the last
        ("1.*.weight", ["1.0.weight", "1.1.weight"]),
    ],
)
def test_excluded_weights_get_a_group_on_l2_that_keeps_the_decay(exclude, left_out):
    model = nn.Sequential(
        nn.Embedding(5, 4), nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), nn.Linear(4, 5)
    )
    model[2].weight = model[0].weight
    groups = group_parameters(model, exclude=exclude, weight_decay=0)
    last = SMD(groups, weight_decay=0.1, potential=Quantized(1, 9)).param_groups[-1]
    assert (last["param_names"], last["potential"], last["weight_decay"]) == (left_out, Lp(2), 0.1)


def test_a_name_that_matches_nothing_is_refused():
    with pytest.raises(ValueError, match="exclude has 'head'"):
        group_parameters(nn.Linear(2, 2), exclude=["head"])
