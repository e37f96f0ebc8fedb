"""torchao's optimizers for pruning-aware and quantisation-aware training."""

from collections.abc import Iterable
from importlib import import_module
from typing import Any, cast

from torch import nn
from torch.optim import Optimizer

from smd._weights import chosen_weights
from smd.compress.rounding import Bits, require_grid
from smd.experiments.train.baselines.hooks import MakeOptimizer, optimizer_for, span
from smd.potentials.compression import require_share


def pat(
    model: nn.Module,
    make: MakeOptimizer,
    steps: int,
    *,
    share: float,
    exclude: Iterable[str] = (),
    start: float = 0.0,
    end: float = 0.8,
) -> Optimizer:
    """Return `torchao.prototype.pat` with one budget for all layers, on its cubic schedule.

    Pruned weights keep latent values and can come back, until the mask is frozen at `end`.
    """
    require_share(share)
    first, last = span(start, end, steps)
    options = {"prox_type": "GlobalMinSparsityConstraint", "group_type": "KElementGrouper", "k": 1}
    options |= {"min_sparsity": share, "min_sparsity_schedule": True}
    base = optimizer_for(model, make, chosen_weights(model, exclude), **options)
    return cast(Optimizer, _prototype("pat.optim").PruneOptimizer(base, first, healing_start_step=last))


def parq(
    model: nn.Module,
    make: MakeOptimizer,
    steps: int,
    *,
    bits: Bits,
    by: str = "channel",
    exclude: Iterable[str] = (),
    start: float = 0.0,
    end: float = 0.8,
    steepness: float = 1,
) -> Optimizer:
    """Return `torchao.prototype.parq` (Jin et al., 2025), with least-squares binary quantisation.

    The map from latent weights hardens from `start` to `end`, along a sigmoid of that `steepness`. From two
    bits up, its levels need not be evenly spaced.
    """
    require_grid(bits, by)
    first, last = span(start, end, steps)
    weights, package = chosen_weights(model, exclude), _prototype("parq")
    for weight in weights.values():
        weight.data = weight.data.contiguous()  # in any other layout, torchao rounds a copy of the rows
    base = optimizer_for(model, make, weights, quant_bits=0 if bits == "ternary" else bits)
    # The optimal levels of a whole tensor are found in a Python loop over its weights, so those are greedy.
    quantizer = package.LSBQuantizer(optimal=by == "channel" and bits in ("ternary", 2))
    prox_map = package.ProxPARQ(first - 1, last - 1, steepness)  # it counts the steps from 0
    return cast(
        Optimizer, package.QuantOptimizer(base, quantizer, prox_map, first, quant_per_channel=by == "channel")
    )


def _prototype(name: str) -> Any:
    try:
        return import_module(f"torchao.prototype.{name}")
    except ImportError as error:
        raise ImportError("This baseline needs torchao: pip install 'smd-torch[bench]'") from error
