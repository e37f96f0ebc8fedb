"""Separable convex potentials: the geometry that mirror descent runs in."""

from smd.potentials.base import Potential
from smd.potentials.lp import Lp
from smd.potentials.tabulated import Tabulated

__all__ = ["Lp", "Potential", "Tabulated"]
