"""What a run needs in order to go on, and the trained model."""

import time
from functools import partial

import torch

from smd import compress
from smd.experiments.report import Report
from smd.experiments.train.trainer import Trainer

VERSION = 1
CHECKPOINT, MODEL, COMPRESSED = "checkpoint.pt", "model.pt", "model.safetensors"
_WORK_PER_SAVE = 20  # so that saving takes at most a twentieth of the time


class Checkpoint:
    """The file checkpoint.pt in a run's folder."""

    def __init__(self, report: Report, trainer: Trainer) -> None:
        self._report, self._trainer = report, trainer
        self._path, self._due = report.folder / CHECKPOINT, 0.0

    def load(self) -> list[dict[str, float]]:
        """Restore the trainer if there is a checkpoint, and return the epochs up to it."""
        if not self._path.exists():
            return []
        try:
            saved = torch.load(self._path, map_location="cpu", weights_only=True)
            if saved["version"] > VERSION:
                raise ValueError(f"its format is version {saved['version']}, from a newer smd-torch")
            self._trainer.model.load_state_dict(saved["model"])
            self._trainer.optimizer.load_state_dict(saved["optimizer"])
        except Exception as error:  # torch raises many kinds for a damaged file
            raise ValueError(f"Cannot resume from {self._path}. Delete it to start again: {error}") from error
        return list(saved["history"])

    def save(self, history: list[dict[str, float]], now: bool) -> None:
        """Write the checkpoint, if it is wanted now or enough work has been done since the last one."""
        start = time.perf_counter()
        if now or start >= self._due:
            model, optimizer = self._trainer.model.state_dict(), self._trainer.optimizer.state_dict()
            content = {"version": VERSION, "model": model, "optimizer": optimizer, "history": history}
            self._report.write(CHECKPOINT, partial(torch.save, content))
            end = time.perf_counter()
            self._due = end + _WORK_PER_SAVE * (end - start)

    def save_model(self) -> None:
        """Write model.pt."""
        weights = {key: value.cpu() for key, value in self._trainer.model.state_dict().items()}
        self._report.write(MODEL, partial(torch.save, weights))

    def save_compressed(self, model: torch.nn.Module) -> int:
        """Write model.safetensors, and return its size in bytes."""
        return self._report.write(COMPRESSED, partial(compress.save, model)).stat().st_size

    def remove(self) -> None:
        """Delete the checkpoint of a run that has ended."""
        self._path.unlink(missing_ok=True)
