import gzip
import hashlib
import mmap
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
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


DIGITS = {"y_train": [5, 0, 4, 1, 9, 2, 1, 3, 1, 4, 6, 7, 8], "y_test": [7, 2, 1, 0, 4, 1, 4, 9, 5, 9]}
CLOTHES = {"y_train": [9, 0, 0, 3, 0, 2, 7, 2, 5, 5, 1, 4, 6], "y_test": [9, 2, 1, 1, 6, 1, 4, 6, 5, 7]}


def write_idx(folder, suffix, first_labels=None, count=96):
    grey = {key: (x[..., 0] if x.ndim > 1 else x).astype("u1") for key, x in arrays(count, 2).items()}
    for key, labels in (first_labels or {}).items():
        grey[key][: len(labels)] = labels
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


def test_files_of_the_same_names_are_taken_only_for_the_data_set_that_they_hold(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(data, "_download", lambda name, *_: SimpleNamespace(checksum=f"download {name}"))

    def checksums():
        return data.mnist(tmp_path).checksum, data.fashion_mnist(tmp_path).checksum

    digits = images.from_arrays(**write_idx(tmp_path, "", DIGITS)).checksum
    assert checksums() == (digits, "download Fashion-MNIST")
    assert "which are not Fashion-MNIST's" in capsys.readouterr().out
    clothes = images.from_arrays(**write_idx(tmp_path, ".gz", CLOTHES)).checksum
    assert checksums() == (digits, clothes)
    write_idx(tmp_path, "", count=60_000)  # a third stand-in, as Kuzushiji-MNIST is
    assert checksums() == ("download MNIST", clothes)
    write_idx(tmp_path, "", DIGITS | {"y_test": CLOTHES["y_test"]})
    assert checksums() == ("download MNIST", clothes)


def test_parallel_jobs_share_one_download(tmp_path, monkeypatch):
    (served := tmp_path / "served").mkdir()
    expected, downloads = images.from_arrays(**write_idx(served, ".gz")).checksum, []

    class Slow(SimpleHTTPRequestHandler):
        def copyfile(self, source, output):
            downloads.append(self.path)
            time.sleep(0.05)
            super().copyfile(source, output)

    files = [(path.name, hashlib.md5(path.read_bytes()).hexdigest()) for path in served.iterdir()]
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Slow, directory=served)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(data.MNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
        monkeypatch.setattr(data.MNIST, "resources", files)
        data.mnist(tmp_path / "alone")
        alone = downloads.copy()
        with ThreadPoolExecutor(4) as jobs:
            found = list(jobs.map(lambda _: data.mnist(tmp_path / "root").checksum, range(4)))
        server.shutdown()
    assert found == 4 * [expected]
    assert downloads == 2 * alone


@pytest.mark.slow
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
        (lambda x: x, lambda y: np.char.encode(["a", "é", "猫"], "utf-8")[y]),
        (lambda x: x, lambda y: np.eye(3, dtype="f4")[y]),
        (lambda x: x, lambda y: np.eye(3, dtype=bool)[y]),
        (lambda x: x, lambda y: y[None]),
    ],
)
@pytest.mark.parametrize("large", [False, True])
def test_other_ways_to_save_the_data_read_the_same(archive, monkeypatch, pixels, labels, large):
    expected = standardised(data.npz(archive()))
    if large:
        monkeypatch.setattr(images, "LARGE", 1000)
    changed = {key: (pixels if key[0] == "x" else labels)(value) for key, value in arrays().items()}
    assert_close(standardised(data.npz(archive(**changed))), expected)


def test_labels_in_utf8_keep_their_names(archive):
    names = np.char.encode(["a", "é", "猫"], "utf-8")
    path = archive(**{key: names[y] for key, y in arrays().items() if key[0] == "y"})
    assert data.npz(path).classes == ["a", "é", "猫"]


