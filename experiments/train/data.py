"""Labelled images: reading them, and making augmented batches of them on the device."""

import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torchvision.datasets import CIFAR10

_KEYS = ("x_train", "y_train", "x_test", "y_test")
_SHIFT = 4  # pixels, in a random crop


@dataclass(frozen=True)
class Images:
    """Images (count, height, width, channels) in their stored dtype, and their classes from 0 up."""

    pixels: Tensor
    labels: Tensor


@dataclass(frozen=True)
class Dataset:
    """The two splits, the label of each class in the source, and the training set's channel statistics."""

    train: Images
    test: Images
    classes: list[Any]
    mean: Tensor
    std: Tensor

    def to(self, device: torch.device) -> "Dataset":
        """Return a copy that lives on the device."""
        train, test = (Images(s.pixels.to(device), s.labels.to(device)) for s in (self.train, self.test))
        return Dataset(train, test, self.classes, self.mean.to(device), self.std.to(device))

    def training_batches(self, size: int, generator: torch.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield an epoch's full batches: shuffled, flipped at random, and cropped with reflected borders."""
        count, height, width, _ = self.train.pixels.shape
        order = torch.randperm(count, generator=generator, device=generator.device)
        rows, columns = (_shifted_lines(count, length, generator) for length in (height, width))
        flips = torch.rand(count, 1, generator=generator, device=generator.device) < 0.5
        columns = torch.where(flips, columns.flip(1), columns)
        for start in range(0, count - size + 1, size):
            batch = slice(start, start + size)
            pixels = self.train.pixels[
                order[batch, None, None], rows[batch, :, None], columns[batch, None, :]
            ]
            yield self._standardised(pixels), self.train.labels[order[batch]]

    def test_batches(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the whole test set, as it is."""
        for pixels, labels in zip(self.test.pixels.split(size), self.test.labels.split(size), strict=True):
            yield self._standardised(pixels), labels

    def _standardised(self, pixels: Tensor) -> Tensor:
        return ((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2)


def _shifted_lines(count: int, length: int, generator: torch.Generator) -> Tensor:
    """Return, for each image, which of its lines fill a randomly shifted crop."""
    reach, last = min(_SHIFT, length - 1), length - 1
    shifts = torch.randint(-reach, reach + 1, (count, 1), generator=generator, device=generator.device)
    return last - (last - (torch.arange(length, device=generator.device) + shifts).abs()).abs()


def cifar10(root: str) -> Dataset:
    """Read CIFAR-10 from a folder, into which torchvision downloads it the first time."""
    try:
        train, test = (CIFAR10(Path(root).expanduser(), train=flag, download=True) for flag in (True, False))
    except (OSError, RuntimeError) as error:
        raise OSError(
            f"Could not download CIFAR-10 to {root}: {error}. "
            "With a copy of your own, use data=npz data.path=FILE."
        ) from error
    return _dataset(train.data, np.array(train.targets), test.data, np.array(test.targets))


def npz(path: str) -> Dataset:
    """Read x_train, y_train, x_test and y_test from a NumPy archive."""
    with Path(str(path)).expanduser().open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                found = archive.files
                arrays = [archive[key] for key in _KEYS if key in found]
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"{path} is not a whole .npz archive of plain arrays: {error}") from error
    if missing := [key for key in _KEYS if key not in found]:
        raise ValueError(f"{path} lacks {', '.join(missing)}. It holds {', '.join(found) or 'nothing'}.")
    return _dataset(*arrays)


def _dataset(
    x_train: NDArray[Any], y_train: NDArray[Any], x_test: NDArray[Any], y_test: NDArray[Any]
) -> Dataset:
    train, test = _pixels("x_train", x_train), _pixels("x_test", x_test)
    if train.shape[1:] != test.shape[1:] or train.dtype != test.dtype:
        raise ValueError(
            f"x_train and x_test must hold images of one shape and dtype, "
            f"got {x_train.shape} {x_train.dtype} and {x_test.shape} {x_test.dtype}."
        )
    y_train, y_test = _labels("y_train", y_train, len(train)), _labels("y_test", y_test, len(test))
    classes = np.unique(y_train)
    if len(unseen := y_test[~np.isin(y_test, classes)]):
        raise ValueError(f"y_test has the label {unseen[0].item()!r}, which y_train does not.")
    train_labels, test_labels = (torch.from_numpy(np.searchsorted(classes, y)) for y in (y_train, y_test))
    return Dataset(
        Images(train, train_labels), Images(test, test_labels), classes.tolist(), *_statistics(train)
    )


def _pixels(name: str, images: NDArray[Any]) -> Tensor:
    shape = images.shape
    if images.ndim == 3:
        images = images[..., None]
    elif images.ndim == 4 and shape[1] <= 4 < shape[3]:
        images = images.transpose(0, 2, 3, 1)
    if images.ndim != 4 or images.shape[3] > 4 or not images.size or images.dtype.kind not in "buif":
        raise ValueError(
            f"{name} must hold numbers as (count, height, width), with up to 4 channels last or second, "
            f"got {shape} {images.dtype}."
        )
    images = np.ascontiguousarray(images, dtype=np.uint8 if images.dtype == np.uint8 else np.float32)
    if not np.isfinite([images.min(), images.max()]).all():
        raise ValueError(f"{name} holds NaN or infinity.")
    return torch.from_numpy(images)


def _labels(name: str, labels: NDArray[Any], count: int) -> NDArray[Any]:
    if labels.shape not in ((count,), (count, 1)):
        raise ValueError(f"{name} must hold one label for each of {count} images, got shape {labels.shape}.")
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise ValueError(f"{name} must hold classes, but some of its numbers are not whole.")
    return labels.ravel().astype(str) if labels.dtype.kind == "S" else labels.ravel()


def _statistics(pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Return each channel's mean and standard deviation, without a float copy of all the images."""
    chunks = pixels.flatten(end_dim=2).split(2**18)
    count = sum(map(len, chunks))
    mean = torch.stack([chunk.double().sum(0) for chunk in chunks]).sum(0) / count
    variance = torch.stack([(chunk - mean).square().sum(0) for chunk in chunks]).sum(0) / count
    return mean.float(), torch.where(variance > 0, variance.sqrt(), 1).float()
