"""The network."""

import torchvision
from torch import nn


def resnet18(classes: int, channels: int = 3) -> nn.Module:
    """Return ResNet-18 for small images: a 3×3 stem, no max-pool, and torch's default convolution init."""
    model: nn.Module = torchvision.models.resnet18(num_classes=classes)
    model.conv1 = nn.Conv2d(channels, 64, kernel_size=3, padding=1, bias=False)
    model.maxpool = nn.Identity()
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            module.reset_parameters()
    return model
