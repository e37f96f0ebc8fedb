"""Separable convex potentials: the geometry that mirror descent runs in."""

from smd.potentials import plain  # noqa: F401  # it tells pickle and torch.load about the potentials
from smd.potentials.base import Potential
from smd.potentials.check import check_potential
from smd.potentials.elastic_net import ElasticNet
from smd.potentials.entropy import Entropy, Hypentropy
from smd.potentials.lp import Lp
from smd.potentials.tabulated import Tabulated
from smd.potentials.weighted import Weighted

__all__ = [
    "ElasticNet",
    "Entropy",
    "Hypentropy",
    "Lp",
    "Potential",
    "Tabulated",
    "Weighted",
    "check_potential",
]