@pytest.mark.parametrize(
    ("keys", "left_out"),
    [
        ("X_train Y_train X_test Y_test", ""),
        ("trainX trainY testX testY", ""),
        ("x_train y_train x_val y_val x_test", "x_test"),
        ("train_images train_labels test_images test_labels val_images val_labels", "val_images, val_labels"),
        ("x_train y_train x_test y_test X_train", "X_train"),
    ],
)
def test_the_usual_names_of_the_arrays_are_known(tmp_path, capsys, keys, left_out):
    path = tmp_path / "named.npz"
    np.savez(path, **dict(zip(keys.split(), [*arrays().values(), 0, 0], strict=False)))
    assert data.npz(path).checksum == images.from_arrays(**arrays()).checksum
    assert capsys.readouterr().out == f"Left out {left_out} in {path}.\n" * bool(left_out)


def test_an_outlier_or_a_darker_test_set_is_no_other_range():
    source = {key: x / 255 if x.ndim > 1 else x for key, x in arrays().items()}
    source["x_train"][0, 0, 0] = [1e4, -1, 0]
    source["x_test"] /= 3
    assert images.from_arrays(**source).test.pixels.max() < 1 / 3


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
    monkeypatch.delattr("tempfile.NamedTemporaryFile")  # Windows cannot open one again by its name
    seen = []
    monkeypatch.setattr(data, "from_arrays", lambda *own: seen.extend(own) or images.from_arrays(*own))
    assert run("train", *quick).results["test_loss"] == expected
    assert isinstance(seen[0].base, mmap.mmap)

    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=0))
    with pytest.raises(SystemExit, match="Set TMPDIR"):
        run("train", *quick)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_test": None}, "lacks y_test"),
        ({"y_train": np.zeros(5)}, "one label for each of 96"),
        ({"y_train": np.zeros(96)}, "two classes"),
        ({"y_train": np.eye(96, 3)}, "one label for each of 96 samples, but its row 3 is not one-hot"),
        ({"y_train": np.eye(3)[np.arange(96) % 3], "y_test": np.eye(2)[np.arange(30) % 2]}, "3 columns"),
        ({"y_train": np.array([b"\xe9", b"a"] * 48)}, "y_train has the label .*, which is not UTF-8"),
        ({"y_test": np.full(30, "1")}, "both be text or both be numbers"),
        ({"x_train": None, "X_train": 0, "train_x": 0}, "Either of X_train and train_x may be x_train"),
        ({"x_train": arrays()["x_train"] / 255}, r"from 0 to 0.97\d+, but the test set's from 0 to 249"),
        ({"x_train": arrays()["x_train"] / 1, "x_test": arrays()["x_test"] / 255}, "Scale both alike"),
        ({"x_train": arrays()["x_train"] / 128 - 1, "x_test": arrays()["x_test"] / 255}, "Scale both alike"),
        ({"y_test": np.full(30, 7)}, "label 7, which y_train does not"),
        ({"y_test": np.full(30, 0.5)}, "not whole"),
        ({"x_train": np.zeros((96, 8, 8, 8))}, "x_train must hold numbers as"),
        ({"x_test": np.zeros((30, 8, 8, 3))}, "one shape and dtype"),
        ({"x_test": np.full((30, 8, 8, 3), np.nan)}, "NaN"),
        ({"y_train": np.array([{}] * 96)}, "plain arrays"),
    ],
)
@pytest.mark.parametrize("large", [False, True])
def test_a_bad_archive_is_named(archive, monkeypatch, changes, message, large):
    if large:
        monkeypatch.setattr(images, "LARGE", 100)
    with pytest.raises(ValueError, match=rf"data\.npz: .*{message}"):
        data.npz(archive(**changes))


TABLE_MODEL = """
from torch import nn

def net(features, classes):
    return nn.Sequential(nn.Linear(features, 16), nn.ReLU(), nn.Linear(16, classes))
"""


def test_a_table_trains_with_the_users_own_model(run, archive, tmp_path):
    rows = {key: x[:, 0, 0] * [1e-3, 1, 1e3] for key, x in arrays().items() if key[0] == "x"}
    options = ["data=npz", f"data.path={archive(**rows)}", "epochs=6", "batch_size=16"]
    (tmp_path / "table_model.py").write_text(TABLE_MODEL)
    assert run("train", *options, "model._target_=table_model.net").results["test_accuracy"] == 1
    with pytest.raises(SystemExit, match=r"a table of 3 features, but .*resnet18 takes images"):
        run("train", *options)
