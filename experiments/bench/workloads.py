"""The tensors that are timed, and the per-tensor loop that the fused step is compared with."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import torchvision
from torch import Tensor

from smd import SMD, MirrorAdamW
from smd.experiments.train.model import resnet18
from smd.potentials import ElasticNet, Entropy, Hypentropy, Potential

Shapes = list[tuple[int, ...]]
_BETA2 = 0.999


def _shapes_of(build: Callable[[], torch.nn.Module]) -> Shapes:
    with torch.device("meta"):
        return [tuple(param.shape) for param in build().parameters()]


def _gpt2(layers: int, width: int) -> Shapes:
    embeddings: Shapes = [(50257, width), (1024, width)]
    layer = _shapes_of(lambda: torch.nn.TransformerEncoderLayer(width, width // 64, 4 * width))
    return embeddings + layers * layer + [(width,), (width,)]


MODELS: dict[str, Callable[[], Shapes]] = {
    "mlp": lambda: [(256, 784), (256,), (10, 256), (10,)],
    "tiny_tensors": lambda: 1000 * [(8, 8), (8,)],
    "resnet18": partial(_shapes_of, partial(resnet18, classes=10)),
    "resnet50": partial(_shapes_of, torchvision.models.resnet50),
    "transformer": partial(_gpt2, layers=12, width=768),
    "transformer_large": partial(_gpt2, layers=24, width=1024),
}


class Quartic(Potential):
    """A user's potential that has only a `value`."""

    def value(self, w: Tensor) -> Tensor:
        return w**2 / 2 + w**4 / 4


DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
POTENTIALS = {
    "elastic_net": ElasticNet(0.5),
    "hypentropy": Hypentropy(0.1),
    "entropy": Entropy(),
    "quartic": Quartic(),
}


def random_tensors(
    shapes: Shapes, size: float, device: torch.device, dtype: torch.dtype = torch.float32
) -> list[Tensor]:
    """Return normal tensors of a given standard deviation."""
    return [torch.randn(shape, device=device, dtype=dtype).mul_(size) for shape in shapes]


def random_weights(
    model: str, potential: Potential, device: torch.device, dtype: torch.dtype = torch.float32
) -> list[Tensor]:
    """Return a model's tensors, made positive if the potential needs that."""
    weights = random_tensors(MODELS[model](), 0.05, device, dtype)
    return [x.abs_().add_(1e-4) for x in weights] if potential.domain[0] == 0 else weights


class PerTensorLoop:
    """Textbook SMD in eager operations, a tensor at a time, as published code does it.

    Published code has only ℓp, and no momentum. Here it gets SGD's momentum, so that every
    contender does the same work, and any other potential's own eager maps.
    """

    def __init__(self, params: Sequence[Tensor], lr: float, momentum: float, potential: Potential) -> None:
        self._params, self._lr, self._momentum, self._potential = params, lr, momentum, potential
        self.state = {param: {"buffer": torch.zeros_like(param)} for param in params if momentum}

    def step(self) -> None:
        """Update every parameter."""
        for param in self._params:
            assert param.grad is not None
            direction = self._direction(param, param.grad)
            if p := self._potential.homogeneous_degree():
                power = p - 1
                dual = param.abs().pow(power) * param.sign() - self._lr * direction
                param.data = dual.abs().pow(1 / power) * dual.sign()
            else:
                param.data = self._potential.inverse(self._potential.mirror(param) - self._lr * direction)

    def _direction(self, param: Tensor, grad: Tensor) -> Tensor:
        return self.state[param]["buffer"].mul_(self._momentum).add_(grad) if self._momentum else grad


class PerTensorAdam(PerTensorLoop):
    """The same loop along Adam's direction, whose β₁ is the momentum."""

    def __init__(self, params: Sequence[Tensor], lr: float, momentum: float, potential: Potential) -> None:
        super().__init__(params, lr, momentum, potential)
        self.state = {x: {"mean": torch.zeros_like(x), "square": torch.zeros_like(x)} for x in params}
        self._steps = 0

    def step(self) -> None:
        self._steps += 1
        super().step()

    def _direction(self, param: Tensor, grad: Tensor) -> Tensor:
        mean = self.state[param]["mean"].lerp_(grad, 1 - self._momentum)
        square = self.state[param]["square"].mul_(_BETA2).addcmul_(grad, grad, value=1 - _BETA2)
        root = square.sqrt().div_((1 - _BETA2**self._steps) ** 0.5).add_(1e-8)
        return mean.div(root).div_(1 - self._momentum**self._steps)


class Contenders(NamedTuple):
    """One of our optimizers, its counterpart in torch and its loop, with their options at a momentum."""

    ours: type[SMD | MirrorAdamW]
    theirs: type[torch.optim.SGD | torch.optim.AdamW]
    loop: type[PerTensorLoop]
    lr: float
    options: Callable[[float], dict[str, Any]]


CONTENDERS = {
    "sgd": Contenders(SMD, torch.optim.SGD, PerTensorLoop, 0.1, lambda momentum: {"momentum": momentum}),
    "adamw": Contenders(
        MirrorAdamW, torch.optim.AdamW, PerTensorAdam, 1e-4, lambda momentum: {"betas": (momentum, _BETA2)}
    ),
}
