"""Labelled images, or the rows of a table, in one checked layout, whatever their source."""

import math
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

from smd.experiments.train.labels import encode

LARGE = 2**30  # bytes, from which images stay on disk and the system pages them in
_OTHER_UNITS = 8  # times the other split's values; 0 to 16 beside 0 to 1 is the closest usual pair


@dataclass(frozen=True)
class Images:
    """Images (count, height, width, channels) or rows (count, features), and their classes from 0 up.

    The `pixels` are uint8 or float32.
    """

    pixels: Tensor
    labels: Tensor


@dataclass(frozen=True)
class Dataset:
    """The two splits, and the label of each class in the source."""

    train: Images
    test: Images
    classes: list[Any]

    @property
    def input_shape(self) -> tuple[int, ...]:
        """One sample's shape as a model gets it: (channels, height, width), or (features,)."""
        return tuple(self.train.pixels[0].movedim(-1, 0).shape)

    @cached_property
    def statistics(self) -> tuple[Tensor, Tensor]:
        """Each channel's or feature's mean and standard deviation in the training set."""
        pixels = self.train.pixels
        chunks = pixels.split(max(1, 2**18 // pixels[0].numel()))
        centre, sums = chunks[0].double().flatten(0, -2).mean(0), torch.zeros(2, *pixels.shape[1:]).double()
        centres = centre.expand(pixels.shape[1:]).contiguous()
        for chunk in chunks:
            offsets = chunk.double().sub_(centres)
            sums[0] += offsets.sum(0)
            sums[1] += offsets.square_().sum(0)
        offset, square = sums.view(2, -1, len(centre)).mean(1) / len(pixels)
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
    """Return a data set from a table, or images with channels first or last or none, and their labels."""
    train, test = _pixels("x_train", x_train), _pixels("x_test", x_test)
    if train.shape[1:] == test.shape[1:]:
        _require_one_range(train, test)
    if train.shape[1:] != test.shape[1:] or train.dtype != test.dtype:
        raise ValueError(
            f"x_train and x_test must hold samples of one shape and dtype, "
            f"got {x_train.shape} {x_train.dtype} and {x_test.shape} {x_test.dtype}."
        )
    *labels, classes = encode(y_train, y_test, len(train), len(test))
    train_labels, test_labels = map(torch.from_numpy, labels)
    return Dataset(Images(train, train_labels), Images(test, test_labels), classes)


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put the name of the data's file or folder before any complaint about them."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from error


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return an empty array: in memory or, if it is large, in a temporary file."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < LARGE:
        return np.empty(shape, dtype)
    _require_disk(size)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)


def _require_disk(size: int) -> None:
    """Raise unless the temporary folder has room for this many bytes."""
    folder = tempfile.gettempdir()
    if size > (free := shutil.disk_usage(folder).free):
        raise OSError(
            f"The images take {size / 2**30:.1f} GiB, but {folder} has {free / 2**30:.1f} free. "
            "Set TMPDIR to a folder on a larger disk."
        )


def stratified_order(labels: Tensor) -> Tensor:
    """Return a fixed random order of the images, in which any slice has each class's share."""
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
    laid_out = images.ndim == 2 or (images.ndim == 4 and images.shape[3] <= 4)
    if not (laid_out and images.size and images.dtype.kind in "buif"):
        raise ValueError(
            f"{name} must hold numbers as (count, height, width), with up to 4 channels last or second, "
            f"or as (count, features), got {shape} {images.dtype}."
        )
    dtype = np.uint8 if images.dtype == np.uint8 else np.float32
    if images.dtype != dtype or not images.flags.c_contiguous or not images.flags.writeable:
        images, source = allocate(images.shape, dtype), images
        images[...] = source
    if dtype is np.float32 and not np.isfinite([images.min(), images.max()]).all():
        raise ValueError(f"{name} holds NaN or infinity.")
    return torch.from_numpy(images)


def _require_one_range(train: Tensor, test: Tensor) -> None:
    """Raise if only one split was rescaled or centred. Most samples must show it, so outliers do not."""
    samples = [split[:: math.ceil(len(split) / 1000)] for split in (train, test)]
    extremes = [torch.stack(split.flatten(1).aminmax(dim=1), dim=1).float() for split in samples]
    peaks = [pairs.abs().amax(1) for pairs in extremes]
    rescaled = any(
        large.quantile(0.1) > _OTHER_UNITS * small.quantile(0.9) > 0 for large, small in (peaks, peaks[::-1])
    )
    negative = sorted(float((pairs[:, 0] < 0).float().mean()) for pairs in extremes)
    centred = train.ndim > 2 and min(map(len, samples)) >= 10 and negative[0] == 0 and negative[1] > 0.9
    if rescaled or centred:
        ranges = [f"from {pairs.min():.4g} to {pairs.max():.4g}" for pairs in extremes]
        raise ValueError(
            f"The training set's values run {ranges[0]}, but the test set's {ranges[1]}. Scale both alike."
        )
