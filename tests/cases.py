"""Potentials and small tools that several test files share."""

from dataclasses import dataclass

import pytest
import torch

from smd import SMD, MirrorAdamW
from smd.potentials import ElasticNet, Entropy, Hypentropy, Lp, Potential, SpectralTables, Tabulated
from smd.theory import Problem, SparseGaussian, optimal_potential


class ValueOnly(Potential):
    """Asymmetric, with its minimum away from zero, and no closed forms."""

    def value(self, w):
        return (w - 0.25) ** 2 / 2 + torch.nn.functional.softplus(2 * w, threshold=50)


class Exponential(Potential):
    """A user's potential with closed forms, which can be fused."""

    def __init__(self, rate=1.0):
        self.rate = rate

    def value(self, w):
        return ((self.rate * w.abs()).exp() - 1) / self.rate - w.abs()

    def mirror(self, w):
        return w.sign() * ((self.rate * w.abs()).exp() - 1)

    def inverse(self, z):
        return z.sign() * (1 + z.abs()).log() / self.rate


class Powers(Potential):
    """A user's potential with its own p at each coordinate."""

    def __init__(self, p):
        self.p = p

    def value(self, w):
        return w.abs() ** self.p / self.p

    def mirror(self, w):
        return w.sign() * w.abs() ** (self.p - 1)

    def inverse(self, z):
        return z.sign() * z.abs() ** (1 / (self.p - 1))


SKEWED = Tabulated([-2.0, -0.5, 0.1, 0.3, 1.5], [-4.0, -0.6, -0.1, 0.5, 0.9])
_CLUSTERED = torch.tensor([-3, -1, 0.5, 0.5 + 1e-7, 0.5 + 2e-7, 0.5 + 5e-7, 0.6, 2], dtype=torch.float64)
CROWDED = Tabulated(_CLUSTERED, _CLUSTERED.sinh() + 0.2)  # needs bisections within a cell
OPTIMAL = optimal_potential(Problem(0.5, 0.3, SparseGaussian(0.3)))
BOUND = SpectralTables([1, 2], [[-1, 0, 2], [0, 1, 3]], [[-3, 0, 1], [-1, 1, 2]], 2500 * [1, 2])
EVERY_KIND = [
    Lp(1.05),
    Lp(2),
    Lp(3),
    Lp(20),
    SKEWED,
    ElasticNet(0.5),
    Hypentropy(0.1),
    Entropy(),
    Exponential(),
]


@dataclass(frozen=True)
class Family:
    """One of our optimizers and its counterpart in torch, which both take SGD's options here."""

    ours: type
    theirs: type
    momentum_key: str

    def options(self, **options):
        if self.ours is SMD:
            return options
        momentum = options.pop("momentum", 0.0)
        kept = {name: value for name, value in options.items() if name not in ("dampening", "nesterov")}
        return {"betas": (momentum, 0.99 if momentum else 0.0), "weight_decay": 0} | kept

    def optimizer(self, params, **options):
        return self.ours(params, **self.options(**options))

    def counterpart(self, params, **options):
        return self.theirs(params, **self.options(**options))

    def direction(self, grad):
        """Return the direction without momentum or decay."""
        return grad if self.ours is SMD else grad / (grad.abs() + 1e-8)


FAMILIES = {
    "SMD": Family(SMD, torch.optim.SGD, "momentum_buffer"),
    "MirrorAdamW": Family(MirrorAdamW, torch.optim.AdamW, "exp_avg"),
}


def slow(*cases):
    """Mark these values of a test's parameter as slow."""
    return [pytest.param(case, marks=pytest.mark.slow) for case in cases]


def name_of(potential):
    return repr(potential).split(" object")[0]


def inside(potential, weights):
    """Return the weights, made positive for a potential that needs that."""
    return weights.abs() if potential.domain[0] == 0 else weights


def distance(actual, expected):
    """Return the relative error, in norm."""
    actual, expected = (torch.as_tensor(x).detach().cpu().double() for x in (actual, expected))
    return ((actual - expected).norm() / expected.norm()).item()


def descend(optimizer, params, steps, size=0.1, seed=0):
    """Step on random gradients that depend only on the seed and the shapes, newly allocated each time."""
    generator = torch.Generator().manual_seed(seed)
    for _ in range(steps):
        for param in params:
            param.grad = torch.empty_like(param).copy_(size * torch.randn(param.shape, generator=generator))
        optimizer.step()
