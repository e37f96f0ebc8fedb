"""Torch operations rewritten in the few that a back end has to print.

A rewrite may call any torch operation, which is then rewritten in turn.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from smd._codegen import elementary


def _sign(x: Tensor) -> Tensor:
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def _clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = x if min is None else torch.where(x < min, min, x)
    return x if max is None else torch.where(x > max, max, x)


def _tanh(x: Tensor) -> Tensor:
    grown = (2 * x.abs()).clamp(max=40).expm1()
    return (grown / (grown + 2)).copysign(x)


def _softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    return torch.where(beta * x > threshold, x, (beta * x).exp().log1p() / beta)


def _logit(x: Tensor, eps: float | None = None) -> Tensor:
    x = x if eps is None else x.clamp(eps, 1 - eps)
    return ((2 * x - 1).abs() / torch.minimum(x, 1 - x)).log1p().copysign(x - 0.5)


def _hypot(x: Tensor, y: Tensor) -> Tensor:
    large, small = torch.maximum(x.abs(), y.abs()), torch.minimum(x.abs(), y.abs())
    return large * (1 + torch.where(small == large, 1, small / large) ** 2).sqrt()


def _truth(x: Tensor) -> Tensor:
    return x if x.dtype == torch.bool else x != 0


def _not(x: Tensor) -> Tensor:
    return torch.where(_truth(x), 0, 1) == 1


LOWERINGS: dict[str, Callable[..., Tensor]] = {
    "acosh": lambda x: (x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).log1p(),
    "asinh": elementary.asinh,
    "atanh": lambda x: ((2 * x.abs() / (1 - x.abs())).log1p() / 2).copysign(x),
    "bitwise_not": lambda x: _not(x) if x.dtype == torch.bool else -1 - x,
    "clamp": _clamp,
    "clamp_max": lambda x, bound: _clamp(x, max=bound),
    "clamp_min": _clamp,
    "clone": lambda x, **_: x,
    "copysign": elementary.copysign,
    "cosh": lambda x: (x.abs().exp() + 1 / x.abs().exp()) / 2,
    "exp": lambda x: elementary.exp2(x * math.log2(math.e)),
    "exp2": elementary.exp2,
    "expm1": elementary.expm1,
    "hardtanh": lambda x, low=-1, high=1: _clamp(x, low, high),
    "hypot": _hypot,
    "isinf": lambda x: x.abs() == math.inf,
    "isnan": lambda x: x != x,
    "leaky_relu": lambda x, slope=0.01: torch.where(x < 0, slope * x, x),
    "log": elementary.log,
    "log10": lambda x: elementary.log(x, 10),
    "log1p": elementary.log1p,
    "log2": lambda x: elementary.log(x, 2),
    "logaddexp": lambda x, y: torch.maximum(x, y) + (-(x - y).abs()).exp().log1p(),
    "logical_and": lambda x, y: _truth(x) & _truth(y),
    "logical_not": _not,
    "logical_or": lambda x, y: _truth(x) | _truth(y),
    "logit": _logit,
    "masked_fill": lambda x, mask, fill: torch.where(mask, fill, x),
    "maximum": lambda x, y: torch.where((x < y) | y.isnan(), y, x),
    "minimum": lambda x, y: torch.where((x > y) | y.isnan(), y, x),
    "neg": lambda x: x * -1,
    "pow": elementary.power,
    "reciprocal": lambda x: torch.ones_like(x) / x,
    "relu": lambda x: _clamp(x, 0),
    "rsqrt": lambda x: 1 / x.sqrt(),
    "rsub": lambda x, other: -x + other,
    "sgn": _sign,
    "sigmoid": lambda x: 1 / (1 + (-x).exp()),
    "sign": _sign,
    "sinh": elementary.sinh,
    "softplus": _softplus,
    "softshrink": lambda x, threshold=0.5: x - _clamp(x, -threshold, threshold),
    "tanh": _tanh,
    "xlogy": lambda x, y: torch.where(x == 0, 0, x * y.log()),
}
