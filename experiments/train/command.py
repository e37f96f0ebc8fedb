"""Train, evaluate after each epoch, and log both."""

import math
import time
from collections.abc import Callable
from statistics import fmean
from typing import Any

import torch
from hydra.utils import instantiate
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from omegaconf import DictConfig
from tqdm import tqdm

from smd.experiments.command import choose_device, command, require_counts, require_number
from smd.experiments.report import Report
from smd.experiments.train.trainer import Trainer

_COLUMNS = ("train_loss", "train_accuracy", "test_loss", "test_accuracy")


@command("train")
def main(config: DictConfig, report: Report) -> None:
    """Run `smd-train`."""
    require_counts(config, "epochs", "batch_size")
    require_number(config, "seed", 0)
    require_number(config, "warmup", 0, 1)
    device, potential = choose_device(config.device), instantiate(config.potential)
    data = instantiate(config.data)
    trainer = Trainer(config, data.to(device), potential, device)

    history: list[dict[str, float]] = []
    results: dict[str, Any] = {"device": str(device), "classes": data.classes, "history": history}
    start, status = time.perf_counter(), "finished"
    with tqdm(total=config.epochs * trainer.steps_per_epoch, unit="step", desc=f"{potential}") as progress:
        for epoch in range(1, config.epochs + 1):
            metrics = _run_epoch(trainer, report, progress.update, epoch)
            history.append({"epoch": epoch, **metrics, "seconds": time.perf_counter() - start})
            results.update(metrics)
            progress.set_postfix(loss=f"{metrics['train_loss']:.3f}", test=f"{metrics['test_accuracy']:.2%}")
            if not all(map(math.isfinite, metrics.values())):
                status = "diverged"
                break
            report.save("running", **results)

    torch.save(
        {key: value.cpu() for key, value in trainer.model.state_dict().items()}, report.folder / "model.pt"
    )
    rows = [[f"{line['epoch']}", *(f"{line[key]:.4f}" for key in _COLUMNS)] for line in history]
    report.table("epochs", ("epoch", *_COLUMNS), rows)
    report.figure("curves", _plot(history, f"ResNet-18, {potential}"))
    report.finish(status, **results)


def _run_epoch(
    trainer: Trainer, report: Report, on_step: Callable[[], object], epoch: int
) -> dict[str, float]:
    steps = trainer.train_epoch(on_step)
    metrics = {
        "train_loss": fmean(step.loss for step in steps),
        "train_accuracy": fmean(step.accuracy for step in steps),
    }
    metrics["test_loss"], metrics["test_accuracy"] = trainer.evaluate()

    done = epoch * trainer.steps_per_epoch
    for number, step in enumerate(steps, start=done - len(steps) + 1):
        report.events.add_scalar("loss/batch", step.loss, number)
        report.events.add_scalar("lr", step.lr, number)
    for key, value in metrics.items():
        split, measure = key.split("_")
        report.events.add_scalar(f"{measure}/{split}", value, done)
    for name, param in trainer.model.named_parameters():
        if param.isfinite().all():
            report.events.add_histogram(f"weights/{name}", param.detach(), done, bins=64)
    report.events.flush()
    return metrics


def _plot(history: list[dict[str, float]], title: str) -> Figure:
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for axes, measure in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
        for split in ("train", "test"):
            values = [line[f"{split}_{measure}"] for line in history]
            axes.plot([line["epoch"] for line in history], values, ".-", label=split)
        axes.set(xlabel="epoch", ylabel=measure)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        axes.legend()
    return figure
