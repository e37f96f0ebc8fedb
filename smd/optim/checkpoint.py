"""What our optimizers add to torch's saving and loading of their state."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.optim.optimizer import Optimizer

from smd.optim.precision import Float32State, protected, state_dtype
from smd.optim.scalars import SCALARS_KEY, VIEWS, detach_scalars, make_scalars
from smd.optim.scale import SCALARS, STEPS_MEASURED_AHEAD
from smd.optim.state import migrate
from smd.optim.targets.channels import STATE_KEY
from smd.optim.validation import check_shapes, is_anchored
from smd.potentials import Potential
from smd.potentials.plain import from_plain, to_plain


def make_plain(saved: dict[str, Any]) -> None:
    """Leave only plain data and plain tensors in a new state dict."""
    for group in saved["param_groups"]:
        group["potential"] = to_plain(group["potential"])
        if not is_anchored(group):
            group.pop("anchored", None)  # `torch.distributed.checkpoint` would look for it in older files
    for number, state in saved["state"].items():
        plain = {key: x.detach() if isinstance(x, Float32State) else x for key, x in state.items()}
        detach_scalars(plain)
        saved["state"][number] = plain


class Loader:
    """Two hooks for one call of `load_state_dict`, which run just before and just after torch's part.

    Args:
        marker: An option that the checkpoint's groups must have.
        check_options: Raises if a group's options are not valid.
    """

    def __init__(self, marker: str, check_options: Callable[[dict[str, Any]], None]) -> None:
        self._marker, self._check_options = marker, check_options
        self._restored: list[tuple[Potential, list[dict[str, Any]]]] = []

    def before(self, optimizer: Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
        """Complete the groups and check them, so that a bad checkpoint changes nothing."""
        groups = []
        if _sizes(saved["param_groups"]) != _sizes(optimizer.param_groups):
            raise ValueError(
                f"The checkpoint's parameter groups have {_sizes(saved['param_groups'])} tensors, and the "
                f"optimizer's {_sizes(optimizer.param_groups)}."
            )
        for given, current in zip(saved["param_groups"], optimizer.param_groups, strict=True):
            if self._marker not in given:
                raise ValueError(
                    f"The checkpoint is not one of {type(optimizer).__name__} or its counterpart in torch: "
                    f"its options are {sorted(given)}."
                )
            group = {key: current.get(key) for key in optimizer.defaults} | given
            group |= {
                "fused": current["fused"],
                "anchored": is_anchored(given if "scale" in given else current),
            }
            if not isinstance(potential := group["potential"], Potential):
                potential = from_plain(potential, current["potential"])
            self._check_options({**group, "potential": potential})
            states = [saved["state"].get(key) or {} for key in given["params"]]
            for position, state in enumerate(states):
                tensors = {
                    key: x
                    for key, x in state.items()
                    if isinstance(x, Tensor) and x.ndim and key not in (SCALARS_KEY, STATE_KEY, *VIEWS)
                }
                check_shapes(current, position, tensors)
            groups.append({**group, "potential": None})  # torch would copy it
            self._restored.append((potential, states))
        return {**saved, "param_groups": groups}

    def after(self, optimizer: Optimizer) -> None:
        """Put in the potentials, and undo torch's cast of the state, which rounds that of 16-bit weights."""
        for group, (potential, states) in zip(optimizer.param_groups, self._restored, strict=True):
            group["potential"] = potential
            for param, saved in zip(group["params"], states, strict=True):
                for key, value in saved.items():
                    if isinstance(value, Tensor):
                        dense = value.to_dense() if value.is_sparse else value.detach()
                        copy = dense.to(state_dtype(param.dtype)).to(param.device, copy=True)
                        optimizer.state[param][key] = protected(copy, param)
                if "scale" in saved:
                    migrate(param, optimizer.state[param], potential)
                    make_scalars(param, optimizer.state[param], SCALARS, STEPS_MEASURED_AHEAD)


def _sizes(groups: list[dict[str, Any]]) -> list[int]:
    return [len(group["params"]) for group in groups]
