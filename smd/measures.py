"""The total potential and the Bregman divergence of a model's weights, for logging."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import torch
from torch import Tensor, nn

from smd.continued import Continued, is_continued
from smd.layout import pieces
from smd.optimizer import SMD
from smd.options import curvature_of
from smd.potentials import Potential
from smd.potentials.base import require_potential
from smd.potentials.coordinates import at_one
from smd.rule import Scaling
from smd.scale import Scales
from smd.shards import whole

Weights = nn.Module | Tensor | Iterable[Tensor]


def total_potential(weights: Weights, potential: Potential | SMD) -> float:
    """Return the sum of ψ over all weights, in float64.

    Args:
        weights: A model, or its tensors.
        potential: One potential for all of them, or an optimizer. That gives each tensor its group's
            potential at its scale, s²·ψ(w/s) / ψ″(1), and leaves out those that it does not train.

    Examples:
        >>> from smd.potentials import Lp
        >>> total_potential([torch.tensor([3.0, -4.0])], Lp(2))
        12.5
    """
    return _total([(weight,) for weight in _tensors(weights)], potential, lambda own: own.value)


def bregman_divergence(
    weights: Weights, reference: Weights | Mapping[str, Tensor], potential: Potential | SMD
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
    own, others = _tensors(weights), _tensors(reference)
    if len(own) != len(others):
        raise ValueError(f"There are {len(own)} tensors of weights, but {len(others)} in the reference.")
    for number, (one, other) in enumerate(zip(own, others, strict=True)):
        if one.shape != other.shape:
            raise ValueError(
                f"Tensor {number} has shape {tuple(one.shape)}, its reference {tuple(other.shape)}."
            )
    return _total(list(zip(own, others, strict=True)), potential, lambda own: own.divergence)


def _tensors(weights: Weights) -> list[Tensor]:
    if isinstance(weights, Tensor):
        return [weights]
    return list(weights.parameters() if isinstance(weights, nn.Module) else weights)


@torch.no_grad()
def _total(
    rows: list[tuple[Tensor, ...]],
    source: Potential | SMD,
    measure: Callable[[Potential], Callable[..., Tensor]],
) -> float:
    """Sum an elementwise measure, which takes a row: a tensor of weights, and perhaps its reference."""
    sums: dict[torch.device, Tensor] = {}
    for row, potential, uniform, scaling in _in_units(rows, source):
        tensors = [whole(tensor) for tensor in row]
        device = torch.device("cpu") if tensors[0].is_mps else tensors[0].device  # MPS has no float64
        for part in pieces(*tensors) if uniform else [tuple(tensors)]:
            terms = measure(potential)(*(x.to(device).double() / scaling.weight for x in part))
            sums[device] = sums.get(device, 0) + terms.sum() * (scaling.weight * scaling.dual)
    return float(sum(total.item() for total in sums.values()))


def _in_units(
    rows: list[tuple[Tensor, ...]], source: Potential | SMD
) -> Iterator[tuple[tuple[Tensor, ...], Potential, bool, Scaling]]:
    """Yield each row with its potential, whether all coordinates share that, and its units."""
    if isinstance(source, Potential):
        require_potential(source)
        uniform = not at_one(source).ndim
        yield from ((row, source, uniform, Scaling(1.0, 1.0)) for row in rows)
        return
    if not hasattr(source, "param_groups") or "potential" not in source.param_groups[0]:
        raise TypeError(f"potential must be a Potential or an SMD optimizer, got {type(source).__name__}.")
    scales, by_weight = Scales(source.param_groups, source.state), {row[0]: row for row in rows}
    if not any(param in by_weight for group in source.param_groups for param in group["params"]):
        raise ValueError("The optimizer trains none of these weights. Pass the model itself, not a copy.")
    for group in source.param_groups:
        potential = group["potential"]
        continued = is_continued(potential, group["scale"])
        uniform, curvature = not at_one(potential).ndim, curvature_of(potential, group["scale"])
        for param in group["params"]:
            if param in by_weight:
                scaling = scales.scaling(param, group, curvature)
                psi = Continued(potential, scaling.reach) if continued else potential
                yield by_weight[param], psi, uniform, scaling
