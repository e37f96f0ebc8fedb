"""One run, from its start or its checkpoint to its results."""

import math
import textwrap
import time
from functools import partial
from statistics import fmean
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf
from tqdm import tqdm

from smd.experiments.console import WIDTH
from smd.experiments.report import Report
from smd.experiments.runs import INCIDENTAL, is_under
from smd.experiments.train import options, ranks
from smd.experiments.train.checkpoint import Checkpoint
from smd.experiments.train.compression import accuracy_after, histogram
from smd.experiments.train.images import Dataset
from smd.experiments.train.journal import Journal, curves
from smd.experiments.train.trainer import Step, Trainer
from smd.theory import prune, quantize

_BLOWN_UP = 100  # times the loss of guessing


def train(
    config: DictConfig,
    data: Dataset,
    code: dict[str, str],
    device: torch.device,
    report: Report,
    deadline: float | None,
) -> bool:
    """Train until the run ends or the deadline passes, and return whether it has ended."""
    trainer, names, writes = Trainer(config, data, device), options.names(config), ranks.own() == 0
    start = [param.detach().clone() for param in trainer.model.parameters()]
    checkpoint = Checkpoint(report.folder, trainer)
    history = checkpoint.load()
    results: dict[str, Any] = {
        "names": names,
        "device": str(device),
        "processes": ranks.count(),
        "classes": data.classes,
        "data_checksum": data.checksum,
        "code": code,
        "images": trainer.feed.sizes,
    }

    def save(status: str) -> None:
        last = {key: value for line in history[-1:] for key, value in line.items() if "_" in key}
        (report.save if status == "running" else report.finish)(status, **results, **last, history=history)

    steps_done = len(history) * trainer.feed.steps
    if writes:
        _print_data(data, trainer.feed.sizes)
        save("running")
        report.resume_events(steps_done + 1)
        journal = Journal(report.events, trainer, start)
        journal.options(_shown_options(config, names))

    status, began = "running", time.perf_counter() - (history[-1]["seconds"] if history else 0)
    total = config.epochs * trainer.feed.steps
    with tqdm(
        desc=names["potential"], total=total, initial=steps_done, unit="step", disable=not writes
    ) as bar:
        while status == "running":
            epoch = len(history) + 1
            steps = trainer.train_epoch(epoch, bar.update)
            metrics = _measure(trainer, steps)
            status = _status(config, trainer, metrics, epoch, len(data.classes))
            history.append({"epoch": epoch, **metrics, "seconds": time.perf_counter() - began})
            late = ranks.from_first(deadline is not None and time.time() > deadline)
            if writes:
                bar.set_postfix(loss=f"{metrics['train_loss']:.3f}", test=f"{metrics['test_accuracy']:.2%}")
                journal.epoch(epoch, steps, metrics, last=status != "running")
                if status == "running":
                    checkpoint.save(history, now=late)
                    save(status)
            if late and status == "running":
                return False

    if status != "diverged":
        results |= _compressed(config, trainer, writes)
    if writes:
        checkpoint.save_model()
        _show(report, history, results)
        report.events.flush()
        save(status)
        checkpoint.remove()
    return True


def _print_data(data: Dataset, sizes: dict[str, int]) -> None:
    classes = textwrap.shorten(", ".join(map(str, data.classes)), 1000, placeholder=" ...")
    splits = ", ".join(f"{size:,} {split}" for split, size in sizes.items())
    shape = " x ".join(map(str, data.input_shape))
    print(textwrap.fill(f"{len(data.classes):,} classes: {classes}", WIDTH))
    print(f"Samples of shape {shape}: {splits}")


def _measure(trainer: Trainer, steps: list[Step]) -> dict[str, float]:
    metrics = {
        "train_loss": sum(step.loss for step in steps) / len(steps),
        "train_accuracy": fmean(step.accuracy for step in steps),
    }
    for split in trainer.feed.held_out:
        metrics[f"{split}_loss"], metrics[f"{split}_accuracy"] = trainer.evaluate(split)
    return metrics


def _status(config: DictConfig, trainer: Trainer, metrics: dict[str, float], epoch: int, classes: int) -> str:
    finite = torch.stack([param.isfinite().all() for param in trainer.model.parameters()]).all()
    if not (finite and all(map(math.isfinite, metrics.values()))):
        return "diverged"
    # The running accuracy spares most epochs a pass over the training set.
    near = config.fit is not None and metrics["train_accuracy"] >= 0.9 * config.fit
    if near and trainer.evaluate("train")[1] >= config.fit:
        return "finished"
    if epoch < config.epochs:
        return "running"
    if metrics["train_loss"] > _BLOWN_UP * math.log(classes):
        return "diverged"
    return "finished" if config.fit is None else "not_converged"


def _compressed(config: DictConfig, trainer: Trainer, show: bool) -> dict[str, Any]:
    changes = [("pruned", own, partial(prune, share=own)) for own in options.levels(config, "pruned")]
    changes += [("bits", own, partial(quantize, bits=own)) for own in options.levels(config, "bits")]
    results: dict[str, Any] = {"pruned": {}, "bits": {}, "histogram": histogram(trainer.model)}
    for kind, level, change in tqdm(changes, "compressing", leave=False, disable=not show):
        results[kind][f"{level:g}"] = accuracy_after(trainer, change)
    return results


def _shown_options(config: DictConfig, names: dict[str, str]) -> dict[str, Any]:
    """Return the main options, and any other that the command line sets."""
    keys = ["optimizer.lr", "optimizer.weight_decay", "seed", *(o.key_or_group for o in options.overrides())]
    shown: dict[str, Any] = {"potential": names["potential"]}
    for key in keys:
        value = names.get(key, OmegaConf.select(config, key))
        if value is not None and not OmegaConf.is_dict(value) and not is_under(key, INCIDENTAL):
            shown[key.removeprefix("optimizer.")] = value
    return shown


def _show(report: Report, history: list[dict[str, float]], results: dict[str, Any]) -> None:
    columns = [key for key in history[0] if "_" in key]
    shown = history[:: -math.ceil(len(history) / 20)][::-1]
    rows = [[f"{line['epoch']}", *(f"{line[key]:.4f}" for key in columns)] for line in shown]
    report.table("epochs", ("epoch", *columns), rows)
    rows = [
        [f"{kind}={level}", f"{accuracies['test_accuracy']:.4f}"]
        for kind in ("pruned", "bits")
        for level, accuracies in results.get(kind, {}).items()
    ]
    if rows:
        report.table("compression", ("weights", "test_accuracy"), rows)
    report.figure("curves", curves(history, "{model} on {data}, {potential}".format(**results["names"])))
