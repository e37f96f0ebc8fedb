"""Unstructured and N:M sparsity, against a sort and the map written out."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from smd import SMD, group_parameters
from smd._engine.batch import Batch
from smd.experiments.bench.measure import PeakMemory
from smd.potentials import Sparse
from tests.cases import descend, slow

RECIPE = {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.01}


def flat(tensors):
    return torch.cat([tensor.detach().flatten().cpu() for tensor in tensors])


def zeros(tensors):
    return (flat(tensors) == 0).double().mean().item()


def mapped(dual, threshold):
    dual = dual.double()
    return dual.sign() * (dual**4 - threshold**4).clamp(min=0) ** 0.25


@pytest.mark.parametrize("share", [0.9, *slow(0, 0.3, 0.98)])
def test_the_share_holds_after_every_step_of_the_last_two_fifths_and_spares_biases(family, native, share):
    *weights, bias = params = [
        native.param(torch.randn(x)) for x in ((40, 50), (16, 8, 3, 3), (1, 5000), (30,))
    ]
    optimizer, twin = native.optimizer(params, potential=Sparse(share, 40), **RECIPE), bias.detach().clone()
    plain, shares = family.counterpart([twin], **RECIPE), []
    for step in range(60):
        descend(optimizer, params, 1, size=1000 if step == 45 else 1, seed=step)  # one throws every dual far
        twin.grad = bias.grad
        plain.step()
        shares.append(zeros(weights))
        assert optimizer.progress()[0][:2] == (step + 1, shares[-1])
        assert optimizer.progress()[0].reached == (step >= 23)
    assert shares[7] == 0
    assert shares[15] == pytest.approx(share * (1 - 0.5**3), abs=0.012)
    assert all(share <= each <= share + 0.001 for each in shares[23:])
    assert_close(bias, twin)


def test_the_duals_take_torchs_step_or_half_and_one_threshold_maps_them_to_the_weights(family, backend):
    duals = [size * torch.randn(30, 40, dtype=torch.float64) for size in (1, 1.5)]
    params = list(map(backend.param, duals))
    optimizer = backend.optimizer(params, potential=Sparse(0.7, 8), **RECIPE)
    plain, threshold = family.counterpart(duals, **RECIPE), 0
    for step in range(8):
        before = [dual.clone() for dual in duals]
        descend(optimizer, params, 1, seed=step)
        descend(plain, duals, 1, seed=step)
        for dual, old in zip(duals, before, strict=True):
            dual.copy_(torch.where(old.abs() < threshold, (dual + old) / 2, dual))
        threshold = optimizer.progress()[0].threshold
    ordered = flat(duals).abs().sort().values
    assert ordered[1679] <= threshold < ordered[1682]
    assert_close(flat(params), mapped(flat(duals), threshold))


@pytest.mark.parametrize(
    ("count", "share", "kept"), [(10, 0.7, 3), (100, 0.07, 93), (7, 0.5, 3), (2, 0.5, 1)]
)
def test_a_small_group_gets_the_least_whole_number_of_zeros(native, count, share, kept):
    param = native.param(torch.randn(1, count))
    optimizer = native.optimizer([param], potential=Sparse(share, 1), **RECIPE)
    for step in range(30):
        descend(optimizer, [param], 1, size=1, seed=step)
        assert param.count_nonzero() == kept


@pytest.mark.parametrize("size", [1e-8, 1e8])
def test_the_weights_may_have_any_size(native, size):
    param = native.param(size * torch.randn(50, 100))
    descend(native.optimizer([param], potential=Sparse(0.9, 1), **RECIPE), [param], 1, size=size)
    assert 0.9 <= zeros([param]) <= 0.901
    assert param.isfinite().all()


def test_a_layer_of_small_weights_is_never_empty_and_ends_with_a_part_of_the_budget(native):
    params = [native.param(size * torch.randn(100, 100)) for size in (1, 1e-3)]
    optimizer = native.optimizer(params, potential=Sparse(0.95, 20), **RECIPE)
    for step in range(60):
        descend(optimizer, params, 1, size=1e-5, seed=step)
        assert params[1].any()
    assert 0.95 <= zeros(params) <= 0.951
    assert 0.004 < 1 - zeros(params[1:]) < 0.02


def test_a_pruned_weight_comes_back(native):
    param = native.param(torch.tensor([[3.0, 0.1, 2.0, 0.2]]))
    optimizer = native.optimizer([param], potential=Sparse(0.5, 1), **RECIPE)
    descend(optimizer, [param], 1, size=0)
    assert (param != 0).tolist() == [[True, False, True, False]]
    param.grad = param.new_tensor([[0, -1, 0, 0]])
    for _ in range(30):
        optimizer.step()
    assert (param != 0).tolist() == [[True, True, False, False]]


def test_tensors_without_gradients_keep_up_and_frozen_ones_join_late(native):
    used, unused, frozen = params = [native.param(torch.randn(30, 40)) for _ in range(3)]
    before = frozen.requires_grad_(False).clone()
    optimizer = native.optimizer(params, potential=Sparse(0.8, 10), **RECIPE)
    optimizer.step()  # without any gradient, which is no step
    descend(optimizer, [used], 10)
    assert optimizer.progress()[0].step == 10
    assert torch.equal(frozen, before)
    assert 0.8 <= zeros([used, unused]) <= 0.801
    descend(optimizer, [used, frozen.requires_grad_()], 1)
    assert 0.8 <= zeros(params) <= 0.801
    used.requires_grad_(False).grad = None
    descend(optimizer, [frozen], 1)
    assert 0.8 <= zeros([unused, frozen]) <= 0.801


@pytest.mark.slow
def test_one_budget_serves_tensors_of_every_dtype_and_layout(native):
    params = [native.param(torch.randn(40, 50).to(x)) for x in (torch.bfloat16, torch.float32, torch.float64)]
    params += [torch.randn(40, 100, device=native.device)[:, ::2], native.param(torch.zeros(0, 3))]
    descend(native.optimizer(params, potential=Sparse(0.9, 10), **RECIPE), params, 10)
    assert 0.9 <= zeros(params) <= 0.901


@pytest.mark.slow
def test_launching_every_round_as_a_gpu_does_changes_nothing(backend, monkeypatch):
    def run():
        params = [backend.param(torch.arange(1.0, size + 1).sin().view(10, -1)) for size in (1100, 300)]
        descend(backend.optimizer(params, potential=Sparse(0.9, 6), **RECIPE), params, 6)
        return params

    expected = run()
    monkeypatch.setattr("smd._engine.search.capturing", lambda: True)
    assert_close(run(), expected, rtol=0, atol=0)


@pytest.mark.slow
def test_a_large_group_needs_no_temporaries_and_mostly_one_round(monkeypatch):
    params = [torch.randn(2100, 4096) for _ in range(2)]  # past the counts that float32 holds exactly
    optimizer, passes, run_pass = SMD(params, potential=Sparse(0.9, 15), **RECIPE), [], Batch.run_pass
    for param in params:
        param.grad = 0.01 * torch.randn_like(param)
    for _ in range(40):  # until the guess has settled after the ramp
        optimizer.step()
    monkeypatch.setattr(Batch, "run_pass", lambda *arguments: passes.append(run_pass(*arguments)))
    with PeakMemory() as meter:
        for _ in range(10):
            optimizer.step()
            assert 0.9 <= optimizer.progress()[0].share <= 0.901
    assert meter.peak < params[0].nbytes / 100
    assert len(passes) <= 22
    assert sum(x.nbytes for x in optimizer.state[params[0]].values()) // params[0].numel() == 8


@pytest.mark.slow
def test_anchored_it_changes_exactly_the_remaining_share(family, native):
    param = native.param(start := torch.randn(100, 100))
    optimizer = native.optimizer([param], potential=Sparse(0.99, 30), anchored=True, **RECIPE)
    descend(optimizer, [param], 30)
    assert 0.99 <= (param.cpu() == start).double().mean() == optimizer.progress()[0].share <= 0.991


def test_a_budget_too_small_for_the_tensors_is_refused():
    with pytest.raises(ValueError, match="leaves 1 weights, too few for the group's 2 tensors"):
        SMD([torch.ones(5, 10, requires_grad=True) for _ in range(2)], potential=Sparse(0.99, 5))


LAYOUTS = {
    "linear": lambda: torch.randn(7, 48),
    "channels last": lambda: torch.randn(5, 16, 3, 3).contiguous(memory_format=torch.channels_last),
    "convolution": lambda: torch.randn(31, 16, 3, 3),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("pattern", [(2, 4), *slow((3, 4), (1, 2), (6, 8), (4, 16))], ids=str)
def test_each_block_of_inputs_has_its_own_threshold(backend, layout, pattern):
    (pruned, block), dual = pattern, LAYOUTS[layout]().double()
    param = backend.param(dual)
    descend(
        backend.optimizer([param], potential=Sparse(pruned / block, 6, block=block), **RECIPE), [param], 6
    )
    descend(torch.optim.SGD([dual], **RECIPE), [dual], 6)
    weights, duals = (x.detach().cpu().movedim(1, -1).reshape(-1, block) for x in (param, dual))
    assert ((weights == 0).sum(dim=1) == pruned).all()
    assert_close(weights, mapped(duals, duals.abs().kthvalue(pruned, keepdim=True).values))


class Conv1D(nn.Module):
    """As Hugging Face's, whose weight is transposed."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.nf, self.weight = outputs, nn.Parameter(torch.randn(inputs, outputs))


