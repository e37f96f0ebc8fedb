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


def run(cases="[(Lp(4), torch.float32)]", before="", after="", **environment):
    done = subprocess.run(
        [sys.executable, "-W", "error::UserWarning", "-c", before + SCRIPT.format(cases=cases) + after],
        timeout=200,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_cache_folder_that_cannot_be_made_costs_only_the_cache(tmp_path):
    (tmp_path / "file").touch()
    run(
        SMD_CACHE_DIR=str(tmp_path / "file" / "cache"),
        TMPDIR=str(tmp_path),
        NUMBA_THREADING_LAYER="workqueue",
    )
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.slow
@pytest.mark.parametrize("share", [0, 0.5], ids=["empty", "truncated"])
def test_damaged_cache_files_are_compiled_again(tmp_path, share):
    environment = {"SMD_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
    run(**environment)
    for suffix in (".nbc", ".nbi", ".py"):
        files = list(tmp_path.rglob(f"*{suffix}"))
        for file in files:
            os.truncate(file, int(share * file.stat().st_size))
        assert files
        assert "data saved" in run(**environment) or suffix == ".py"
    assert "data saved" not in run(**environment)


FULL_DISK = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, ({0}, {0}))
"""


@pytest.mark.slow
@pytest.mark.parametrize("room", [100, 20_000], ids=["for nothing", "for the source"])
def test_a_full_disk_costs_only_the_cache(tmp_path, room):
    run(before=FULL_DISK.format(room), SMD_CACHE_DIR=str(tmp_path), PYTHONDONTWRITEBYTECODE="1")
    run(SMD_CACHE_DIR=str(tmp_path))


CHILDREN = """
import multiprocessing

multiprocessing.set_start_method("spawn")

def stepped(seed):
    param = torch.linspace(-2, 2, 300_000)
    param.grad = torch.ones_like(param)
    SMD([param], lr=0.1, potential=Lp(4), fused=True).step()
    return param[::1000].tolist()

def step_again(seed):
    torch.set_num_threads(2)
    optimizer.step()
    return weights[:3].tolist()

weights = start.clone()
weights.grad = torch.ones_like(weights)
(optimizer := SMD([weights], lr=0.1, potential=Lp(4), fused=True)).step()
for job in (stepped, step_again):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map_async(job, [0]).get(timeout=60) == [job(0)]
"""


def test_after_a_step_a_process_can_choose_to_spawn_and_a_forked_child_can_step():
    run(after=CHILDREN)


@pytest.mark.slow
@pytest.mark.skipif(os.uname().machine != "x86_64", reason="emulates an older x86 processor")
def test_a_processor_without_wide_vectors_gets_the_same_results(tmp_path):
    cases = (
        "[(Lp(4), torch.float32), (Tabulated([-1, 0, 2], [-3, 0, 1]), torch.float32), (Lp(3), torch.float16)]"
    )
    expected = "import warnings; warnings.filterwarnings('ignore', '.*no float16 instructions')"
    assert "data saved" in run(
        cases, expected, SMD_CACHE_DIR=str(tmp_path), NUMBA_CPU_NAME="generic", NUMBA_DEBUG_CACHE="1"
    )
