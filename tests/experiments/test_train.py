from types import SimpleNamespace
from urllib.error import URLError

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from smd.experiments.train import data
from smd.experiments.train.model import resnet18


def arrays(count=96, side=8):
    """Three classes, told apart by which channel is bright."""
    rng = np.random.default_rng(0)
    labels = np.arange(count + 30) % 3
    images = (rng.integers(0, 100, (count + 30, side, side, 3)) + 150 * np.eye(3)[labels, None, None]).astype(
        "u1"
    )
    return {
        "x_train": images[:count],
        "y_train": labels[:count],
        "x_test": images[count:],
        "y_test": labels[count:],
    }


@pytest.fixture
def archive(tmp_path):
    def write(**changes):
        np.savez(tmp_path / "data.npz", **{k: v for k, v in (arrays() | changes).items() if v is not None})
        return str(tmp_path / "data.npz")

    return write


def test_the_model_is_the_usual_cifar_resnet18():
    model = resnet18(classes=10)
    assert sum(param.numel() for param in model.parameters()) == 11_173_962
    assert model.layer4[1].conv2.weight.abs().max() <= (512 * 9) ** -0.5  # torch's default init


@pytest.mark.parametrize("potential", ["l1.1", "l10", "optimal_sparse", "elastic_net", "hypentropy"])
def test_training_learns_and_logs(run, archive, potential):
    overrides = ["data=npz", f"data.path={archive()}", f"potential={potential}", "epochs=10", "batch_size=24"]
    output = run("train", *overrides, "optimizer.lr=0.01", "optimizer.fused=true")
    results = output.results
    assert (results["version"], results["status"], len(results["history"])) == (1, "finished", 10)
    assert results["test_accuracy"] > 0.9
    assert results["train_loss"] < results["history"][0]["train_loss"]
    assert {"loss/train", "loss/test", "accuracy/test", "lr"} <= set(output.tags["scalars"])
    assert "weights/conv1.weight" in output.tags["histograms"]
    assert (output.folder / "curves.png").exists()
    resnet18(classes=3).load_state_dict(torch.load(output.folder / "model.pt", weights_only=True))


def test_a_run_that_diverges_says_so(run, archive):
    results = run("train", "data=npz", f"data.path={archive()}", "batch_size=32", "optimizer.lr=1e30").results
    assert (results["status"], results["train_loss"], len(results["history"])) == ("diverged", None, 1)


def test_the_default_data_is_downloaded_by_torchvision(run, monkeypatch, tmp_path):
    calls, splits = [], arrays(count=6)

    def cifar10(root, train, download):
        calls.append((root, train, download))
        split = "train" if train else "test"
        return SimpleNamespace(data=splits[f"x_{split}"], targets=splits[f"y_{split}"].tolist())

    monkeypatch.setattr(data, "CIFAR10", cifar10)
    assert run("train", f"data.root={tmp_path}", "epochs=1").results["status"] == "finished"
    assert calls == [(tmp_path, True, True), (tmp_path, False, True)]


def test_a_failed_download_names_the_way_round_it(run, monkeypatch, tmp_path):
    def offline(*args, **kwargs):
        raise URLError("no route")

    monkeypatch.setattr("torchvision.datasets.cifar.download_and_extract_archive", offline)
    with pytest.raises(SystemExit, match=r"Could not download.*no route.*data=npz"):
        run("train", f"data.root={tmp_path}")


def test_each_training_image_comes_once_as_a_reflected_crop_or_its_mirror_image(archive):
    large = arrays(side=16)  # in a smaller image, different crops look the same
    dataset = data.npz(archive(**large | {"y_train": np.arange(96)}))
    ((images, labels),) = dataset.training_batches(96, torch.Generator().manual_seed(0))
    assert sorted(labels.tolist()) == list(range(96)) != labels.tolist()
    pixels = (images.permute(0, 2, 3, 1) * dataset.std + dataset.mean).round().numpy()
    used = []
    for image, label in zip(pixels, labels, strict=True):
        padded = np.pad(large["x_train"][label], [(4, 4), (4, 4), (0, 0)], mode="reflect")
        crops = {
            (y, x, flip): padded[y : y + 16, x : x + 16][:, ::flip]
            for y, x in np.ndindex(9, 9)
            for flip in (1, -1)
        }
        used.append(next(key for key, crop in crops.items() if (crop == image).all()))
    assert [set(choices) for choices in zip(*used, strict=True)] == [set(range(9)), set(range(9)), {1, -1}]


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (lambda x: x.transpose(0, 3, 1, 2), lambda y: y[:, None]),
        (lambda x: x / 255, lambda y: y + 1.0),
        (lambda x: np.asfortranarray(x.astype(">i8")), lambda y: np.array(["=a", "b", "c"])[y]),
        (lambda x: x, lambda y: np.array([b"a", b"b", b"c"])[y]),
    ],
)
def test_other_ways_to_save_the_data_read_the_same(archive, images, labels):
    expected = list(data.npz(archive()).test_batches(30))
    changed = {key: (images if key[0] == "x" else labels)(value) for key, value in arrays().items()}
    assert_close(list(data.npz(archive(**changed)).test_batches(30)), expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_test": None}, "lacks y_test"),
        ({"y_train": np.zeros(5)}, "one label for each of 96"),
        ({"y_train": np.eye(96, 3)}, "one label for each"),
        ({"y_test": np.full(30, 7)}, "label 7, which y_train does not"),
        ({"y_test": np.full(30, 0.5)}, "not whole"),
        ({"x_train": np.zeros((96, 192))}, "x_train must hold numbers as"),
        ({"x_test": np.zeros((30, 8, 8, 3))}, "one shape and dtype"),
        ({"x_test": np.full((30, 8, 8, 3), np.nan)}, "NaN"),
        ({"y_train": np.array([{}] * 96)}, "plain arrays"),
    ],
)
def test_a_bad_archive_is_named(archive, changes, message):
    with pytest.raises(ValueError, match=message):
        data.npz(archive(**changes))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["data=npz"], "data.path"),
        (["data=npz", "data.path=absent.npz"], "No such file.*absent.npz"),
        (["data=npz", f"data.path={__file__}"], "not a whole .npz"),
        (["epochs=0"], "epochs must be"),
        (["device=gpu"], "device=gpu is not"),
        (["device=cuda:99"], "CUDA GPUs"),
    ],
)
def test_a_mistake_gets_a_short_message(run, overrides, message):
    with pytest.raises(SystemExit, match=f"^smd-train: .*{message}"):
        run("train", *overrides)
