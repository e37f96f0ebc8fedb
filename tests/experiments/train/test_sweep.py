import os
from pathlib import Path

import pytest

from smd.experiments.train import data
from tests.experiments.toys import results


def names(folder):
    return sorted(path.parent.name for path in Path(folder).glob("*/results.json"))


def written(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).glob("*/[erm]*")}


def test_a_sweep_names_its_runs_outlives_divergence_and_skips_what_has_ended(launch, quick, monkeypatch):
    reads, read = [], data.npz
    monkeypatch.setattr(data, "npz", lambda path: reads.append(path) or read(path))
    launch("train", "-m", *quick, "optimizer.lr=1e30,0.1", "potential=l2,l3")
    (folder,) = Path("outputs/smd-train").iterdir()
    assert len(reads) == 1
    assert {name: results(folder / name)["status"] for name in names(folder)} == {
        f"lr={lr},potential={name}": status
        for lr, status in (("1e+30", "diverged"), ("0.1", "finished"))
        for name in ("l2", "l3")
    }
    assert sorted(path.parent.name for path in folder.rglob("events.*")) == names(folder)

    before = written(folder)
    launch("train", "-m", *quick, "optimizer.lr=1e30,0.1", "potential=l2,l3,l10", "compile=false")
    assert (len(names(folder)), before.items() <= written(folder).items()) == (6, True)
    assert len(list(folder.rglob("events.*"))) == 6
    launch("train", "-m", *quick, "optimizer.lr=1e30,0.1", "potential=l2,l3", "epochs=1")
    assert len(list(folder.parent.iterdir())) == 2


def test_a_baseline_runs_once_whatever_the_potentials(launch, quick):
    launch("train", "-m", *quick, "optimizer=sgd,adamw,smd", "potential=l3,l10", "hydra.sweep.dir=runs")
    assert sorted(os.listdir("runs")) == [  # noqa: PTH208
        *("multirun.yaml", "optimizer=adamw", "optimizer=sgd", "potential=l10", "potential=l3")
    ]
    assert results(Path("runs/optimizer=sgd"))["config"]["potential"] is None


def test_sweeps_that_share_a_folder_keep_their_runs_apart(launch, quick):
    for potential in ("l2", "l3", "l3", "l2"):
        launch("train", "-m", *quick, f"potential={potential}", "seed=0,1", "hydra.sweep.dir=runs")
    found = [results(Path("runs", name)) for name in names("runs")]
    assert [(own["config"]["seed"], own["names"]["potential"]) for own in found] == [
        (seed, name) for seed in (0, 1) for name in ("l2", "l3")
    ]


def test_a_value_cannot_lead_out_of_the_sweeps_folder(launch, quick):
    launch("train", "-m", *quick, "+note='../a/b','.._a/b'", "hydra.sweep.dir=runs")
    assert len(names("runs")) == len(list(Path().rglob("results.json"))) == 2


def test_a_sweep_out_of_time_starts_nothing_more(launch, quick):
    launch("train", "-m", *quick, "seed=0,1", "minutes=0", "hydra.sweep.dir=runs")
    assert not names("runs")


@pytest.mark.parametrize("study", ["small_cnn", "figure1_small_cnn"])
def test_a_study_tunes_each_potential_alike_and_then_runs_the_winners(launch, run, quick, study):
    options = [f"study={study}", *quick, "study.potentials=l3", "study.decays=0", "study.seeds=1"]
    options += ["study.rates='1e-6,0.05'", "study.folder=runs", "epochs=6"]
    with pytest.raises(SystemExit, match="holds no results"):
        launch("train", *options, "stage=seeds")
    launch("train", *options)
    launch("train", *options, "stage=seeds")
    assert names("runs") == [
        f"{method},{rest}"
        for method in ("optimizer=sgd", "potential=l3")
        for rest in ("lr=0.05,weight_decay=0", "lr=1e-06,weight_decay=0", "seed=1")
    ]
    before = written("runs")
    launch("train", *options, "stage=seeds")
    assert written("runs") == before
    rows = run("compare", "runs=runs").results["rows"]
    assert [(row["settings"], row["tried"], row["seeds"]) for row in rows] == 2 * [("lr=0.05", 2, 2)]
    with pytest.raises(SystemExit, match="no run of sgd with this epochs"):
        launch("train", *options, "stage=seeds", "epochs=7")
