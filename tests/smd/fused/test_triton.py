"""The CUDA kernel as far as it can be checked without a GPU, and what only a GPU shows."""

import pytest
import torch

from smd import SMD
from smd.potentials import Lp
from smd.rule import Coefficients, Rule
from tests.cases import CROWDED, OPTIMAL, Exponential, descend

triton = pytest.importorskip("triton")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("potential", [Lp(1.1), Lp(3), Lp(10), OPTIMAL, CROWDED, Exponential()])
def test_the_kernel_compiles_for_sm_90_with_16_byte_loads_and_stores(potential, dtype):
    from smd.fused.triton_kernel import WARPS, CompiledRule

    stored = dtype.itemsize == 2 or potential.needs_dual(dtype)
    kernel = CompiledRule(
        Rule(potential, dtype, momentum=True, nesterov=False, stored=stored), torch.device("cpu")
    )
    real = "fp64" if dtype == torch.float64 else "fp32"
    pointers = [
        "i32",
        "i64",
        "i64",
        real,
        *(real if table.is_floating_point() else "i32" for table in kernel.lookups),
    ]
    types = [f"*{name}" for name in pointers] + [real] * len(Coefficients._fields)
    compiled = triton.compile(
        triton.compiler.ASTSource(kernel.function, dict(zip(kernel.function.arg_names, types, strict=True))),
        target=triton.backends.compiler.GPUTarget("cuda", 90, 32),
        options={"num_warps": WARPS},
    )
    assert compiled.asm["cubin"]
    vector = "v2.b64" if dtype == torch.float64 else "v4.b32"
    assert f"ld.global.{vector}" in compiled.asm["ptx"]
    assert f"st.global.{vector}" in compiled.asm["ptx"]


@needs_gpu
@pytest.mark.parametrize("potential", [Lp(1.1), Lp(10), OPTIMAL], ids=repr)
def test_only_the_first_step_waits_for_the_gpu(potential):
    params = [torch.randn(size, device="cuda") for size in (10, 5000, 100_000)]
    optimizer = SMD(params, lr=0.1, momentum=0.9, potential=potential)
    descend(optimizer, params, 1)
    before = params[2].clone()
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(3):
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
    assert (param == -sum(range(20))).all()
