"""`scale="auto"` with SGD's own settings. Each task needs a tensor that starts near zero."""

from functools import partial
from statistics import fmean

import pytest
import torch

from smd import SMD
from smd.potentials import Lp
from tests.smd.architectures import ARCHITECTURES, TOKENS, accuracy

POWERS = (1.1, 1.5, 3, 10)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_thread")]


def without_its_tensor(params, **options):
    """SGD on all but the embedding, or else on all but the tensors that start near zero."""
    rest = params[1:] if len(params[0]) == TOKENS else [x for x in params if x.abs().max() > 1e-4]
    return torch.optim.SGD(rest, **options)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_each_p_gets_most_of_what_sgd_gains_from_the_tensor(name):
    def mean(make):
        return fmean(accuracy(name, make, seed) for seed in range(2))

    frozen, sgd = mean(without_its_tensor), mean(torch.optim.SGD)
    results = [mean(partial(SMD, potential=Lp(p))) for p in POWERS]
    print(f"\n| {name} |", *(f"{100 * x:.0f} |" for x in (frozen, sgd, *results)))
    assert sgd > frozen + 0.2
    assert min(results) > frozen + 0.8 * (sgd - frozen)


@pytest.mark.parametrize("p", POWERS)
def test_the_reference_path_trains_them_too(p):
    assert accuracy("layer scale", partial(SMD, potential=Lp(p), fused=False), seed=0) > 0.9
