"""Kernels for `kernel_ridge`. Each maps two matrices of samples to their matrix of kernel values."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

Kernel = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class InnerProduct:
    """k(x, z) = h(x·z / d), in d dimensions.

    Args:
        h: An elementwise function of tensors whose Taylor coefficients are not negative.

    Examples:
        >>> InnerProduct(lambda t: (1 + t) ** 2)(torch.ones(1, 3), torch.ones(1, 3))
        tensor([[4.]])
    """

    h: Callable[[Tensor], Tensor] = torch.exp

    def __call__(self, X: Tensor, Z: Tensor) -> Tensor:
        return self.h(X / X.shape[1] @ Z.T)


@dataclass(frozen=True)
class NTK:
    """The neural tangent kernel U(t) = (3t(π − arccos t) + √(1 − t²)) / 4π, of the cosine t between x and z.

    Neural tangent kernels are due to Jacot, Gabriel and Hongler (2018).

    Examples:
        >>> NTK()(torch.ones(1, 3), torch.ones(1, 3))
        tensor([[0.7500]])
    """

    def __call__(self, X: Tensor, Z: Tensor) -> Tensor:
        t = _cosines(X, Z)
        # U is steep at ±1, where a rounding error of ε would grow to √ε and set equal samples apart.
        t = torch.where(t.abs() > 1 - 64 * torch.finfo(t.dtype).eps, t.sign(), t)
        sine = t.square().neg_().add_(1).sqrt_()
        return t.neg().arccos_().mul_(t).mul_(3).add_(sine).div_(4 * math.pi)


@dataclass(frozen=True)
class Compositional:
    """k(x, z) = Σ αᵢ·tⁱ, of the cosine t between x and z: the kernel of a deep network.

    Daniely, Frostig and Singer (2016) derive such kernels from networks.

    Args:
        coefficients: α₀, α₁ and so on, none of them negative.
        depth: How many times the series is composed with itself. Above 1, the coefficients are one layer's.

    Examples:
        >>> Compositional([0.5, 0, 0.5], depth=2)(torch.eye(2)[:1], torch.eye(2))
        tensor([[1.0000, 0.6250]])
    """

    coefficients: Sequence[float]
    depth: int = 1

    def __post_init__(self) -> None:
        floats = tuple(map(float, self.coefficients))
        if not (any(floats) and all(0 <= alpha < math.inf for alpha in floats)):
            raise ValueError(
                f"coefficients must be finite, not negative and not all zero, got {list(floats)}."
            )
        if not (isinstance(self.depth, int) and self.depth >= 1):
            raise ValueError(f"depth must be a whole number from 1 up, got {self.depth!r}.")
        object.__setattr__(self, "coefficients", floats)

    def __call__(self, X: Tensor, Z: Tensor) -> Tensor:
        values = _cosines(X, Z)
        for _ in range(self.depth):
            t, values = values, torch.zeros_like(values)
            for alpha in reversed(self.coefficients):
                values.mul_(t).add_(alpha)
        return values


def _cosines(X: Tensor, Z: Tensor) -> Tensor:
    lengths = [samples.norm(dim=1, keepdim=True) for samples in (X, Z)]
    if not all(length.all() for length in lengths):
        raise ValueError("This kernel depends on the angle between samples, so none may be all zeros.")
    cosines: Tensor = (X / lengths[0]) @ (Z / lengths[1]).T
    return cosines.clamp_(-1, 1)
