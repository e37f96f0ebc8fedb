"""Labelled images in one checked layout, whatever their source."""

import math
import shutil
import tempfile
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

LARGE = 2**30  # bytes, from which images stay on disk and the system pages them in


@dataclass(frozen=True)
class Images:
    """Images (count, height, width, channels) as uint8 or float32, and their classes from 0 up."""

    pixels: Tensor
    labels: Tensor


@dataclass(frozen=True)
class Dataset:
    """The two splits, and the label of each class in the source."""

    train: Images
    test: Images
    classes: list[Any]

    @cached_property
    def statistics(self) -> tuple[Tensor, Tensor]:
        """Each channel's mean and standard deviation in the training set."""
        pixels = self.train.pixels
        chunks = pixels.split(max(1, 2**18 // pixels[0].numel()))
        centre, sums = chunks[0].double().mean((0, 1, 2)), torch.zeros(2, *pixels.shape[1:]).double()
        centres = centre.expand(pixels.shape[1:]).contiguous()
        for chunk in chunks:
            offsets = chunk.double().sub_(centres)
            sums[0] += offsets.sum(0)
            sums[1] += offsets.square_().sum(0)
        offset, square = sums.mean((1, 2)) / len(pixels)
        mean, variance = centre + offset, square - offset**2
        return mean.float(), torch.where(variance > 0, variance.sqrt(), 1).float()

    @cached_property
    def checksum(self) -> str:
        """What tells these images and labels from others, wherever their files lie."""
        total = 0
        for tensor in (self.train.pixels, self.train.labels, self.test.pixels, self.test.labels):
            total = zlib.crc32(tensor.numpy().data, total)
        return f"{total:08x}"


def from_arrays(
    x_train: NDArray[Any], y_train: NDArray[Any], x_test: NDArray[Any], y_test: NDArray[Any]
) -> Dataset:
    """Return a data set from images, with channels first or last or none, and a label for each."""
    train, test = _pixels("x_train", x_train), _pixels("x_test", x_test)
    if train.shape[1:] != test.shape[1:] or train.dtype != test.dtype:
        raise ValueError(
            f"x_train and x_test must hold images of one shape and dtype, "
            f"got {x_train.shape} {x_train.dtype} and {x_test.shape} {x_test.dtype}."
        )
    y_train, y_test = _labels("y_train", y_train, len(train)), _labels("y_test", y_test, len(test))
    classes = np.unique(y_train)
    if len(classes) < 2:
        raise ValueError(f"Every training image has the label {classes[0].item()!r}. It takes two classes.")
    if len(unseen := y_test[~np.isin(y_test, classes)]):
        raise ValueError(f"y_test has the label {unseen[0].item()!r}, which y_train does not.")
    train_labels, test_labels = (torch.from_numpy(np.searchsorted(classes, y)) for y in (y_train, y_test))
    return Dataset(Images(train, train_labels), Images(test, test_labels), classes.tolist())


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return an empty array: in memory or, if it is large, in a temporary file."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < LARGE:
        return np.empty(shape, dtype)
    require_disk(size)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)


def require_disk(size: int) -> None:
    """Raise unless the temporary folder has room for this many bytes."""
    folder = tempfile.gettempdir()
    if size > (free := shutil.disk_usage(folder).free):
        raise OSError(
            f"The images take {size / 2**30:.1f} GiB, but {folder} has {free / 2**30:.1f} free. "
            "Set TMPDIR to a folder on a larger disk."
        )


def spread(labels: Tensor) -> Tensor:
    """Return the images' positions in a fixed random order, any stretch of which has each class's share."""
    shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    by_class = shuffled[labels[shuffled].argsort(stable=True)]
    place = torch.cat([(torch.arange(n).double() + 0.5) / n for n in labels.bincount().tolist()])
    return by_class[place.argsort(stable=True)]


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
    dtype = np.uint8 if images.dtype == np.uint8 else np.float32
    if images.dtype != dtype or not images.flags.c_contiguous or not images.flags.writeable:
        images, source = allocate(images.shape, dtype), images
        images[...] = source
    if dtype is np.float32 and not np.isfinite([images.min(), images.max()]).all():
        raise ValueError(f"{name} holds NaN or infinity.")
    return torch.from_numpy(images)


def _labels(name: str, labels: NDArray[Any], count: int) -> NDArray[Any]:
    if labels.shape not in ((count,), (count, 1)):
        raise ValueError(f"{name} must hold one label for each of {count} images, got shape {labels.shape}.")
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise ValueError(f"{name} must hold classes, but some of its numbers are not whole.")
    return labels.ravel().astype(str) if labels.dtype.kind == "S" else labels.ravel()
