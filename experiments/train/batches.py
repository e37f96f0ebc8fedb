"""Batches on the device: the three splits, and the augmented epochs of the first."""

from collections.abc import Iterator

import torch
from omegaconf import DictConfig
from torch import Tensor

from smd.experiments.train import ranks
from smd.experiments.train.images import Dataset, stratified_order
from smd.memory import free_memory

Batch = tuple[Tensor, Tensor]


class BatchLoader:
    """Standardised batches, as (count, channels, height, width) with the channels last in memory.

    A table's batches are (count, features), and are never augmented.

    The validation split is the same for every seed. The images move to the device as a whole if they
    leave most of it free, and else a batch at a time.
    """

    def __init__(self, data: Dataset, config: DictConfig, device: torch.device) -> None:
        self._device = device
        home = device if _fits(data.train.pixels.nbytes + data.test.pixels.nbytes, device) else "cpu"
        order, held = stratified_order(data.train.labels), round(config.validation * len(data.train.labels))
        held = max(held, config.validation > 0)
        chosen = {"train": order[held:][: config.samples], "validation": order[:held]}
        chosen["test"] = torch.arange(len(data.test.labels))
        self.sizes = {split: len(positions) for split, positions in chosen.items() if len(positions)}
        self.held_out = [split for split in self.sizes if split != "train"]
        self._positions = {split: positions.to(home) for split, positions in chosen.items()}
        train, test = ((split.pixels.to(home), split.labels.to(home)) for split in (data.train, data.test))
        labels = _mislabelled(data.train.labels, chosen["train"], config.label_noise, len(data.classes))
        self._sources = {"train": (train[0], labels.to(home)), "validation": train, "test": test}
        # As whole images, since broadcasting over three channels is several times slower on a CPU.
        shape = data.train.pixels.shape[1:]
        self._mean, self._std = (x.expand(shape).contiguous().to(device) for x in data.statistics)

        processes = ranks.count()
        if config.batch_size % processes:
            raise ValueError(f"batch_size={config.batch_size} does not divide among {processes} processes.")
        if (available := self.sizes.get("train", 0)) < 2 * processes:
            raise ValueError(f"Only {available} of the {len(order)} images are left to train on.")
        self.batch_size: int = min(config.batch_size, available - available % processes)
        self.steps: int = available // self.batch_size

        is_table = len(shape) == 1
        shift = config.shift if config.augment else 0
        sides = (1, 1) if is_table else shape[:2]  # a row is one pixel, with a channel for each feature
        rows, columns = (_shifted_lines(length, shift).to(device) for length in sides)
        flips = config.augment and config.flip and not is_table
        self._rows, self._columns = rows, torch.cat([columns, columns.flip(1)]) if flips else columns
        self._alternates = flips and config.flip == "alternating"
        cuts = config.augment and config.cutout and not is_table
        self._holes = [_stretches(length, config.cutout).to(device) for length in sides] if cuts else []

    def epoch(self, seed: int, number: int = 0) -> Iterator[Batch]:
        """Yield this process's part of each full batch: shuffled, and each image augmented.

        Alternating flips (Jordan, "94% on CIFAR-10 in 3.29 Seconds", 2024) follow the epoch's `number`.
        """
        count, generator = self.sizes["train"], torch.Generator().manual_seed(seed)
        positions = self._positions["train"]
        positions = positions[torch.randperm(count, generator=generator).to(positions.device)]
        rows, columns, *centres = (
            torch.randint(len(lines), (count,), generator=generator).to(self._device)
            for lines in (self._rows, self._columns, *self._holes)
        )
        if self._alternates:
            shifts = len(self._columns) // 2
            columns = columns % shifts + shifts * ((positions.to(self._device) + number) % 2)
        for start in range(0, self.steps * self.batch_size, self.batch_size):
            batch, row, column, *centre = (
                ranks.share(x[start : start + self.batch_size]) for x in (positions, rows, columns, *centres)
            )
            pixels, labels = self._fetch("train", batch)
            if len(self._rows) * len(self._columns) > 1:
                places = self._rows[row, :, None] * pixels.shape[2] + self._columns[column, None, :]
                flat = pixels.flatten(1, 2)
                pixels = flat.gather(1, places.view(len(flat), -1, 1).expand_as(flat)).view_as(pixels)
            images = self._standardised(pixels)
            if self._holes:
                down, across = (lines[place] for lines, place in zip(self._holes, centre, strict=True))
                images.masked_fill_(down[:, None, :, None] & across[:, None, None, :], 0)
            yield images, labels

    def plain(self, split: str) -> Iterator[Batch]:
        """Yield this process's part of a split, as it is."""
        if len(positions := ranks.share(self._positions[split])):
            for batch in positions.split(self.batch_size // ranks.count()):
                pixels, labels = self._fetch(split, batch)
                yield self._standardised(pixels), labels

    def _fetch(self, split: str, positions: Tensor) -> Batch:
        pixels, labels = (x.index_select(0, positions) for x in self._sources[split])
        if self._device.type == "cuda" and not pixels.is_cuda:  # only a pinned copy lets the host run ahead
            return pixels.pin_memory().cuda(non_blocking=True), labels.pin_memory().cuda(non_blocking=True)
        return pixels.to(self._device), labels.to(self._device)

    def _standardised(self, pixels: Tensor) -> Tensor:
        return pixels.float().sub_(self._mean).div_(self._std).movedim(-1, 1)


def _fits(size: int, device: torch.device) -> bool:
    """Return whether so many bytes leave the model most of the device's memory."""
    return device.type == "cuda" and size < free_memory(device) / 4


def _mislabelled(labels: Tensor, positions: Tensor, share: float, classes: int) -> Tensor:
    """Return the labels with a share of those at some positions moved to another class, whatever the seed."""
    generator, changed = torch.Generator().manual_seed(0), labels.clone()
    wrong = positions[torch.randperm(len(positions), generator=generator)[: round(share * len(positions))]]
    changed[wrong] += torch.randint(1, max(classes, 2), wrong.shape, generator=generator)
    return changed % classes


def _stretches(length: int, side: int) -> Tensor:
    """Return, for each centre, which lines of an image a cutout covers (DeVries and Taylor, 2017)."""
    offsets = torch.arange(length) - torch.arange(length)[:, None] + side // 2
    return (offsets >= 0) & (offsets < side)


def _shifted_lines(length: int, shift: int) -> Tensor:
    """Return, for each shift, which lines of an image fill a crop with reflected borders."""
    reach, last = min(shift, length - 1), length - 1
    return last - (last - (torch.arange(length) + torch.arange(-reach, reach + 1)[:, None]).abs()).abs()
