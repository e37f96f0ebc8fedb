"""A model, its optimizer and its schedule."""

import random
import time
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from omegaconf import DictConfig
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

from smd import compress
from smd.experiments.train import ranks
from smd.experiments.train.batches import BatchLoader
from smd.experiments.train.compiling import Compiler, Score
from smd.experiments.train.fast_cnn import Whitening
from smd.experiments.train.images import Dataset
from smd.experiments.train.memory import counting_weights, reserve_memory
from smd.experiments.train.model import build, is_static, lay_out
from smd.experiments.train.optimizers import build_optimizer
from smd.experiments.train.replay import Replay

_WHITENING_IMAGES, _CALIBRATION_IMAGES = 2000, 2560


class Step(NamedTuple):
    """What one training step measured."""

    loss: float
    accuracy: float
    lr: float


class Trainer:
    """Trains an epoch at a time.

    The rate and every random draw follow from the seed and the epoch's number, so the model and the
    optimizer are all that a run needs in order to resume.
    """

    def __init__(self, config: DictConfig, data: Dataset, device: torch.device, precision: str) -> None:
        self._config, self._device = config, device
        self._bfloat16 = precision == "bfloat16"
        self._smoothing = float(config.label_smoothing)
        self.loader = BatchLoader(data, config, device)

        torch.backends.cudnn.benchmark = True
        _seed_everything(config.seed)
        with counting_weights(device):
            self.model = build(config.model, len(data.classes), data.input_shape).to(device)
        if device.type == "cpu":
            reserve_memory(
                self.model, data.input_shape, self.loader.batch_size // ranks.count(), self._bfloat16
            )
        for module in self.model.modules():
            if isinstance(module, nn.Conv2d):
                lay_out(module, device)
            elif isinstance(module, Whitening):
                batches = islice(self.loader.plain("train"), -(-_WHITENING_IMAGES // self.loader.batch_size))
                module.fit(torch.cat([images for images, _ in batches]))
        self.example_input = torch.zeros(2, *data.input_shape, device=device)
        self.optimizer = build_optimizer(
            config, self.model, config.epochs * self.loader.steps, self.example_input
        )
        self._network = DistributedDataParallel(self.model) if ranks.count() > 1 else self.model
        self._peak = self.optimizer.defaults["lr"]
        kind = repr(
            (
                config.model,
                config.baseline,
                len(data.classes),
                self.loader.batch_size,
                data.input_shape,
                precision,
            )
        )
        graphs = device.type == "cuda" and ranks.count() == 1 and config.compile is not False
        # Any other model might branch on its data, which only torch.compile's own graphs would notice.
        replays = graphs and is_static(config.model)
        self._score = Compiler(_score, kind, config.compile, device, graphs and not replays)
        self._step = Replay(self._backpropagate, self.model) if replays else self._backpropagate

    def train_epoch(self, epoch: int, on_step: Callable[[], object]) -> list[Step]:
        """Train for an epoch, counted from 1. The figures leave the device at its end, so no step waits."""
        start = time.perf_counter()
        _seed_everything(_mixed(self._config.seed, epoch, ranks.rank() + 1))
        self._network.train()
        figures, rates = [], []
        batches = self.loader.epoch(_mixed(self._config.seed, epoch, 0), epoch)
        for step, (images, labels) in enumerate(batches, start=(epoch - 1) * self.loader.steps):
            rates.append(self._rate(step))
            for group in self.optimizer.param_groups:
                group["lr"] = rates[-1]
            figures.append(self._score.run(self._step, images, labels))
            self.optimizer.step()
            on_step()
        self.optimizer.zero_grad()
        self.share_buffers()
        steps = list(map(Step, *(ranks.summed(torch.stack(figures)) / ranks.count()).T.tolist(), rates))
        self._score.note(time.perf_counter() - start, self._config.epochs - epoch)
        return steps

    @torch.no_grad()
    def evaluate(self, split: str) -> tuple[float, float]:
        """Return the loss and the accuracy on a split."""
        self.model.eval()
        totals = torch.zeros(2, device=self._device)
        for images, labels in self.loader.plain(split):
            scores = len(labels) * _score(self.model, images, labels, self._bfloat16)
            totals += torch.stack([scores[0], scores[1].round()])
        loss, correct = ranks.summed(totals).tolist()
        return loss / self.loader.sizes[split], correct / self.loader.sizes[split]

    def recalibrate(self) -> None:
        """Measure the batch-norm statistics anew on training images."""
        batches = islice(self.loader.epoch(seed=0), -(-_CALIBRATION_IMAGES // self.loader.batch_size))
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bfloat16):
            compress.recalibrate(self.model, batches)
        self.share_buffers()

    def share_buffers(self) -> None:
        """Give every process the first one's running statistics."""
        if ranks.count() > 1:
            for buffer in self.model.buffers():
                torch.distributed.broadcast(buffer, src=0)

    def _backpropagate(self, score: Score, images: Tensor, labels: Tensor) -> Tensor:
        """Set the gradients, and return the loss and the accuracy."""
        self.optimizer.zero_grad()
        # The copy outlasts the next replay of a CUDA graph.
        scores = score(self._network, images, labels, self._bfloat16, self._smoothing).clone()
        scores[0].backward()
        return scores.detach()

    def _rate(self, step: int) -> float:
        """Return the constant rate, or one that rises in a straight line and then falls to 0."""
        if self._config.schedule == "constant":
            return float(self._peak)
        done, warmup = (step + 0.5) / (self._config.epochs * self.loader.steps), self._config.warmup
        return float(self._peak * (done / warmup if done < warmup else (1 - done) / (1 - warmup)))


def _score(
    model: nn.Module, images: Tensor, labels: Tensor, bfloat16: bool, smoothing: float = 0.0
) -> Tensor:
    """Return the loss and the accuracy."""
    with torch.autocast(images.device.type, torch.bfloat16, enabled=bfloat16):
        logits = model(images)
    loss = cross_entropy(logits.float(), labels, label_smoothing=smoothing)
    return torch.stack([loss, (logits.argmax(1) == labels).float().mean()])


def _mixed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


def _seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
