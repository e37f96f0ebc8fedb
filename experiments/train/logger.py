"""What a run shows: its TensorBoard tags, and its curves."""

from collections.abc import Mapping
from typing import Any

import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from smd import bregman_divergence, total_potential
from smd.experiments.drawing import as_accuracy_axis
from smd.experiments.train.compression import standardised
from smd.experiments.train.trainer import Step, Trainer
from smd.optim.base import MirrorOptimizer
from smd.potentials import Lp

_BINS = 64
_NEAR_ZERO = 0.01  # of a tensor's root mean square


class RunLogger:
    """Logs one run, with the Bregman divergence from the weights at its `start`."""

    def __init__(
        self, events: SummaryWriter, trainer: Trainer, start: list[Tensor], hyperparameters: dict[str, Any]
    ) -> None:
        self._events, self._trainer, self._start = events, trainer, start
        self._unlogged = hyperparameters

    def _fill_hparams_row(self) -> None:
        """Log the options with the first epoch: a run that fails before that may start again with others.

        `add_hparams` would start a sub-run, and fix the columns to those of one run. Given only the
        values, TensorBoard takes the columns from all runs.
        """
        if self._unlogged:
            _, values_summary, _ = hparams(self._unlogged, {})
            self._events._get_file_writer().add_summary(values_summary)
            self._unlogged = {}

    def epoch(self, epoch: int, steps: list[Step], metrics: Mapping[str, float], last: bool) -> None:
        """Log an epoch. The weights are measured after each of the first 16, and then ever more rarely."""
        self._fill_hparams_row()
        done = epoch * len(steps)
        for number, step in enumerate(steps, start=done - len(steps) + 1):
            self._events.add_scalar("loss/batch", step.loss, number)
            self._events.add_scalar("lr", step.lr, number)
        for key, value in metrics.items():
            split, measure = key.split("_")
            self._events.add_scalar(f"{measure}/{split}", value, done)
        if last or epoch % 2 ** max(0, epoch.bit_length() - 4) == 0:
            self._weights(done)
        self._events.flush()

    def _weights(self, step: int) -> None:
        model, optimizer = self._trainer.model, self._trainer.optimizer
        targets = optimizer.progress() if isinstance(optimizer, MirrorOptimizer) else []
        potential = optimizer if isinstance(optimizer, MirrorOptimizer) and not targets else Lp(2)
        for progress in targets:
            self._events.add_scalar("target/share", progress.share, step)
            if progress.threshold is not None:
                self._events.add_scalar("target/threshold", progress.threshold, step)
        inner = standardised(model)
        self._events.add_scalar("potential", total_potential(model, potential), step)
        self._events.add_scalar("bregman", bregman_divergence(model, self._start, potential), step)
        self._events.add_scalar("sparsity", (inner.abs() < _NEAR_ZERO).float().mean(), step)
        for name, values in [("standardised", inner), *model.named_parameters()]:
            self._histogram(f"weights/{name}", values.detach().float(), step)

    def _histogram(self, tag: str, values: Tensor, step: int) -> None:
        """Count on the device: `add_histogram` would sort a copy on the host."""
        summary = torch.stack([*values.aminmax(), values.sum(), values.square().sum()]).cpu()
        if summary.isfinite().all():
            low, high, total, squares = summary.tolist()
            margin = max(1e-4 * max(-low, high), 1e-12)
            edges = torch.linspace(low - margin, high + margin, _BINS + 1).tolist()
            counts = values.histc(_BINS, edges[0], edges[-1]).tolist()
            self._events.add_histogram_raw(
                tag, low, high, values.numel(), total, squares, edges[1:], counts, step
            )


def curves(history: list[dict[str, float]], title: str) -> Figure:
    """Return the loss and the accuracy of each split, by epoch."""
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for axes, measure in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
        for split in ("train", "validation", "test"):
            if (key := f"{split}_{measure}") in history[0]:
                epochs, values = ([line[column] for line in history] for column in ("epoch", key))
                axes.plot(epochs, values, ".-", label=split)
        axes.set(xlabel="epoch", ylabel=measure)
        if measure == "accuracy":
            as_accuracy_axis(axes, "y")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        axes.legend()
    return figure
