import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from smd.experiments.train import images
from smd.experiments.train.folders import folder
from tests.experiments.toys import QUICK, arrays

CLASSES = np.array(["=cat", "dog $x$", "école"])


def write(root, splits=("train", "test"), save=lambda pixels, path: Image.fromarray(pixels).save(path)):
    """Write the toy images, and return them in the order of their paths."""
    source, expected = arrays(count=30), {}
    for key, split in zip(("train", "test"), splits, strict=True):
        order = source[f"y_{key}"].argsort(kind="stable")
        expected[f"x_{key}"], expected[f"y_{key}"] = (
            source[f"x_{key}"][order],
            CLASSES[source[f"y_{key}"][order]],
        )
        for number, (pixels, name) in enumerate(zip(expected[f"x_{key}"], expected[f"y_{key}"], strict=True)):
            (root / split / name).mkdir(parents=True, exist_ok=True)
            save(pixels, root / split / name / f"{key}{number:03}.{('png', 'PNG', 'Tiff')[number % 3]}")
    return expected


@pytest.mark.parametrize(
    "splits",
    [
        ("train", "test"),
        ("Train", "val"),
        ("training_set", "test_set"),
        ("archive/TrainSet", "archive/valset"),
        ("seg_train/seg_train", "seg_test/seg_test"),
    ],
)
@pytest.mark.parametrize("large", [False, True])
def test_a_folder_with_stray_files_reads_as_the_arrays_do(tmp_path, monkeypatch, splits, large):
    expected = images.from_arrays(**write(tmp_path, splits))
    strays = ["README.txt", "=cat/Thumbs.db", "=cat/._a.png", ".ipynb_checkpoints/a.png", "__MACOSX/a.png"]
    for name in [*strays, "notes/a.txt", "cover.png"]:
        (tmp_path / splits[0] / name).parent.mkdir(exist_ok=True)
        (tmp_path / splits[0] / name).write_text("no image")
    if large:
        monkeypatch.setattr(images, "LARGE", 1000)
    found = folder(tmp_path)
    assert (found.checksum, found.classes) == (expected.checksum, CLASSES.tolist())


def turned(pixels, path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(pixels)).save(path, "PNG", exif=exif)


@pytest.mark.parametrize(
    ("save", "change"),
    [
        (lambda x, path: Image.fromarray(x).convert("RGBA").save(path), lambda x: x),
        (lambda x, path: Image.fromarray(x[..., 0]).save(path), lambda x: x[..., 0]),
        (lambda x, path: Image.fromarray(x[..., 0].astype("u2") * 16).save(path), lambda x: x[..., 0] * 16.0),
        (lambda x, path: turned(x[:5], path), lambda x: x[:, :5]),
    ],
    ids=["alpha", "grey", "16 bits", "turned"],
)
def test_kinds_of_image(tmp_path, save, change):
    expected = {key: change(x) if key[0] == "x" else x for key, x in write(tmp_path, save=save).items()}
    assert folder(tmp_path).checksum == images.from_arrays(**expected).checksum


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
@pytest.mark.parametrize("channels", [0, slice(3)], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (3, lambda x: np.rot90(x, 2)),
        (5, lambda x: x.swapaxes(0, 1)),
        (6, np.rot90),
        (8, lambda x: np.rot90(x, -1)),
    ],
)
def test_a_rotated_tiff_that_is_not_square_is_upright(tmp_path, orientation, stored, channels, compression):
    def save(pixels, path):
        image, tags = (
            Image.fromarray(stored(pixels[:5, :, channels])),
            {ExifTags.Base.Orientation: orientation},
        )
        image.save(path, "TIFF", tiffinfo=tags, compression=compression)

    source = write(tmp_path, save=save)
    expected = {key: x[:, :5, :, channels] if key[0] == "x" else x for key, x in source.items()}
    assert folder(tmp_path).checksum == images.from_arrays(**expected).checksum


def tree(root, folders):
    """Write five images into each of these folders."""
    for name in folders.split():
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in range(5):
            Image.new("L", (2, 2), 100 + number).save(root / name / f"{number}.png")
    return root


def test_avif_is_read(tmp_path):
    Image.new("RGB", (2, 2), (40, 40, 40)).save(tree(tmp_path, "train/a train/b test/a") / "test/a/x.avif")
    assert (folder(tmp_path).test.pixels[-1].int() - 40).abs().max() <= 2


