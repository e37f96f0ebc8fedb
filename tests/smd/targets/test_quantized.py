"""Quantised weights, against rounding to the nearest level."""

import pytest
import torch
from torch.testing import assert_close

from smd.potentials import Quantized
from tests.cases import descend, slow

RECIPE = {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.01}
LEVELS = {
    1: [-1, 1],
    "ternary": [-1, 0, 1],
    2: [-3, -1, 1, 3],
    3: range(-4, 4),
    4: range(-8, 8),
    8: range(-128, 128),
}


def nearest(rows, bits, scales):
    levels = scales[:, None] * torch.tensor(LEVELS[bits])
    return levels.gather(1, (rows[:, :, None] - levels[:, None]).abs().argmin(dim=2))


@pytest.mark.parametrize("by", ["tensor", "channel"])
@pytest.mark.parametrize("bits", ["ternary", *slow(1, 2, 3, 4, 8)])
def test_the_weights_end_at_the_levels_nearest_to_duals_that_took_torchs_steps(backend, bits, by):
    duals = [torch.randn(shape, dtype=torch.float64) for shape in ((3, 1100), (6, 5, 3, 3))]
    duals[1] = (duals[1] * torch.arange(1, 7).view(6, 1, 1, 1)).contiguous(memory_format=torch.channels_last)
    params, target = list(map(backend.param, duals)), Quantized(bits, 6, by=by)
    optimizer = backend.optimizer(params, potential=target, **RECIPE)
    descend(optimizer, params, 6)
    descend(torch.optim.SGD(duals, **RECIPE), duals, 6)
    for param, dual in zip(params, duals, strict=True):
        weights, rows = (
            x.detach().cpu().reshape(len(x) if by == "channel" else 1, -1) for x in (param, dual)
        )
        assert_close(weights, nearest(rows, bits, target.scale_of(rows.abs().mean(1), rows.abs().amax(1))))
        assert all(len(row.unique()) <= len(LEVELS[bits]) for row in weights)
    assert optimizer.progress() == [(6, 1, None, True)]


@pytest.mark.parametrize("bits", LEVELS)
def test_the_scale_is_near_the_best_for_weights_with_light_or_heavy_tails(bits):
    for duals in (torch.randn(1, 2000), torch.distributions.Laplace(0, 1).sample([1, 2000])):
        scale = Quantized(bits, 1).scale_of(duals.abs().mean(1), duals.abs().amax(1))
        errors = [
            (nearest(duals, bits, x * scale) - duals).norm() for x in (1, *torch.logspace(-0.5, 0.5, 21))
        ]
        assert errors[0] < 1.35 * min(errors)


@pytest.mark.parametrize("bits", LEVELS)
@pytest.mark.parametrize("progress", [0, 0.05, 0.5, 0.99])
def test_the_map_rises_without_a_jump_and_dual_of_undoes_it(bits, progress):
    target, numbers = Quantized(bits, 1), torch.tensor([0.5, progress], dtype=torch.float64)
    duals = torch.linspace(-6, 6, 100_001, dtype=torch.float64)
    weights = target.weight_of(duals, *numbers)
    assert 0 <= weights.diff().min() <= weights.diff().max() <= 1.001 * 1.2e-4 / (1 - progress)
    assert_close(target.weight_of(target.dual_of(weights, *numbers), *numbers), weights)
    assert torch.equal(weights, duals) == (progress == 0)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_rows_of_zeros_stay_zero_and_any_layout_ends_on_its_grid(family, native, dtype):
    start = torch.randn(9, 70).to(dtype)
    start[4] = 0
    params = [native.param(start), native.param(start.T.contiguous().T)]
    optimizer = native.optimizer(params, potential=Quantized(1, 5, by="channel"), **RECIPE)
    for _ in range(5):
        for param in params:
            param.grad = -0.1 * start.to(native.device)
        optimizer.step()
    assert_close(params[0], params[1])
    for param in params:
        assert torch.equal(param.abs(), param[:, :1].abs().expand(9, 70))
        assert torch.equal(param.sign().cpu(), start.sign())
