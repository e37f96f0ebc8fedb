"""Stochastic mirror descent for PyTorch."""

from smd.optimizer import SMD

__all__ = ["SMD"]
