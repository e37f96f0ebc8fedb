"""The numbers that a tensor keeps between steps, in one short vector on its device.

Kernels read and write the vector. The state also has views into it, which a user may read or replace:
"scale", the automatic scale, whose measurements follow it at the vector's start, and Adam's "step".
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from smd._engine.graphs import capturing
from smd.optim.precision import protected, state_dtype
from smd.optim.scale import SCALARS, STEPS_MEASURED_AHEAD

SCALARS_KEY = "scalars"
VIEWS = ("scale", "step")
_SAVED_WITH_SCALE = SCALARS[: SCALARS.index("size")]


def make_scalars(param: Tensor, state: dict[str, Any], names: tuple[str, ...], measured_ahead: int) -> None:
    """Give a parameter's entry a vector of these scalars on the parameter's device, keeping their values.

    Args:
        param: The parameter.
        state: Its entry, which may have been loaded, moved or edited.
        names: The scalars.
        measured_ahead: The steps to measure ahead, if the scale is automatic and has not been set.
    """
    places = {key: names.index(key) for key in VIEWS if key in names}
    if not _is_in_place(param, state, len(names), places):
        detach_scalars(state)
        values = {"step": float(state.get("step", 0))}
        if "scale" in places:
            scale = state.get("scale") or 0.0
            if not isinstance(scale, Sequence):
                ahead = measured_ahead if param.numel() and not scale else 0
                scale = scale_without_measurements(float(scale), ahead)
            values |= zip(_SAVED_WITH_SCALE, scale, strict=True)
        numbers = [values.get(name, 0.0) for name in names]
        vector = torch.tensor(numbers, dtype=state_dtype(param.dtype), device="cpu").to(param.device)
        state |= {key: protected(vector[place], param) for key, place in places.items()}
        state[SCALARS_KEY] = protected(vector, param)
    if "size" in names and not capturing():  # a graph would repeat it
        state[SCALARS_KEY][names.index("size")].fill_(param.numel())


def detach_scalars(state: dict[str, Any]) -> None:
    """Replace the vector and its views by what a checkpoint holds.

    The scale and its measurements are one entry there, and no tensor, because `torch.distributed.checkpoint`
    reads just the entries that a new optimizer has, and version 1 had a number here.
    """
    if (vector := state.pop(SCALARS_KEY, None)) is None:
        return
    if isinstance(state.get("step"), Tensor):
        state["step"] = state["step"].detach().clone()
    if isinstance(scale := state.get("scale"), Tensor):
        if vector.is_meta:
            state["scale"] = scale_without_measurements(0.0, STEPS_MEASURED_AHEAD)
        else:
            saved = tuple(vector[: len(_SAVED_WITH_SCALE)].tolist())
            edited = float(scale) != saved[0]
            state["scale"] = scale_without_measurements(float(scale), 1) if edited else saved


def scale_without_measurements(scale: float, measured_ahead: int) -> tuple[float, ...]:
    """Return a checkpoint's "scale" for a tensor that has not been measured."""
    known = {"scale": scale, "target": scale, "floor": scale / 2, "countdown": measured_ahead}
    return tuple(float(known.get(name, 0)) for name in _SAVED_WITH_SCALE)


def present_scale(state: dict[str, Any]) -> float:
    """Return the automatic scale, or 0 if no step has set it. This waits for the device."""
    scale = state.get("scale", 0.0)
    return float(scale[0] if isinstance(scale, Sequence) else scale)


def _is_in_place(param: Tensor, state: dict[str, Any], length: int, places: dict[str, int]) -> bool:
    vector, wanted = state.get(SCALARS_KEY), (param.device, state_dtype(param.dtype), (length,))
    if vector is None or (vector.device, vector.dtype, vector.shape) != wanted:
        return False
    return protected(vector, param) is vector and all(
        isinstance(view := state.get(key), Tensor)
        and view.data_ptr() == vector.data_ptr() + place * vector.itemsize
        for key, place in places.items()
    )
