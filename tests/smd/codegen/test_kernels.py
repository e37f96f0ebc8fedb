"""Every back end against the plain torch reference."""

import pytest
import torch
from torch.testing import assert_close

from smd import SMD
from smd._engine.batch import Batch
from smd._engine.launch import FusedBatch
from smd.experiments.bench.measure import PeakMemory
from smd.potentials import ElasticNet, Entropy, Hypentropy, Lp, Potential
from tests.cases import CROWDED, OPTIMAL, SKEWED, Exponential, descend, distance, inside, name_of, slow

POTENTIALS = [*map(Lp, (1.1, 1.23, 2, 3, 4.3, 10)), SKEWED, CROWDED, OPTIMAL, Exponential()]
POTENTIALS += [ElasticNet(0.3), Hypentropy(0.1), Entropy()]
RECIPE = {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.01, "nesterov": True}


@pytest.fixture
def launches(monkeypatch):
    """The class of each batch that takes a step."""
    seen, step = [], Batch.step
    monkeypatch.setattr(Batch, "step", lambda self, *args: (seen.append(type(self)), step(self, *args)))
    return seen


def awkward_tensors(dtype, device):
    """Whole and partial blocks, an unaligned start, other layouts, one element and none."""
    generator = torch.Generator().manual_seed(0)
    shapes = [(8192,), (4099,), (4, 8, 3, 3), (9, 5), (), (0, 3), (4201,)]
    tensors = [torch.randn(shape, generator=generator).to(device, dtype) for shape in shapes]
    tensors[2] = tensors[2].contiguous(memory_format=torch.channels_last)
    tensors[3] = tensors[3].T
    tensors[6] = tensors[6][1:]
    return tensors


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(torch.float32, 1e-5), pytest.param(torch.float64, 1e-12, marks=pytest.mark.slow)],
    ids=str,
)
@pytest.mark.parametrize(
    "potential", [*POTENTIALS[::3], *slow(*POTENTIALS[1::3], *POTENTIALS[2::3])], ids=name_of
)
def test_a_kernel_matches_the_reference(kernel, launches, potential, dtype, tolerance):
    actual, expected = awkward_tensors(dtype, kernel.device), awkward_tensors(dtype, "cpu")
    for tensor in actual + expected:
        tensor.copy_(inside(potential, tensor))
    descend(kernel.optimizer(actual, potential=potential, **RECIPE), actual, 4)
    assert launches == [FusedBatch] * 4
    descend(SMD(expected, potential=potential, fused=False, **RECIPE), expected, 4)
    for one, other in zip(actual, expected, strict=True):
        assert not one.numel() or distance(one, other) < tolerance


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bit_weights_are_their_float32_duals_rounded(kernel, request, dtype):
    if dtype == torch.bfloat16 and "interpreter" in request.node.name:
        pytest.skip("Triton's interpreter truncates to bfloat16 where a GPU rounds")
    actual, expected = awkward_tensors(dtype, kernel.device), awkward_tensors(dtype, "cpu")
    optimizer, reference = kernel.optimizer(actual, **RECIPE), SMD(expected, fused=False, **RECIPE)
    descend(optimizer, actual, 4)
    descend(reference, expected, 4)
    for one, other in zip(actual, expected, strict=True):
        assert_close(optimizer.state[one], reference.state[other], check_device=False)
        assert torch.equal(one, optimizer.state[one]["dual"].to(dtype))


def test_the_default_is_one_launch_for_each_group_and_dtype(kernel, launches):
    params = [
        torch.randn(9, dtype=dtype, device=kernel.device) for dtype in [torch.float32, torch.float64] * 3
    ]
    descend(SMD([{"params": params[:5]}, {"params": params[5:]}], potential=Lp(3), **RECIPE), params, 2)
    assert launches == [FusedBatch] * 3 * 2


def test_a_kernel_writes_nothing_outside_its_tensors(kernel):
    storage = torch.ones(10_000, device=kernel.device)
    spans = [slice(4, 4100), slice(4107, 4108), slice(5000, 9099)]
    params = [storage[span] for span in spans]
    descend(kernel.optimizer(params, potential=Lp(3), **RECIPE), params, 2)
    inside = torch.zeros_like(storage, dtype=torch.bool)
    for span in spans:
        inside[span] = True
    assert torch.equal(storage != 1, inside)


@pytest.mark.filterwarnings("ignore:.*duplicate parameters")
def test_tensors_that_are_not_flat_arrays_still_get_their_step(kernel):
    def run(make):
        torch.manual_seed(0)
        gappy, crossed, twice = (torch.randn(6, 6).to(kernel.device) for _ in range(3))
        params = [gappy[:, ::2], crossed, twice, twice]
        optimizer = make(params, lr=0.1, potential=Lp(3))
        for step in range(4):
            for param in params:
                param.grad = torch.randn(param.shape).to(kernel.device)
            if step == 2:
                crossed.grad = crossed.grad.T
            optimizer.step()
        return gappy, crossed, twice

    assert_close(run(kernel.optimizer), run(lambda params, **options: SMD(params, fused=False, **options)))


class Branching(Exponential):
    def mirror(self, w):
        return super().mirror(w) if w.abs().max() < 100 else w


class Casting(Exponential):
    def mirror(self, w):
        return w.bool() * super().mirror(w)


class Searched(Potential):
    def value(self, w):
        return w**2 + torch.linspace(1, 2, 5) * w**4


class Learning(Exponential):
    def __init__(self):
        super().__init__(torch.tensor(2.0, requires_grad=True))


@pytest.mark.parametrize(
    "potential", [Searched(), Branching(), Casting(), Learning()], ids=lambda x: type(x).__name__
)
def test_a_potential_that_cannot_be_traced_takes_the_reference_path(launches, potential):
    params = [torch.randn(5)]
    with pytest.warns(UserWarning, match="cannot be fused: it "):
        descend(SMD(params, potential=potential), params, 1)
    assert launches == [Batch]
    with pytest.raises(RuntimeError, match="cannot be fused: it "):
        descend(SMD(params, potential=potential, fused=True), params, 1)


@pytest.mark.parametrize(
    ("potential", "extra"),
    [
        (Lp(1.1), 4),
        (Lp(1.5), 0),
        (Lp(10), 0),
        (OPTIMAL, 4),
        (ElasticNet(), 4),
        (Hypentropy(), 0),
        (Lp(1.35), 0),
    ],
    ids=repr,
)
@pytest.mark.slow
def test_memory_is_sgds_plus_the_stored_dual_from_the_first_step(potential, extra):
    param = torch.randn(3000, 64, 8, 8).contiguous(memory_format=torch.channels_last)
    param.grad = torch.randn_like(param)
    optimizer = SMD([param], potential=potential, **RECIPE)
    with PeakMemory() as meter:
        optimizer.step()
        optimizer.step()
    assert meter.peak / param.numel() == pytest.approx(4 + extra, abs=0.1)


@pytest.mark.parametrize("threads", [2, 3])
def test_threads_change_nothing_and_torchs_setting_stays(threads):
    def run(count):
        torch.set_num_threads(count)
        params = [torch.linspace(-1, 1, size) for size in (150_001, 7, 90_000)]
        descend(SMD(params, potential=Lp(3), scale=0.5, **RECIPE), params, 3)
        assert torch.get_num_threads() == count
        return params

    before = torch.get_num_threads()
    try:
        assert_close(run(threads), run(1), rtol=0, atol=0)
    finally:
        torch.set_num_threads(before)
