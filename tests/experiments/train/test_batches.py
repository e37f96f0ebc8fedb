import numpy as np
import pytest
import torch
from omegaconf import DictConfig
from torch.testing import assert_close

from smd.experiments.train.batches import BatchLoader
from smd.experiments.train.images import from_arrays
from tests.experiments.toys import arrays

SOURCE = arrays(side=16)  # in a smaller image, different crops look the same
NUMBERED = from_arrays(**SOURCE | {"y_train": np.arange(96)})


def loader(data=NUMBERED, device="cpu", **changes):
    options = {"validation": 0, "samples": None, "batch_size": 96, "augment": True, "flip": True, "shift": 4}
    options |= {"cutout": 0, "label_noise": 0}
    return BatchLoader(data, DictConfig(options | changes), torch.device(device))


def labels_of(batches):
    return torch.cat([labels for _, labels in batches]).tolist()


@pytest.mark.parametrize(
    ("changes", "shifts", "flips"),
    [
        ({}, range(9), {1, -1}),
        ({"flip": False, "shift": 1}, range(3, 6), {1}),
        ({"augment": False}, [4], {1}),
    ],
)
def test_each_image_comes_once_as_a_reflected_crop_or_its_mirror_image(changes, shifts, flips):
    ((images, labels),) = loader(**changes).epoch(seed=0)
    assert sorted(labels.tolist()) == list(range(96)) != labels.tolist()
    assert images.is_contiguous(memory_format=torch.channels_last)
    mean, std = NUMBERED.statistics
    used = []
    for image, label in zip((images.permute(0, 2, 3, 1) * std + mean).round().numpy(), labels, strict=True):
        padded = np.pad(SOURCE["x_train"][label], [(4, 4), (4, 4), (0, 0)], mode="reflect")
        crops = {
            (y, x, flip): padded[y : y + 16, x : x + 16][:, ::flip]
            for y, x in np.ndindex(9, 9)
            for flip in (1, -1)
        }
        used.append(next(key for key, crop in crops.items() if (crop == image).all()))
    assert [set(choices) for choices in zip(*used, strict=True)] == [set(shifts), set(shifts), flips]


def test_validation_images_are_never_trained_on():
    own = loader(validation=0.25, batch_size=8)
    trained, held = labels_of(own.epoch(seed=1)), labels_of(own.plain("validation"))
    assert (len(held), sorted(trained + held)) == (24, list(range(96)))
    assert set(labels_of(own.epoch(seed=2))) == set(trained)


@pytest.mark.parametrize("side", [3, 6])
def test_cutout_blanks_a_square_that_may_reach_over_the_border(side):
    ((whole, _),), ((cut, _),) = (loader(cutout=own).epoch(seed=0) for own in (0, side))
    blank = (cut == 0).all(1)
    assert_close(cut, whole.masked_fill(blank[:, None], 0))
    heights, widths = blank.any(2).sum(1), blank.any(1).sum(1)
    assert blank.sum((1, 2)).equal(heights * widths)
    assert (heights.min(), heights.max(), widths.max()) == (side - side // 2, side, side)
    assert not (next(loader(cutout=side).plain("train"))[0] == 0).any()


def test_label_noise_changes_that_share_of_the_training_labels_and_no_others():
    clean, noisy = (loader(from_arrays(**SOURCE), validation=0.25, label_noise=own) for own in (0, 0.25))
    pairs = [[np.array(labels_of(own.plain(split))) for own in (clean, noisy)] for split in clean.sizes]
    assert [(right != given).sum() for right, given in pairs] == [18, 0, 0]
    assert set(pairs[0][1]) == {0, 1, 2}


def test_each_split_keeps_the_classes_shares():
    lopsided = from_arrays(**SOURCE | {"y_train": np.repeat([0, 1, 2], [64, 24, 8])})
    own = loader(lopsided, validation=0.125, samples=24)
    assert np.bincount(labels_of(own.plain("validation"))).tolist() == [8, 3, 1]
    assert np.bincount(labels_of(own.epoch(seed=0))).tolist() == [16, 6, 2]


def test_float_images_are_left_as_they_were():
    data = from_arrays(**{key: x / 255 if x.ndim > 1 else x for key, x in SOURCE.items()})
    own = loader(data, augment=False)
    assert_close(list(own.epoch(seed=0)), list(own.epoch(seed=0)))
    assert_close(data.train.pixels, torch.tensor(SOURCE["x_train"] / 255).float())


def test_images_on_the_host_reach_another_device_a_batch_at_a_time():
    own = loader(device="meta", batch_size=32)
    batches = [*own.epoch(seed=0), *own.plain("test")]
    assert [(len(images), images.is_meta, labels.is_meta) for images, labels in batches] == [
        (count, True, True) for count in (32, 32, 32, 30)
    ]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("fits", [True, False])
def test_a_gpu_gets_the_same_batches_whether_or_not_the_set_fits(monkeypatch, fits):
    expected = list(loader(batch_size=8).epoch(seed=0))
    monkeypatch.setattr("smd.experiments.train.batches._fits", lambda *_: fits)
    assert_close(list(loader(device="cuda", batch_size=8).epoch(seed=0)), expected, check_device=False)


def test_a_table_is_standardised_by_column_and_never_flipped_or_shifted():
    table = np.random.default_rng(0).normal(5, [1, 10, 100, 1, 0], (96, 5))
    ((rows, labels),) = loader(from_arrays(table, np.arange(96), table, np.arange(96))).epoch(seed=0)
    expected = (table - table.mean(0)) / np.where(table.std(0) > 0, table.std(0), 1)
    assert_close(rows, torch.tensor(expected[labels]).float())
