import os
from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from smd.experiments.train import data
from smd.experiments.train.trainer import Trainer
from smd.potentials import Lp, save_potential
from tests.experiments.toys import results


def names(folder):
    return sorted(path.parent.name for path in Path(folder).glob("*/results.json"))


def written(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).glob("*/[erm]*")}


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_more_seeds_take_the_settings_that_did_best(launch, run, quick):
    options = ["-m", *quick, "epochs=6", "optimizer=sgd,smd", "potential=l3", "hydra.sweep.dir=runs"]
    with pytest.raises(SystemExit, match="holds no results"):
        launch("train", *options, "tuned=runs", "seed=1,2")
    launch("train", *options, "optimizer.lr=1e-6,0.05")
    launch("train", *options, "tuned=runs", "seed=1,2")
    rows = run("compare", "runs=runs").results["rows"]
    assert [(row["settings"], row["tried"], row["seeds"]) for row in rows] == 2 * [("lr=0.05", 2, 2)]
    with pytest.raises(SystemExit, match="no run of sgd with this epochs"):
        launch("train", *options, "tuned=runs", "seed=1,2", "epochs=7")


@pytest.fixture
def out_of_memory(monkeypatch):
    """Runs fail in their second epoch while this list holds a test that is true of their options."""
    tests, train_epoch = [], Trainer.train_epoch

    def failing(trainer, epoch, on_step):
        if epoch == 2 and any(test(trainer._config) for test in tests):
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return train_epoch(trainer, epoch, on_step)

    monkeypatch.setattr(Trainer, "train_epoch", failing)
    return tests


def test_a_sweep_outlives_a_failed_job_and_retries_it(launch, run, quick, out_of_memory, monkeypatch):
    monkeypatch.setattr("smd.experiments.compare.command.figures", lambda rows: [])
    sweep = ["-m", *quick, "seed=0,1", "hydra.sweep.dir=runs", "hydra.sweeper.max_batch_size=1"]
    out_of_memory.append(lambda config: config.seed == 0)
    with pytest.raises(SystemExit, match=r"^smd-train: 1 of the jobs .* failed.*\nseed=0: .*Out of memory"):
        launch("train", *sweep)
    failed, finished = (results(Path("runs", name)) for name in names("runs"))
    assert (failed["status"], finished["status"]) == ("failed", "finished")
    assert "CUDA out of memory" in failed["error"]
    assert "Traceback" in Path("runs/seed=0/smd-train.log").read_text()
    assert [row["notes"] for row in run("compare", "runs=runs").results["rows"]] == ["1 failed"]

    out_of_memory.clear()
    launch("train", *sweep)
    retried = results(Path("runs/seed=0"))
    assert (retried["status"], "error" in retried) == ("finished", False)
    assert (retried["history"][0], results(Path("runs/seed=1"))) == (failed["history"][0], finished)
    assert not list(Path("runs").glob(".smd-failed*"))


def test_jobs_that_fail_before_they_train_are_recorded_and_retried_too(launch, quick):
    sweep = ["-m", *quick, "data.path=late.npz", "seed=0,1", "hydra.sweep.dir=runs"]
    with pytest.raises(SystemExit, match=r"seed=0 and 1 more: late\.npz: No such file"):
        launch("train", *sweep)
    assert results(Path("runs/seed=1"))["status"] == "failed"
    Path("data.npz").rename("late.npz")
    launch("train", *sweep)
    assert [results(Path("runs", name))["status"] for name in names("runs")] == 2 * ["finished"]


def test_a_run_that_failed_with_nothing_to_lose_starts_again_with_other_options(run, quick, tmp_path):
    with pytest.raises(SystemExit, match=r"model\.width must be"):
        run("train", *quick, "model.width=0", folder=tmp_path / "run")
    assert results(tmp_path / "run")["status"] == "failed"
    assert run("train", *quick, folder=tmp_path / "run").results["status"] == "finished"


