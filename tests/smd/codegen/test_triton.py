"""The CUDA kernel as far as it can be checked without a GPU, and what only a GPU shows."""

import os
import re
from collections import defaultdict
from types import SimpleNamespace

import pytest
import torch

from smd import SMD, MirrorAdamW
from smd._codegen import modules, program
from smd.potentials import ElasticNet, Entropy, Hypentropy, Lp, Quantized, Sparse
from tests.cases import BOUND, CROWDED, OPTIMAL, ValueOnly, descend, slow

triton = pytest.importorskip("triton")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def compiled(monkeypatch):
    """Send CPU tensors down the CUDA path up to the launch, and collect the kernels compiled for an H100."""
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: triton.backends.compiler.GPUTarget("cuda", 90, 32),
    )
    kernels, run = [], triton.JITFunction.run
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)

    def compile_only(*args, **kwargs):
        kernels.append(kernel := run(*args, **kwargs | {"warmup": True}))

        def launch(*arguments):
            # The kernel was compiled on zeros, and must take whole addresses all the same.
            for kind, argument in zip(kernel.src.signature.values(), arguments, strict=True):
                assert type(argument) is {"i64": int, "fp32": float, "fp64": float}[kind]

        return defaultdict(lambda: launch, {None: None})  # by grid

    monkeypatch.setattr(triton.JITFunction, "run", compile_only)
    monkeypatch.setitem(program.BACKENDS, "cpu", "triton")
    monkeypatch.setattr("smd._codegen.triton_kernel._import", modules.from_memory)
    return kernels


OTHERS = [Lp(3), Lp(10), OPTIMAL, CROWDED, ElasticNet(), Hypentropy(torch.ones(5000)), Entropy(), BOUND]


@pytest.mark.parametrize(
    "dtype", [torch.float32, *slow(torch.float16, torch.bfloat16, torch.float64)], ids=str
)
@pytest.mark.parametrize("potential", [Lp(1.1), *slow(*OTHERS)])
def test_the_kernel_compiles_once_for_sm_90_and_moves_16_bytes_at_a_time(compiled, potential, dtype):
    params = [torch.rand(5000).add(1).to(dtype)]
    optimizer = SMD(params, momentum=0.9, potential=potential, fused=True)
    for lr in (0.1, 1, 0):
        optimizer.param_groups[0]["lr"] = lr
        descend(optimizer, params, 1)
    assert len(compiled) == 4  # two passes, each with the kernel that finishes its scalars
    for each in compiled:
        assert each.asm["cubin"]
        assert ".target sm_90" in each.asm["ptx"]
        assert not re.search(r"(div\.(full|approx)|(sqrt|rcp)\.approx)", each.asm["ptx"])
    kernel = compiled[-2]
    assert "div.rn" in kernel.asm["ptx"]
    real, vector = ("fp64", "v2.b64") if dtype == torch.float64 else ("fp32", "v4.b32")
    assert kernel.src.signature["lr_given"] == real
    assert f"ld.global.{vector}" in kernel.asm["ptx"]
    assert f"st.global.{vector}" in kernel.asm["ptx"]
    whole_blocks, _ = kernel.asm["ttgir"].split("} else {")
    # Tensors of two widths fill a thread differently: a 16-bit weight and its state, or float64 and an index.
    if dtype == torch.float32 or (dtype == torch.float64 and potential is not BOUND):
        assert "convert_layout" not in whole_blocks  # a detour through shared memory


@pytest.mark.slow
def test_a_search_for_the_inverse_compiles_as_a_loop(compiled):
    params = [torch.randn(5000)]
    descend(SMD(params, potential=ValueOnly(), fused=True), params, 1)
    assert compiled[-2].asm["cubin"]
    assert "scf.for" in compiled[-2].asm["ttir"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "potential", [Lp(3), Sparse(0.9, 5), Sparse(0.5, 5, block=4), Quantized(4, 5, by="channel")], ids=repr
)
@pytest.mark.parametrize("anchored", [False, True])
def test_adams_direction_and_the_targets_compile(compiled, potential, anchored):
    params = [torch.randn(4, 2048)]
    descend(MirrorAdamW(params, amsgrad=True, potential=potential, anchored=anchored, fused=True), params, 1)
    assert all(each.asm["cubin"] for each in compiled)
    assert "ld.global.v4.b32" in compiled[-2].asm["ptx"]


@pytest.mark.slow
def test_blocks_whose_members_lie_apart_compile(compiled):
    descend(
        SMD(params := [torch.randn(4, 8, 3, 3)], potential=Sparse(0.5, 5, block=4), fused=True), params, 1
    )
    assert compiled[-2].asm["cubin"]


@pytest.mark.slow
def test_a_kernel_for_every_p_compiles(compiled):
    optimizer, counts = SMD(params := [torch.randn(5000)], fused=True), []
    for p in (3, 2.5, 2, 1.1):
        optimizer.param_groups[0]["potential"] = Lp(p)
        descend(optimizer, params, 1)
        counts.append(len(compiled))
    assert counts[0] < counts[1] == counts[-1]
    assert "hyperparameter0_given" in compiled[-2].src.signature


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["empty", "truncated", "unwritable"])
def test_a_fault_in_tritons_cache_costs_only_a_compilation(compiled, monkeypatch, tmp_path, fault):
    def cubin():
        descend(SMD(params := [torch.randn(5000)], fused=True), params, 1)
        return compiled[-1].asm["cubin"]

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    expected, files = cubin(), [file for file in tmp_path.rglob("*") if file.is_file()]
    for file in files:
        os.truncate(file, file.stat().st_size // 2 * (fault == "truncated"))
    if fault == "unwritable":
        monkeypatch.setenv("TRITON_CACHE_DIR", str(files[0] / "cache"))
    assert cubin() == expected


@needs_gpu
@pytest.mark.parametrize("potential", [Lp(1.1), Lp(10), OPTIMAL], ids=repr)
def test_only_the_first_step_waits_for_the_gpu(potential):
    params = [torch.randn(size, device="cuda") for size in (10, 5000, 100_000)]
    optimizer = SMD(params, lr=0.1, momentum=0.9, potential=potential)
    descend(optimizer, params, 1)
    before = params[2].clone()
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(40):  # past the steps that are measured ahead
            for param in params:
                param.grad = torch.randn_like(param)
            optimizer.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not torch.equal(params[2], before)


@needs_gpu
def test_steps_queued_behind_a_busy_gpu_each_see_their_own_gradients():
    param = torch.zeros(5000, device="cuda")
    grads = [torch.full_like(param, number) for number in range(20)]
    optimizer = SMD([param], lr=1.0)
    for grad in grads:
        torch.cuda._sleep(10_000_000)
        param.grad = grad
        optimizer.step()
    assert not torch.cuda.current_stream().query()
    assert (param == -sum(range(20))).all()
