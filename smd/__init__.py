"""Stochastic mirror descent for PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING

from smd._after_import import after_import

_SUBMODULES = ("compress", "kernels", "potentials", "theory")
_HOMES = {
    "SMD": "optim.sgd",
    "Classifier": "solvers.margin",
    "InconsistentError": "solvers.errors",
    "Interpolator": "solvers.interpolation",
    "KernelFit": "solvers.ridge",
    "MirrorAdamW": "optim.adamw",
    "NoEstimateError": "solvers.errors",
    "NotConvergedError": "solvers.errors",
    "NotSeparableError": "solvers.errors",
    "Regression": "solvers.regression",
    "bregman_divergence": "optim.metrics",
    "group_parameters": "optim.groups",
    "interpolate": "solvers.interpolation",
    "kernel_ridge": "solvers.ridge",
    "max_margin": "solvers.margin",
    "regress": "solvers.regression",
    "total_potential": "optim.metrics",
}

if TYPE_CHECKING:
    from smd import compress as compress
    from smd import kernels as kernels
    from smd import potentials as potentials
    from smd import theory as theory
    from smd.optim.adamw import MirrorAdamW as MirrorAdamW
    from smd.optim.groups import group_parameters as group_parameters
    from smd.optim.metrics import bregman_divergence as bregman_divergence
    from smd.optim.metrics import total_potential as total_potential
    from smd.optim.sgd import SMD as SMD
    from smd.solvers.errors import InconsistentError as InconsistentError
    from smd.solvers.errors import NoEstimateError as NoEstimateError
    from smd.solvers.errors import NotConvergedError as NotConvergedError
    from smd.solvers.errors import NotSeparableError as NotSeparableError
    from smd.solvers.interpolation import Interpolator as Interpolator
    from smd.solvers.interpolation import interpolate as interpolate
    from smd.solvers.margin import Classifier as Classifier
    from smd.solvers.margin import max_margin as max_margin
    from smd.solvers.regression import Regression as Regression
    from smd.solvers.regression import regress as regress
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


# These register the classes that `torch.load` may open. They wait for torch, which `--help` does not need.
after_import("torch", lambda: [import_module(f"smd.{name}") for name in ("potentials", "optim.precision")])
