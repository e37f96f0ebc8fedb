"""A CNN that learns small images in a minute on one core, after Keller Jordan's cifar10-airbench."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from smd.experiments.checks import as_count

_PATCH = 2  # the side of the whitened patches, and their stride
_VARIANCE_FLOOR = 5e-4  # keeps the faintest patterns, which are mostly noise, from being blown up
_LOGIT_SCALE = 1 / 8


class Whitening(nn.Module):
    """Cuts images into patches, and decorrelates each patch's values. It is fitted, and not trained."""

    filters: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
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
        """Return a channel for each component, at half the resolution."""
        return nn.functional.conv2d(images, self.filters, stride=_PATCH)


class Scale(nn.Module):
    """Multiplies by a constant."""

    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, x: Tensor) -> Tensor:
        """Return the product."""
        return self.factor * x


def fast_cnn(classes: int, channels: int = 3, width: int = 32) -> nn.Module:
    """Return a whitening stem, four 3×3 convolutions with batch norm, a maximum and a linear layer."""
    as_count("model.width", width)
    layers: dict[str, nn.Module] = {"whitening": Whitening(channels)}
    channels *= _PATCH**2
    for number, (factor, pools) in enumerate(((1, True), (2, False), (4, True), (4, False)), start=1):
        layers[f"block{number}"] = _block(channels, factor * width, pools)
        channels = factor * width
    layers |= {"pool": nn.AdaptiveMaxPool2d(1), "flatten": nn.Flatten()}
    layers |= {"head": nn.Linear(channels, classes, bias=False), "scale": Scale(_LOGIT_SCALE)}
    return nn.Sequential(OrderedDict(layers))


def _block(inputs: int, outputs: int, pools: bool) -> nn.Module:
    """Return a convolution, its norm and its activation. Pooling before the norm spares most of its work."""
    layers: dict[str, nn.Module] = {"conv": nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)}
    if pools:
        layers["pool"] = nn.MaxPool2d(2)
    return nn.Sequential(OrderedDict(layers | {"norm": nn.BatchNorm2d(outputs), "activation": nn.GELU()}))
