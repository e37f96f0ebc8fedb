"""The networks, and building the one that a configuration names."""

import inspect
from collections import OrderedDict
from contextlib import suppress
from functools import partial
from typing import Any

import torch
import torchvision
from hydra.utils import get_object, instantiate
from omegaconf import DictConfig
from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock

from smd.experiments.checks import as_count
from smd.experiments.train.fast_cnn import coarse_cnn, fast_cnn

_CLASSES, _CHANNELS = ("classes", "num_classes"), ("channels", "in_channels", "in_chans")
_FEATURES = ("features", "num_features", "in_features", "input_dim")


def build(config: DictConfig, classes: int, shape: tuple[int, ...]) -> nn.Module:
    """Instantiate the model, passing the class count and the input's shape if its signature names them."""
    make, is_table = instantiate(config, _partial_=True, _convert_="all"), len(shape) == 1
    if make.keywords.get("width", 0) is None:  # so that model._target_ can name a model that has no width
        del make.keywords["width"]
    if is_table and make.func.__module__.startswith((f"{__package__}.", "torchvision.")):
        raise ValueError(
            f"The data are a table of {shape[0]} features, but {config._target_} takes images. "
            "Name a model of your own with model._target_, or save images as (count, height, width)."
        )
    facts: dict[str, Any] = {**dict.fromkeys(_CLASSES, classes), "image_shape": shape}
    facts |= dict.fromkeys(_FEATURES if is_table else _CHANNELS, shape[0])
    takes = inspect.signature(make.func).parameters
    passed = {name: fact for name, fact in facts.items() if name in takes}
    if make.func.__module__.startswith("torchvision."):  # its builders hide their arguments in **kwargs
        passed["num_classes"] = classes
    model = make(**(passed | make.keywords))
    if not isinstance(model, nn.Module):
        raise TypeError(f"{config._target_} must return a torch.nn.Module, got {type(model).__name__}.")
    try:
        scores = _try_out(model, shape)
    except (RuntimeError, AssertionError) as error:
        samples = "rows" if is_table else "images"
        raise ValueError(f"{config._target_} cannot take {samples} of shape {shape}: {error}") from error
    if not (isinstance(scores, Tensor) and scores.ndim == 2 and scores.shape[1] >= classes):
        got = f"shape {tuple(scores.shape)}" if isinstance(scores, Tensor) else type(scores).__name__
        raise ValueError(f"{config._target_} must score {classes} classes for each sample, but gave {got}.")
    return model


def lay_out(convolution: nn.Conv2d, device: torch.device) -> None:
    """Put a convolution's channels last in memory, which is faster, wherever torch computes that rightly.

    With AVX2, oneDNN hangs or gives wrong gradients for a strided 1×1 kernel on under 8 such channels.
    """
    narrow = convolution.in_channels // convolution.groups < 8
    if device.type == "cpu" and narrow and convolution.kernel_size == (1, 1) != convolution.stride:
        convolution.register_forward_pre_hook(_channels_first)
    else:
        convolution.to(memory_format=torch.channels_last)


def _channels_first(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].contiguous()


def is_static(config: DictConfig) -> bool:
    """Return whether a model is known to launch the same kernels for every batch of one shape."""
    return get_object(config._target_) in (coarse_cnn, fast_cnn, resnet18, small_cnn)


def resnet18(classes: int, channels: int = 3, width: int = 64) -> nn.Module:
    """Return ResNet-18 for small images: a 3×3 stem, no max-pool, and torch's default convolution init.

    The first stage has `width` channels. The weights have the names of torchvision's.

    The architecture is that of He, Zhang, Ren and Sun (2016).
    """
    stem = nn.Conv2d(channels, as_count("model.width", width), 3, padding=1, bias=False)
    layers = OrderedDict[str, nn.Module](conv1=stem, bn1=nn.BatchNorm2d(width), relu=nn.ReLU(inplace=True))
    layers["layer1"] = nn.Sequential(BasicBlock(width, width), BasicBlock(width, width))
    for stage in (2, 3, 4):
        inputs, width = width, 2 * width
        shortcut = nn.Sequential(nn.Conv2d(inputs, width, 1, 2, bias=False), nn.BatchNorm2d(width))
        layers[f"layer{stage}"] = nn.Sequential(
            BasicBlock(inputs, width, 2, shortcut), BasicBlock(width, width)
        )
    layers.update(avgpool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(width, classes))
    return nn.Sequential(layers)


def small_cnn(classes: int, channels: int = 3, width: int = 32) -> nn.Module:
    """Return four 3×3 convolutions with batch norm, three of stride 2, then a mean and a linear layer."""
    layers: list[nn.Module] = []
    as_count("model.width", width)
    for factor, stride in ((1, 2), (2, 2), (4, 2), (4, 1)):
        convolution = nn.Conv2d(channels, factor * width, 3, stride, padding=1, bias=False)
        channels = factor * width
        layers += [convolution, nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


def from_torchvision(
    name: str, classes: int, image_shape: tuple[int, int, int], size: int | None = None, **options: Any
) -> nn.Module:
    """Return an untrained torchvision classifier, which repeats a grey channel and resizes the images."""
    if name not in (known := torchvision.models.list_models(torchvision.models)):
        raise ValueError(f"torchvision has no classifier {name!r}. Choose from {', '.join(known)}.")
    if name in ("googlenet", "inception_v3"):
        options = {"aux_logits": False, "init_weights": True, **options}
    model: nn.Module = torchvision.models.get_model(name, num_classes=classes, **options)
    size = size or _size_for(model, name, image_shape)
    model.register_forward_pre_hook(partial(_adapt, size))  # a wrapper would rename the weights
    return model


def _size_for(model: nn.Module, name: str, shape: tuple[int, int, int]) -> int | None:
    """Return None if the model takes images as they are, else 32, 64 or the size it was designed for."""
    for size in (None, *(side for side in (32, 64) if side > min(shape[1:]))):
        with model.register_forward_pre_hook(partial(_adapt, size)), suppress(RuntimeError, AssertionError):
            _try_out(model, shape)
            return size
    return int(next(iter(torchvision.models.get_model_weights(name))).transforms().crop_size[0])


def _adapt(size: int | None, _: nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor]:
    (images,) = inputs
    if size:
        images = nn.functional.interpolate(images, (size, size), mode="bilinear")
    return (images.expand(-1, 3, -1, -1) if images.shape[1] == 1 else images,)


@torch.no_grad()
def _try_out(model: nn.Module, shape: tuple[int, ...]) -> object:
    return model.eval()(torch.zeros(2, *shape))
