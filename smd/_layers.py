"""Where the standard layers keep their channels, and copies of a model that hold other tensors."""

import operator
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from torch import Tensor, nn

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
CHANNEL_NORMS = (*BATCH_NORMS, nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d)


def is_conv1d(layer: nn.Module) -> bool:
    """Return whether a layer is GPT-2's `Conv1D` from Hugging Face: a `Linear` whose weight is transposed."""
    return type(layer).__name__ == "Conv1D" and hasattr(layer, "nf")


def is_depthwise(layer: nn.Module) -> bool:
    """Return whether a layer is a convolution with one filter for each channel."""
    return isinstance(layer, CONVOLUTIONS) and 1 < layer.groups == layer.in_channels == layer.out_channels


def input_dim(layer: nn.Module) -> int:
    """Return the dimension of a layer's weight that runs over the inputs: 1, or 0 for a transposed one."""
    return 0 if is_conv1d(layer) or (isinstance(layer, CONVOLUTIONS) and layer.transposed) else 1


def input_dims(model: nn.Module) -> dict[str, int]:
    """Return `input_dim` for each of a model's parameters, by name."""
    return {
        name: input_dim(model.get_submodule(name.rpartition(".")[0])) for name, _ in model.named_parameters()
    }


def with_tensors(model: nn.Module, replacements: Mapping[Tensor, Tensor]) -> nn.Module:
    """Return a copy of a model with some parameters and buffers replaced, which shares all the others.

    Tied weights stay tied. A layer whose weight has a new shape gets the widths that go with that shape.
    """
    memo: dict[int, Any] = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
    for old, new in replacements.items():
        memo[id(old)] = nn.Parameter(new, old.requires_grad) if isinstance(old, nn.Parameter) else new
    copy = deepcopy(model, memo)
    _set_widths(copy, _new_shapes(model, replacements))
    return copy


def resize_(model: nn.Module, replacements: Mapping[Tensor, Tensor]) -> None:
    """Do to a model, in place, what `with_tensors` does to a copy."""
    _set_widths(model, _new_shapes(model, replacements))
    for old, new in replacements.items():
        old.grad, old.data = None, new


def can_resize(model: nn.Module, name: str, old: tuple[int, ...], new: tuple[int, ...]) -> bool:
    """Return whether removing channels can take a tensor of the model's state dict to a new shape."""
    layer = dict(model.named_modules(remove_duplicate=False)).get(name.rpartition(".")[0])
    kinds = (nn.Linear, nn.PReLU, *CONVOLUTIONS, *CHANNEL_NORMS)
    known = layer is not None and (isinstance(layer, kinds) or is_conv1d(layer))
    return known and len(new) == len(old) and new[2:] == old[2:] and all(map(operator.le, new, old))


def _new_shapes(model: nn.Module, replacements: Mapping[Tensor, Tensor]) -> dict[str, tuple[int, ...]]:
    """Return the new shape of each layer's weight, where that changes, by the layer's name."""
    return {
        name.rpartition(".")[0]: replacements[param].shape
        for name, param in model.named_parameters(remove_duplicate=False)
        if name.rpartition(".")[2] == "weight" and replacements.get(param, param).shape != param.shape
    }


def _set_widths(model: nn.Module, shapes: Mapping[str, tuple[int, ...]]) -> None:
    for layer, shape in {model.get_submodule(name): shape for name, shape in shapes.items()}.items():
        vars(layer).update(_widths(layer, shape))


def _widths(layer: nn.Module, shape: tuple[int, ...]) -> dict[str, int]:
    if isinstance(layer, CHANNEL_NORMS):
        return {"num_features": shape[0]}
    if isinstance(layer, nn.PReLU):
        return {"num_parameters": shape[0]}
    if is_depthwise(layer):
        return dict.fromkeys(("in_channels", "out_channels", "groups"), shape[0])
    names = (
        ("in_channels", "out_channels")
        if isinstance(layer, CONVOLUTIONS)
        else ("in_features", "out_features")
    )
    inputs, outputs = ("nx", "nf") if is_conv1d(layer) else names
    return {inputs: shape[input_dim(layer)], outputs: shape[1 - input_dim(layer)]}
