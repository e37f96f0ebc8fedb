"""What version 0.5.0 wrote still opens, resumes and compares.

That version wrote released_v1/ with OPTIONS: `sweep` with `-m seed=0,1,2`, stopped in the second epoch of
seed 1; `whole` and `stopped` with `optimizer.scale=0.3`; and `comparison` from the sweep.
Its default was `potential_on=all`.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch

from smd.experiments.runs import Run
from smd.experiments.train.precision import choose_precision
from tests.experiments.toys import QUICK, results

RELEASED = Path(__file__).with_name("released_v1")
OPTIONS = ["data=npz", "data.path=data.npz", *QUICK, "model.width=2", "potential=l1.1", "potential_on=all"]


@pytest.fixture
def copy(archive, tmp_path):
    archive()
    return lambda name, to=None: shutil.copytree(RELEASED / name, tmp_path / (to or name))


def test_a_stopped_run_ends_where_the_release_would_have(run, copy):
    resumed = run("train", *OPTIONS, "optimizer.scale=0.3", folder=copy("stopped")).results
    assert resumed["history"][0] == results(RELEASED / "stopped")["history"][0]
    assert resumed["test_loss"] == pytest.approx(results(RELEASED / "whole")["test_loss"], rel=1e-3)
    assert resumed["precision"] == "float32"


def test_a_stopped_sweep_goes_on_in_its_folder_and_its_seeds_pool_with_new_ones(launch, run, copy):
    sweep = copy("sweep", "outputs/smd-train/sweep-32ba4282")
    launch("train", "-m", *OPTIONS, "seed=0,1,2", f"hydra.sweep.dir={sweep}")
    assert [results(folder)["status"] for folder in sweep.glob("seed=*")] == 3 * ["finished"]
    assert results(sweep / "seed=0") == results(RELEASED / "sweep/seed=0")
    assert results(sweep / "seed=1")["history"][0] == results(RELEASED / "sweep/seed=1")["history"][0]

    output = run("compare", "runs=outputs", folder=copy("comparison"))
    assert [(row["name"], row["seeds"]) for row in output.results["rows"]] == [("l1.1", 3)]
    assert "±" in (output.folder / "table.md").read_text("utf-8")


def test_a_folder_of_images_is_the_same_run_without_the_newer_options():
    old = {"data": {"path": "pets", "size": None, "test": 0.2}}
    new = {"data": old["data"] | {"splits": "auto"}}
    assert Run(Path(), {"config": old}).settings == Run(Path(), {"config": new}).settings


def test_an_unrecorded_precision_follows_from_the_device(monkeypatch):
    def earlier(device):
        found = json.loads((RELEASED / "stopped/results.json").read_text())
        return Run(Path(), found | {"device": device})

    cpu, cuda = torch.device("cpu"), torch.device("cuda")
    assert [earlier(device).precision for device in ("cpu", "cuda:1")] == ["float32", "bfloat16"]
    assert choose_precision("auto", cpu, earlier("cuda")) == "bfloat16"
    for native, precision in ((True, "bfloat16"), (False, "float32")):
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda native=native, **_: native)
        assert choose_precision("auto", cuda, earlier("cpu")) == "float32"
        assert choose_precision("auto", cuda, earlier("cuda")) == precision