@pytest.mark.parametrize("dtype", [torch.float32, *slow(torch.bfloat16, torch.float16)], ids=str)
def test_the_blocks_of_a_transposed_layer_run_along_its_inputs_however_large_it_is(native, dtype):
    layer = Conv1D(8, 70_001).to(native.device, dtype)
    largest = layer.weight.view(2, 4, -1).abs().topk(3, dim=1).values
    kept = layer.weight.view(2, 4, -1).abs() > largest[:, 2:]
    descend(
        native.optimizer(group_parameters(layer), potential=Sparse(0.5, 1, block=4)),
        [layer.weight],
        1,
        size=0,
    )
    assert torch.equal(layer.weight.view(2, 4, -1) != 0, kept)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_torchs_semi_structured_kernels_take_the_weights():
    layer, x = nn.Linear(128, 128).cuda().half(), torch.randn(128, 128).cuda().half()
    descend(SMD(layer.parameters(), potential=Sparse(0.5, 4, block=4)), list(layer.parameters()), 4)
    packed = torch.sparse.to_sparse_semi_structured(layer.weight.detach())
    assert_close(nn.functional.linear(x, packed), x @ layer.weight.T, rtol=1e-2, atol=1e-2)


def test_a_shape_that_does_not_fit_the_blocks_is_refused_by_name():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3))
    with pytest.raises(ValueError, match=r"'0.weight' of shape \(8, 3, 3, 3\) has 3.*exclude"):
        SMD(group_parameters(model), potential=Sparse(0.5, 9, block=4))
    assert (
        len(SMD(group_parameters(model, exclude="first"), potential=Sparse(0.5, 9, block=4)).param_groups)
        == 3
    )
