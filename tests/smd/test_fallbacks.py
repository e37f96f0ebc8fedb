"""The step works when a compiler, a private name of torch or the usual default device does not."""

import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from smd import SMD, total_potential
from smd._codegen import program
from smd.potentials import ElasticNet, Hypentropy, Lp, Weighted
from tests.cases import SKEWED, ValueOnly, descend, name_of

RECIPE = {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.01}


def trained(potential=Lp(1.1), **options):  # noqa: B008
    params = [torch.linspace(-1, 2, 50), torch.zeros(3)]
    descend(SMD(params, potential=potential, **RECIPE, **options), params, 4)
    return params


def assert_falls_back(cause):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_close(trained(), trained(fused=False), rtol=0, atol=0)
    (warning,) = caught
    assert cause in str(warning.message)
    with pytest.raises(RuntimeError, match=f"fused=True.*{cause}"):
        trained(fused=True)


def forget(monkeypatch, *names):
    for name in names:
        monkeypatch.delitem(sys.modules, f"smd._codegen.{name}", raising=False)


@pytest.mark.parametrize("compiler", ["numba", "triton"])
def test_a_compiler_that_is_absent(monkeypatch, compiler):
    forget(monkeypatch, f"{compiler}_kernel")
    monkeypatch.setitem(program.BACKENDS, "cpu", compiler)
    monkeypatch.setitem(sys.modules, compiler, None)
    monkeypatch.delattr("smd._codegen.lanes", raising=False)
    forget(monkeypatch, "lanes")
    assert_falls_back(f"import of {compiler} halted")


def test_a_compiler_that_is_broken(monkeypatch, tmp_path):
    (tmp_path / "triton.py").write_text("raise OSError('libtriton.so is for another processor')")
    forget(monkeypatch, "triton_kernel")
    monkeypatch.setitem(program.BACKENDS, "cpu", "triton")
    monkeypatch.delitem(sys.modules, "triton", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    assert_falls_back("libtriton.so is for another processor")


def test_a_launcher_that_finds_no_c_compiler(monkeypatch):
    def run(*args, **options):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(pytest.importorskip("triton").JITFunction, "run", run)
    monkeypatch.setitem(program.BACKENDS, "cpu", "triton")
    assert_falls_back("Failed to find C compiler")


def test_torch_without_its_dispatch_mode(monkeypatch):
    forget(monkeypatch, "numba_kernel", "trace")
    monkeypatch.delattr("torch.utils._python_dispatch.TorchDispatchMode")
    assert_falls_back("no TorchDispatchMode")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("fused", [None, False])
@pytest.mark.parametrize(
    "name", ["torch._C._dynamo.guards.TensorGuards", "torch._decomp.decomposition_table"]
)
def test_torch_without_another_private_name(monkeypatch, name, fused):
    expected = trained(fused=fused)
    monkeypatch.delattr(name)
    assert_close(trained(fused=fused), expected, rtol=0, atol=0)


def test_without_torchs_guard_a_new_layout_is_still_noticed(monkeypatch):
    monkeypatch.delattr("torch._C._dynamo.guards.TensorGuards")
    param, grad = torch.zeros(3, 3), torch.arange(9.0).view(3, 3)
    optimizer = SMD([param], lr=1, fused=True)
    for param.grad in (grad, grad.T, None, grad.to_sparse()):
        optimizer.step()
    param.data = param.data.T
    param.grad = grad
    optimizer.step()
    assert torch.equal(param, -(2 * grad + grad.T).T - grad)


@pytest.mark.slow
def test_torch_without_its_quick_way_to_keep_the_compiler_out():
    script = """
import torch, torch._dynamo
del torch._compile._disable_dynamo
from smd import SMD
param = torch.ones(1)
param.grad = torch.ones(1)
torch.compile(SMD([param], lr=0.25, fused=False).step, backend="eager")()
assert param.item() == 0.75
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_frozen_parameter_on_the_meta_device(native):
    params = [native.param(torch.zeros(3)), torch.empty(3, device="meta")]
    optimizer = native.optimizer(params, potential=Lp(3), **RECIPE)
    descend(optimizer, params[:1], 2)
    assert params[0].all()
    assert list(optimizer.state) == params[:1]


POTENTIALS = [Lp(2), Lp(1.1), Lp(10), ElasticNet(0.1), Hypentropy(), SKEWED, Weighted(Lp(3), 2), ValueOnly()]


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("potential", POTENTIALS, ids=name_of)
def test_a_first_step_while_the_default_device_is_meta(potential, fused):
    def run(device):
        params = [torch.linspace(-1, 2, 50), torch.zeros(3)]
        for param in params:
            param.grad = param.cos()
        try:
            torch.set_default_device(device)
            optimizer = SMD(params, potential=potential, fused=fused, **RECIPE)
            for _ in range(3):
                optimizer.step()
                optimizer.load_state_dict(optimizer.state_dict())
        finally:
            torch.set_default_device(None)
        return params

    assert_close(run("meta"), run(None), rtol=0, atol=0)


@pytest.mark.parametrize("momentum", [0, 0.9])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("potential", [Lp(1.1), Lp(3), ElasticNet(0.5)], ids=repr)
def test_an_embedding_that_grows_keeps_the_state_of_its_rows(native, potential, dtype, momentum):
    def run(rows):
        table = nn.Embedding.from_pretrained(start[:rows].clone(), freeze=False).to(native.device, dtype)
        optimizer = native.optimizer(
            table.parameters(), lr=0.1, momentum=momentum, potential=potential, scale=1.0
        )
        for tokens in ([0, 1], [1, 2], [0, 4], [3, 4]):
            if max(tokens) >= len(table.weight):
                table.weight.data = torch.cat([table.weight.data, start[rows:].to(table.weight)])
            optimizer.zero_grad()
            table(torch.tensor(tokens, device=native.device)).sin().sum().backward()
            optimizer.step()
        return table.weight

    start = torch.randn(5, 64)
    assert_close(run(3), run(5), rtol=0, atol=1e-6)


def test_under_the_default_scale_a_grown_tensor_is_measured_at_its_new_size(native):
    param = native.param(torch.ones(10))
    optimizer = native.optimizer([param], lr=1e-6, potential=Lp(3))
    descend(optimizer, [param], 2)
    param.data = param.new_full([1000], 3.0)
    descend(optimizer, [param], 3)
    assert float(optimizer.state[param]["scale"]) == pytest.approx(1.5, rel=1e-4)
    assert total_potential([param], optimizer) == pytest.approx(1000 * 1.5**2 * 2**3 / 3 / 2, rel=1e-3)


def test_momentum_that_does_not_fit_a_shrunk_tensor_is_refused():
    optimizer = SMD([param := torch.ones(5)], **RECIPE)
    descend(optimizer, [param], 1)
    param.data = param.data[:3].clone()
    with pytest.raises(ValueError, match=r"momentum of parameter 0 of shape \(3,\) has shape \(5,\)"):
        descend(optimizer, [param], 1)


@pytest.mark.slow
def test_a_device_without_float64():
    done = subprocess.run(
        [sys.executable, "-m", "tests.smd.float32_device"],
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[2],
    )
    assert done.returncode == 0, done.stderr
