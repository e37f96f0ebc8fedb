"""The total potential and the Bregman divergence of a model's weights, for logging."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

import torch
from torch import Tensor, nn

from smd._engine.layout import pieces
from smd._engine.shards import whole
from smd.optim.base import MirrorOptimizer
from smd.optim.extent import Extent, scale_of
from smd.optim.precision import state_dtype
from smd.optim.validation import curvature_of, is_anchored
from smd.potentials.base import Potential, Units, require_potential
from smd.potentials.coordinates import in_float64_reach
from smd.potentials.devices import float64_device

Weights = nn.Module | Tensor | Iterable[Tensor]


def total_potential(weights: Weights, potential: Potential | MirrorOptimizer) -> float:
    """Return the sum of ψ over all weights, in float64.

    Args:
        weights: A model, or its tensors.
        potential: One potential for all of them, or an optimizer. That gives each tensor its group's
            potential at its present scale, s²·ψ(w/s) / ψ″(1), and leaves out those that it does not train.
            In an anchored group, ψ sees w − w₀.

    Examples:
        >>> from smd.potentials import Lp
        >>> total_potential([torch.tensor([3.0, -4.0])], Lp(2))
        12.5
    """
    return _total([(weight,) for weight in _tensors(weights)], potential, lambda psi: psi.value)


def bregman_divergence(
    weights: Weights, reference: Weights | Mapping[str, Tensor], potential: Potential | MirrorOptimizer
) -> float:
    """Return the sum of ψ(w) − ψ(r) − ψ′(r)·(w − r) over all weights, in float64.

    Args:
        weights: A model, or its tensors.
        reference: The weights r, such as a copy of the model or of its `state_dict()` at the start.
        potential: As in `total_potential`.

    Examples:
        >>> from smd.potentials import Lp
        >>> bregman_divergence(torch.tensor([3.0, 1.0]), torch.tensor([1.0, 1.0]), Lp(2))
        2.0
    """
    if isinstance(reference, Mapping):
        if not isinstance(weights, nn.Module):
            raise TypeError("A state dict can be the reference only of a model, which names its weights.")
        names = [name for name, _ in weights.named_parameters()]
        if missing := [name for name in names if name not in reference]:
            raise ValueError(f"The reference has no {missing[0]!r}.")
        reference = [reference[name] for name in names]
    given, others = _tensors(weights), _tensors(reference)
    if len(given) != len(others):
        raise ValueError(f"There are {len(given)} tensors of weights, but {len(others)} in the reference.")
    for number, (one, other) in enumerate(zip(given, others, strict=True)):
        if one.shape != other.shape:
            raise ValueError(
                f"Tensor {number} has shape {tuple(one.shape)}, its reference {tuple(other.shape)}."
            )
    return _total(list(zip(given, others, strict=True)), potential, lambda psi: psi.divergence)


def _tensors(weights: Weights) -> list[Tensor]:
    if isinstance(weights, Tensor):
        return [weights]
    return list(weights.parameters() if isinstance(weights, nn.Module) else weights)


@torch.no_grad()
def _total(
    rows: list[tuple[Tensor, ...]],
    source: Potential | MirrorOptimizer,
    measure: Callable[[Potential], Callable[..., Tensor]],
) -> float:
    """Sum an elementwise measure, which takes a row: a tensor of weights, and perhaps its reference."""
    sums: dict[torch.device, Tensor] = {}
    for row, given, units in _in_units(rows, source):
        tensors, potential = [whole(tensor) for tensor in row], in_float64_reach(given)
        device = float64_device(tensors[0].device)
        for part in [tuple(tensors)] if potential.coordinate_shape() else pieces(*tensors):
            terms = measure(potential)(*(x.to(device).double() / units.weight for x in part))
            sums[device] = sums.get(device, 0) + terms.sum() * (units.weight * units.dual)
    return float(sum(total.item() for total in sums.values()))


def _in_units(
    rows: list[tuple[Tensor, ...]], source: Potential | MirrorOptimizer
) -> Iterator[tuple[tuple[Tensor, ...], Potential, Units]]:
    """Yield each row with its potential and its units."""
    if isinstance(source, Potential):
        require_potential(source)
        yield from ((row, source, Units(1.0, 1.0)) for row in rows)
        return
    if not hasattr(source, "param_groups") or "potential" not in source.param_groups[0]:
        raise TypeError(
            f"potential must be a Potential or one of our optimizers, got {type(source).__name__}."
        )
    by_weight = {row[0]: row for row in rows}
    if not any(param in by_weight for group in source.param_groups for param in group["params"]):
        raise ValueError("The optimizer trains none of these weights. Pass the model itself, not a copy.")
    for group in source.param_groups:
        require_potential(potential := group["potential"])
        curvature = curvature_of(potential, group["scale"])
        for param in (param for param in group["params"] if param in by_weight):
            state, row = source.state.get(param, {}), by_weight[param]
            if is_anchored(group):
                anchor = whole(state.get("anchor", param)).to(state_dtype(param.dtype))
                row = tuple(whole(tensor).to(anchor.device) - anchor for tensor in row)
            scale = scale_of(group, state, partial(Extent.of, row[0]))
            yield row, potential, Units(scale, scale / curvature)
