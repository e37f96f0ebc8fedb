"""Potentials as versioned plain data, so that files and checkpoints load without unpickling a class."""

import copyreg
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from smd.potentials.atomic import replacing
from smd.potentials.base import Potential, require_potential
from smd.potentials.coordinates import as_array, in_float64_reach, probes
from smd.potentials.elastic_net import ElasticNet
from smd.potentials.entropy import Entropy, Hypentropy
from smd.potentials.lp import Lp
from smd.potentials.quantized import Quantized
from smd.potentials.rescaled import Rescaled
from smd.potentials.sparse import Sparse
from smd.potentials.spectral import SpectralTables
from smd.potentials.tabulated import Tabulated
from smd.potentials.weighted import Weighted

VERSION = 1

# The constructors' arguments, which are also attributes.
BUILT_IN: dict[type, tuple[str, ...]] = {
    ElasticNet: ("l1",),
    Entropy: (),
    Hypentropy: ("beta",),
    Lp: ("p",),
    Quantized: ("bits", "steps", "by"),
    Rescaled: ("potential", "scales"),
    Sparse: ("share", "steps", "block", "by"),
    SpectralTables: ("levels", "weights", "duals", "variances"),
    Tabulated: ("weights", "duals"),
    Weighted: ("potential", "factors"),
}
_KINDS = {kind.__name__: kind for kind in BUILT_IN}


def save_potential(potential: Potential, path: str | Path) -> None:
    """Write a built-in potential, such as ψ*, to a JSON file that `load_potential` reads back exactly."""
    require_potential(potential, bound=False, may_move=True)
    inner = potential
    while type(inner) in BUILT_IN and isinstance(inner, Rescaled | Weighted):
        inner = inner.potential
    if type(inner) not in BUILT_IN:
        raise TypeError(f"{type(inner).__name__} holds code, and only built-in potentials are plain data.")
    with replacing(Path(path)) as draft:
        draft.write_text(json.dumps(to_plain(potential), default=Tensor.tolist) + "\n", encoding="utf-8")


def load_potential(path: str | Path) -> Potential:
    """Read a file that `save_potential` wrote. Nothing in it is run."""
    try:
        return from_plain(json.loads(Path(path).read_bytes()), Lp(2))
    except (KeyError, TypeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} cannot be read as a saved potential: {cause}") from error


def to_plain(potential: Potential) -> dict[str, Any]:
    """Describe a potential in numbers, strings, lists and tensors."""
    kind = type(potential)
    if kind not in BUILT_IN:
        # A user's class cannot be rebuilt, but its name and a few duals tell whether it is the same.
        return {
            "version": VERSION,
            "kind": "custom",
            "name": kind.__name__,
            "duals": _sample_duals(potential),
        }
    data: dict[str, Any] = {"version": VERSION, "kind": kind.__name__}
    for name in BUILT_IN[kind]:
        field = getattr(potential, name)
        if isinstance(field, Tensor):
            field = field.tolist() if kind is Tabulated else field.clone()
        data[name] = to_plain(field) if isinstance(field, Potential) else field
    return data


def from_plain(data: dict[str, Any], current: Potential) -> Potential:
    """Return `current` if it is what `data` describes, and otherwise rebuild a built-in potential."""
    if data["version"] > VERSION or data["kind"] not in (*_KINDS, "custom"):
        raise ValueError(
            f"The saved potential is of kind {data['kind']} in format version {data['version']}, which this "
            "smd-torch cannot read. Upgrade smd-torch."
        )
    if data["kind"] == "custom":
        _require_same(data, current)
        return current
    kind = _KINDS[data["kind"]]
    fields = {name: data[name] for name in BUILT_IN[kind]}
    if kind in (Rescaled, Weighted):
        inner = current.potential if isinstance(current, Rescaled | Weighted) else current
        fields["potential"] = from_plain(data["potential"], inner)
    if type(current) is kind and all(_equal(getattr(current, name), fields[name]) for name in fields):
        return current
    rebuilt: Potential = kind(**fields)
    return rebuilt


def _sample_duals(potential: Potential) -> list[float]:
    samples, potential = [], in_float64_reach(potential)
    for w in probes(potential, [-2.0, -0.3, 0.01, 0.7, 3.0]):
        duals = potential.mirror(w).detach().reshape(len(w), -1).cpu().double()
        # Uneven shares tell one order of the coordinates from another.
        shares = torch.arange(duals.shape[1], dtype=torch.float64, device="cpu").square().cos() + 2
        samples += (duals @ (shares / shares.sum())).tolist()
    return samples


def _require_same(data: dict[str, Any], current: Potential) -> None:
    name = type(current).__name__
    if type(current) in BUILT_IN or name != data["name"]:
        raise ValueError(
            f"The checkpoint was saved with a potential of class {data['name']}, but the optimizer has "
            f"{name}. Pass the same potential to the constructor."
        )
    # A potential's float32 tensors may round differently on another device.
    if not np.allclose(_sample_duals(current), data["duals"], rtol=1e-6, atol=0, equal_nan=True):
        raise ValueError(
            f"The checkpoint was saved with a {name} that has another mirror map. "
            "Pass one with the same parameters to the constructor."
        )


def _equal(present: Any, saved: Any) -> bool:
    if isinstance(present, Potential) or present is None or saved is None:
        return present is saved
    if isinstance(present, str) or isinstance(saved, str):
        return bool(present == saved)
    return np.array_equal(as_array(present), as_array(saved))


def _reduce(potential: Potential) -> tuple[type, tuple[Any, ...]]:
    return type(potential), tuple(getattr(potential, name) for name in BUILT_IN[type(potential)])


# ZeroRedundancyOptimizer and Lightning's hyperparameters save the objects themselves. Those then
# pickle as calls to their constructors, which `torch.load(weights_only=True)` may make.
for _kind in BUILT_IN:
    copyreg.pickle(_kind, _reduce)
torch.serialization.add_safe_globals(list(BUILT_IN))
