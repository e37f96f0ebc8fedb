"""One run, from its start or its checkpoint to its results."""

import math
import textwrap
import time
import warnings
from contextlib import chdir
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import torch
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig
from tqdm import tqdm

from smd import compress
from smd.experiments.console import WIDTH
from smd.experiments.report import Report, plain
from smd.experiments.runs import Run, removes_channels, settings
from smd.experiments.train import options, ranks
from smd.experiments.train.checkpoint import Checkpoint
from smd.experiments.train.compression import accuracy_after, file_bytes, histogram, size
from smd.experiments.train.hparams import hyperparameters
from smd.experiments.train.images import Dataset
from smd.experiments.train.logger import RunLogger, curves
from smd.experiments.train.precision import choose_precision, tf32_operations
from smd.experiments.train.trainer import Step, Trainer

_BLOWN_UP = 100  # times the loss of guessing


@dataclass(frozen=True)
class Job:
    """What a run starts from.

    Attributes:
        code: The checksums of the user's own code.
        deadline: The time after which no further epoch starts.
        earlier: The results so far, if the run resumes.
        mixed: The options to which the sweep gives values of several types.
    """

    config: DictConfig
    data: Dataset
    device: torch.device
    code: dict[str, str]
    deadline: float | None
    earlier: Run | None
    mixed: list[str]


def train(job: Job, report: Report) -> bool:
    """Train until the run ends or the deadline passes, and return whether it has ended."""
    config, data, writes = job.config, job.data, ranks.rank() == 0
    results = _conditions(job)
    history: list[dict[str, float]] = job.earlier.results["history"] if job.earlier else []

    def save(status: str) -> None:
        last = {key: value for line in history[-1:] for key, value in line.items() if "_" in key}
        (report.save if status == "running" else report.finish)(status, **results, **last, history=history)

    if writes:
        save("running")
    trainer, names = Trainer(config, data, job.device, results["precision"]), results["names"]
    start = [param.detach().clone() for param in trainer.model.parameters()]
    checkpoint = Checkpoint(report, trainer)
    history, results["images"] = checkpoint.load(), trainer.loader.sizes
    steps_done = len(history) * trainer.loader.steps
    if writes:
        _print_conditions(data, results)
        report.resume_events(steps_done + 1)
        logger = RunLogger(report.events, trainer, start, hyperparameters(config, names, job.mixed))

    status, began = "running", time.perf_counter() - (history[-1]["seconds"] if history else 0)
    total = config.epochs * trainer.loader.steps
    bar = tqdm(desc=names["potential"], total=total, initial=steps_done, unit="step", disable=not writes)
    # The user's files have been read, so the model may now run where hydra.job.chdir wants it.
    with bar, chdir(report.folder if HydraConfig.get().job.chdir else "."):
        while status == "running":
            epoch = len(history) + 1
            steps = trainer.train_epoch(epoch, bar.update)
            metrics = _measure(trainer, steps)
            status = _status(config, trainer, metrics, epoch, len(data.classes))
            history.append({"epoch": epoch, **metrics, "seconds": time.perf_counter() - began})
            late = ranks.from_first(job.deadline is not None and time.time() > job.deadline)
            if writes:
                split = trainer.loader.held_out[0]  # validation, if there is any
                accuracy = f"{metrics[f'{split}_accuracy']:.1%}"
                bar.set_postfix({split: accuracy, "loss": f"{metrics['train_loss']:.3f}"})
                logger.epoch(epoch, steps, metrics, last=status != "running")
                if status == "running":
                    checkpoint.save(history, now=late)
                    save(status)
            if late and status == "running":
                return False

    if status != "diverged":
        results |= _compressed(config, trainer, writes)
    if writes:
        checkpoint.save_model()
        if status != "diverged" and (options.has_target(config) or config.baseline is not None):
            results["size"] = _save_compressed(config, trainer, checkpoint)
        _show(report, history, results)
        report.events.flush()
        save(status)
        checkpoint.remove()
    return True


def _conditions(job: Job) -> dict[str, Any]:
    """Return what results.json says about the run before it trains."""
    precision = ranks.from_first(choose_precision(job.config.precision, job.device, job.earlier))
    tf32_before = job.earlier.results.get("tf32", []) if job.earlier else []
    return {
        "names": options.names(job.config),
        "device": str(job.device),
        "precision": precision,
        "tf32": sorted({*tf32_before, *tf32_operations(precision, job.device)}),
        "processes": ranks.count(),
        "classes": job.data.classes,
        "data_checksum": job.data.checksum,
        "code": job.code,
    }


def _print_conditions(data: Dataset, results: dict[str, Any]) -> None:
    classes = textwrap.shorten(", ".join(map(str, data.classes)), 1000, placeholder=" ...")
    splits = ", ".join(f"{count:,} {split}" for split, count in results["images"].items())
    tf32 = f", with TF32 in {' and '.join(results['tf32'])}" * bool(results["tf32"])
    print(textwrap.fill(f"{len(data.classes):,} classes: {classes}", WIDTH))
    print(f"Samples of shape {' x '.join(map(str, data.input_shape))}: {splits}")
    print(f"Training on {results['device']} in {results['precision']}{tf32}")


def _measure(trainer: Trainer, steps: list[Step]) -> dict[str, float]:
    metrics = {
        "train_loss": sum(step.loss for step in steps) / len(steps),
        "train_accuracy": fmean(step.accuracy for step in steps),
    }
    for split in trainer.loader.held_out:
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
    prune, quantize = (partial(change, by="tensor") for change in (compress.prune, compress.quantize))
    changes = [("pruned", share, partial(prune, share=share)) for share in options.levels(config, "pruned")]
    changes += [("bits", bits, partial(quantize, bits=bits)) for bits in options.levels(config, "bits")]
    results: dict[str, Any] = {"pruned": {}, "bits": {}, "histogram": histogram(trainer.model)}
    if changes:
        results["bytes"] = file_bytes(trainer.model)
    for kind, level, change in tqdm(changes, "compressing", leave=False, disable=not show):
        results[kind][f"{level:g}"] = accuracy_after(trainer, change)
    return results


def _save_compressed(config: DictConfig, trainer: Trainer, checkpoint: Checkpoint) -> dict[str, Any]:
    """Write the model without its dead channels, and return what it reached."""
    model = trainer.model
    if removes_channels(settings(plain(config))):
        with warnings.catch_warnings(action="ignore"):  # a network that was narrow from the start has none
            model = compress.shrink(model, trainer.example_input)
    return size(model, options.levels(config, "exclude")) | {"bytes": checkpoint.save_compressed(model)}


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
    if reached := results.get("size"):
        cells = [f"{reached['zeros']:.2%}", str(reached["levels"] or "")]
        cells += [f"{reached[key]:,}" for key in ("parameters", "bytes", "dense_bytes")]
        report.table("size", ("zeros", "levels", "parameters", "bytes", "dense_bytes"), [cells])
    report.figure("curves", curves(history, "{model} on {data}, {potential}".format(**results["names"])))
