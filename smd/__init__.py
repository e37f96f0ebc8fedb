"""Stochastic mirror descent for PyTorch."""

from smd.groups import group_parameters
from smd.measures import bregman_divergence, total_potential
from smd.optimizer import SMD
from smd.solvers.interpolation import Interpolator, interpolate

__all__ = ["SMD", "Interpolator", "bregman_divergence", "group_parameters", "interpolate", "total_potential"]
