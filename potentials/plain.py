"""Potentials as versioned plain data, so that checkpoints load without unpickling a class."""

from typing import Any

import numpy as np
import torch

from smd.potentials.base import Potential
from smd.potentials.lp import Lp
from smd.potentials.tabulated import Tabulated

VERSION = 1


def to_plain(potential: Potential) -> dict[str, Any]:
    """Describe a potential in numbers, strings and lists."""
    fields: dict[str, Any]
    if type(potential) is Lp:
        fields = {"kind": "Lp", "p": potential.p}
    elif type(potential) is Tabulated:
        fields = {
            "kind": "Tabulated",
            "weights": potential.weights.tolist(),
            "duals": potential.duals.tolist(),
        }
    else:
        # A user's class cannot be rebuilt, but its name and a few duals tell whether it is the same.
        probes = torch.tensor([-2.0, -0.3, 0.01, 0.7, 3.0], dtype=torch.float64, device="cpu")
        fields = {
            "kind": "custom",
            "name": type(potential).__name__,
            "duals": potential.mirror(probes).tolist(),
        }
    return {"version": VERSION, **fields}


def from_plain(data: dict[str, Any], custom: Potential) -> Potential:
    """Rebuild a built-in potential, or return `custom` if it is the user's own that `data` describes."""
    if data["version"] > VERSION:
        raise ValueError(
            f"The saved potential has format version {data['version']}, and this smd-torch reads up to "
            f"{VERSION}. Upgrade smd-torch."
        )
    if data["kind"] == "Lp":
        return Lp(data["p"])
    if data["kind"] == "Tabulated":
        return Tabulated(data["weights"], data["duals"])
    given = to_plain(custom)
    if given.get("name") != data["name"]:
        raise ValueError(
            f"The checkpoint was saved with a potential of class {data['name']}, but the optimizer has "
            f"{type(custom).__name__}. Pass the same potential to the constructor."
        )
    if not np.allclose(given["duals"], data["duals"], rtol=1e-9, atol=0, equal_nan=True):
        raise ValueError(
            f"The checkpoint was saved with a {data['name']} that has another mirror map. "
            "Pass one with the same parameters to the constructor."
        )
    return custom
