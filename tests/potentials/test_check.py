import math

import pytest
import torch

from smd import SMD
from smd.potentials import ElasticNet, Entropy, Hypentropy, Lp, Potential, Weighted, check_potential
from tests.cases import Powers


def potential(domain=Potential.domain, **maps):
    return type("Mine", (Potential,), {"domain": domain, **{k: staticmethod(f) for k, f in maps.items()}})()


def quartic(w):
    return w**4 / 4 + w**2 / 2


FAULTS = {
    "a double well": ({"value": lambda w: w**4 - w**2}, "value is not convex at w = 0.05"),
    "concave tails": ({"value": lambda w: (1 + w * w).log()}, "value is not convex at w = 1.0"),
    "a wrong kink": (
        {"value": lambda w: w * w - (w - 0.777).abs() / 5},
        "value is not convex at w = 0.[5-9]",
    ),
    "straight tails": (
        {"value": lambda w: torch.where(w.abs() < 1, w * w, 2 * w.abs() - 1)},
        "mirror is bounded: it levels off at -2",
    ),
    "a straight piece": (
        {"value": lambda w: (w.abs() - 2).relu() ** 2 + torch.where(w.abs() < 1, w * w, 2 * w.abs() - 1)},
        "not strictly convex",
    ),
    "pseudo-Huber": ({"value": lambda w: (1 + w * w).sqrt()}, "mirror is bounded: it levels off at -1"),
    "wide pseudo-Huber": ({"value": lambda w: (1e6 + w * w).sqrt()}, "mirror is bounded"),
    "log-cosh": ({"value": lambda w: (3 * w).cosh().log()}, "mirror is bounded: it levels off at -3"),
    "bounded on one side": ({"value": lambda w: (-w).exp()}, "mirror is bounded"),
    "a factor": ({"value": quartic, "mirror": lambda w: 1.001 * (w**3 + w)}, "mirror is not the derivative"),
    "a lost sign": (
        {"value": lambda w: w.abs() ** 3 / 3, "mirror": torch.square},
        "not the derivative .* w = -",
    ),
    "an inverse": ({"value": quartic, "inverse": lambda z: z}, "inverse does not undo mirror"),
    "a NaN inverse": (
        {"value": lambda w: w**4 / 4, "inverse": lambda z: z ** (1 / 3)},
        "not undo mirror at w = -",
    ),
    "a prox": ({"value": quartic, "prox": lambda v, t: v / (1 + t)}, "prox does not find the minimum"),
    "a sum": ({"value": lambda w: quartic(w).sum()}, "value must return a tensor with one element for each"),
    "a norm": ({"value": lambda w: quartic(w / (1 + w.norm()))}, "value .* depends on the other weights"),
    "in place": ({"value": quartic, "mirror": lambda w: w.add_(w**3)}, "mirror changes its argument"),
    "no domain": ({"value": lambda w: w * w.log()}, "value is not finite at w = -.*set `domain`"),
    "0/0": ({"value": lambda w: (w * w) ** 0.75}, "mirror is not finite at w = 0"),
    "an error": ({"value": lambda w: quartic(w[0])}, "Mine.value must work on each element"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_checker_names_the_fault(fault):
    maps, message = FAULTS[fault]
    with pytest.raises(ValueError, match=message):
        check_potential(potential(**maps))


@pytest.mark.parametrize(
    "fault", ["a double well", "an inverse", "a NaN inverse", "a norm", "in place", "an error"]
)
def test_the_optimizer_refuses_the_gross_ones(fault):
    with pytest.raises(ValueError, match="Mine"):
        SMD([torch.ones(2)], potential=potential(**FAULTS[fault][0]))


@pytest.mark.parametrize("fault", ["pseudo-Huber", "wide pseudo-Huber", "log-cosh", "bounded on one side"])
@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: Weighted(x, [1, 2])], ids=["alone", "weighted"])
def test_the_optimizer_refuses_a_bounded_mirror_map_and_says_why(fault, wrap):
    with pytest.raises(ValueError, match=r"mirror is bounded.*a dual that steps past that has no weight"):
        SMD([torch.ones(2)], potential=wrap(potential(**FAULTS[fault][0])))


SOUND = {
    "a mirror map that grows slowly": potential(value=lambda w: w * w.asinh() - (1 + w * w).sqrt()),
    "a power near 1": potential(value=lambda w: (1e-3 + w * w) ** 0.5005),
    "a kink": potential(value=lambda w: w.abs() + w * w / 2),
    "a kink away from zero": potential(value=lambda w: (w - 1).abs() + w * w),
    "a large constant": potential(value=lambda w: w.cosh() + 1e6),
    "terms that cancel": potential(value=lambda w: (w * w + 1).sqrt() - 1 + 1e-3 * w * w),
    "a half line": potential((0, math.inf), value=lambda w: w * w.log()),
    "an interval": potential((-1, 1), value=lambda w: -(1 - w * w).log()),
    "a high power": potential(value=lambda w: w**30),
    "by coordinate": Powers(torch.tensor([[1.2, 2], [3, 8]], dtype=torch.float64)),
    "entropy": Entropy(),
    "built in, by coordinate": Weighted(Hypentropy([0.01, 1, 5]), [[1], [3]]),
    "p near 1": Lp(1.01),
    "no threshold": ElasticNet([0, 1]),
}


@pytest.mark.parametrize("name", SOUND)
def test_the_checker_and_the_optimizer_accept_a_sound_potential(name):
    check_potential(SOUND[name])
    assert SMD([torch.ones(2, 3)], potential=SOUND[name], scale=None).param_groups
