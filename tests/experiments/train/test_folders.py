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
        order = source[f"y_{key}"].argsort(stable=True)
        expected[f"x_{key}"], expected[f"y_{key}"] = (
            source[f"x_{key}"][order],
            CLASSES[source[f"y_{key}"][order]],
        )
        for number, (pixels, name) in enumerate(zip(expected[f"x_{key}"], expected[f"y_{key}"], strict=True)):
            (root / split / name).mkdir(parents=True, exist_ok=True)
            save(pixels, root / split / name / f"{key}{number:03}.{('png', 'PNG', 'Tiff')[number % 3]}")
    return expected


@pytest.mark.parametrize("splits", [("train", "test"), ("Train", "val")])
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
        (lambda x, path: Image.fromarray(x[..., 0] * np.uint16(16)).save(path), lambda x: x[..., 0] * 16.0),
        (lambda x, path: turned(x[:5], path), lambda x: x[:, :5]),
    ],
    ids=["alpha", "grey", "16 bits", "turned"],
)
def test_kinds_of_image(tmp_path, save, change):
    expected = {key: change(x) if key[0] == "x" else x for key, x in write(tmp_path, save=save).items()}
    assert folder(tmp_path).checksum == images.from_arrays(**expected).checksum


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
