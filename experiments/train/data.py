"""Readers of the public data sets and of NumPy archives."""

import gzip
import os
import zlib
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from torchvision.datasets import CIFAR10, CIFAR100, MNIST, FashionMNIST

from smd.experiments.train import archives
from smd.experiments.train.images import Dataset, from_arrays, naming

_IDX_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
# MNIST and its stand-ins share their files' names and sizes. The first labels of each split tell them apart.
_IDX_SIZES = (60_000, 10_000)
_FIRST_LABELS = {
    "MNIST": ([5, 0, 4, 1, 9, 2, 1, 3, 1, 4], [7, 2, 1, 0, 4, 1, 4, 9, 5, 9]),
    "Fashion-MNIST": ([9, 0, 0, 3, 0, 2, 7, 2, 5, 5], [9, 2, 1, 1, 6, 1, 4, 6, 5, 7]),
}


def cifar10(root: str) -> Dataset:
    """Read CIFAR-10 from a folder, into which torchvision downloads it the first time."""
    return _download("CIFAR-10", CIFAR10, root)


def cifar100(root: str) -> Dataset:
    """Read CIFAR-100, likewise."""
    return _download("CIFAR-100", CIFAR100, root)


def mnist(root: str) -> Dataset:
    """Read MNIST's four files from a folder, or have torchvision download them into it."""
    return _idx_folder("MNIST", root) or _download("MNIST", MNIST, root)


def fashion_mnist(root: str, installed: str | None = None) -> Dataset:
    """Read Fashion-MNIST likewise, but take a copy that the system has `installed` over a download."""
    name = "Fashion-MNIST"
    return _idx_folder(name, root) or _idx_folder(name, installed) or _download(name, FashionMNIST, root)


def npz(path: str) -> Dataset:
    """Read x_train, y_train, x_test and y_test from a NumPy archive."""
    with Path(str(path)).expanduser().open("rb") as file, naming(path):
        arrays, left_out = archives.read(file)
        if left_out:
            print(f"Left out {', '.join(left_out)} in {path}.")
        return from_arrays(*arrays)


def _download(name: str, source: Any, root: str) -> Dataset:
    folder = Path(str(root)).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # One job downloads and unpacks while the others wait. Nobody does in a read-only folder.
        lock = folder / f".smd-{name}.lock"
        writable = os.access(lock if lock.exists() else folder, os.W_OK)
        with FileLock(lock) if writable else nullcontext():
            splits = [source(folder, train=flag, download=True) for flag in (True, False)]
    except (OSError, RuntimeError) as error:
        raise OSError(
            f"Could not download {name} to {root}: {error}. Delete what is there of it and try again or, "
            "with a copy of your own, use data=npz data.path=FILE."
        ) from error
    return from_arrays(*(np.asarray(array) for split in splits for array in (split.data, split.targets)))


def _idx_folder(name: str, folder: str | None) -> Dataset | None:
    """Return the IDX files in a folder, unless there are none or they are another data set's."""
    if folder is None:
        return None
    present = {path.name: path for path in Path(str(folder)).expanduser().glob("*-ubyte*")}
    missing = [file for file in _IDX_FILES if not {file, f"{file}.gz"} & present.keys()]
    if 0 < len(missing) < len(_IDX_FILES):
        raise ValueError(f"{folder} lacks {', '.join(missing)}.")
    if missing:
        return None
    # One data set may lie unpacked beside the other's archives, so whole copies are never mixed.
    copies = [[file + suffix for file in _IDX_FILES] for suffix in ("", ".gz")]
    whole = [copy for copy in copies if present.keys() >= set(copy)]
    for copy in whole or [[file if file in present else f"{file}.gz" for file in _IDX_FILES]]:
        arrays = [_idx(present[file]) for file in copy]
        if not _is_another(name, arrays[1::2]):
            with naming(folder):
                return from_arrays(*arrays)
    print(f"Left out the IDX files in {folder}, which are not {name}'s.")
    return None


def _is_another(name: str, labels: list[NDArray[Any]]) -> bool:
    """Return whether either split starts as another data set does, or has the full size and another start."""
    for split, found in enumerate(labels):
        known = [key for key, starts in _FIRST_LABELS.items() if found[:10].tolist() == starts[split]]
        if known != [name] and (known or len(found) == _IDX_SIZES[split]):
            return True
    return False


def _idx(path: Path) -> NDArray[Any]:
    """Read an IDX file of bytes: three bytes of type, one with the number of axes, then their lengths."""
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (ValueError, IndexError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is not a whole IDX file: {error}") from error
