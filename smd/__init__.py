"""Stochastic mirror descent for PyTorch."""

from smd import kernels
from smd.groups import group_parameters
from smd.measures import bregman_divergence, total_potential
from smd.optimizer import SMD
from smd.solvers.interpolation import Interpolator, interpolate
from smd.solvers.margin import Classifier, max_margin
from smd.solvers.ridge import KernelFit, kernel_ridge

__all__ = [
    "SMD",
    "Classifier",
    "Interpolator",
    "KernelFit",
    "bregman_divergence",
    "group_parameters",
    "interpolate",
    "kernel_ridge",
    "kernels",
    "max_margin",
    "total_potential",
]
