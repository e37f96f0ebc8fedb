"""Stochastic mirror descent for PyTorch."""

from smd.groups import group_parameters
from smd.measures import bregman_divergence, total_potential
from smd.optimizer import SMD

__all__ = ["SMD", "bregman_divergence", "group_parameters", "total_potential"]
