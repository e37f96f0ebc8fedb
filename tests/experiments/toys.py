"""A data set and a run that take no time."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

BIN = Path(sys.executable).parent
QUICK = ["model=small_cnn", "model.width=4", "epochs=2", "batch_size=16", "pruned=[]", "bits=[]"]


def arrays(count=96, side=8):
    """Three classes, told apart by which channel is bright."""
    rng = np.random.default_rng(0)
    labels = np.arange(count + 30) % 3
    noise = rng.integers(0, 100, (count + 30, side, side, 3))
    images = (noise + 150 * np.eye(3)[labels, None, None]).astype("u1")
    parts = {"train": slice(count), "test": slice(count, None)}
    return {
        f"{k}_{split}": x[part] for split, part in parts.items() for k, x in (("x", images), ("y", labels))
    }


def first_quick(cases):
    """Mark all cases of a parametrized test but the first as slow."""
    return [cases[0], *(pytest.param(case, marks=pytest.mark.slow) for case in cases[1:])]


def results(folder):
    return json.loads((folder / "results.json").read_text())


def outcome(folder):
    """All that a run found, without its clock."""
    found = results(folder)
    history = [{key: x for key, x in line.items() if key != "seconds"} for line in found["history"]]
    return history, found["status"], found["pruned"], found["bits"], found["histogram"]


def call(*command, cwd, code=0):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, timeout=300)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr
