"""Time an epoch of `smd-train` beside one of the usual training script."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from hydra import compose
from hydra.utils import instantiate
from matplotlib.figure import Figure
from omegaconf import DictConfig
from PIL import Image
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from tqdm import tqdm

from smd.experiments.bench.measure import describe, seconds, time_in_turns
from smd.experiments.bench.workloads import PerTensorLoop
from smd.experiments.checks import as_count, choose_device, require_choice
from smd.experiments.report import Report
from smd.experiments.train import images
from smd.experiments.train.compiling import can_gain
from smd.experiments.train.model import build
from smd.experiments.train.precision import PRECISIONS, choose_precision
from smd.experiments.train.trainer import Trainer
from smd.memory import require_memory

_USUAL = "usual script"
_CLASSES, _SIDE = 10, 32
_HEADER = ("contender", "first epoch s", "later epochs s", "times as fast as the usual script")


def run(config: DictConfig, report: Report) -> None:
    """Run the suite, on random images of CIFAR-10's shape."""
    device = choose_device(config.device, float64=False)
    require_choice(config, "precision", PRECISIONS)
    precision = choose_precision(config.precision, device)
    default = 50_000 if device.type == "cuda" else 1024
    count = default if config.images is None else as_count("images", config.images)
    require_memory(f"images={count}", 2 * count * 3 * _SIDE**2)
    rng = np.random.default_rng(0)
    pixels, labels = rng.integers(0, 256, (count, _SIDE, _SIDE, 3), np.uint8), np.arange(count) % _CLASSES
    data = images.from_arrays(pixels, labels, pixels[:1], labels[:1])

    def options(compiled: bool | str) -> DictConfig:
        chosen = [f"model={config.network}", f"compile={compiled}"]
        return compose("train", [*chosen, "potential=l3", "validation=0", "epochs=1"])

    def ours(compiled: bool | str) -> Callable[[], object]:
        return partial(Trainer(options(compiled), data, device, precision).train_epoch, 1, lambda: None)

    torch.backends.cudnn.benchmark = True  # as smd-train sets it
    # One after another, because on a CPU `smd-train` changes how the whole process allocates.
    makers: dict[str, Callable[[], Callable[[], object]]] = {
        _USUAL: lambda: _UsualScript(options(False), data, device).epoch,
        "smd-train": partial(ours, "auto"),  # which never compiles for a run of one epoch
    }
    if can_gain(device) if config.compiled == "auto" else config.compiled:
        makers["smd-train, compiled"] = partial(ours, True)
    first, later = {}, dict[str, float]()
    for who, make in tqdm(makers.items(), unit="contender"):
        epoch = make()
        first[who] = seconds(epoch, device)
        later |= time_in_turns({who: epoch}, lambda: None, device, config.rounds)

    machine, ratios = describe(device), {who: later[_USUAL] / time for who, time in later.items()}
    title = f"{config.network}, {count:,} images, smd-train in {precision}\n{machine}"
    print(f"\n{title}")
    rows = [[who, f"{first[who]:.2f}", f"{later[who]:.2f}", f"{ratios[who]:.2f}"] for who in makers]
    report.table("time", _HEADER, rows)
    figure = Figure(figsize=(7, 2.4), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(later), list(later.values())), fmt="%.2f", padding=2)
    axes.set(title=title, xlabel="seconds an epoch", xlim=(0, 1.12 * max(later.values())))
    report.figure("speed", figure)
    for who, ratio in ratios.items():
        report.events.add_scalar(f"usual_over_own/{who}", ratio, 0)
    report.finish(
        "finished", machine=machine, images=count, precision=precision, first_seconds=first, seconds=later
    )


class _PILImages(Dataset[tuple[Tensor, int]]):
    """Transforms one PIL image at a time, as torchvision's CIFAR-10 does."""

    def __init__(self, data: images.Dataset) -> None:
        self._pixels, self._labels = data.train.pixels.numpy(), data.train.labels.tolist()
        self._transform = transforms.Compose(
            [
                transforms.RandomCrop(_SIDE, padding=4),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize(*(x.tolist() for x in data.statistics)),
            ]
        )

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: Any) -> tuple[Tensor, int]:
        return self._transform(Image.fromarray(self._pixels[index])), self._labels[index]


class _UsualScript:
    """A DataLoader with workers, float32, and the per-tensor loop."""

    def __init__(self, config: DictConfig, data: images.Dataset, device: torch.device) -> None:
        self._device, pictures = device, _PILImages(data)
        self._model = build(config.model, _CLASSES, (3, _SIDE, _SIDE)).to(device).train()
        params, potential = list(self._model.parameters()), instantiate(config.potential)
        self._optimizer = PerTensorLoop(params, 1e-4, config.optimizer.momentum, potential)
        self._loader = DataLoader(
            pictures,
            min(config.batch_size, len(pictures)),
            shuffle=True,
            drop_last=True,
            num_workers=min(8, os.cpu_count() or 1),
            persistent_workers=True,
            pin_memory=device.type == "cuda",
        )

    def epoch(self) -> None:
        for batch in self._loader:
            pixels, labels = (x.to(self._device, non_blocking=True) for x in batch)
            self._model.zero_grad()
            cross_entropy(self._model(pixels), labels).backward()
            self._optimizer.step()
