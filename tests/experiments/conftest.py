import json
import sys
from functools import cached_property

import numpy as np
import pytest
from matplotlib.figure import Figure
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from smd.experiments import cli
from tests.experiments.toys import QUICK, arrays


class Output:
    def __init__(self, folder):
        self.folder = folder
        self.results = json.loads((folder / "results.json").read_text(), parse_constant=pytest.fail)

    @cached_property
    def events(self):
        return EventAccumulator(str(self.folder)).Reload()

    @property
    def tags(self):
        return self.events.Tags()


@pytest.fixture
def launch(monkeypatch, tmp_path):
    """Run a command as its console script does, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def launch(name, *arguments):
        monkeypatch.setattr(sys, "argv", [f"smd-{name}", *arguments])
        getattr(cli, name)()

    return launch


@pytest.fixture
def run(launch, tmp_path_factory):
    """Run a command once, and return what it wrote."""

    def run(name, *overrides, folder=None):
        folder = folder or tmp_path_factory.mktemp(name)
        launch(name, *overrides, f"hydra.run.dir={folder}")
        return Output(folder)

    return run


@pytest.fixture
def archive(tmp_path):
    def write(**changes):
        np.savez(tmp_path / "data.npz", **{k: v for k, v in (arrays() | changes).items() if v is not None})
        return str(tmp_path / "data.npz")

    return write


@pytest.fixture
def quick(archive, monkeypatch):
    """The options of a tiny run of smd-train. Its figure is left blank, as drawing takes half of its time."""
    monkeypatch.setattr("smd.experiments.train.run.curves", lambda *_: Figure(figsize=(0.1, 0.1)))
    return ["data=npz", f"data.path={archive()}", *QUICK]
