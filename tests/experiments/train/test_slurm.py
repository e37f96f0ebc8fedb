"""Hydra's Slurm launcher, against scripts that stand in for Slurm's commands."""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.experiments.toys import results

SWEEP = ["-m", "hydra/launcher=submitit_slurm", "hydra.sweep.dir=runs"]

# Runs the job in the background, and again for as long as it asks to be requeued.
SBATCH = """
cp "$1" submitted.sh
export SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0 SLURM_NTASKS=1 SLURM_JOB_NUM_NODES=1
(while bash submitted.sh; [ -e requeue ]; do mv requeue requeued; done; touch ended) > job.out 2>&1 &
echo "Submitted batch job 7"
"""
SACCT = 'echo "JobID|State|NodeList"; [ -e ended ] && echo "7|COMPLETED|node" || echo "7|RUNNING|node"'
SRUN = 'while [[ "$1" != *python* ]]; do shift; done; exec "$@"'

# Sends itself Slurm's warning of the time limit, once an epoch has been saved.
NET = """
import os, signal
from pathlib import Path
from torch import nn

def warn(*_):
    if not Path("requeued").exists() and any(Path("runs").glob("*/checkpoint.pt")):
        os.kill(os.getpid(), signal.SIGUSR2)

def net(classes, width):
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, classes))
    model.register_forward_hook(warn)
    return model
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(**scripts):
        for name, text in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/bash\n{text}\n")
            (tmp_path / name).chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    install(srun=SRUN, sacct=SACCT, scancel="", scontrol='[ "$1" = requeue ] && touch requeue')
    return install


@pytest.mark.parametrize(
    ("options", "request_"),
    [
        ([], ["--gpus-per-node=1"]),
        (["device=cpu"], []),
        (["hydra.launcher.gpus_per_node=null"], []),
        (["hydra.launcher.gres=gpu:a100:1"], ["--gres=gpu:a100:1"]),
    ],
)
def test_a_job_asks_for_one_gpu(launch, quick, install, options, request_):
    install(sbatch='cp "$1" submitted.sh; exit 1')
    with pytest.raises(SystemExit):
        launch("train", *SWEEP, *quick, *options)
    assert re.findall(r"#SBATCH (--(?:gpus|gres).*)", Path("submitted.sh").read_text()) == request_


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="as Slurm does")
def test_a_job_is_requeued_at_its_time_limit_and_resumes(launch, quick, install):
    install(sbatch=SBATCH)
    Path("warned.py").write_text(NET)
    # Submitit takes a signal for the time limit only in a job's last ten minutes.
    options = ["model._target_=warned.net", "optimizer=sgd", "hydra.launcher.timeout_min=5"]
    launch("train", *SWEEP, *quick, *options)
    assert "this job is timed-out" in Path("job.out").read_text()
    (folder,) = Path("runs").glob("run*")
    assert (Path("requeued").exists(), results(folder)["status"]) == (True, "finished")
    assert len(list(folder.glob("events.*"))) == 2
