"""Each parameter's entry in an optimizer's `state`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from smd._engine.graphs import capturing
from smd._engine.layout import laid_out_as
from smd._engine.update import Update
from smd.optim.precision import protected, state_dtype
from smd.optim.rule import SCALARS_KEY
from smd.optim.scale import SCALARS, STEPS_MEASURED_AHEAD
from smd.potentials import Lp, Potential

_SIZE = SCALARS.index("size")  # the last, and the only one that is not saved


def make_state(param: Tensor, state: dict[str, Any], update: Update, measured_ahead: int) -> None:
    """Give a parameter the state that an update needs, laid out as the parameter is.

    Args:
        param: The parameter.
        state: Its entry, which may have been loaded, moved or edited.
        update: The update.
        measured_ahead: The steps to measure ahead, if the scale is automatic and has no measurements yet.
    """
    dtype = state_dtype(param.dtype)
    if "dual" not in update.state_keys:
        state.pop("dual", None)
    for key in update.state_keys:
        given = state.get(key)
        if given is not None and given.shape == param.shape:
            tensor = laid_out_as(param, given, dtype)
        else:
            # A zero dual needs no more care: the step replaces it wherever it is not the weight's.
            tensor = torch.zeros_like(param, dtype=dtype)
            if given is not None and has_grown(param, given):
                tensor[tuple(map(slice, given.shape))] = given
        state[key] = protected(tensor, param)
    if update.scalars_key:
        make_scalars(param, state, measured_ahead)


def has_grown(param: Tensor, given: Tensor) -> bool:
    """Return whether a state tensor covers the start of its parameter, as after rows have been added."""
    return given.ndim == param.ndim and all(a <= b for a, b in zip(given.shape, param.shape, strict=True))


def make_scalars(param: Tensor, state: dict[str, Any], measured_ahead: int) -> None:
    """Put the automatic scale and its measurements on the parameter's device, with "scale" as a view."""
    scale, scalars, dtype = state.get("scale"), state.get(SCALARS_KEY), state_dtype(param.dtype)
    if isinstance(scale, Tensor) and scalars is not None:
        placed = (scalars.device, scalars.dtype, scalars.data_ptr()) == (
            param.device,
            dtype,
            scale.data_ptr(),
        )
        if placed and protected(scalars, param) is scalars:
            if not capturing():  # a graph would repeat it
                scalars[_SIZE:].fill_(param.numel())
            return
        scale = saved_scale(state)
    if not isinstance(scale, Sequence):
        scale = _starting_from(float(scale or 0), measured_ahead if param.numel() and not scale else 0)
    scalars = torch.tensor([*scale, param.numel()], dtype=dtype, device="cpu").to(param.device)
    state["scale"], state[SCALARS_KEY] = protected(scalars[0], param), protected(scalars, param)


def saved_scale(state: dict[str, Any]) -> tuple[float, ...]:
    """Return the automatic scale and its measurements as a checkpoint holds them.

    They are one entry, and no tensor, because `torch.distributed.checkpoint` reads just the entries that
    a new optimizer has, and version 1 had a number here.
    """
    scale, scalars = state["scale"], state[SCALARS_KEY]
    if scalars.is_meta:
        return _starting_from(0.0, STEPS_MEASURED_AHEAD)
    numbers = tuple(scalars[:_SIZE].tolist())
    return numbers if float(scale) == numbers[0] else _starting_from(float(scale), 1)


def _starting_from(scale: float, measured_ahead: int) -> tuple[float, ...]:
    """Return the scalars of a tensor that has no measurements."""
    known = {"scale": scale, "target": scale, "floor": scale / 2, "countdown": measured_ahead}
    return tuple(float(known.get(name, 0)) for name in SCALARS[:_SIZE])


def present_scale(state: dict[str, Any]) -> float:
    """Return the automatic scale, or 0 if no step has set it. This waits for the device."""
    scale = state.get("scale", 0.0)
    return float(scale[0] if isinstance(scale, Sequence) else scale)


def migrate(param: Tensor, state: dict[str, Any], potential: Potential) -> None:
    """Bring an entry of format version 1 up to date.

    There a tensor of zeros "borrowed" its "scale", and under a plain `Lp` took a multiple of that.
    Near p = 1 its weights could go far beyond the scale, so it is measured before it steps again.
    """
    if state.pop("borrowed", False) and (p := potential.homogeneous_degree()) and potential == Lp(p):
        median = state["scale"]
        if p <= 1.3:
            state["scale"] = _starting_from(median * (p - 1), STEPS_MEASURED_AHEAD)
        elif param.ndim <= 1:
            state["scale"] = max(median, min(median * (p - 1) / 3, 1.0))
