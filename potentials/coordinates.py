"""Potentials whose parameters vary by coordinate: they hold tensors that broadcast against the weights."""

from collections.abc import Iterator, Sequence
from operator import is_
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from smd.potentials.devices import float64_device

if TYPE_CHECKING:
    from smd.potentials.base import Potential

_PROBE_ELEMENTS = 2**22


def as_array(given: ArrayLike | Tensor) -> NDArray[np.float64]:
    """Return a float64 copy of a list, an array, or a tensor on any device."""
    if isinstance(given, Tensor):
        given = given.detach().cpu().double().numpy()
    return np.array(given, dtype=np.float64)


def as_parameter(name: str, given: ArrayLike | Tensor, zero_allowed: bool = False) -> float | Tensor:
    """Return a positive parameter as a float, or as a tensor of its own with an entry for each coordinate."""
    if not isinstance(given, Tensor) and np.asarray(given).dtype.kind not in "iuf":
        raise TypeError(f"{name} must be a number, or a tensor with one for each coordinate, got {given!r}.")
    tensor = given.detach().clone() if isinstance(given, Tensor) else torch.from_numpy(np.array(given))
    if not (valid := tensor.isfinite() & (tensor >= 0 if zero_allowed else tensor > 0)).all():
        kind = "not negative" if zero_allowed else "positive"
        raise ValueError(f"{name} must be finite and {kind}, got {tensor[~valid][0].item():g}.")
    return tensor if tensor.ndim else float(tensor)


def matched(parameter: float | Tensor, w: Tensor) -> float | Tensor:
    """Return a parameter on the device and in the precision of the weights."""
    return (
        parameter.to(torch.result_type(w, 1.0)).to(w.device) if isinstance(parameter, Tensor) else parameter
    )


def describe(parameter: float | Tensor) -> str:
    """Return a parameter as it appears in a `repr`."""
    return (
        f"tensor of shape {tuple(parameter.shape)}" if isinstance(parameter, Tensor) else f"{parameter:.15g}"
    )


def attributes(potential: object) -> list[Any]:
    """Return a potential's attributes, and those of the potentials among them."""
    found = list(getattr(potential, "__dict__", {}).values())
    if isinstance(potential, torch.nn.Module):
        found += [*potential.buffers(), *potential.parameters()]
    return found + [inner for value in found if hasattr(value, "mirror") for inner in attributes(value)]


def replaced[Kind: "Potential"](potential: Kind, changes: dict[str, Any]) -> Kind:
    """Return a shallow copy with other attributes, which its constructor does not check."""
    twin = object.__new__(type(potential))
    vars(twin).update(vars(potential) | changes)
    return twin


def in_float64_reach(potential: "Potential") -> "Potential":
    """Return a potential that can be probed in float64: itself, or a copy whose tensors are on the CPU."""

    def moved(held: Any) -> Any:
        if isinstance(held, Tensor):
            return held.to(float64_device(held.device))
        if isinstance(held, dict):  # the attributes, or a module's buffers among them
            parts = {name: moved(part) for name, part in held.items()}
            return held if all(map(is_, parts.values(), held.values())) else parts
        return in_float64_reach(held) if hasattr(held, "mirror") else held

    parts = getattr(potential, "__dict__", {})
    return potential if (there := moved(parts)) is parts else replaced(potential, there)


def at_one(potential: "Potential") -> Tensor:
    """Return ψ(1), which has the shape and the device of the potential's parameters."""
    potential = in_float64_reach(potential)
    held = [value.device for value in attributes(potential) if isinstance(value, Tensor)]
    one = torch.ones((), dtype=torch.float64, device=held[0] if held else "cpu")
    try:
        return potential.value(one).detach()
    except Exception as error:
        raise ValueError(
            f"{type(potential).__name__}.value must work on each element of a tensor of any shape, but on a "
            f"single number it raised {error!r}."
        ) from error


def probes(potential: "Potential", points: Sequence[float] | Tensor, share: bool = False) -> Iterator[Tensor]:
    """Yield the points in float64 at every coordinate, along a new first dimension, a few at a time.

    With `share`, the coordinates take one point each in turn, if they are many.
    """
    like = at_one(potential)
    column = torch.as_tensor(points, dtype=torch.float64, device=like.device).view(-1, *[1] * like.ndim)
    if share and like.numel() > 100 * len(column):
        yield column.flatten()[torch.arange(like.numel(), device=like.device) % len(column)].view(
            1, *like.shape
        )
        return
    for part in column.split(max(1, _PROBE_ELEMENTS // max(1, like.numel()))):
        yield part.expand(len(part), *like.shape).clone()
