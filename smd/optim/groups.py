"""Parameter groups that keep a potential away from biases and norm gains."""

from typing import Any

from torch import Tensor, nn

from smd.potentials import Lp


def group_parameters(model: nn.Module, **options: Any) -> list[dict[str, Any]]:
    """Return two groups for `SMD`: the weights, and the biases and norm gains on `Lp(2)`.

    The second takes every parameter with at most one dimension, every one named "bias", and those of
    `LayerNorm` and `RMSNorm`. A group that would be empty is left out.

    Args:
        model: The model.
        **options: More options for the second group, such as `weight_decay=0`.

    Examples:
        >>> from smd import SMD
        >>> optimizer = SMD(group_parameters(nn.Linear(3, 2)), lr=0.1, potential=Lp(1.1))
        >>> [(group["param_names"], group["potential"]) for group in optimizer.param_groups]
        [(['weight'], Lp(1.1)), (['bias'], Lp(2))]
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"group_parameters takes the model itself, got {type(model).__name__}.")
    norms = (module for module in model.modules() if isinstance(module, nn.LayerNorm | nn.RMSNorm))
    gains = {param for module in norms for param in module.parameters()}
    weights: list[tuple[str, Tensor]] = []
    others: list[tuple[str, Tensor]] = []
    for name, param in model.named_parameters():
        is_other = param.ndim <= 1 or param in gains or name.rpartition(".")[2] == "bias"
        (others if is_other else weights).append((name, param))
    groups = [{"params": weights}, {"params": others, "potential": Lp(2), **options}]
    return [group for group in groups if group["params"]]