OPTUNA = ["-m", "hydra/sweeper=optuna", "hydra.sweeper.sampler.seed=0", "hydra.sweep.dir=runs"]


def test_optuna_maximises_the_validation_accuracy_and_a_repeat_trains_nothing(launch, quick):
    sweep = [*OPTUNA, *quick, "hydra.sweeper.n_trials=4", "optimizer.lr=tag(log,interval(1e-7,1))"]
    launch("train", *sweep)
    found = [results(Path("runs", name)) for name in names("runs")]
    accuracies = {run["config"]["optimizer"]["lr"]: run["validation_accuracy"] for run in found}
    best = OmegaConf.load("runs/optimization_results.yaml")
    assert accuracies[best.best_params["optimizer.lr"]] == best.best_value == max(accuracies.values())
    assert (len(accuracies), min(accuracies.values()) < best.best_value) == (4, True)

    before = written("runs")
    launch("train", *sweep)
    assert (written("runs"), OmegaConf.load("runs/optimization_results.yaml")) == (before, best)


@pytest.mark.slow
def test_optuna_outlives_a_failed_trial_and_a_diverged_one_scores_0(
    launch, quick, out_of_memory, monkeypatch
):
    monkeypatch.setattr("random.choice", min)  # in order: Hydra's sweeper breaks if a grid's last trial fails
    out_of_memory.append(lambda config: config.optimizer.lr == 0.1)
    grid = ["-m", "hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "hydra.sweeper.n_jobs=1"]
    with pytest.raises(SystemExit, match=r"1 of the jobs .*\nlr=0\.1: "):
        launch("train", *grid, *quick, "optimizer.lr=0.1,1e37", "hydra.sweep.dir=runs")
    assert OmegaConf.load("runs/optimization_results.yaml").best_value == 0
    with pytest.raises(SystemExit, match="validation must be above 0"):
        launch("train", *OPTUNA, *quick, "seed=0,1", "validation=0", "hydra.sweeper.n_trials=1")


def test_each_hparams_column_has_one_type(launch, quick):
    options = ["-m", *quick, "epochs=1", "hydra.sweep.dir=runs"]
    launch("train", *options, "optimizer.scale=auto,0.1", "+note=1")
    launch("train", *options, "optimizer.scale=null", "+note=2", "+size=3,large")
    columns = {}
    for name in names("runs"):
        (content,) = EventAccumulator(f"runs/{name}").Reload().PluginTagToContent("hparams").values()
        for key, value in metadata.parse_session_start_info_plugin_data(content).hparams.items():
            columns.setdefault(key, set()).add(getattr(value, value.WhichOneof("kind")))
    assert [columns[key] for key in ("scale", "size", "note")] == [
        {"auto", "0.1", "null"},
        {"3", "large"},
        {1, 2},
    ]


WRITES_A_FILE = """
from pathlib import Path
from torch import nn

def net(classes, width):
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, classes))
    model.register_forward_hook(lambda module, *_: Path("trace").touch() if module.training else None)
    return model
"""


def test_relative_paths_work_under_chdir(launch, quick):
    Path("writes_a_file.py").write_text(WRITES_A_FILE)
    save_potential(Lp(3), "saved.json")
    potential = [
        "~potential.p",
        "potential._target_=smd.potentials.load_potential",
        "+potential.path=saved.json",
    ]
    options = [*quick, "data.path=data.npz", "model._target_=writes_a_file.net", *potential]
    sweep = ["-m", *options, "epochs=1", "hydra.job.chdir=true", "hydra.sweep.dir=runs"]
    launch("train", *sweep, "optimizer.lr=0.01,0.1")
    launch("train", *sweep, "tuned=runs", "seed=1,1")
    assert "potential.path.code" in results(Path("runs/seed=1"))["code"]
    assert (Path("runs/seed=1/trace").exists(), Path("trace").exists()) == (True, False)
    launch("compare", "runs=runs", "hydra.job.chdir=true", "hydra.run.dir=table")
    assert [row["seeds"] for row in results(Path("table"))["rows"]] == [1]
