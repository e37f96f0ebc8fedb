"""Runs from before and after an edit of the user's code are told apart."""

import sys
import time
from pathlib import Path

import pytest

from smd.experiments.train.code import checksums
from smd.potentials import Lp, save_potential

FILES = {
    "own_nets/__init__.py": "from .main import net\n",
    "own_nets/main.py": """
from torch import nn
from torch.nn import Tanh as Activation
import own_sizes
from .parts import *

def net(classes, width):
    return nn.Sequential(nn.Flatten(), Block(own_sizes.HIDDEN), Activation(), nn.LazyLinear(classes))

def other():
    return 1
""",
    "own_nets/parts.py": """
from torch import nn

DROP = 0.1

class Block(nn.Sequential):
    def __init__(self, size):  # a comment
        super().__init__(nn.LazyLinear(size), nn.Dropout(DROP))
""",
    "own_sizes.py": "HIDDEN = 8\nUNUSED = 3\n",
}


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Write the files, with one change, as a new process would find them."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "own_nets").mkdir()

    def edit(old="", new=""):
        assert any(old in text for text in FILES.values())
        for name, text in FILES.items():
            (tmp_path / name).write_text(text.replace(old, new))
        for name in [name for name in sys.modules if name.startswith(("own_nets", "own_sizes"))]:
            del sys.modules[name]

    edit()
    return edit


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("nn.Flatten()", "nn.Flatten(1)", True),
        ("Tanh as", "ReLU as", True),
        ("DROP = 0.1", "DROP = 0.2", True),
        ("HIDDEN = 8", "HIDDEN = 9", True),
        ("  # a comment", "\n", False),
        ("return 1", "return 2", False),
        ("UNUSED = 3", "UNUSED = 4", False),
    ],
)
def test_only_what_a_target_leads_to_counts(edit, old, new, counts):
    options = {"model._target_": "own_nets.net", "potential._target_": "smd.potentials.Lp"}
    before = checksums(options, time.perf_counter())
    edit(old, new)
    assert list(before) == ["model.code"]
    assert (checksums(options, time.perf_counter()) != before) == counts


def test_so_does_a_file_that_an_option_names(tmp_path):
    found = []
    for p in (3, 3, 4):
        save_potential(Lp(p), tmp_path / "saved.json")
        options = {"potential.path": str(tmp_path / "saved.json"), "optimizer.scale": "auto"}
        (checksum,) = checksums(options, time.perf_counter()).values()
        found.append(checksum)
    assert found[0] == found[1] != found[2]


@pytest.mark.slow
def test_a_sweep_does_not_pass_off_old_runs_as_those_of_edited_code(edit, launch, run, quick):
    options = ["-m", *quick, "model._target_=own_nets.net", "hydra.sweep.dir=runs"]
    launch("train", *options, "seed=0,1")
    edit("return 1", "return 2")
    launch("train", *options, "seed=0,1")
    edit("DROP = 0.1", "DROP = 0.2")
    with pytest.raises(SystemExit, match=r"model's code or file has changed.*Choose a new hydra\.sweep\.dir"):
        launch("train", *options, "seed=0,1")
    launch("train", *options, "seed=2,3,4")
    assert len(list(Path("runs").glob("seed=*"))) == 5
    assert sorted(row["seeds"] for row in run("compare", "runs=runs").results["rows"]) == [2, 3]


def test_a_run_that_failed_at_once_starts_again_with_the_fix(edit, run, quick, tmp_path):
    options = [*quick, "model._target_=own_nets.net"]
    edit("DROP))", "DROP))\n        self.register_forward_hook(lambda own, _, x: x + 0 / (not own.training))")
    with pytest.raises(SystemExit, match="ZeroDivisionError"):
        run("train", *options, folder=tmp_path / "run")
    edit()
    assert run("train", *options, folder=tmp_path / "run").results["status"] == "finished"
