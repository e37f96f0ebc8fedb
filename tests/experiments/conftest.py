import importlib
import json
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


class Output:
    def __init__(self, folder):
        self.folder = folder
        self.results = json.loads((folder / "results.json").read_text(), parse_constant=pytest.fail)
        self.tags = EventAccumulator(str(folder)).Reload().Tags()


@pytest.fixture
def run(tmp_path_factory, monkeypatch):
    """Run a command as its console script does, and return what it wrote."""

    def run(name, *overrides):
        folder = tmp_path_factory.mktemp(name)
        monkeypatch.setattr(sys, "argv", [f"smd-{name}", *overrides, f"hydra.run.dir={folder}"])
        importlib.import_module(f"smd.experiments.{name}.command").main()
        return Output(folder)

    return run
