"""What all the commands share: their help, and how they end on a mistake."""

import re
import sys
from pathlib import Path

import pytest
from torchvision.datasets import cifar

from tests.experiments.toys import BIN, arrays, call

COMMANDS = ["bench", "compare", "kernel", "linear", "margin", "study", "train"]
ROOT = Path(__file__).parents[2]


def test_help_loads_no_torch(tmp_path):
    loaded = call(sys.executable, "-X", "importtime", BIN / "smd-train", "--help", cwd=tmp_path)
    assert re.search(r"\| +hydra$", loaded, re.MULTILINE)
    assert not re.search(r"\| +(torch|matplotlib|scipy)$", loaded, re.MULTILINE)


@pytest.mark.slow
def test_each_help_has_its_own_groups_and_every_preset_has_one_home(launch, capsys):
    groups = {}
    for name in COMMANDS:
        with pytest.raises(SystemExit, match="0"):
            launch(name, "--help")
        listed = re.search(r"== Groups.*?\n(.*?)\n\n", capsys.readouterr().out, re.DOTALL)
        groups[name] = dict(line.split(": ") for line in re.split(r"\n(?! )", listed[1])) if listed else {}
    assert (list(groups["linear"]), groups["compare"]) == (["preset", "prior", "spectrum"], {})
    assert "optimal_sparse" in groups["train"]["potential"]
    presets = [own for found in groups.values() for own in re.split(r",\s+", found.get("preset", "")) if own]
    assert sorted(presets) == sorted(path.stem for path in ROOT.glob("conf/preset/*.yaml"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("linear preset=figure9", "no preset 'figure9'. Choose from compression, .*, histograms, map.$"),
        ("linear preset=ridge", "belongs to smd-kernel"),
        ("linear problem.delta=half", "delta must be a number or a list of them, got 'half'"),
        ("linear problem.prior.density=half", "option of SparseGaussian has the wrong type"),
        ("linear +problem.prior.dense=1", "SparseGaussian.* unexpected keyword argument 'dense'"),
        ("linear prior=laplace problem.prior.scale=wide", "option of Laplace has the wrong type"),
        ("linear hydra.run.dir=file/run", "Cannot write to file/run: Not a directory"),
        ("linear -m seed=0,1 hydra.sweep.dir=file/runs", "Cannot write to file/runs"),
        ("train potential=l4", "no potential 'l4'. Choose from elastic_net"),
        ("train epoch=3", "Could not override 'epoch'"),
        ("train data=npz", "data.path has no default"),
        ("train data=npz data.path=absent.npz", "absent.npz: No such file"),
        ("train data=npz data.path=é.npz", "quote text: 'data.path=\"é.npz\"'"),
        ("train device=cuda:99", "torch sees \\d+ CUDA GPUs"),
        ("train model._target_=absent.Net", "No module named 'absent'"),
        ("train data.root=data", "Could not download CIFAR-10 to data: no route"),
        ("kernel device=meta", "no such device"),
        ("compare", "runs has no default"),
        ("compare runs=absent", "no folder absent"),
        (
            f"compare runs={ROOT}/tests/experiments/train/released_v1/sweep tune=optimiser",
            "tune names optimiser",
        ),
    ],
)
def test_a_mistake_gets_a_short_message(launch, monkeypatch, line, message):
    def refuse(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr(cifar, "download_and_extract_archive", refuse)
    Path("file").touch()
    name, *arguments = line.split()
    with pytest.raises(SystemExit, match=f"^smd-{name}: .*{message}") as stop:
        launch(name, *arguments)
    assert str(stop.value).count("\n") <= 1


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (RuntimeError("It has not converged."), "It has not converged.\nHYDRA_FULL_ERROR=1"),
        (RuntimeError("[enforce fail] DefaultCPUAllocator: can't allocate memory"), "Out of memory. can't"),
        (KeyboardInterrupt(), "Interrupted.$"),
    ],
)
def test_so_does_a_failure_and_a_traceback_can_be_had(launch, monkeypatch, error, message):
    def fail(*_):
        raise error

    monkeypatch.setattr("smd.experiments.errors.is_users_file", lambda _: False)
    monkeypatch.setattr("smd.experiments.linear.command.Study", fail)
    with pytest.raises(SystemExit, match=f"^smd-linear: {message}"):
        launch("linear")
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    with pytest.raises(type(error)):
        launch("linear")


def test_an_error_in_the_users_code_is_placed(launch, quick):
    Path("faulty.py").write_text("def net(width):\n    return layers\n")
    with pytest.raises(SystemExit, match=r"faulty\.py, line 2: NameError: name 'layers'"):
        launch("train", *quick, "model._target_=faulty.net")


def test_a_mistake_in_another_process_comes_back_as_its_message(launch):
    with pytest.raises(SystemExit, match=r"^smd-linear: 2 of the jobs .*\n0: seeds must be .* got 0\.\n1: "):
        launch("linear", "-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=1", "seeds=0,-1")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("linear n=2000", "n=2000 with 64 seeds needs at least 0.4 GiB"),
        ("margin samples=3000", "samples=3000 needs"),
        ("kernel n=20000", "n=20000 in 40,000 dimensions needs"),
        ("bench models=transformer_large", "The model transformer_large needs"),
        ("bench suite=interpolate shapes=[[9000,90000]]", r"The shape \[9000, 90000\] needs"),
        ("bench suite=epoch images=1000000", "images=1000000 needs"),
        ("train model.width=2000", "The model needs"),
        ("train model.width=16 batch_size=40000", "A batch of 40,000 needs"),
    ],
)
def test_work_that_cannot_fit_is_refused_before_it_starts(launch, quick, archive, monkeypatch, line, message):
    monkeypatch.setattr("smd.memory.free_memory", lambda _: 2**27)
    name, *arguments = line.split()
    if name == "train":
        archive(**arrays(45_000))
    with pytest.raises(SystemExit, match=f"^smd-{name}: Out of memory. {message}"):
        launch(name, *quick * (name == "train"), *arguments, *["device=cpu"] * (name in ("train", "bench")))
