"""Real processes, started outside the checkout: Hydra's launchers, and torchrun."""

import pytest
import torch
from torch.testing import assert_close

from tests.experiments.toys import BIN, call, outcome, results

pytestmark = pytest.mark.slow

OWN = """
from torch import nn
from smd.potentials import Potential

class Quartic(Potential):
    def value(self, w):
        return w**2 / 2 + w**4 / 4

def mlp(num_classes, image_shape, hidden):
    channels, height, width = image_shape
    layers = [nn.Linear(channels * height * width, hidden), nn.Tanh(), nn.Linear(hidden, num_classes)]
    return nn.Sequential(nn.Flatten(), *layers)
"""


@pytest.fixture
def project(tmp_path, archive):
    (tmp_path / "own_code.py").write_text(OWN)
    for name, text in {
        "potential/quartic": "_target_: own_code.Quartic",
        "model/mlp": "_target_: own_code.mlp\nhidden: 8",
        "mine": "defaults: [train, _self_, override data: npz, override model: mlp]\n"
        "epochs: 2\nbatch_size: 16",
    }.items():
        (tmp_path / "conf" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"conf/{name}.yaml").write_text(text)
    return ["--config-dir", "conf", "--config-name", "mine", f"data.path={archive()}", "optimizer.lr=0.03"]


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_a_launcher_sweeps_the_users_own_potential_model_and_configs(project, launch, tmp_path, launcher):
    sweep = ["-m", *project, "optimizer.fused=false", "potential=l2,quartic"]
    workers = ["hydra.launcher.n_jobs=2"] * (launcher == "joblib")
    call(BIN / "smd-train", *sweep, f"hydra/launcher={launcher}", *workers, cwd=tmp_path)
    (folder,) = tmp_path.glob("outputs/smd-train/*")
    found = {path.parent.name: results(path.parent) for path in folder.glob("*/results.json")}
    assert {name: (own["status"], own["names"]["model"]) for name, own in found.items()} == {
        f"potential={name}": ("finished", "mlp") for name in ("l2", "quartic")
    }
    assert found["potential=l2"]["train_loss"] != found["potential=quartic"]["train_loss"]
    launch("train", *sweep)
    assert {path.parent.name: results(path.parent) for path in tmp_path.rglob("results.json")} == found


NOTES_ITS_WORKER = """
import os, time
from pathlib import Path
from torch import nn
from smd.experiments.sweeps import worker_number

def net(classes, width):
    Path(f"worker-{worker_number()}-{os.getpid()}").touch()
    for _ in range(600):  # until the other worker has a job too
        time.sleep(0.1 * (len(list(Path().glob("worker-*"))) < 2))
    return nn.Sequential(nn.Flatten(), nn.Linear(192, 6 // width), nn.Linear(6 // width, classes))
"""


def test_parallel_workers_hold_a_number_each_and_outlive_a_failure(quick, tmp_path):
    (tmp_path / "noting.py").write_text(NOTES_ITS_WORKER)
    sweep = ["-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.sweep.dir=runs", *quick]
    options = ["optimizer=sgd", "model._target_=noting.net", "model.width=0,1,2,3"]
    said = call(BIN / "smd-train", *sweep, *options, cwd=tmp_path, code=1)
    assert "1 of the jobs" in said
    statuses = [results(tmp_path / f"runs/model.width={width}")["status"] for width in range(4)]
    assert statuses == ["failed", *3 * ["finished"]]
    assert sorted(path.name.split("-")[1] for path in tmp_path.glob("worker-*")) == ["0", "1"]


TORCHRUN = [BIN / "torchrun", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"]


def test_torchrun_trains_as_one_process_does_and_resumes(project, run, tmp_path):
    options = [*project, "potential=l3", "device=cpu"]
    call(*TORCHRUN, "-m", "smd.experiments.train", *options, "minutes=0", cwd=tmp_path)
    (folder,) = tmp_path.glob("outputs/smd-train/*")
    assert (results(folder)["status"], len(list(folder.glob("events.*")))) == ("running", 1)
    call(*TORCHRUN, "-m", "smd.experiments.train", *options, f"hydra.run.dir={folder}", cwd=tmp_path)

    alone = run("train", *options)
    assert results(folder)["processes"] == 2
    assert_close(torch.load(folder / "model.pt"), torch.load(alone.folder / "model.pt"))
    (history, *rest), (expected, *expected_rest) = outcome(folder), outcome(alone.folder)
    assert_close(history, expected, rtol=1e-5, atol=1e-6)
    for levels in (*rest[1:3], *expected_rest[1:3]):
        for measured in levels.values():
            del measured["bytes"]  # the header's checksums have more or fewer digits
    assert rest[:3] == expected_rest[:3]
