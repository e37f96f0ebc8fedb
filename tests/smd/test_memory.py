"""A solve that cannot fit is refused before it starts."""

import subprocess
import sys

import pytest

from smd.memory import _group_limits

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")

UNDER_A_CAP = """
import resource, psutil, pytest, torch
from smd import interpolate, kernel_ridge, kernels, max_margin
from smd.potentials import Lp
from smd.theory import Classification, Gaussian, Problem

X, y = torch.ones(1, 1).expand(9000, 10_000), torch.ones(9000)
interpolate(torch.eye(2), y[:2], Lp(2)), X.sum()  # which starts the threads
for kind, used in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (getattr(psutil.Process().memory_info(), used) + 2**30, before[1]))
    for work in (interpolate, max_margin):
        with pytest.raises(MemoryError, match=r"X of shape .9000, 10000. needs .* 3.2 GiB .* but [01].\\d"):
            work(X, y, Lp(1))
    with pytest.raises(MemoryError, match="9,000 samples needs at least 1.2 GiB"):
        kernel_ridge(X[:, :3], y, kernels.NTK())
    for problem in (Problem(0.5, 0.3, Gaussian()), Classification(2.0)):
        with pytest.raises(MemoryError, match=r"shape .50000000, 100000000."):
            problem.sample(10**8)
    assert kernel_ridge(X[:2000, :3], y[:2000], kernels.NTK(), 1.0).predict(X[:1, :3]).item() > 0.99
    resource.setrlimit(kind, before)
"""


def test_under_a_cap_what_cannot_fit_is_refused_and_what_can_is_solved():
    done = subprocess.run([sys.executable, "-c", UNDER_A_CAP], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_the_limits_of_a_control_group_and_of_those_above_it_count(tmp_path):
    for name, text in {
        "listing": "4:memory:/old\n3:cpu:/other\n0::/slurm/job\n",
        "memory/old/memory.limit_in_bytes": "100\n",
        "slurm/job/memory.max": "max\n",
        "slurm/memory.max": "200\n",
        "slurm/neighbour/memory.max": "300\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(_group_limits(str(tmp_path / "listing"), str(tmp_path))) == [100, 200]
    assert not list(_group_limits(str(tmp_path / "absent")))
