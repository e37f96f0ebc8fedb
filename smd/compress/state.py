"""A model's tensors as a file holds them: once each, under all their names."""

from collections import defaultdict
from collections.abc import Hashable, Mapping

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.parameter import is_lazy

from smd._weights import require_model

Source = nn.Module | Mapping[str, Tensor]


def unwrapped(model: nn.Module) -> nn.Module:
    """Return the model inside torch.compile and DistributedDataParallel, which prefix every name."""
    require_model(model)
    if isinstance(model, DistributedDataParallel | nn.DataParallel):
        return unwrapped(model.module)
    inner = dict(model.named_children()).get("_orig_mod")
    return model if inner is None else unwrapped(inner)


def named_tensors(source: Source) -> list[tuple[list[str], Tensor]]:
    """Return each tensor of a model or a state dict with its names, of which a tied weight has several."""
    state = source if isinstance(source, Mapping) else unwrapped(source).state_dict(keep_vars=True)
    names: dict[Hashable, list[str]] = defaultdict(list)
    for name, tensor in state.items():
        if is_lazy(tensor) or getattr(tensor, "is_meta", False):
            raise ValueError(f"{name} has no values yet: it is lazy, or on the meta device.")
        if (
            type(tensor) not in (Tensor, nn.Parameter)
            or tensor.layout != torch.strided
            or tensor.is_quantized
        ):
            raise TypeError(
                f"{name} must be a plain, dense tensor, got {type(tensor).__name__}. "
                "Of a sharded model, use the full state dict."
            )
        place = (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        names[place if tensor.numel() else name].append(name)
    return [(aliases, state[aliases[0]]) for aliases in names.values()]


def on_host(tensor: Tensor) -> Tensor:
    """Return a tensor's values, contiguous and on the CPU."""
    plain = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    return (
        plain.view(-1).view(tensor.shape)
        if plain.numel() > 1
        else plain.clone(memory_format=torch.contiguous_format)
    )
