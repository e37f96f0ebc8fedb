"""Each parameter's entry in an optimizer's `state`."""

from typing import Any

import torch
from torch import Tensor

from smd._engine.layout import laid_out_as
from smd._engine.update import Update
from smd.optim.precision import protected
from smd.optim.scalars import SCALARS_KEY, SCHEDULE, detach_scalars, make_scalars, scale_without_measurements
from smd.optim.scale import STEPS_MEASURED_AHEAD
from smd.potentials import Lp, Potential


def make_state(param: Tensor, state: dict[str, Any], update: Update, measured_ahead: int) -> None:
    """Give a parameter the state that an update needs, laid out as the parameter is.

    Args:
        param: The parameter.
        state: Its entry, which may have been loaded, moved or edited.
        update: The update.
        measured_ahead: The steps to measure ahead, if the scale is automatic and has no measurements yet.
    """
    program = update.passes[0]
    if SCALARS_KEY in state and ("anchor" in state) != ("anchor" in update.state_keys):
        detach_scalars(state)
        state.pop("scale", None)  # the size of the weights says nothing of that of their change
    for unused in {"dual", "anchor"}.difference(update.state_keys):
        state.pop(unused, None)
    if SCHEDULE[0] not in program.scalars:
        state.pop("target", None)
    for key in update.state_keys:
        given, dtype = state.get(key), program.tensors[key]
        if given is not None and given.shape == param.shape:
            tensor = laid_out_as(param, given, dtype)
        else:
            # A zero dual needs no more care: the step replaces it wherever it is not the weight's.
            tensor = param.detach().clone() if key == "anchor" else torch.zeros_like(param, dtype=dtype)
            if given is not None and has_grown(param, given):
                tensor[tuple(map(slice, given.shape))] = given
        state[key] = protected(tensor, param)
    if update.scalars_key:
        make_scalars(param, state, program.scalars, measured_ahead, update.by_row)


def has_grown(param: Tensor, given: Tensor) -> bool:
    """Return whether a state tensor covers the start of its parameter, as after rows have been added."""
    return given.ndim == param.ndim and all(a <= b for a, b in zip(given.shape, param.shape, strict=True))


def migrate(param: Tensor, state: dict[str, Any], potential: Potential) -> None:
    """Bring an entry of format version 1 up to date.

    There a tensor of zeros "borrowed" its "scale", and under a plain `Lp` took a multiple of that.
    Near p = 1 its weights could go far beyond the scale, so it is measured before it steps again.
    """
    if state.pop("borrowed", False) and (p := potential.homogeneous_degree()) and potential == Lp(p):
        median = state["scale"]
        if p <= 1.3:
            state["scale"] = scale_without_measurements(median * (p - 1), STEPS_MEASURED_AHEAD)
        elif param.ndim <= 1:
            state["scale"] = max(median, min(median * (p - 1) / 3, 1.0))
