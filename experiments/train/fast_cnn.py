"""CNNs that learn small images in minutes on one core, after Keller Jordan's cifar10-airbench."""

from collections import OrderedDict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from smd.experiments.checks import as_count

_PATCH = 2  # the side of the whitened patches
_VARIANCE_FLOOR = 5e-4  # keeps the faintest patterns, which are mostly noise, from being blown up


class Whitening(nn.Module):
    """Cuts images into patches, and decorrelates each patch's values. It is fitted, and not trained."""

    filters: Tensor

    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        size = channels * _PATCH**2
        self.register_buffer("filters", torch.eye(size).view(size, channels, _PATCH, _PATCH))

    def fit(self, images: Tensor) -> None:
        """Set the filters to the principal components of these images' patches, each over its deviation."""
        patches = (
            nn.functional.unfold(images.cpu().double(), _PATCH, stride=_PATCH).transpose(1, 2).flatten(0, 1)
        )
        variances, components = torch.linalg.eigh(patches.T @ patches / len(patches))
        self.filters.copy_((components / (variances + _VARIANCE_FLOOR).sqrt()).T.reshape(self.filters.shape))

    def forward(self, images: Tensor) -> Tensor:
        """Return a channel for each component, at one in every `stride` rows and columns."""
        overhang = _PATCH - self.stride  # of the last patch
        padded = nn.functional.pad(images, (0, overhang, 0, overhang), "replicate")
        return nn.functional.conv2d(padded, self.filters, stride=self.stride)


class Scale(nn.Module):
    """Multiplies by a constant."""

    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, x: Tensor) -> Tensor:
        """Return the product."""
        return self.factor * x


def fast_cnn(classes: int, channels: int = 3, width: int = 32) -> nn.Module:
    """Return a whitening stem, five 3×3 convolutions with batch norm, a maximum and a linear layer.

    Each convolution starts by passing its inputs on, and only its further filters are random.
    """
    blocks = ((1, True), (3, True), (3, False), (4, True), (4, False))
    model = _network(Whitening(channels, stride=1), blocks, width, classes, logit_scale=1 / 4)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.dirac_(layer.weight[: layer.in_channels])
    return model


def coarse_cnn(classes: int, channels: int = 3, width: int = 32) -> nn.Module:
    """Return a cheaper network of the same kind: a stem of stride 2, and four convolutions, all random."""
    blocks = ((1, True), (2, False), (4, True), (4, False))
    return _network(Whitening(channels, stride=2), blocks, width, classes, logit_scale=1 / 8)


def _network(
    stem: Whitening, blocks: Iterable[tuple[int, bool]], width: int, classes: int, logit_scale: float
) -> nn.Module:
    """Return the whole network. `blocks` has each one's multiple of the width, and whether it pools."""
    as_count("model.width", width)
    layers: dict[str, nn.Module] = {"whitening": stem}
    channels = len(stem.filters)
    for number, (factor, pools) in enumerate(blocks, start=1):
        layers[f"block{number}"] = _block(channels, factor * width, pools)
        channels = factor * width
    layers |= {"pool": nn.AdaptiveMaxPool2d(1), "flatten": nn.Flatten()}
    layers |= {"head": nn.Linear(channels, classes, bias=False), "scale": Scale(logit_scale)}
    return nn.Sequential(OrderedDict(layers))


def _block(inputs: int, outputs: int, pools: bool) -> nn.Module:
    """Return a convolution, its norm and its activation. Pooling before the norm spares most of its work."""
    layers: dict[str, nn.Module] = {"conv": nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)}
    if pools:
        layers["pool"] = nn.MaxPool2d(2)
    return nn.Sequential(OrderedDict(layers | {"norm": nn.BatchNorm2d(outputs), "activation": nn.GELU()}))
