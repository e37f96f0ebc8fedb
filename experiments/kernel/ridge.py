"""The test error on pairs of classes as the ridge falls to 0, after Liang and Rakhlin (2020)."""

import math
from collections import defaultdict
from itertools import islice, pairwise
from typing import Any

import numpy as np
import torch
from hydra.utils import instantiate
from matplotlib.figure import Figure
from omegaconf import DictConfig, ListConfig
from torch import Tensor
from tqdm import tqdm

from smd import kernel_ridge
from smd.experiments.checks import as_list, as_numbers
from smd.experiments.comparison import Comparison
from smd.experiments.drawing import panels
from smd.experiments.report import Report
from smd.experiments.train.images import Dataset, Images
from smd.kernels import Kernel

_MEASURES = {"squared_error": "test mean squared error, labels ±1", "error": "test error"}
_USUAL_PAIRS = 5


def run(
    config: DictConfig, report: Report, kernel: Kernel, device: torch.device
) -> tuple[list[Comparison], dict[str, Any]]:
    """Return both errors for each pair and ridge. A seed chooses the training images."""
    if "data" not in config:
        raise ValueError("The ridge experiment needs data, such as data=mnist. preset=ridge sets both.")
    data, ridges = instantiate(config.data), sorted(set(as_numbers(config, "ridges")))
    comparisons = []
    for pair in tqdm(_pairs(config, data.classes), unit="pair"):
        name, errors = " / ".join(str(data.classes[index]) for index in pair), defaultdict(list)
        test, labels = _samples(data, data.test, _members(data.test, pair), pair, device)
        if not len(labels):
            raise ValueError(f"The test set has no images of {name}.")
        members = _members(data.train, pair)
        for run in range(config.seeds if config.n < len(members) else 1):
            chosen = members[
                np.random.default_rng([int(config.seed), run]).permutation(len(members))[: config.n]
            ]
            fit = kernel_ridge(*_samples(data, data.train, chosen, pair, device), kernel, ridges)
            values = fit.predict(test)
            errors["squared_error"].append((values - labels).square().mean(dim=1).tolist())
            errors["error"].append((values * labels <= 0).double().mean(dim=1).tolist())
        for measure, runs in errors.items():
            for index, (ridge, at_ridge) in enumerate(zip(ridges, zip(*runs, strict=True), strict=True)):
                comparisons.append(
                    Comparison({"pair": name, "ridge": ridge}, measure, at_ridge, math.nan, len(at_ridge))
                )
                report.events.add_scalar(f"{measure}/{name}", comparisons[-1].mean, index)
    report.figure(
        "ridge", _plot(comparisons, ridges, f"Kernel ridge on up to {config.n:,} images of two classes")
    )
    return comparisons, {}


def _pairs(config: DictConfig, classes: list[Any]) -> list[tuple[int, int]]:
    if config.pairs is None:
        return list(islice(pairwise(range(len(classes))), 0, 2 * _USUAL_PAIRS, 2))
    places = {key: place for place, label in enumerate(classes) for key in (label, str(label))}
    found = []
    for pair in as_list(config, "pairs"):
        indices = [places.get(x, places.get(str(x))) for x in pair] if isinstance(pair, ListConfig) else []
        if len(indices) != 2 or indices[0] is None or indices[1] is None or indices[0] == indices[1]:
            raise ValueError(f"Each of pairs must be a list of two of the classes {classes}, got {pair}.")
        found.append((indices[0], indices[1]))
    return found


def _members(split: Images, pair: tuple[int, int]) -> Tensor:
    return torch.isin(split.labels, torch.tensor(pair)).nonzero()[:, 0]


def _samples(
    data: Dataset, split: Images, positions: Tensor, pair: tuple[int, int], device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return standardised images as rows, and their labels as ±1."""
    mean, std = data.statistics
    rows = ((split.pixels[positions] - mean) / std).flatten(1)
    return rows.to(device), torch.where(split.labels[positions] == pair[0], -1.0, 1.0).to(device)


def _plot(comparisons: list[Comparison], ridges: list[float], title: str) -> Figure:
    figure, grid = panels(1, 2, title)
    names = list(dict.fromkeys(comparison.labels["pair"] for comparison in comparisons))
    for axes, (measure, text) in zip(grid.flat, _MEASURES.items(), strict=True):
        for name in names:
            means = [
                comparison.mean
                for comparison in comparisons
                if (comparison.labels["pair"], comparison.measure) == (name, measure)
            ]
            axes.plot(ridges, means, ".-", label=f"classes {name}")
        axes.set_xscale("symlog", linthresh=min(filter(None, ridges), default=1))
        axes.set(xlabel="ridge λ", ylabel=text, ylim=(0, None))
    for text_object in grid[0, 0].legend(fontsize=8).get_texts():
        text_object.set_parse_math(False)
    return figure