@pytest.mark.parametrize(
    ("folders", "splits", "classes", "sizes", "left_out"),
    [
        ("train/a train/b val/a val/b test", "auto", "a b", (10, 10), "5 test"),
        ("train/a train/b val/a test/unknown", "auto", "a b", (10, 5), "5 test"),
        ("train/a train/b val/a test/part1 test/part2", "auto", "a b", (10, 5), "10 test"),
        ("train/a train/b val/a val/b test/a/old", "auto", "a b", (10, 5), "10 val"),
        ("train/a train/b test", "auto", "a b", (8, 2), "5 test"),
        ("train/a train/b extra/a extra/b", "auto", "a b", (8, 2), "10 extra"),
        ("train/a train/b train", "auto", "a b", (8, 2), "5 train"),
        ("train/a train/b train_more/a test/b", "auto", "a b", (10, 5), "5 train_more"),
        ("bus car train", "auto", "bus car train", (12, 3), ""),
        ("valid invalid", "auto", "invalid valid", (8, 2), ""),
        ("a/images b/images", "auto", "a b", (8, 2), ""),
        ("dog/pug dog/collie cat/manx", "auto", "cat dog", (12, 3), ""),
        ("2023/a 2023/b 2024/a 2025/b", [2023, 2024], "a b", (10, 5), "5 2025"),
        ("a/day a/night b/day b/night", [], "a b", (16, 4), ""),
    ],
)
def test_splits_are_told_from_classes_and_no_image_is_left_out_in_silence(
    tmp_path, capsys, folders, splits, classes, sizes, left_out
):
    found = folder(tree(tmp_path, folders), splits=splits)
    assert (found.classes, (len(found.train.labels), len(found.test.labels))) == (classes.split(), sizes)
    said = re.findall(r"Left out (\d+) images in (.*): ", capsys.readouterr().out)
    assert " ".join(f"{count} {Path(path).relative_to(tmp_path)}" for count, path in said) == left_out


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        ("2023/a 2023/b 2024/a 2024/b", "2023 and 2024 both hold a folder a"),
        ("a/train a/test b/train b/test", "a and b both hold a folder test"),
        ("a b holdout/a holdout/b", "a is both beside holdout and inside it"),
        ("a b test", "test is named like a split"),
        ("train_images val_images", "the training set holds no classes"),
        ("train/steam train/diesel car/van", "train may be a split, or a class like car"),
        ("train/a train/b test_1/a test_2/a", "either of test_1 and test_2"),
    ],
)
def test_a_layout_that_reads_two_ways_is_named(tmp_path, folders, cause):
    with pytest.raises(ValueError, match=rf"{cause}.*data\.splits=\[TRAIN,TEST\]"):
        folder(tree(tmp_path, folders))


def test_a_run_prints_its_classes_and_splits(run, tmp_path, capsys):
    write(tmp_path / "pets", ("old", "new"))
    run("train", "data=folder", "data.path=pets", "data.splits=[old,new]", *QUICK, "epochs=1")
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "3 classes: =cat, dog $x$, école"
    assert lines[1] == "Samples of shape 3 x 8 x 8: 27 train, 3 validation, 30 test"


def test_odd_images_join_the_others_at_a_given_size(tmp_path):
    write(tmp_path)
    Image.new("L", (40, 20), 77).save(tmp_path / "train/=cat/a.JPG")
    Image.new("RGBA", (8, 8), (0, 0, 0, 0)).save(tmp_path / "train/=cat/b.png")
    with pytest.raises(ValueError, match=r"a.JPG is 40 x 20 and .* is 8 x 8. Set data.size"):
        folder(tmp_path)
    grey, clear = folder(tmp_path, size=6).train.pixels[:2]
    assert torch.equal(grey, torch.full((6, 6, 3), 77))
    assert torch.equal(clear, torch.full((6, 6, 3), 255))


def test_without_a_test_folder_a_share_of_each_class_is_held_out(run, tmp_path):
    write(tmp_path / "pets", ("", ""))
    found = folder(tmp_path / "pets")
    assert found.test.labels.bincount().tolist() == [4, 4, 4]
    assert len(torch.cat([found.train.pixels, found.test.pixels]).unique(dim=0)) == 60
    results = run("train", "data=folder", "data.path=pets", *QUICK).results
    assert (results["status"], results["classes"]) == ("finished", CLASSES.tolist())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "train/=cat/x.jpg").write_bytes(b""), "x.jpg is not a whole image"),
        (
            lambda root: (p := root / "test/=cat/test000.png").write_bytes(p.read_bytes()[:99]),
            "test000.png is not",
        ),
        (lambda root: (root / "test/=cat").rename(root / "test/Cat"), "has the class 'Cat', which"),
        (
            lambda root: Image.new("I;16", (8, 8)).save(root / "train/=cat/x.png"),
            "x.png has more than 8 bits",
        ),
    ],
)
def test_a_bad_folder_is_named(tmp_path, spoil, message):
    write(tmp_path)
    spoil(tmp_path)
    with pytest.raises(ValueError, match=message):
        folder(tmp_path)


def test_a_folder_without_classes_is_named(tmp_path):
    write(tmp_path)
    with pytest.raises(ValueError, match="a folder of images for each class"):
        folder(tmp_path / "train/=cat")
