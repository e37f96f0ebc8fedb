import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from torch.testing import assert_close

from smd.experiments import report
from smd.experiments.train import checkpoint, trainer
from tests.experiments.toys import BIN, arrays, call, first_quick, outcome, results

NET = """
from torch import nn

def net(classes, width):
    layers = [nn.Conv2d(3, width, 3), nn.BatchNorm2d(width), nn.ReLU(), nn.Dropout(0.3), nn.Flatten()]
    return nn.Sequential(*layers, nn.LazyLinear(classes))
"""

KILLED_MID_WRITE = """
import io, os, signal, torch
from smd.experiments import cli
from smd.experiments.train import checkpoint

def save(content, file, whole=torch.save):
    whole(content, buffer := io.BytesIO())
    if len(content["history"]) < 3:
        return file.write(buffer.getvalue())
    file.write(buffer.getvalue()[:5000])
    file.flush()
    os.kill(os.getpid(), signal.SIGKILL)

torch.save, checkpoint._WORK_PER_SAVE = save, 0
cli.train()
"""


@pytest.fixture
def options(quick, tmp_path):
    (tmp_path / "net_with_dropout.py").write_text(NET)
    model = "model._target_=net_with_dropout.net"
    return [*quick, model, "optimizer.lr=0.01", "epochs=4", "pruned=0.5", "bits=1"]


def assert_same(one, other):
    assert outcome(one.folder) == outcome(other.folder)
    assert_close(*(torch.load(own.folder / "model.pt") for own in (one, other)), rtol=0, atol=0)
    for tag in one.tags["scalars"]:
        first, second = ([(x.step, x.value) for x in own.events.Scalars(tag)] for own in (one, other))
        assert first == second


@pytest.mark.slow
def test_a_run_killed_while_writing_its_checkpoint_resumes_to_the_same_bits(run, options, tmp_path):
    options.append("potential=l1.1")
    (tmp_path / "killed.py").write_text(KILLED_MID_WRITE)
    call(sys.executable, "killed.py", *options, "hydra.run.dir=run", cwd=tmp_path, code=-signal.SIGKILL)
    (draft,) = tmp_path.glob("run/.checkpoint.pt.*.smd-draft")
    assert results(tmp_path / "run")["status"] == "running"
    assert_same(run("train", *options, folder=tmp_path / "run"), run("train", *options))
    assert not draft.exists()


@pytest.mark.slow
def test_ctrl_c_says_how_to_go_on_and_that_works(launch, quick, tmp_path):
    options = [*quick, "epochs=40", "optimizer=sgd"]
    process = subprocess.Popen(
        [BIN / "smd-train", *options],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    )
    while process.poll() is None and not any(tmp_path.rglob("checkpoint.pt")):
        time.sleep(0.005)
    process.send_signal(signal.SIGINT)
    said = process.communicate()[1]
    assert (process.returncode, "Traceback" in said) == (1, False)
    (folder,) = tmp_path.glob("outputs/smd-train/*")
    first = torch.load(folder / "checkpoint.pt")["history"][0]
    launch("train", *options, *shlex.split(re.search("Interrupted. Add (.*) to go on", said)[1]))
    assert (results(folder)["status"], results(folder)["history"][0]) == ("finished", first)


@pytest.mark.slow
def test_a_run_stopped_before_or_after_any_write_resumes_to_the_same_bits(
    run, options, monkeypatch, tmp_path
):
    options += ["potential=l3", "epochs=2"]
    expected, replace = run("train", *options), Path.replace
    for moment in range(18):  # around the checkpoint, the model, the figure and six versions of the results
        left = iter(range(moment, -1, -1))

        def stopping(draft, path, left=left):
            for action in (lambda: replace(draft, path), lambda: None):
                if next(left) == 0:
                    raise KeyboardInterrupt
                action()

        with monkeypatch.context() as patch:
            patch.setattr(report.Path, "replace", stopping)
            with pytest.raises(SystemExit, match=r"Interrupted. Add hydra.run.dir"):
                run("train", *options, folder=tmp_path / f"{moment}")
        assert_same(run("train", *options, folder=tmp_path / f"{moment}"), expected)


@pytest.mark.parametrize(
    "method", first_quick(["potential=l3", "potential=optimal_sparse", "optimizer=sgd", "optimizer=adamw"])
)
def test_a_run_in_pieces_is_the_whole_run(run, options, tmp_path, method):
    for piece in range(1, 5):
        output = run("train", *options, method, "minutes=0", folder=tmp_path / "run")
        assert (len(output.results["history"]), output.results["status"] == "running") == (piece, piece < 4)
    assert_same(output, run("train", *options, method))
    assert (
        len({path.name.split(".")[3] for path in output.folder.glob("events.*")}) == 4
    )  # so they sort by age


def test_a_run_keeps_its_precision_on_another_device(run, quick, monkeypatch, tmp_path):
    with monkeypatch.context() as on_a_gpu:
        on_a_gpu.setattr("smd.experiments.train.run.choose_precision", lambda *_: "bfloat16")
        run("train", *quick, "device=cpu", "minutes=0", folder=tmp_path / "run")
    resumed = run("train", *quick, "device=cpu", folder=tmp_path / "run")
    assert (resumed.results["precision"], resumed.results["tf32"]) == ("bfloat16", [])
    assert_same(resumed, run("train", *quick, "device=cpu", "precision=bfloat16"))


def test_a_folder_is_never_taken_over(run, quick, archive, monkeypatch, tmp_path):
    folder = run("train", *quick).folder
    before = {path: path.read_bytes() for path in folder.glob("[!.]*") if path.suffix != ".log"}
    monkeypatch.setattr(trainer.Trainer, "__init__", pytest.fail)
    run("train", *quick, "compile=false", "device=cpu", folder=folder)
    with pytest.raises(SystemExit, match=r"holds a run with another optimizer\.lr"):
        run("train", *quick, "optimizer.lr=0.1", folder=folder)
    with FileLock(folder / ".smd-lock"), pytest.raises(SystemExit, match="Another process"):
        run("train", *quick, folder=folder)
    archive(y_test=arrays()["y_test"][::-1])
    with pytest.raises(SystemExit, match="data have changed"):
        run("train", *quick, folder=folder)
    assert {path: path.read_bytes() for path in folder.glob("[!.]*") if path.suffix != ".log"} == before


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:999]), "Delete it to start again"),
        (lambda path: torch.save({"version": checkpoint.VERSION + 1}, path), "newer smd-torch"),
        (lambda path: torch.save({"version": 1, "model": Path()}, path), "Weights only load failed"),
    ],
)
def test_a_checkpoint_that_cannot_be_read_is_named(run, quick, write, message):
    folder = run("train", *quick, "minutes=0").folder
    write(folder / "checkpoint.pt")
    with pytest.raises(SystemExit, match=f"Cannot resume.*{message}"):
        run("train", *quick, folder=folder)
