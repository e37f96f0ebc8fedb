"""The training recipe."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from omegaconf import DictConfig
from torch import Tensor
from torch.nn.functional import cross_entropy

from smd import SMD
from smd.experiments.train.data import Dataset
from smd.experiments.train.model import resnet18
from smd.potentials import Potential


class Step(NamedTuple):
    """What one training step measured."""

    loss: float
    accuracy: float
    lr: float


class Trainer:
    """ResNet-18 and its optimizer, at a rate that rises in a straight line and then falls to 0."""

    def __init__(self, config: DictConfig, data: Dataset, potential: Potential, device: torch.device) -> None:
        self._data, self._device = data, device
        self._bfloat16 = _wants_bfloat16(config.precision, device)
        self._batch_size = min(config.batch_size, len(data.train.labels))
        self.steps_per_epoch: int = len(data.train.labels) // self._batch_size

        torch.manual_seed(config.seed)
        torch.backends.cudnn.benchmark = True
        self._generator = torch.Generator(device).manual_seed(int(config.seed))
        self.model = resnet18(len(data.classes), channels=len(data.mean))
        self.model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimizer = SMD(self.model.named_parameters(), potential=potential, **config.optimizer)

        total, warmup = config.epochs * self.steps_per_epoch, config.warmup

        def share_of_peak(step: int) -> float:
            done = (step + 0.5) / total
            return float(done / warmup if done < warmup else max(0, 1 - done) / (1 - warmup))

        self._schedule = torch.optim.lr_scheduler.LambdaLR(self._optimizer, share_of_peak)

    def train_epoch(self, on_step: Callable[[], object]) -> list[Step]:
        """Train for one epoch. The figures leave the device at its end, so that no step waits for them."""
        self.model.train()
        figures, rates = [], []
        for images, labels in self._data.training_batches(self._batch_size, self._generator):
            loss, accuracy = self._score(images, labels)
            self._optimizer.zero_grad()
            loss.backward()
            self._optimizer.step()
            figures.append(torch.stack([loss.detach(), accuracy]))
            rates.append(self._optimizer.param_groups[0]["lr"])
            self._schedule.step()
            on_step()
        return list(map(Step, *torch.stack(figures).T.tolist(), rates))

    @torch.no_grad()
    def evaluate(self) -> tuple[float, float]:
        """Return the loss and the accuracy on the test set."""
        self.model.eval()
        batches = self._data.test_batches(self._batch_size)
        totals = [len(labels) * torch.stack(self._score(images, labels)) for images, labels in batches]
        loss, correct = torch.stack(totals).sum(0).tolist()
        return loss / len(self._data.test.labels), round(correct) / len(self._data.test.labels)

    def _score(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bfloat16):
            logits = self.model(images)
        return cross_entropy(logits.float(), labels), (logits.argmax(dim=1) == labels).float().mean()


def _wants_bfloat16(precision: str, device: torch.device) -> bool:
    if precision not in ("auto", "bfloat16", "float32"):
        raise ValueError(f"precision must be auto, bfloat16 or float32, got {precision!r}.")
    if precision == "auto":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return precision == "bfloat16"
