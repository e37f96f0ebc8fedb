"""Stochastic mirror descent for PyTorch."""

import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

_SUBMODULES = ("kernels", "potentials", "theory")
_HOMES = {
    "SMD": "optimizer",
    "Classifier": "solvers.margin",
    "InconsistentError": "solvers.errors",
    "Interpolator": "solvers.interpolation",
    "KernelFit": "solvers.ridge",
    "NotConvergedError": "solvers.errors",
    "NotSeparableError": "solvers.errors",
    "bregman_divergence": "measures",
    "group_parameters": "groups",
    "interpolate": "solvers.interpolation",
    "kernel_ridge": "solvers.ridge",
    "max_margin": "solvers.margin",
    "total_potential": "measures",
}

if TYPE_CHECKING:
    from smd import kernels as kernels
    from smd import potentials as potentials
    from smd import theory as theory
    from smd.groups import group_parameters as group_parameters
    from smd.measures import bregman_divergence as bregman_divergence
    from smd.measures import total_potential as total_potential
    from smd.optimizer import SMD as SMD
    from smd.solvers.errors import InconsistentError as InconsistentError
    from smd.solvers.errors import NotConvergedError as NotConvergedError
    from smd.solvers.errors import NotSeparableError as NotSeparableError
    from smd.solvers.interpolation import Interpolator as Interpolator
    from smd.solvers.interpolation import interpolate as interpolate
    from smd.solvers.margin import Classifier as Classifier
    from smd.solvers.margin import max_margin as max_margin
    from smd.solvers.ridge import KernelFit as KernelFit
    from smd.solvers.ridge import kernel_ridge as kernel_ridge
else:
    __all__ = [*_HOMES, "kernels"]

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return import_module(f"smd.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'smd' has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(f"smd.{_HOMES[name]}"), name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES, *_SUBMODULES})

    # This lets `torch.load` open saved potentials. The commands import torch only once they have work to do.
    if not Path(*sys.argv[:1]).name.startswith("smd-"):
        import_module("smd.potentials")
