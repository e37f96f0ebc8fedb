"""The CPU kernel in new processes: its cache, and what it needs from the machine."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import torch
from smd import SMD
from smd.potentials import Lp, Tabulated

torch.set_num_threads(2)
start = torch.linspace(-2, 2, 100_000)
for potential, dtype in {cases}:
    results = []
    for fused in (None, False):
        param = start.to(dtype, copy=True)
        param.grad = torch.ones_like(param)
        SMD([param], lr=0.1, potential=potential, fused=fused).step()
        results.append(param)
    assert (results[0] - results[1]).double().norm() < 0.01 * torch.finfo(dtype).eps**0.5 * start.norm()
assert torch.get_num_threads() == 2
"""


def run(cases="[(Lp(4), torch.float32)]", **environment):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT.format(cases=cases)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_no_c_compiler_is_needed_and_a_later_process_compiles_nothing(tmp_path):
    environment = {
        "SMD_CACHE_DIR": str(tmp_path),
        "PATH": "",
        "NUMBA_DEBUG_CACHE": "1",
        "NUMBA_NUM_THREADS": "5",
    }
    assert "data saved" in run(**environment)
    later = run(**environment)
    assert "data loaded" in later
    assert "data saved" not in later


def test_a_cache_folder_that_cannot_be_made_costs_only_the_cache(tmp_path):
    (tmp_path / "file").touch()
    run(
        SMD_CACHE_DIR=str(tmp_path / "file" / "cache"),
        TMPDIR=str(tmp_path),
        NUMBA_THREADING_LAYER="workqueue",
    )
    assert not list(tmp_path.glob("smd-torch-*"))


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="emulates an older x86 processor")
def test_a_processor_without_wide_vectors_gets_the_same_results(tmp_path):
    cases = (
        "[(Lp(4), torch.float32), (Tabulated([-1, 0, 2], [-3, 0, 1]), torch.float32), (Lp(3), torch.float16)]"
    )
    assert "data saved" in run(
        cases, SMD_CACHE_DIR=str(tmp_path), NUMBA_CPU_NAME="generic", NUMBA_DEBUG_CACHE="1"
    )
