import gzip
import mmap
import struct
from pathlib import Path
from types import SimpleNamespace
from urllib.error import URLError

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from smd.experiments.train import data, images
from tests.experiments.toys import QUICK, arrays

DEBIAN = Path("/usr/share/datasets/fashion-mnist")


def standardised(dataset):
    mean, std = dataset.statistics
    return [((own.pixels - mean) / std, own.labels) for own in (dataset.train, dataset.test)]


@pytest.mark.parametrize(
    ("name", "source"),
    [("cifar10", "CIFAR10"), ("cifar100", "CIFAR100"), ("mnist", "MNIST"), ("fashion_mnist", "FashionMNIST")],
)
def test_public_data_is_downloaded_by_torchvision(run, monkeypatch, tmp_path, name, source):
    calls, splits = [], arrays(count=6)

    def download(root, train, download):
        calls.append((root, train, download))
        x, y = (splits[f"{key}_{'train' if train else 'test'}"] for key in "xy")
        if "mnist" in name:
            return SimpleNamespace(data=torch.from_numpy(x[..., 0]), targets=torch.from_numpy(y))
        return SimpleNamespace(data=x, targets=y.tolist())

    monkeypatch.setattr(data, source, download)
    elsewhere = ["data.installed=null"] * (name == "fashion_mnist")
    results = run("train", f"data={name}", f"data.root={tmp_path}", *elsewhere, *QUICK).results
    assert (results["status"], results["config"]["flip"]) == ("finished", name != "mnist")
    assert calls == [(tmp_path, True, True), (tmp_path, False, True)]


def test_a_failed_download_names_the_way_round_it(run, monkeypatch, tmp_path):
    def offline(*args, **kwargs):
        raise URLError("no route")

    monkeypatch.setattr("torchvision.datasets.cifar.download_and_extract_archive", offline)
    with pytest.raises(SystemExit, match=r"Could not download.*no route.*data=npz"):
        run("train", f"data.root={tmp_path}")


def write_idx(folder, suffix):
    grey = {key: (x[..., 0] if x.ndim > 1 else x).astype("u1") for key, x in arrays().items()}
    for key, x in grey.items():
        split, kind = "train" if "train" in key else "t10k", "images" if x.ndim > 1 else "labels"
        name = f"{split}-{kind}-idx{x.ndim}-ubyte"
        content = struct.pack(f">4B{x.ndim}I", 0, 0, 8, x.ndim, *x.shape) + x.tobytes()
        (folder / f"{name}{suffix}").write_bytes(gzip.compress(content) if suffix else content)
    return grey


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_files_are_read_where_they_lie(tmp_path, suffix):
    expected = images.from_arrays(**write_idx(tmp_path, suffix)).checksum
    assert data.mnist(tmp_path).checksum == expected
    assert data.fashion_mnist(tmp_path / "empty", installed=tmp_path).checksum == expected
    damaged = tmp_path / f"t10k-images-idx3-ubyte{suffix}"
    damaged.write_bytes(damaged.read_bytes()[:-20])
    with pytest.raises(ValueError, match=r"t10k-images.* is not a whole IDX"):
        data.mnist(tmp_path)
    damaged.unlink()
    with pytest.raises(ValueError, match="lacks t10k-images"):
        data.mnist(tmp_path)


@pytest.mark.skipif(not DEBIAN.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_debians_fashion_mnist_is_found_and_learnt(run, tmp_path):
    options = ["data=fashion_mnist", f"data.root={tmp_path}", *QUICK, "model.width=16", "samples=3000"]
    results = run("train", *options, "batch_size=64").results
    assert results["images"] == {"train": 3000, "validation": 6000, "test": 10000}
    assert results["test_accuracy"] > 0.6


@pytest.mark.parametrize(
    ("pixels", "labels"),
    [
        (lambda x: x.transpose(0, 3, 1, 2), lambda y: y[:, None]),
        (lambda x: x / 255, lambda y: y + 1.0),
        (lambda x: np.asfortranarray(x.astype(">i8")), lambda y: np.array(["=a", "b", "c"])[y]),
        (lambda x: x, lambda y: np.array([b"a", b"b", b"c"])[y]),
    ],
)
@pytest.mark.parametrize("large", [False, True])
def test_other_ways_to_save_the_data_read_the_same(archive, monkeypatch, pixels, labels, large):
    expected = standardised(data.npz(archive()))
    if large:
        monkeypatch.setattr(images, "LARGE", 1000)
    changed = {key: (pixels if key[0] == "x" else labels)(value) for key, value in arrays().items()}
    assert_close(standardised(data.npz(archive(**changed))), expected)


def test_grey_images_read_the_same_with_or_without_a_channel():
    def checksum(change):
        return images.from_arrays(**{k: change(x) if x.ndim > 1 else x for k, x in arrays().items()}).checksum

    assert checksum(lambda x: x[..., 0]) == checksum(lambda x: x[..., :1])
    assert checksum(lambda x: x[..., 0]) == checksum(lambda x: x[:, None, ..., 0]) != checksum(lambda x: x)


def test_the_statistics_are_numpys():
    shifted = {key: x + 1e4 if x.ndim > 1 else x for key, x in arrays(count=3000).items()}
    expected = [torch.tensor(f(shifted["x_train"], axis=(0, 1, 2))).float() for f in (np.mean, np.std)]
    assert_close(list(images.from_arrays(**shifted).statistics), expected)


def test_a_large_archive_stays_on_disk_and_trains_the_same(run, quick, monkeypatch, tmp_path):
    expected = run("train", *quick).results["history"][-1]["test_loss"]
    np.savez_compressed(tmp_path / "data.npz", **arrays())
    monkeypatch.setattr(images, "LARGE", 1000)
    seen = []
    monkeypatch.setattr(data, "from_arrays", lambda *own: seen.extend(own) or images.from_arrays(*own))
    assert run("train", *quick).results["test_loss"] == expected
    assert isinstance(seen[0].base.base, mmap.mmap)

    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=0))
    with pytest.raises(SystemExit, match="Set TMPDIR"):
        run("train", *quick)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_test": None}, "lacks y_test"),
        ({"y_train": np.zeros(5)}, "one label for each of 96"),
        ({"y_train": np.zeros(96)}, "two classes"),
        ({"y_train": np.eye(96, 3)}, "one label for each"),
        ({"y_test": np.full(30, 7)}, "label 7, which y_train does not"),
        ({"y_test": np.full(30, 0.5)}, "not whole"),
        ({"x_train": np.zeros((96, 192))}, "x_train must hold numbers as"),
        ({"x_test": np.zeros((30, 8, 8, 3))}, "one shape and dtype"),
        ({"x_test": np.full((30, 8, 8, 3), np.nan)}, "NaN"),
        ({"y_train": np.array([{}] * 96)}, "plain arrays"),
    ],
)
@pytest.mark.parametrize("large", [False, True])
def test_a_bad_archive_is_named(archive, monkeypatch, changes, message, large):
    if large:
        monkeypatch.setattr(images, "LARGE", 100)
    with pytest.raises(ValueError, match=message):
        data.npz(archive(**changes))
