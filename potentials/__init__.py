"""Separable convex potentials: the geometry that mirror descent runs in."""

from smd.potentials.base import Potential
from smd.potentials.check import check_potential
from smd.potentials.elastic_net import ElasticNet
from smd.potentials.entropy import Entropy, Hypentropy
from smd.potentials.lp import Lp
from smd.potentials.plain import load_potential, save_potential
from smd.potentials.quantized import Quantized
from smd.potentials.rescaled import Rescaled
from smd.potentials.sparse import Sparse
from smd.potentials.spectral import ByVariance, SpectralTables
from smd.potentials.tabulated import Tabulated
from smd.potentials.weighted import Weighted

__all__ = [
    "ByVariance",
    "ElasticNet",
    "Entropy",
    "Hypentropy",
    "Lp",
    "Potential",
    "Quantized",
    "Rescaled",
    "Sparse",
    "SpectralTables",
    "Tabulated",
    "Weighted",
    "check_potential",
    "load_potential",
    "save_potential",
]
