"""What SMD adds to torch's saving and loading of an optimizer's state."""

from typing import Any

from torch import Tensor
from torch.optim.optimizer import Optimizer

from smd.limits import check_state
from smd.options import check_options
from smd.potentials import Potential
from smd.potentials.plain import from_plain, to_plain
from smd.rule import state_dtype


def make_plain(optimizer: Optimizer, saved: dict[str, Any]) -> None:
    """Replace the potentials in a new state dict with plain data."""
    for group in saved["param_groups"]:
        group["potential"] = to_plain(group["potential"])


class Loader:
    """Two hooks for one call of `load_state_dict`, which run just before and just after torch's part."""

    def before(self, optimizer: Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
        """Complete the groups and check them, so that a bad checkpoint changes nothing."""
        groups, self._restored = [], []
        if _sizes(saved["param_groups"]) != _sizes(optimizer.param_groups):
            raise ValueError(
                f"The checkpoint's parameter groups have {_sizes(saved['param_groups'])} tensors, and the "
                f"optimizer's {_sizes(optimizer.param_groups)}."
            )
        for given, current in zip(saved["param_groups"], optimizer.param_groups, strict=True):
            if "dampening" not in given:
                raise ValueError(f"The checkpoint is not one of SMD or SGD: its options are {sorted(given)}.")
            group = {**{key: current[key] for key in optimizer.defaults}, **given, "fused": current["fused"]}
            if not isinstance(potential := group["potential"], Potential):
                potential = from_plain(potential, current["potential"])
            check_options({**group, "potential": potential})
            states = [saved["state"].get(key) or {} for key in given["params"]]
            for position, state in enumerate(states):
                check_state(current, position, state)
            groups.append({**group, "potential": None})  # torch would copy it
            self._restored.append((potential, states))
        return {**saved, "param_groups": groups}

    def after(self, optimizer: Optimizer) -> None:
        """Put in the potentials, and undo torch's cast of the state, which rounds that of 16-bit weights."""
        for group, (potential, states) in zip(optimizer.param_groups, self._restored, strict=True):
            group["potential"] = potential
            for param, state in zip(group["params"], states, strict=True):
                for key, value in state.items():
                    if isinstance(value, Tensor):
                        dense = value.to_dense() if value.is_sparse else value
                        optimizer.state[param][key] = dense.to(
                            param.device, state_dtype(param.dtype), copy=True
                        )


def _sizes(groups: list[dict[str, Any]]) -> list[int]:
    return [len(group["params"]) for group in groups]
