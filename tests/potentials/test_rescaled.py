"""`Rescaled` with a scale for each coordinate. `test_laws.py` has the laws that every potential obeys."""

from pathlib import Path

import pytest
import torch

from smd.potentials import Hypentropy, Rescaled, check_potential, load_potential


def test_its_maps_agree_with_its_value():
    potential = Rescaled(Hypentropy(0.1), [0.01, 1, 30])
    check_potential(potential)
    w = torch.tensor([100, 1, 1 / 30], dtype=torch.float64)
    assert potential.value(w).tolist() == pytest.approx([Hypentropy(0.1).value(w[1]).item()] * 3)


def test_a_file_of_format_1_opens():
    loaded = load_potential(Path(__file__).with_name("rescaled_v1.json"))
    assert loaded.mirror(torch.ones(2)).tolist() == [0.5, 8]
