"""Tensors and gradients of every layout, and steps that leave some out."""

import os

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from smd import SMD
from smd._engine.launch import FusedBatch
from smd.experiments.bench.measure import PeakMemory
from smd.potentials import Lp
from tests.cases import descend

TEXTBOOK = {"lr": 0.1, "potential": Lp(3), "scale": None}


def textbook_step(weight, grad):
    dual = weight.double() * weight.double().abs() - 0.1 * grad.to_dense().double()
    return dual.sign() * dual.abs().sqrt()


LAYOUTS = {
    "contiguous": lambda x: x.clone(),
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "reversed": lambda x: x.permute(3, 2, 1, 0).contiguous().permute(3, 2, 1, 0),
    "with gaps": lambda x: torch.stack([x, x], dim=-1)[..., 0],
}
GRAD_LAYOUTS = {
    **LAYOUTS,
    "negated lazily": lambda x: torch._neg_view(x),
    "expanded": lambda x: x[:1].expand_as(x),
    "sparse": lambda x: x.relu().to_sparse(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_weight_and_its_gradient_may_each_have_any_layout(backend, layout):
    param = LAYOUTS[layout](torch.randn(2, 3, 4, 5, device=backend.device))
    optimizer, strides = backend.optimizer([param], **TEXTBOOK), param.stride()
    for lay_out in 2 * list(GRAD_LAYOUTS.values()):
        param.grad = grad = lay_out(torch.randn(param.shape, device=backend.device))
        expected = textbook_step(param, grad)
        optimizer.step()
        assert_close(param.double(), expected, rtol=1e-5, atol=1e-5)
        assert param.grad is grad
        assert param.stride() == strides


def test_a_tensor_without_a_gradient_keeps_its_bits_its_state_and_its_version(family, backend):
    params = [backend.param(torch.randn(size)) for size in (3, 5000, 0, 7)]
    twins = [param.detach().clone() for param in params]
    options = {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1, "dampening": 0.5}
    optimizer, sgd = backend.optimizer(params, **options), family.counterpart(twins, **options)
    for used in ([], [1], [0, 1, 2], [0], [], [1, 3], [0, 1, 2, 3], [2], [3]):
        versions = [param._version for param in params]
        for own, tensors in ((optimizer, params), (sgd, twins)):
            own.zero_grad()
            descend(own, [tensors[index] for index in used], 1)
        assert_close(params, twins)
        assert [index for index, param in enumerate(params) if param._version > versions[index]] == used


def test_gradients_that_come_and_go_need_no_new_tables(kernel, monkeypatch):
    params = [kernel.param(torch.zeros(3)) for _ in range(3)]
    optimizer = kernel.optimizer(params, lr=1)
    descend(optimizer, params, 1, size=0)
    monkeypatch.setattr(FusedBatch, "prepare", None)
    for param in params:
        optimizer.zero_grad()
        param.sum().backward()
        optimizer.step()
    assert [param.tolist() for param in params] == [[-1] * 3] * 3


def test_tied_weights_take_one_step_on_the_sum_of_their_gradients(backend):
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5, bias=False)).to(backend.device)
    model[1].weight = model[0].weight
    model(torch.arange(5, device=backend.device)).square().mean().backward()
    expected = textbook_step(model[0].weight, model[0].weight.grad)
    backend.optimizer(model.parameters(), **TEXTBOOK).step()
    assert_close(model[1].weight, expected.float())


def test_tensors_that_overlap_in_memory_each_take_their_step(native):
    storage = torch.zeros(300_000, device=native.device)
    params = [storage[:200_000], storage[100_000:], storage[:200_000]]
    for param in params:
        param.grad = torch.ones_like(param)
    optimizer = native.optimizer(params, lr=1)
    for _ in range(20):
        optimizer.step()
    assert torch.equal(storage.cpu(), torch.tensor([-40.0, -60.0, -20.0]).repeat_interleave(100_000))


def test_a_group_may_mix_dtypes_and_devices(family, native):
    kinds = [
        (device, dtype)
        for device in {"cpu", native.device}
        for dtype in (torch.half, torch.float, torch.double)
    ]
    params = [torch.randn(9).to(*kind) for kind in kinds]
    alone = [param.clone() for param in params]
    options = {"lr": torch.tensor(0.125, device=native.device), "momentum": 0.9, "potential": Lp(3)}
    optimizer = native.optimizer(params, **options)
    for param in params + alone:
        param.grad = param.cos()
    for own in (optimizer, *(native.optimizer([param], **options | {"lr": 0.125}) for param in alone)):
        own.step()
        own.step()
    assert_close(params, alone, rtol=0, atol=0)


def test_a_float32_gradient_of_a_16_bit_weight_is_not_rounded(backend):
    param = backend.param(torch.zeros(3, dtype=torch.float16))
    param.grad_dtype = torch.float32
    param.grad = torch.full_like(param, 2.0**-30, dtype=torch.float32)
    backend.optimizer([param], lr=2.0**30).step()
    assert param.tolist() == [-1] * 3


@pytest.mark.parametrize("options", [{}, {"momentum": 0.9}, {"weight_decay": 0.1}], ids=str)
def test_sparse_gradients_act_as_dense_ones(family, backend, options):
    def run(sparse):
        torch.manual_seed(0)
        table = nn.Embedding(6, 3, sparse=sparse).to(backend.device)
        optimizer = backend.optimizer(table.parameters(), lr=0.1, potential=Lp(1.1), **options)
        for rows in ([0, 2, 2], [1], [5, 2]):
            optimizer.zero_grad()
            table(torch.tensor(rows, device=backend.device)).sum().backward()
            optimizer.step()
        assert table.weight.grad.is_sparse == sparse
        return table.weight

    assert_close(run(True), run(False))


def test_a_plain_step_on_a_sparse_gradient_works_only_on_its_rows():
    table = nn.Embedding(100_000, 8, sparse=True)
    optimizer = SMD(table.parameters(), **TEXTBOOK)
    table(torch.tensor([3, 70_000])).sum().backward()
    optimizer.step()
    with PeakMemory() as meter:
        optimizer.step()
    assert meter.peak < 5000


def test_the_reference_path_needs_no_full_size_temporaries():
    param = torch.randn(3, 2**21)
    param.grad = torch.randn_like(param)
    expected = textbook_step(param, param.grad)
    with PeakMemory() as meter:
        SMD([param], fused=False, **TEXTBOOK).step()
    assert meter.peak < param.nbytes / 3
    assert_close(param.double() * param.abs(), expected * expected.abs(), rtol=1e-6, atol=1e-6)


def test_lazy_modules_train_once_they_have_their_shapes():
    model = nn.LazyLinear(2)
    optimizer = SMD(model.parameters(), **TEXTBOOK)
    optimizer.step()
    model(torch.randn(4, 3)).sum().backward()
    expected = textbook_step(model.weight, model.weight.grad)
    optimizer.step()
    assert_close(model.weight, expected.float())


@pytest.mark.slow
@pytest.mark.skipif(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 15e9, reason="needs 9 GB")
def test_a_tensor_past_2_to_the_31_elements(native):
    param = torch.ones(2**31 + 5001, device=native.device)
    marks = [0, 2**29, 2**31 - 1, 2**31, len(param) - 1]
    param[marks] = 8
    param.grad = param.detach()  # the same memory, so that the test needs half as much
    native.optimizer([param], lr=0.75).step()
    assert param[marks].tolist() == [2] * 5
    param[marks] = 0.25
    assert [end.item() for end in param.aminmax()] == [0.25, 0.25]
