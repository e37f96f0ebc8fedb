"""Readers of the public data sets and of NumPy archives."""

import gzip
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torchvision.datasets import CIFAR10, CIFAR100, MNIST, FashionMNIST

from smd.experiments.train import images
from smd.experiments.train.images import Dataset, from_arrays

_KEYS = ("x_train", "y_train", "x_test", "y_test")
_IDX_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)


def cifar10(root: str) -> Dataset:
    """Read CIFAR-10 from a folder, into which torchvision downloads it the first time."""
    return _download("CIFAR-10", CIFAR10, root)


def cifar100(root: str) -> Dataset:
    """Read CIFAR-100, likewise."""
    return _download("CIFAR-100", CIFAR100, root)


def mnist(root: str) -> Dataset:
    """Read MNIST's four files from a folder, or have torchvision download them into it."""
    return _idx_folder(root) or _download("MNIST", MNIST, root)


def fashion_mnist(root: str, installed: str | None = None) -> Dataset:
    """Read Fashion-MNIST likewise, but take a copy that the system has `installed` over a download."""
    return _idx_folder(root) or _idx_folder(installed) or _download("Fashion-MNIST", FashionMNIST, root)


def npz(path: str) -> Dataset:
    """Read x_train, y_train, x_test and y_test from a NumPy archive."""
    with Path(str(path)).expanduser().open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                found = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
                arrays = [_member(archive, found[key]) for key in _KEYS if key in found]
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"{path} is not a whole .npz archive of plain arrays: {error}") from error
    if missing := [key for key in _KEYS if key not in found]:
        raise ValueError(f"{path} lacks {', '.join(missing)}. It holds {', '.join(found) or 'nothing'}.")
    return from_arrays(*arrays)


def _member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    with archive.open(member) as source:
        if member.file_size < images.LARGE:
            return np.lib.format.read_array(source, allow_pickle=False)
        images.require_disk(member.file_size)
        with tempfile.NamedTemporaryFile() as copy:
            shutil.copyfileobj(source, copy)
            copy.flush()
            return np.asarray(np.lib.format.open_memmap(copy.name, "r+"))


def _download(name: str, source: Any, root: str) -> Dataset:
    try:
        splits = [source(Path(str(root)).expanduser(), train=flag, download=True) for flag in (True, False)]
    except (OSError, RuntimeError) as error:
        raise OSError(
            f"Could not download {name} to {root}: {error}. "
            "With a copy of your own, use data=npz data.path=FILE."
        ) from error
    return from_arrays(*(np.asarray(array) for split in splits for array in (split.data, split.targets)))


def _idx_folder(folder: str | None) -> Dataset | None:
    if folder is None:
        return None
    found = {path.name.removesuffix(".gz"): path for path in Path(str(folder)).expanduser().glob("*-ubyte*")}
    missing = [name for name in _IDX_FILES if name not in found]
    if 0 < len(missing) < len(_IDX_FILES):
        raise ValueError(f"{folder} lacks {', '.join(missing)}.")
    return None if missing else from_arrays(*(_idx(found[name]) for name in _IDX_FILES))


def _idx(path: Path) -> NDArray[Any]:
    """Read an IDX file of bytes: three bytes of type, one with the number of axes, then their lengths."""
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (ValueError, IndexError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is not a whole IDX file: {error}") from error
