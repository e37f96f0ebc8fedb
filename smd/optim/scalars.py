"""The scalars that a tensor keeps between steps, in one short vector on its device.

Kernels read and write the vector. The state also has views into it, which a user may read or replace:
"scale", the automatic scale, whose measurements follow it at the vector's start; Adam's "step"; and
"target", the schedule of `Sparse` or `Quantized` and all else that is saved of it, up to the scalar "size".
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from smd._engine.graphs import capturing
from smd._engine.shards import local
from smd.optim.precision import protected, state_dtype
from smd.optim.scale import SCALARS, STEPS_MEASURED_AHEAD

SCALARS_KEY = "scalars"
VIEWS = ("scale", "step", "target")
SCHEDULE = ("schedule_step", "progress")
UNMEASURED = "unmeasured"  # starts at 1, where all others start at 0
_SAVED_WITH_SCALE = SCALARS[: SCALARS.index("size")]


def make_scalars(
    param: Tensor, state: dict[str, Any], names: tuple[str, ...], measured_ahead: int, by_row: bool = False
) -> None:
    """Give a parameter's entry a vector of these scalars on the parameter's device, keeping their values.

    Args:
        param: The parameter.
        state: Its entry, which may have been loaded, moved or edited.
        names: The scalars.
        measured_ahead: The steps to measure ahead, if the scale is automatic and has not been set.
        by_row: Whether each of this rank's rows gets a vector. The views are then into the first.
    """
    places: dict[str, int | slice] = {key: names.index(key) for key in ("scale", "step") if key in names}
    if SCHEDULE[0] in names:
        places["target"] = slice(names.index(SCHEDULE[0]), names.index("size"))
    shape = (max(1, len(local(param))), len(names)) if by_row else (len(names),)
    if not _is_in_place(param, state, shape, places):
        detach_scalars(state)
        values = {"step": float(state.get("step", 0)), UNMEASURED: 1.0}
        if "target" in places and "target" in state:  # after a change of target, the schedule goes on
            values |= zip(names[places["target"]], state["target"].tolist(), strict=False)
        if "scale" in places:
            scale = state.get("scale") or 0.0
            if not isinstance(scale, Sequence):
                ahead = measured_ahead if param.numel() and not scale else 0
                scale = scale_without_measurements(float(scale), ahead)
            values |= zip(_SAVED_WITH_SCALE, scale, strict=False)
        numbers = [values.get(name, 0.0) for name in names]
        vector = torch.tensor(numbers, dtype=state_dtype(param.dtype), device="cpu").to(param.device)
        vector = vector.expand(shape).contiguous()
        state |= {key: protected(view, param) for key, view in _views(vector, places).items()}
        state[SCALARS_KEY] = protected(vector, param)
    if "size" in names and not capturing():  # a graph would repeat it
        state[SCALARS_KEY][..., names.index("size")].fill_(math.prod(param.shape[by_row:]))


def detach_scalars(state: dict[str, Any]) -> None:
    """Replace the vector and its views by what a checkpoint holds.

    The scale and its measurements are one entry there, and no tensor, because `torch.distributed.checkpoint`
    reads just the entries that a new optimizer has, and version 1 had a number here.
    """
    if (vector := state.pop(SCALARS_KEY, None)) is None:
        return
    state |= {
        key: state[key].detach().clone() for key in ("step", "target") if isinstance(state.get(key), Tensor)
    }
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


def _views(vector: Tensor, places: dict[str, int | slice]) -> dict[str, Tensor]:
    first = vector[0] if vector.ndim > 1 else vector
    return {key: first[place] for key, place in places.items()}


def _is_in_place(
    param: Tensor, state: dict[str, Any], shape: tuple[int, ...], places: dict[str, int | slice]
) -> bool:
    vector, wanted = state.get(SCALARS_KEY), (param.device, state_dtype(param.dtype), shape)
    if vector is None or (vector.device, vector.dtype, vector.shape) != wanted:
        return False
    return protected(vector, param) is vector and all(
        isinstance(given := state.get(key), Tensor) and given.data_ptr() == view.data_ptr()
        for key, view in _views(vector, places).items()
    )
