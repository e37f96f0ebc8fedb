"""Parameter groups that keep a potential away from biases, norm gains and chosen layers."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from torch import Tensor, nn

from smd._channels import tied_channels
from smd.optim.models import remember
from smd.potentials import Lp


def group_parameters(
    model: nn.Module, *, exclude: str | Iterable[str] = (), example_input: Any = None, **options: Any
) -> list[dict[str, Any]]:
    """Return groups for an optimizer: the weights, then biases and norm gains, then any excluded weights.

    All but the first are on `Lp(2)`. The second takes every parameter with at most one dimension, every one
    named "bias", and those of `LayerNorm` and `RMSNorm`. A group that would be empty is left out.

    Args:
        model: The model.
        exclude: The weights to leave on `Lp(2)`, with the optimizer's other options. Each entry is "first" or
            "last", in the order of `named_parameters`, or "embeddings", or the name of a layer or a
            parameter, in which `*` stands for anything.
        example_input: A small batch, as a tensor, a tuple of arguments or a dict of keywords, with which to
            find the tied channels for `Sparse(by="channel")`. An excluded layer keeps its output channels.
        **options: More options for the biases and norm gains, such as `weight_decay=0`.

    Examples:
        >>> from smd import SMD
        >>> model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2, bias=False))
        >>> optimizer = SMD(group_parameters(model, exclude="last"), lr=0.1, potential=Lp(1.1))
        >>> [(group["param_names"], group["potential"]) for group in optimizer.param_groups]
        [(['0.weight'], Lp(1.1)), (['0.bias'], Lp(2)), (['1.weight'], Lp(2))]
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"group_parameters takes the model itself, got {type(model).__name__}.")
    gains = _parameters_of(model, nn.LayerNorm, nn.RMSNorm)
    weights: list[tuple[str, Tensor]] = []
    others: list[tuple[str, Tensor]] = []
    for name, param in model.named_parameters():
        is_other = param.ndim <= 1 or param in gains or name.rpartition(".")[2] == "bias"
        (others if is_other else weights).append((name, param))

    entries = [exclude] if isinstance(exclude, str) else exclude
    excluded = {param for entry in entries for param in _named(entry, model, [x for _, x in weights])}
    sets = None
    if example_input is not None:
        sets = [
            each
            for each in tied_channels(model, example_input)
            if not any(x.role == "output" and model.get_parameter(x.name) in excluded for x in each.members)
        ]
    remember(model, sets)
    groups = [
        {"params": [pair for pair in weights if pair[1] not in excluded]},
        {"params": others, "potential": Lp(2), **options},
        {"params": [pair for pair in weights if pair[1] in excluded], "potential": Lp(2)},
    ]
    return [group for group in groups if group["params"]]


def _named(entry: str, model: nn.Module, weights: list[Tensor]) -> Iterable[Tensor]:
    """Return the parameters that an entry of `exclude` stands for."""
    if not isinstance(entry, str):
        raise TypeError(f"exclude takes names, got {type(entry).__name__}.")
    aliases = list(model.named_parameters(remove_duplicate=False))  # a tied weight goes by each of its names
    found = [param for name, param in aliases if fnmatchcase(name, entry) or fnmatchcase(name, f"{entry}.*")]
    if entry == "embeddings":
        return [*found, *_parameters_of(model, nn.Embedding, nn.EmbeddingBag)]
    if entry in ("first", "last"):
        every = set(weights)
        ordered = [param for _, param in aliases if param in every]
        return [*found, *(ordered[:1] if entry == "first" else ordered[-1:])]
    if not found:
        names = ", ".join(repr(name) for name, _ in aliases[:3])
        raise ValueError(f"exclude has {entry!r}, which names none of the parameters. The first are {names}.")
    return found


def _parameters_of(model: nn.Module, *kinds: type[nn.Module]) -> set[Tensor]:
    return {param for layer in model.modules() if isinstance(layer, kinds) for param in layer.parameters()}
